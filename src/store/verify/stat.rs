//! The quick check of an object before it is used, which reads no file's contents.
//!
//! Every stored file and directory is read-only and has one fixed time. So an edit shows in the file's time, and an
//! added, removed or replaced entry shows in its directory's. What this check suspects is settled by re-hashing.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rayon::prelude::*;

use crate::store::disk;
use crate::store::disk::folder::{self, At, BATCH, DirEntry, Folder, Kind};
use crate::store::{Error, Object, Result, Store};
use crate::tree::{Dir, Hash, Name, Node};
use crate::watch::Watch;

/// An object that was checked or written this recently is not checked again before a use.
const RECENT: Duration = Duration::from_secs(5);

/// How a check learns that a directory has gained or lost an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entries {
    /// The directory's time shows it, unless a tool such as `cp -a` has set that time back.
    ByTime,
    /// The entries are counted too, which costs half as much again.
    Counted,
}

impl Store {
    /// Checks objects before they are used, and mends what it can. Returns false if one is absent or was set aside.
    pub fn check(&self, objects: &[Object], watch: &Watch) -> Result<bool> {
        let mut all_usable = true;
        for object in objects {
            let is_recent = self.checked.lock().get(&object.hash).is_some_and(|time| time.elapsed() < RECENT);
            all_usable &= is_recent || self.check_now(&object.hash, Entries::Counted, watch)?;
        }
        Ok(all_usable)
    }

    /// Like [`Self::check`], for the closures of `hashes`.
    pub fn check_closure(&self, hashes: &[Hash], watch: &Watch) -> Result<bool> {
        match self.closure_watched(hashes, watch)? {
            Some(closure) => self.check(&closure, watch),
            None => Ok(false),
        }
    }

    /// Like [`Self::check`], but an object that cannot be used is an error.
    pub fn require_intact(&self, objects: &[Object], watch: &Watch) -> Result<()> {
        for object in objects {
            if !self.check(std::slice::from_ref(object), watch)? {
                return Err(Error::Edited(object.name.clone()));
            }
        }
        Ok(())
    }

    /// Fails if the contents of an object changed after `since`, even if another process has restored them by now.
    pub fn require_unchanged(&self, objects: &[Object], since: SystemTime, watch: &Watch) -> Result<()> {
        for object in objects {
            if !self.check_now(&object.hash, Entries::ByTime, watch)? {
                return Err(Error::Edited(object.name.clone()));
            }
        }
        match self.first_damaged_since(objects, since)? {
            Some(object) => Err(Error::Edited(object.name.clone())),
            None => Ok(()),
        }
    }

    fn check_now(&self, hash: &Hash, entries: Entries, watch: &Watch) -> Result<bool> {
        if !self.looks_intact(hash, entries, watch)? {
            let _lock = self.lock_entry(hash)?;
            if self.check_locked(hash, watch)?.is_none() {
                self.forget_use(hash);
                return Ok(false);
            }
        }
        self.note_checked(hash);
        Ok(true)
    }

    pub(in crate::store) fn note_checked(&self, hash: &Hash) {
        self.checked.lock().insert(*hash, Instant::now());
    }

    /// Whether the object is registered, and each of its store paths agrees with its listing.
    pub(super) fn looks_intact(&self, hash: &Hash, entries: Entries, watch: &Watch) -> Result<bool> {
        let Some(row) = self.index.object(hash)? else { return Ok(false) };
        let Some(tree) = self.listed(&row)? else { return Ok(false) };
        for name in self.index.names(&hash.leading())? {
            if !path_matches(&self.object_path(hash, &name), &tree, entries, watch) {
                watch.check()?;
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A directory on disk, and what its listing says it holds.
type Listed<'a> = (PathBuf, &'a Dir);

/// A path that cannot be read does not match. Re-hashing then tells damage from other errors.
fn path_matches(path: &Path, tree: &Node, entries: Entries, watch: &Watch) -> bool {
    if !entry_matches(At::whole(path), tree) {
        return false;
    }
    let mut level: Vec<Listed> = tree.as_dir().map(|dir| (path.into(), dir)).into_iter().collect();
    while !level.is_empty() {
        let visit = |(path, dir): &Listed<'_>| watch.check().is_ok() && dir_matches(path, dir, entries);
        if !level.par_iter().with_min_len(8).all(visit) {
            return false;
        }
        level = level.into_iter().flat_map(subdirectories).collect();
    }
    true
}

fn subdirectories((path, dir): Listed) -> impl Iterator<Item = Listed> {
    dir.entries().iter().filter_map(move |(name, node)| node.as_dir().map(|dir| (path.join(name.as_path()), dir)))
}

fn dir_matches(path: &Path, dir: &Dir, entries: Entries) -> bool {
    // A symlink can only be replaced, which its directory's time shows, so it needs no `stat`.
    let others: Vec<_> = dir.entries().iter().filter(|(_, node)| !matches!(node, Node::Symlink(_))).collect();
    let others_match = |folder: Folder| {
        let matches = |(name, node): &(&Name, &Node)| entry_matches(folder.at(name.as_path()), node);
        io::Result::Ok(others.par_iter().with_min_len(4 * BATCH).all(matches))
    };
    let matches = match entries {
        Entries::ByTime => folder::inside(path, others_match),
        Entries::Counted => folder::listed(path, |folder, found: Vec<DirEntry>| {
            let links = found.iter().filter(|entry| entry.kind == Kind::Symlink).count();
            Ok(found.len() == dir.entries().len() && found.len() == links + others.len() && others_match(folder)?)
        }),
    };
    matches.unwrap_or(false)
}

fn entry_matches(at: At, node: &Node) -> bool {
    at.stat().is_ok_and(|stat| match node {
        Node::File(file) => disk::looks_stored(&stat, file),
        Node::Dir(_) => stat.kind == Kind::Dir && disk::is_any_sealed(&stat),
        Node::Symlink(_) => stat.kind == Kind::Symlink && disk::is_any_sealed(&stat),
    })
}
