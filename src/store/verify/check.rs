//! Whether an object on disk is what its hash says, and what becomes of one that is not.
//!
//! Nothing waits for the disk when an object is written, so a power cut may leave a registered object with wrong
//! bytes. Each row therefore records the boot id, and the object is re-hashed at its first use after a reboot.

use std::io;

use fs_err as fs;
use nix::sys::sysinfo::sysinfo;

use super::inspect::{Flaw, Flaws, InodeHashes, PathContents};
use crate::store::disk;
use crate::store::disk::folder::{At, Kind, remove_tree};
use crate::store::index::Row;
use crate::store::{Object, Result, Store};
use crate::tree::{Hash, Node};
use crate::watch::Watch;

/// A row has this in place of a boot id when the object must be re-hashed before its next use.
pub const UNVERIFIED: &str = "";

/// What was found at all of an object's store paths.
struct Inspection {
    /// The right tree, taken from the listing or else from a copy with the right hash.
    tree: Option<Node>,
    listing_agrees: bool,
    /// The copy under each label, the object's own first.
    copies: Vec<(String, PathContents)>,
}

impl Store {
    fn inspect(&self, row: &Row, hashes: &InodeHashes, watch: &Watch) -> Result<Inspection> {
        let read =
            |name: String| Ok((name.clone(), PathContents::read(self.object_path(&row.hash, &name), hashes, watch)?));
        let copies = self.index.names(&row.hash.leading())?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let is_right = |tree: &Node| Object::hash_of(tree, &row.references) == row.hash;
        let listed = self.listed(row)?.filter(is_right);
        let listing_agrees = listed.as_ref().is_some_and(|tree| tree.totals() == row.totals);
        let tree = listed.or_else(|| copies.iter().find_map(|(_, copy)| copy.tree.clone().filter(is_right)));
        Ok(Inspection { tree, listing_agrees, copies })
    }

    pub(super) fn flaws(&self, row: &Row, hashes: &InodeHashes, watch: &Watch) -> Result<Flaws> {
        let Inspection { tree, listing_agrees, copies } = self.inspect(row, hashes, watch)?;
        let listing = (!listing_agrees).then(|| (self.listing_path(&row.hash), Flaw::Bookkeeping));
        Ok(copies.iter().flat_map(|(_, copy)| copy.flaws(tree.as_ref())).chain(listing).collect())
    }

    /// Whether the object may be used without re-hashing it.
    pub(in crate::store) fn is_trusted(&self, row: &Row) -> bool {
        row.boot.as_ref().is_none_or(|boot| *boot == self.boot)
            && self.object_path(&row.hash, &row.name).symlink_metadata().is_ok()
    }

    /// Returns the object's row, after re-hashing the object if that is needed. The caller holds its lock.
    pub(in crate::store) fn verify_if_needed(&self, hash: &Hash, watch: &Watch) -> Result<Option<Row>> {
        match self.index.object(hash)? {
            Some(row) if !self.is_trusted(&row) => {
                watch.say(format!("verifying `{}`", row.name));
                watch.begin(0, row.totals.bytes);
                Ok(self.mend(&row, watch)?.then_some(row))
            }
            row => Ok(row),
        }
    }

    /// Re-hashes an object and mends it in place. If it has lost bytes, it is set aside and the result is false. The
    /// caller holds its lock.
    pub(super) fn mend(&self, row: &Row, watch: &Watch) -> Result<bool> {
        let Inspection { tree, listing_agrees, copies } = self.inspect(row, &InodeHashes::default(), watch)?;
        for (name, copy) in &copies {
            if copy.mend(tree.as_ref())? {
                continue;
            }
            if *name == row.name {
                self.set_aside(row, &copies)?;
                return Ok(false);
            }
            self.index.remove_label(&row.hash, name)?;
            remove_tree(&copy.path)?;
        }
        if let Some(tree) = tree.filter(|_| !listing_agrees) {
            let sound = Row::new(row.hash, row.name.clone(), row.references.clone(), &tree, row.used, &self.boot);
            self.write_listing(&sound, &tree)?;
            self.index.set_listing(&sound)?;
        }
        // Some containers make up a boot id, so only the clock shows that what was read came from the disk.
        let booted = disk::now_millis() - sysinfo().map_err(io::Error::from)?.uptime().as_millis() as i64;
        let is_durable = row.used < booted && row.boot.as_deref() != Some(UNVERIFIED) && listing_agrees;
        self.index.set_boot(&row.hash, (!is_durable).then_some(&self.boot))?;
        Ok(true)
    }

    /// Moves an object to `damaged/`, where it can be looked at until the next collection.
    fn set_aside(&self, row: &Row, copies: &[(String, PathContents)]) -> Result<()> {
        self.index.remove_objects(&[row.hash])?;
        self.in_use.lock().remove(&row.hash);
        remove_tree(&self.listing_path(&row.hash))?;
        for (_, PathContents { path, .. }) in copies {
            let aside = self.dir.join("damaged").join(path.file_name().unwrap_or_default());
            remove_tree(&aside)?;
            if At::whole(path).stat().is_ok_and(|stat| stat.kind == Kind::Dir) {
                // Moving a directory to another parent needs write permission on it.
                At::whole(path).set_mode(0o755)?;
            }
            fs::rename(path, aside).or_else(|_| remove_tree(path))?;
        }
        Ok(())
    }
}
