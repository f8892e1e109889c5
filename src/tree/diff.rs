//! What differs between two trees.

use std::collections::BTreeSet;

use super::{Dir, Node, TreePath};

/// A file, symlink or empty directory that was added, removed or changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    pub path: TreePath,
    pub old: Option<&'a Node>,
    pub new: Option<&'a Node>,
}

/// Returns the changes from `old` to `new`, in the order of a walk.
pub fn diff<'a>(old: &'a Node, new: &'a Node) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    compare(TreePath::default(), Some(old), Some(new), &mut changes);
    changes
}

fn compare<'a>(path: TreePath, old: Option<&'a Node>, new: Option<&'a Node>, changes: &mut Vec<Change<'a>>) {
    let old_dir = old.and_then(Node::as_dir);
    let new_dir = new.and_then(Node::as_dir);
    if old_dir.is_none() || new_dir.is_none() {
        // A directory that has entries is reported through those entries.
        let is_leaf = |node: &&Node| node.as_dir().is_none_or(|dir| dir.entries().is_empty());
        let old = old.filter(is_leaf);
        let new = new.filter(is_leaf);
        if old != new {
            changes.push(Change { path: path.clone(), old, new });
        }
    }
    let names: BTreeSet<_> = old_dir.into_iter().chain(new_dir).flat_map(|dir| dir.entries().keys()).collect();
    for name in names {
        let child = |dir: Option<&'a Dir>| dir?.entries().get(name);
        compare(path.join(name), child(old_dir), child(new_dir), changes);
    }
}
