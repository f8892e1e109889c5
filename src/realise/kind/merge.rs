//! A merge: closures as one tree, without the paths that its globs leave out.

use std::collections::BTreeSet;
use std::iter::successors;

use globset::{Glob, GlobSet};

use super::{Error, Job, Result};
use crate::builder::linkage::needed::Merged;
use crate::builder::prefix;
use crate::derivation::{Merge, Role};
use crate::store::{Staged, Store};
use crate::tree::{Dir, Node, TreePath};
use crate::watch::Watch;

pub fn merge(store: &Store, job: &Job, Merge { include, exclude, needed_by }: &Merge, watch: &Watch) -> Result<Staged> {
    let mut objects = store.require_closure(&job.hashes(|role| *role == Role::From))?;
    let preferred = job.hashes(|role| matches!(role, Role::Prefer(_)));
    let rank = |hash| preferred.iter().position(|other| *other == hash);
    objects.sort_by_key(|object| rank(object.hash).unwrap_or(usize::MAX));
    let winners = objects.iter().take_while(|object| rank(object.hash).is_some()).count();

    let included = glob_set(include)?;
    let excluded = glob_set(exclude)?;
    let includes_all = include.is_empty() || !needed_by.is_empty();
    let keep = |path: &TreePath| (includes_all || covers(&included, path)) && !covers(&excluded, path);
    let mut staging = store.staging(watch)?;
    let mut parts = Vec::new();
    let mut tree = prefix::merge(store, &objects, winners, |object, tree| {
        let tree = if includes_all && excluded.is_empty() { tree } else { tree.filter(&keep) };
        staging.draw_on(object, &tree.clone().into());
        parts.push((object.name.clone(), Node::from(tree.clone())));
        tree
    })?;
    if winners > 0 {
        warn_of_dropped_directories(job.name, &parts, &tree, watch);
    }
    if !needed_by.is_empty() {
        let layers = objects
            .iter()
            .zip(&parts)
            .filter_map(|(object, (_, part))| Some((object.path.clone(), part.as_dir()?.clone())));
        tree = keep_needed(job.name, &Merged::new(layers.collect()), &tree, needed_by, &included, watch)?;
    }
    Ok(staging.finish(tree.into())?)
}

/// Keeps what the files of `needed_by` load, and what `included` covers. Libraries that are included are followed too.
fn keep_needed(
    name: &str,
    merged: &Merged,
    tree: &Dir,
    needed_by: &BTreeSet<String>,
    included: &GlobSet,
    watch: &Watch,
) -> Result<Dir> {
    let covered_by = |globs: &GlobSet| {
        let mut paths = Vec::new();
        Node::from(tree.filter(&|path| covers(globs, path))).walk(|path, node| {
            if !path.is_root() && node.as_dir().is_none_or(|dir| dir.entries().is_empty()) {
                paths.push(path.clone());
            }
        });
        paths
    };
    let mut roots = covered_by(included);
    for glob in needed_by {
        let matches = covered_by(&GlobSet::new([Glob::new(glob)?])?);
        if matches.is_empty() {
            return Err(Error::NothingNeeded(glob.clone()));
        }
        roots.extend(matches);
    }
    let needed = merged.needed_by(&roots)?;
    let kept = tree.filter(&|path| needed.paths.contains(path));
    let warn = |what: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            watch.warn(format!("`{name}` {what}:{}", lines.concat()));
        }
    };
    let loaded_by = |(library, file)| format!("\n  `{library}`, for `{file}`");
    warn("needs these libraries of the host", needed.from_host.iter().map(loaded_by).collect());
    warn(
        "leaves out these libraries, since no RUNPATH leads to them",
        needed.out_of_reach.iter().map(loaded_by).collect(),
    );
    let mut named = merged.named_but_left_out(&kept)?;
    named.retain(|path, _| path.file_name().is_none_or(|file| !needed.out_of_reach.contains_key(&file.to_string())));
    let named = named.iter().map(|(path, file)| format!("\n  `{path}`, named in `{file}`"));
    warn("leaves out files that may be opened at run time; `include` keeps them", named.collect());
    Ok(kept)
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
