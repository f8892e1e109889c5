//! A part of an object, and a directory of objects. Both are made of hard links.

use super::{Error, Job, Result};
use crate::derivation::Role;
use crate::store::{Object, Staged, Store};
use crate::tree::{Dir, Node, TreePath};
use crate::watch::Watch;

pub fn select(store: &Store, job: &Job, path: &TreePath, watch: &Watch) -> Result<Staged> {
    let base = job.object(store, Role::Base)?;
    let tree = store.listing(&base.hash)?;
    let mut staging = store.staging(watch)?;
    staging.draw_on(&base, &tree);
    Ok(staging.finish(part(&base, &tree, path)?)?)
}

/// Returns what `path` leads to, through any symlinks that stay inside the tree.
pub fn part(object: &Object, tree: &Node, path: &TreePath) -> Result<Node> {
    let real = tree.as_dir().map_or(Some(path.clone()), |dir| dir.resolve(path.as_bytes()));
    let found = real.and_then(|real| tree.get(&real).cloned());
    found.ok_or_else(|| Error::NoSuchPath { object: object.name.clone(), path: path.clone() })
}

pub fn files(store: &Store, job: &Job, paths: &[TreePath], watch: &Watch) -> Result<Staged> {
    let mut dir = Dir::default();
    let mut staging = store.staging(watch)?;
    for (path, object) in paths.iter().zip(job.objects(store, |role| matches!(role, Role::File(_)))?) {
        let tree = store.listing(&object.hash)?;
        staging.draw_on(&object, &tree);
        dir.insert(path, tree)?;
    }
    Ok(staging.finish(dir.into())?)
}
