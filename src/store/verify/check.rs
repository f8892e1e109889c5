//! Whether an object on disk is what its hash says, and what becomes of one that is not.
//!
//! Nothing waits for the disk when an object is written, so a power cut may leave a registered object with wrong
//! bytes. Each row therefore records the boot id, and the object is re-hashed at its first use after a reboot.

use std::io;
use std::path::{Path, PathBuf};

use nix::sys::sysinfo::sysinfo;

use super::inspect::{Flaw, Flaws, InodeHashes, PathContents, move_aside};
use super::stat::Entries;
use crate::store::disk;
use crate::store::disk::folder::{At, remove_tree};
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

/// What [`Store::mend`] found and did.
pub struct Mending {
    pub flaws: Flaws,
    pub is_set_aside: bool,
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

    /// Whether the object may be used without re-hashing it, as far as its row and its top show.
    pub(in crate::store) fn is_trusted(&self, row: &Row) -> bool {
        let top = At::whole(&self.object_path(&row.hash, &row.name)).stat();
        row.boot.as_ref().is_none_or(|boot| *boot == self.boot) && top.is_ok_and(|top| disk::is_any_sealed(&top))
    }

    /// Returns the object's row, after re-hashing the object if that is needed. The caller holds its lock.
    pub(in crate::store) fn verify_if_needed(&self, hash: &Hash, watch: &Watch) -> Result<Option<Row>> {
        match self.index.object(hash)? {
            Some(row) if !self.is_trusted(&row) => self.verify_for_use(row, watch),
            row => Ok(row),
        }
    }

    /// Like [`Self::verify_if_needed`], but every file's size, mode and time is checked too.
    pub(in crate::store) fn check_locked(&self, hash: &Hash, watch: &Watch) -> Result<Option<Row>> {
        match self.index.object(hash)? {
            Some(row) if !self.is_trusted(&row) || !self.looks_intact(hash, Entries::Counted, watch)? => {
                self.verify_for_use(row, watch)
            }
            row => Ok(row),
        }
    }

    fn verify_for_use(&self, row: Row, watch: &Watch) -> Result<Option<Row>> {
        watch.say(format!("verifying `{}`", row.name));
        watch.begin(0, row.totals.bytes);
        let Mending { flaws, is_set_aside } = self.mend(&row, watch)?;
        let mut changed = flaws.iter().filter(|(_, flaw)| *flaw != Flaw::Touched).map(|(path, _)| path);
        if let Some(first) = changed.next() {
            let more = match changed.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            watch.warn(format!(
                "`{}` was changed in the store, at `{}`{more}; what was found there is now in `{}`",
                row.name,
                first.display(),
                self.dir.join("damaged").display()
            ));
        }
        Ok((!is_set_aside).then_some(row))
    }

    /// Re-hashes an object and mends it in place, or sets it aside if it has lost bytes. The caller holds its lock.
    pub(super) fn mend(&self, row: &Row, watch: &Watch) -> Result<Mending> {
        let Inspection { tree, listing_agrees, copies } = self.inspect(row, &InodeHashes::default(), watch)?;
        let flaws: Flaws = copies.iter().flat_map(|(_, copy)| copy.flaws(tree.as_ref())).collect();
        self.add_taint(row, &flaws)?;
        for (name, copy) in &copies {
            if copy.mend(tree.as_ref(), &self.damaged_path(&copy.path))? {
                continue;
            }
            if *name == row.name {
                self.set_aside(row, &copies)?;
                return Ok(Mending { flaws, is_set_aside: true });
            }
            self.index.remove_label(&row.hash, name)?;
            move_aside(&copy.path, &self.damaged_path(&copy.path))?;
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
        Ok(Mending { flaws, is_set_aside: false })
    }

    /// Moves an object to `damaged/`, where it can be looked at until the next collection.
    fn set_aside(&self, row: &Row, copies: &[(String, PathContents)]) -> Result<()> {
        self.index.remove_objects(&[row.hash])?;
        self.forget_use(&row.hash);
        remove_tree(&self.listing_path(&row.hash))?;
        for (_, PathContents { path, .. }) in copies {
            move_aside(path, &self.damaged_path(path))?;
        }
        Ok(())
    }

    fn damaged_path(&self, store_path: &Path) -> PathBuf {
        self.dir.join("damaged").join(store_path.file_name().unwrap_or_default())
    }
}
