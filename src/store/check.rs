//! Whether an object on disk is what its hash says.
//!
//! Nothing waits for the disk when an object is written, so a power cut may leave a registered object with wrong
//! bytes. Each row therefore names the boot that wrote it, and the first use under another boot reads it all back.

use std::path::Path;

use super::index::Row;
use super::{Error, Result, Store, disk};
use crate::tree::Hash;
use crate::watch::Watch;

impl Store {
    pub(super) fn is_beyond_doubt(&self, row: &Row) -> bool {
        row.boot.as_ref().is_none_or(|boot| *boot == self.boot)
            && self.object_path(&row.hash, &row.name).symlink_metadata().is_ok()
    }

    /// The object's row, once any doubt is settled. A damaged object is removed. The caller holds its lock.
    pub(super) fn vet(&self, hash: &Hash) -> Result<Option<Row>> {
        let row = match self.index.object(hash)? {
            Some(row) if !self.is_beyond_doubt(&row) => row,
            row => return Ok(row),
        };
        let names = self.index.labels(hash)?.into_iter().chain([row.name.clone()]);
        let paths: Vec<_> = names.map(|name| self.object_path(hash, &name)).collect();
        if self.listing(hash).is_ok() && paths.iter().all(|path| self.holds(path, &row)) {
            self.index.mark_durable(hash)?;
            return Ok(Some(row));
        }
        self.index.remove_object(hash)?;
        paths.iter().try_for_each(|path| disk::remove_tree(path)).map_err(Error::from)?;
        Ok(None)
    }

    fn holds(&self, path: &Path, row: &Row) -> bool {
        let tree = super::scan::exactly(path, &Watch::default());
        tree.is_ok_and(|tree| super::Object::hash_of(&tree, &row.references) == row.hash)
    }
}
