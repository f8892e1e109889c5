//! A tree's hash, and its listing: the whole tree as one flat sequence of bytes.
//!
//! A listing is a sequence of rows, a directory before its entries. Each row gives its depth rather than nesting, so
//! decoding needs no recursion and a hostile listing cannot exhaust the stack.

use serde::{Deserialize, Serialize};

use super::{Dir, Error, File, Hash, Name, Node, Target, encoding};
use crate::limit;

/// One entry. `D` stands for a directory: its hash in a tree hash, and nothing in a listing.
#[derive(Serialize, Deserialize)]
enum EncodedNode<'a, D> {
    File(File),
    Symlink(&'a [u8]),
    Dir(D),
}

impl<'a, D> EncodedNode<'a, D> {
    fn new(node: &'a Node, dir: impl FnOnce(&Dir) -> D) -> Self {
        match node {
            Node::File(file) => Self::File(*file),
            Node::Symlink(target) => Self::Symlink(target.as_bytes()),
            Node::Dir(below) => Self::Dir(dir(below)),
        }
    }
}

type Row<'a> = (u32, &'a [u8], EncodedNode<'a, ()>);

fn hash_dir(dir: &Dir) -> Hash {
    let entries = dir.entries().iter().map(|(name, node)| (name.as_bytes(), EncodedNode::new(node, hash_dir)));
    Hash::tagged("drv directory 1", &entries.collect::<Vec<_>>())
}

impl Node {
    /// Returns the tree hash, which `tree_hash` pins.
    pub fn hash(&self) -> Hash {
        Hash::tagged("drv tree 1", &EncodedNode::new(self, hash_dir))
    }

    pub fn to_listing(&self) -> Vec<u8> {
        fn add<'a>(rows: &mut Vec<Row<'a>>, depth: u32, name: &'a [u8], node: &'a Node) {
            rows.push((depth, name, EncodedNode::new(node, |_| ())));
            for (name, child) in node.as_dir().into_iter().flat_map(Dir::entries) {
                add(rows, depth + 1, name.as_bytes(), child);
            }
        }
        let mut rows = Vec::new();
        add(&mut rows, 0, b"", self);
        encoding::encode(&rows)
    }

    /// Accepts only what [`Node::to_listing`] writes, within the limits.
    pub fn from_listing(bytes: &[u8]) -> Result<Self, Error> {
        let malformed = |why: &str| Error::Malformed(format!("a listing {why}"));
        let count: u64 = encoding::decode(bytes.get(..8).unwrap_or(bytes))?;
        limit::ENTRIES.check(count.saturating_sub(1))?;
        let mut rows = encoding::decode::<Vec<Row>>(bytes)?.into_iter();
        let leaf = |entry| match entry {
            EncodedNode::File(file) => Ok(Some(Node::File(file))),
            EncodedNode::Symlink(target) => Target::new(target).map(|target| Some(Node::Symlink(target))),
            EncodedNode::Dir(()) => Ok(None),
        };
        let Some((0, b"", root)) = rows.next() else { return Err(malformed("has no root")) };
        if let Some(node) = leaf(root)? {
            return if rows.next().is_none() { Ok(node) } else { Err(malformed("has entries in a file")) };
        }

        // `entries` belongs to the directory being read. For each open level, `above` has its name and its siblings.
        let mut above = Vec::<(Name, Vec<_>)>::new();
        let mut entries = Vec::<(Name, Node)>::new();
        let close = |above: &mut Vec<_>, entries: &mut Vec<_>, levels: usize| {
            for (name, siblings) in above.drain(levels..).rev() {
                let dir: Dir = std::mem::replace(entries, siblings).into_iter().collect();
                entries.push((name, Node::Dir(dir)));
            }
        };
        let mut bytes = 0u64;
        for (depth, name, entry) in rows {
            limit::PATH_DEPTH.check(depth.into())?;
            let levels = (depth as usize).checked_sub(1).filter(|&levels| levels <= above.len());
            close(&mut above, &mut entries, levels.ok_or_else(|| malformed("skips a level"))?);
            let name = Name::new(name)?;
            if entries.last().is_some_and(|(last, _)| *last >= name) {
                return Err(malformed("is out of order"));
            }
            match leaf(entry)? {
                Some(node) => {
                    bytes = bytes.saturating_add(node.as_file().map_or(0, |file| file.size));
                    entries.push((name, node));
                }
                None => above.push((name, std::mem::take(&mut entries))),
            }
        }
        limit::UNPACKED_SIZE.check(bytes)?;
        close(&mut above, &mut entries, 0);
        Ok(Node::Dir(entries.into_iter().collect()))
    }
}
