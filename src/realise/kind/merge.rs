//! A merge: closures as one tree, without the paths that its globs leave out.

use std::collections::BTreeSet;
use std::iter::successors;

use globset::{Glob, GlobSet};

use super::{Job, Result};
use crate::builder::prefix;
use crate::derivation::{Merge, Role};
use crate::store::{Staged, Store};
use crate::tree::{Dir, Node, TreePath};
use crate::watch::Watch;

pub fn merge(store: &Store, job: &Job, Merge { include, exclude }: &Merge, watch: &Watch) -> Result<Staged> {
    let mut objects = store.require_closure(&job.hashes(|role| *role == Role::From))?;
    let preferred = job.hashes(|role| matches!(role, Role::Prefer(_)));
    let rank = |hash| preferred.iter().position(|other| *other == hash);
    objects.sort_by_key(|object| rank(object.hash).unwrap_or(usize::MAX));
    let winners = objects.iter().take_while(|object| rank(object.hash).is_some()).count();

    let included = glob_set(include)?;
    let excluded = glob_set(exclude)?;
    let keep = |path: &TreePath| (included.is_empty() || covers(&included, path)) && !covers(&excluded, path);
    let mut staging = store.staging(watch)?;
    let mut parts = Vec::new();
    let tree = prefix::merge(store, &objects, winners, |object, tree| {
        let tree = if included.is_empty() && excluded.is_empty() { tree } else { tree.filter(&keep) };
        staging.draw_on(object, &tree.clone().into());
        parts.push((object.name.clone(), Node::from(tree.clone())));
        tree
    })?;
    if winners > 0 {
        warn_of_dropped_directories(job.name, &parts, &tree, watch);
    }
    Ok(staging.finish(tree.into())?)
}

/// When a file or a symlink wins over a directory, everything in that directory is lost, although none of it conflicts.
fn warn_of_dropped_directories(merge: &str, parts: &[(String, Node)], merged: &Dir, watch: &Watch) {
    for (name, part) in parts {
        part.walk(|path, node| {
            let has_entries = node.as_dir().is_some_and(|dir| !dir.entries().is_empty());
            if has_entries && !path.is_root() && merged.get(path).is_some_and(|winner| winner.as_dir().is_none()) {
                watch.warn(format!(
                    "`{merge}` lacks all that `{name}` has in the directory `{path}`, because `prefer` puts a file or a symlink there"
                ));
            }
        });
    }
}

fn glob_set(globs: &BTreeSet<String>) -> Result<GlobSet, globset::Error> {
    GlobSet::new(globs.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?)
}

/// A glob that matches a directory covers everything below it.
fn covers(globs: &GlobSet, path: &TreePath) -> bool {
    successors(Some(path.clone()), TreePath::parent).any(|path| !path.is_root() && globs.is_match(path.as_path()))
}
