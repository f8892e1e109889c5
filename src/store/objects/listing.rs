//! Where each object's listing lies.
//!
//! Most objects have a listing file, which also gives their references, so that a lost index can be rebuilt. A tiny object with no
//! references has none, since that would be a third of its blocks. Its listing is in its row, and a new index gets it by
//! reading the object.

use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;
use fs_err as fs;

use super::split_hash;
use crate::store::index::Row;
use crate::store::{Error, Object, Result, Store, disk, scan};
use crate::tree::{Hash, Node, Short, Totals, encoding};
use crate::watch::Watch;

const TINY: Totals = Totals { entries: 4, bytes: 4096 };

pub struct Listing {
    pub hash: Hash,
    pub references: Vec<Hash>,
    pub tree: Node,
}

impl Listing {
    /// `None` if the file is missing, or is not the listing that its name promises. A listing past a limit is an
    /// error, since it must not pass for damage. Checking the checksum costs far less than hashing the tree again.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let bytes = disk::if_present(fs::read(path))?.unwrap_or_default();
        let decoded = disk::checked(&bytes).and_then(|body| encoding::decode::<(Hash, Vec<Hash>, &[u8])>(body).ok());
        match decoded.filter(|(hash, ..)| split_hash(path) == Some((hash.leading(), ""))) {
            Some((hash, references, tree)) => Ok(Some(Self { hash, references, tree: Node::from_listing(tree)? })),
            None => Ok(None),
        }
    }

    /// Makes the listing from the files at a store path, if the object has no references and is intact.
    pub fn of_object(path: &Path, promised: &Short) -> Option<Self> {
        let tree = scan::exactly(path, &Watch::default()).ok()?;
        let hash = Object::hash_of(&tree, &[]);
        (hash.leading() == *promised).then_some(Self { hash, references: Vec::new(), tree })
    }
}

impl Row {
    pub fn new(hash: Hash, name: String, references: Vec<Hash>, tree: &Node, used: i64, boot: &str) -> Self {
        let totals = tree.totals();
        let is_tiny = references.is_empty() && totals.entries <= TINY.entries && totals.bytes <= TINY.bytes;
        Self {
            hash,
            name,
            references,
            totals,
            used,
            boot: Some(boot.into()),
            listing: is_tiny.then(|| tree.to_listing()),
        }
    }
}

impl Store {
    pub(in crate::store) fn listing_path(&self, hash: &Hash) -> PathBuf {
        self.dir.join("listings").join(hash.short())
    }

    /// An object's tree.
    pub fn listing(&self, hash: &Hash) -> Result<Node> {
        let row = self.index.object(hash)?.ok_or_else(|| Error::Absent(hash.short()))?;
        self.listed(&row)?.ok_or_else(|| Error::Damaged(self.listing_path(hash)))
    }

    /// The object's tree, or `None` if its listing is lost or damaged.
    pub(in crate::store) fn listed(&self, row: &Row) -> Result<Option<Node>> {
        Ok(match &row.listing {
            Some(bytes) => Node::from_listing(bytes).ok().filter(|tree| Object::hash_of(tree, &[]) == row.hash),
            None => Listing::read(&self.listing_path(&row.hash))?.map(|listing| listing.tree),
        })
    }

    /// Writes the listing file, unless the row holds the listing. Nobody reads the file before the row exists, so it
    /// needs no rename.
    pub(in crate::store) fn write_listing(&self, row: &Row, tree: &Node) -> io::Result<()> {
        if row.listing.is_some() {
            return Ok(());
        }
        let listing = (row.hash, &row.references, BString::from(tree.to_listing()));
        fs::write(self.listing_path(&row.hash), disk::checksummed(&listing))
    }
}
