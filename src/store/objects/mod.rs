//! Objects: finding them and adding them.

pub mod contents;
mod import;
mod lay_out;
pub mod listing;
mod pool;
pub mod staging;

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::disk;
use super::disk::folder::{self, At};
use super::index::Row;
use super::{Error, Result, Staged, Store};
use crate::tree::{Hash, Node, Short, Totals};
use crate::watch::Watch;

/// An object that is in the store, and stays there while this process lives.
#[derive(Clone, Debug)]
pub struct Object {
    pub hash: Hash,
    /// The label in `path`.
    pub name: String,
    pub path: PathBuf,
    /// The references, sorted.
    pub references: Vec<Hash>,
    pub totals: Totals,
}

/// What the index says of an object.
enum Lookup {
    Ready(Object),
    /// It must be re-hashed before it is used.
    Unverified,
    Absent,
}

impl Object {
    pub fn hash_of(tree: &Node, references: &[Hash]) -> Hash {
        Self::hash_from(&tree.hash(), references)
    }

    pub fn hash_from(tree: &Hash, references: &[Hash]) -> Hash {
        Hash::tagged("drv object 1", &(tree, sorted(references)))
    }
}

fn sorted(references: &[Hash]) -> Vec<Hash> {
    let mut references = references.to_vec();
    references.sort_unstable();
    references.dedup();
    references
}

/// A derivation's name made safe for a file name, a shell and a `PATH`.
pub fn label(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "._+".contains(c) { c } else { '-' };
    let label: String = name.trim_start_matches('.').chars().map(safe).take(150).collect();
    if label.is_empty() { "object".into() } else { label }
}

/// Splits a file's name into the `HASH` that it starts with and the rest.
pub(super) fn split_hash(path: &Path) -> Option<(Short, &str)> {
    let (hash, rest) = path.file_name()?.to_str()?.split_at_checked(32)?;
    Some((Hash::parse_short(hash)?, rest))
}

/// Splits the last part of a store path, `HASH-NAME`, into its hash and its name.
pub fn split_store_path(path: &Path) -> Option<(Short, &str)> {
    let (hash, rest) = split_hash(path)?;
    Some((hash, rest.strip_prefix('-')?))
}

/// Whether this is a store path of any store. Neither a checkout's hash nor the right to replace a link may depend on
/// which store is in use.
pub(super) fn is_store_path(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with("objects")) && split_store_path(path).is_some()
}

impl Store {
    pub(super) fn object_path(&self, hash: &Hash, label: &str) -> PathBuf {
        self.dir.join(format!("objects/{}-{label}", hash.short()))
    }

    pub(super) fn attachment_path(&self, hash: &Hash, kind: &str) -> PathBuf {
        self.dir.join(format!("attachments/{}.{kind}", hash.short()))
    }

    fn mark_in_use(&self, row: Row) -> Object {
        let Row { hash, name, references, totals, .. } = row;
        let object = Object { hash, path: self.object_path(&hash, &name), name, references, totals };
        self.in_use.lock().insert(hash, object.clone());
        object
    }

    /// Drops what this process remembers of an object that is no longer in the store.
    pub(super) fn forget_use(&self, hash: &Hash) {
        self.in_use.lock().remove(hash);
        self.checked.lock().remove(hash);
        self.whole_closures.lock().clear();
    }

    /// Whether the index knows the object. Nothing is leased or checked, so the object may not be used on this answer.
    pub fn has(&self, hash: &Hash) -> Result<bool> {
        Ok(self.index.object(hash)?.is_some())
    }

    /// The object's store path. As with [`Self::has`], nothing is leased or checked.
    pub fn path_of(&self, hash: &Hash) -> Result<Option<PathBuf>> {
        Ok(self.index.object(hash)?.map(|row| self.object_path(hash, &row.name)))
    }

    /// The object whose store path has this `HASH`.
    pub fn find(&self, short: &Short) -> Result<Option<Hash>> {
        self.index.object_starting(&short.0)
    }

    /// Leases an object and returns it, if it is present. It is re-hashed first after a reboot, or if its
    /// top was touched. [`Self::check`] looks at the rest of it.
    pub fn object(&self, hash: &Hash) -> Result<Option<Object>> {
        self.object_watched(hash, &self.watch)
    }

    fn object_watched(&self, hash: &Hash, watch: &Watch) -> Result<Option<Object>> {
        match self.look_up(hash)? {
            Lookup::Ready(object) => Ok(Some(object)),
            Lookup::Absent => Ok(None),
            Lookup::Unverified => {
                let _lock = self.lock_entry(hash)?;
                Ok(self.verify_if_needed(hash, watch)?.map(|row| self.mark_in_use(row)))
            }
        }
    }

    /// Leases an object and finds its state, without reading its files.
    fn look_up(&self, hash: &Hash) -> Result<Lookup> {
        if let Some(object) = self.in_use.lock().get(hash) {
            return Ok(Lookup::Ready(object.clone()));
        }
        self.lease(hash)?;
        Ok(match self.index.object(hash)? {
            None => Lookup::Absent,
            Some(row) if self.is_trusted(&row) => Lookup::Ready(self.mark_in_use(row)),
            Some(_) => Lookup::Unverified,
        })
    }

    /// Like [`Self::object`], but an absent object is an error.
    pub fn require(&self, hash: &Hash) -> Result<Object> {
        self.object(hash)?.ok_or_else(|| Error::Absent(hash.short()))
    }

    /// Like [`Self::closure`], but an absent object is an error.
    pub fn require_closure(&self, hashes: &[Hash]) -> Result<Vec<Object>> {
        let absent = || Error::Absent(hashes.iter().map(Hash::short).collect::<Vec<_>>().join(" or "));
        self.closure(hashes)?.ok_or_else(absent)
    }

    /// Whether [`Self::closure`] would answer at once, with nothing to re-hash. The answer may be "absent".
    ///
    /// The objects are leased and remembered, so a call to `closure` that follows costs no further query.
    pub fn is_ready(&self, hashes: &[Hash]) -> Result<bool> {
        let mut pending = hashes.to_vec();
        let mut seen = HashSet::new();
        while let Some(hash) = pending.pop() {
            if !self.whole_closures.lock().contains(&hash) && seen.insert(hash) {
                match self.look_up(&hash)? {
                    Lookup::Ready(object) => pending.extend(object.references),
                    Lookup::Absent => {}
                    Lookup::Unverified => return Ok(false),
                }
            }
        }
        Ok(true)
    }

    /// Whether an object and all that it references are present. They are leased, as by [`Self::closure_watched`].
    pub fn has_closure(&self, hash: &Hash, watch: &Watch) -> Result<bool> {
        let mut pending = vec![*hash];
        let mut seen = HashSet::new();
        while let Some(hash) = pending.pop() {
            if !self.whole_closures.lock().contains(&hash) && seen.insert(hash) {
                let Some(object) = self.object_watched(&hash, watch)? else { return Ok(false) };
                pending.extend(object.references);
            }
        }
        // Another thread may have set one of them aside meanwhile.
        let in_use = self.in_use.lock();
        if seen.iter().all(|hash| in_use.contains_key(hash)) {
            self.whole_closures.lock().extend(seen);
        }
        Ok(true)
    }

    /// The objects and all that they reference, each after its references. `None` if any of them is absent.
    pub fn closure(&self, hashes: &[Hash]) -> Result<Option<Vec<Object>>> {
        self.closure_watched(hashes, &self.watch)
    }

    /// Like [`Self::closure`], but any re-hashing reports its progress and can be interrupted.
    pub fn closure_watched(&self, hashes: &[Hash], watch: &Watch) -> Result<Option<Vec<Object>>> {
        enum Visit {
            Enter(Hash),
            Leave(Object),
        }
        let mut pending: Vec<_> = hashes.iter().rev().copied().map(Visit::Enter).collect();
        let mut closure = Vec::new();
        let mut seen = HashSet::new();
        while let Some(visit) = pending.pop() {
            match visit {
                Visit::Enter(hash) if seen.insert(hash) => {
                    let Some(object) = self.object_watched(&hash, watch)? else { return Ok(None) };
                    let references = object.references.clone();
                    pending.push(Visit::Leave(object));
                    pending.extend(references.into_iter().map(Visit::Enter));
                }
                Visit::Enter(_) => {}
                Visit::Leave(object) => closure.push(object),
            }
        }
        Ok(Some(closure))
    }

    /// Makes what was staged an object. If the store has it already, that one is returned, whatever its name.
    pub fn commit(&self, staged: Staged, name: &str, references: &[Hash]) -> Result<Object> {
        let references = sorted(references);
        let hash = Object::hash_of(staged.tree(), &references);
        self.lease(&hash)?;
        let _lock = self.lock_entry(&hash)?;
        if let Some(row) = self.check_locked(&hash, &self.watch)? {
            self.note_checked(&hash);
            return Ok(self.mark_in_use(row));
        }
        let row = Row::new(hash, label(name), references, staged.tree(), disk::now_millis(), &self.boot);
        let path = self.object_path(&hash, &row.name);
        let add = || {
            self.write_listing(&row, staged.tree())?;
            self.publish(&staged, &path)?;
            self.index.add_object(&row)
        };
        if let Err(error) = add() {
            // Most likely the disk is full. What cannot be freed now is left to `gc`.
            self.unshare(&staged.fresh);
            _ = disk::remove_tree(&self.listing_path(&hash)).and_then(|()| disk::remove_tree(&path));
            return Err(error);
        }
        self.note_checked(&hash);
        Ok(self.mark_in_use(row))
    }

    fn publish(&self, staged: &Staged, path: &Path) -> Result<()> {
        self.share(staged)?;
        staged.seal_below()?;
        if let Err(error) = fs::rename(staged.path(), path) {
            if !matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) {
                return Err(error.into());
            }
            // An earlier process was killed after this rename and before it added the row.
            disk::remove_tree(path)?;
            fs::rename(staged.path(), path)?;
        }
        // The top is sealed last, because moving a directory to another parent needs write permission on it.
        if staged.tree().as_dir().is_some() {
            disk::seal_dir(path)?;
        }
        Ok(())
    }

    /// The object at the store path that ends in `name`, which is made of hard links if the object has another name.
    pub fn labelled(&self, object: &Object, name: &str, watch: &Watch) -> Result<Object> {
        let name = label(name);
        let labelled = Object { path: self.object_path(&object.hash, &name), name, ..object.clone() };
        let is_there = || -> Result<bool> {
            Ok(self.index.names(&object.hash.leading())?.contains(&labelled.name)
                && At::whole(&labelled.path).stat().is_ok_and(|stat| disk::is_any_sealed(&stat)))
        };
        if labelled.name != object.name && !is_there()? {
            let mut staging = self.staging(watch)?;
            let tree = self.listing(&object.hash)?;
            staging.draw_on(object, &tree);
            let staged = staging.finish(tree)?;
            let _lock = self.lock_entry(&object.hash)?;
            if !is_there()? {
                self.publish(&staged, &labelled.path)?;
                self.index.add_label(&object.hash, &labelled.name, &self.boot)?;
            }
        }
        Ok(labelled)
    }

    /// Keeps `bytes` for as long as the object stays. They may be lost or stale, so they must be only a hint.
    pub fn attach(&self, hash: &Hash, kind: &str, bytes: &[u8]) -> Result<()> {
        Ok(self.write_file(&self.attachment_path(hash, kind), bytes)?)
    }

    pub fn attachment(&self, hash: &Hash, kind: &str) -> Result<Option<Vec<u8>>> {
        Ok(disk::if_present(fs::read(self.attachment_path(hash, kind)))?)
    }

    /// The objects that have an attachment of this kind.
    pub fn attached(&self, kind: &str) -> Result<Vec<Hash>> {
        let mut hashes = Vec::new();
        for path in folder::paths_in(&self.dir.join("attachments"))? {
            if let Some((short, _)) = split_hash(&path).filter(|(_, rest)| rest.strip_prefix('.') == Some(kind)) {
                hashes.extend(self.find(&short)?);
            }
        }
        Ok(hashes)
    }
}
