//! Building a tree from an archive's entries.

use bstr::ByteSlice;

use super::{Error, Result};
use crate::limit;
use crate::tree::{Dir, Node, TreePath};

#[derive(Default)]
pub struct Assembly {
    pub root: Dir,
    /// The count includes the directories that names imply, because one short header can imply hundreds.
    added: u64,
}

impl Assembly {
    pub fn on(root: Dir) -> Self {
        Self { root, added: 0 }
    }

    /// Puts the entry `name` at `path` and returns what it replaces. A directory over a directory replaces nothing.
    pub fn put(&mut self, name: &[u8], path: &TreePath, node: Node) -> Result<Option<Node>> {
        let mut parts = path.parts();
        let mut dir = Some(&self.root);
        let mut missing = 0;
        while let Some(part) = parts.next() {
            match dir.and_then(|dir| dir.entries().get(part)) {
                Some(found) => dir = found.as_dir(),
                None => missing = 1 + parts.by_ref().count() as u64,
            }
        }
        if missing == 0 && dir.is_some() && node.as_dir().is_some() {
            return Ok(None);
        }
        self.added += missing;
        limit::ENTRIES.check(self.added)?;
        self.root.insert(path, node).map_err(|error| Error::invalid_entry(name, error))
    }

    /// Hard links and lower layers make a tree larger than its archive, so the limits are checked once more.
    pub fn finish(self) -> Result<Dir> {
        let totals = Node::from(self.root.clone()).totals();
        limit::ENTRIES.check(totals.entries)?;
        limit::UNPACKED_SIZE.check(totals.bytes)?;
        Ok(self.root)
    }
}

/// Returns the node for the hard link `name`, given the node that was `found` at its target.
pub fn linked(name: &[u8], target: &[u8], found: Option<&Node>) -> Result<Node> {
    let why = || format!("it is a hard link to `{}`, which is no earlier file", target.as_bstr());
    found.filter(|node| node.as_dir().is_none()).cloned().ok_or_else(|| Error::refused(name, why()))
}
