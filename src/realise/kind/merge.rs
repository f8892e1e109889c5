//! A merge: closures as one tree, without the paths that its globs leave out.

use std::collections::BTreeSet;
use std::iter::successors;

use globset::{Glob, GlobSet};

use super::{Job, Result};
use crate::builder::prefix;
use crate::derivation::{Merge, Role};
use crate::store::{Staged, Store};
use crate::tree::TreePath;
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
    let tree = prefix::merge(store, &objects, winners, |object, tree| {
        let tree = if included.is_empty() && excluded.is_empty() { tree } else { tree.filter(&keep) };
        staging.draw_on(object, &tree.clone().into());
        tree
    })?;
    Ok(staging.finish(tree.into())?)
}

fn glob_set(globs: &BTreeSet<String>) -> Result<GlobSet, globset::Error> {
    GlobSet::new(globs.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?)
}

/// A glob that matches a directory covers everything below it.
fn covers(globs: &GlobSet, path: &TreePath) -> bool {
    successors(Some(path.clone()), TreePath::parent).any(|path| !path.is_root() && globs.is_match(path.as_path()))
}
