//! Telling the diffs of one commit from diffs that were joined, when no mail header stands between them.

use std::collections::{HashMap, HashSet};

use bstr::{BStr, BString};

use super::diff::{Change, Diff};
use crate::tree::{Dir, TreePath};

/// Checks whether git could have written these diffs for one commit on `tree`. It could not if one builds on another.
pub fn is_one_commit(diffs: &[Diff], tree: &Dir) -> bool {
    let mut writers = HashMap::<&BStr, &Diff>::new();
    let mut removers = HashMap::<&BStr, Change>::new();
    for diff in diffs {
        if let Some(old) = diff.old.name() {
            let follows_removal = match removers.get(old) {
                // A commit may change a file's type, which is a deletion and a creation, and also copy the old file.
                Some(Change::Delete) => diff.change != Change::Copy,
                remover => remover.is_some(),
            };
            if follows_removal || writers.get(old).is_some_and(|writer| builds_on(diff, writer, tree)) {
                return false;
            }
            if diff.removes_old() {
                removers.insert(old, diff.change);
            }
        }
        if let Some(new) = diff.new.name()
            && writers.insert(new, diff).is_some()
        {
            return false;
        }
    }
    true
}

/// Checks whether `diff` starts from the result of `writer`, an earlier diff that wrote to its old path.
fn builds_on(diff: &Diff, writer: &Diff, tree: &Dir) -> bool {
    let path = diff.old.name().and_then(|name| TreePath::parse(name).ok());
    let existed = path.and_then(|path| tree.get(&path)).is_some_and(|node| node.as_dir().is_none());
    match diff.change {
        // A commit may move a file away and put another in its place.
        Change::Rename | Change::Copy if writer.adds_new() => !existed,
        // A commit may edit a file and copy its old contents. Only the hashes show that a copy is of the new ones.
        Change::Copy => !existed || !diff.old.blob.is_empty() && diff.old.blob == writer.new.blob,
        _ => true,
    }
}

/// Returns the first of some joined diffs, together with those that must belong to its commit.
///
/// Git sorts a commit's diffs by name, so one may add a file before a later one removes what is in its way.
pub fn first_group<'a, 'b>(diffs: &'a [Diff<'b>], tree: &Dir) -> &'a [Diff<'b>] {
    let mut obstacles = HashSet::new();
    let mut removed = HashSet::new();
    for (index, diff) in diffs.iter().enumerate() {
        if diff.removes_old()
            && let Some(old) = &diff.old.name
        {
            obstacles.remove(old);
            removed.insert(old);
        }
        if diff.adds_new()
            && let Some(new) = diff.new.name().and_then(|name| TreePath::parse(name).ok())
        {
            obstacles.extend(files_in_the_way(&new, tree).into_iter().filter(|name| !removed.contains(name)));
        }
        if obstacles.is_empty() {
            let group = &diffs[..=index];
            return if is_one_commit(group, tree) { group } else { &diffs[..1] };
        }
    }
    &diffs[..1]
}

/// Lists the files and symlinks at `path`, below it, and in the place of one of its parents.
fn files_in_the_way(path: &TreePath, tree: &Dir) -> Vec<BString> {
    let mut files = Vec::new();
    if let Some(node) = tree.get(path) {
        node.walk(|below, node| {
            if node.as_dir().is_none() {
                files.push(path.names().chain(below.names()).collect());
            }
        });
    }
    let parents = std::iter::successors(path.parent(), TreePath::parent);
    files.extend(parents.filter(|parent| tree.get(parent).is_some_and(|node| node.as_dir().is_none())));
    files.iter().map(|file: &TreePath| file.as_bytes().into()).collect()
}
