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

/// The changes from `old` to `new`, in the order of a walk.
pub fn diff<'a>(old: &'a Node, new: &'a Node) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    compare(TreePath::default(), Some(old), Some(new), &mut changes);
    changes
}

fn compare<'a>(path: TreePath, old: Option<&'a Node>, new: Option<&'a Node>, changes: &mut Vec<Change<'a>>) {
    let [old_dir, new_dir] = [old, new].map(|side| side.and_then(Node::as_dir));
    if old_dir.is_none() || new_dir.is_none() {
        // A directory with entries is told of through them.
        let [old, new] =
            [old, new].map(|side| side.filter(|node| node.as_dir().is_none_or(|d| d.entries().is_empty())));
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
