//! A running process's lease and its scratch directory.
//!
//! `runs/ID.lease` is locked for as long as the process lives, and lists the hashes of the objects that it uses.
//! `runs/ID/` holds its scratch. Whoever can lock a lease knows that its owner has ended, and removes both.

use std::fs::{Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;

use super::disk::folder::{paths_in, remove_tree};
use super::disk::{failed, if_present, mount};
use super::lock::{Fixed, Lock};
use super::{Result, Store};
use crate::tree::Hash;

pub(super) struct ProcessLease {
    dir: PathBuf,
    lease: fs::File,
    locks: Lock,
    scratches: u64,
}

impl ProcessLease {
    fn begin(store: &Path) -> io::Result<Self> {
        // Leftovers that cannot be removed are no reason to refuse new work; `gc` reports them.
        _ = sweep(store);
        mount::restore_reserve(store);
        loop {
            let prefix = format!("{}-", std::process::id());
            let mut name = tempfile::Builder::new();
            // The file is readable by all, because a container's root and the user outside may share a store.
            name.prefix(&prefix).suffix(".lease").permissions(Permissions::from_mode(0o644));
            let (file, path) = name.tempfile_in(store.join("runs"))?.keep()?;
            file.lock()?;
            // Before it was locked, another process may have removed it as a dead process's lease.
            if file.metadata()?.nlink() > 0 {
                let dir = path.with_extension("");
                let lease = fs::File::from_parts(file, path);
                return Ok(Self { dir, lease, locks: Lock::open(store)?, scratches: 0 });
            }
        }
    }
}

impl Drop for ProcessLease {
    fn drop(&mut self) {
        // What cannot be removed now keeps its lease file, and so is swept later.
        _ = remove_tree(&self.dir).and_then(|()| fs::remove_file(self.lease.path()));
    }
}

/// Locks a file or directory, unless it is gone or somebody is using it.
pub(super) fn claim(path: &Path) -> io::Result<Option<fs::File>> {
    let Some(file) = if_present(fs::File::open(path))? else { return Ok(None) };
    Ok(granted(file.file().try_lock(), path)?.then_some(file))
}

fn granted(attempt: std::result::Result<(), TryLockError>, path: &Path) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(failed("lock", path)(error)),
    }
}

pub(super) fn is_lease(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lease")
}

/// Removes what ended processes left.
fn sweep(store: &Path) -> io::Result<()> {
    for lease in paths_in(&store.join("runs"))?.into_iter().filter(|path| is_lease(path)) {
        if let Some(_claim) = claim(&lease)? {
            remove_tree(&lease.with_extension("")).and_then(|()| remove_tree(&lease))?;
        }
    }
    Ok(())
}

/// The objects that a living process holds.
pub(super) struct Lease {
    pub path: PathBuf,
    pub since: SystemTime,
    pub objects: Vec<Hash>,
}

pub(super) fn leases(store: &Path) -> io::Result<Vec<Lease>> {
    let mut leases = Vec::new();
    for path in paths_in(&store.join("runs"))?.into_iter().filter(|path| is_lease(path)) {
        let Some(mut file) = if_present(fs::File::open(&path))? else { continue };
        // The lock is shared, so that two readers do not take each other for the owner.
        if !granted(file.file().try_lock_shared(), &path)? {
            let metadata = file.metadata()?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            let objects = bytes.as_chunks().0.iter().copied().map(Hash).collect();
            leases.push(Lease { path, since: metadata.created().or_else(|_| metadata.modified())?, objects });
        }
    }
    Ok(leases)
}

/// A path on the store's disk. Whatever lies there is removed when this is dropped.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // If this fails, it is tried again when the process's lease ends.
        _ = remove_tree(&self.0);
    }
}

impl Store {
    fn with_lease<T>(&self, work: impl FnOnce(&mut ProcessLease) -> io::Result<T>) -> io::Result<T> {
        match &mut *self.process_lease.lock() {
            Some(lease) => work(lease),
            none => work(none.insert(ProcessLease::begin(&self.dir)?)),
        }
    }

    /// Keeps an object and its closure from collection until this process ends. Call it before looking the object
    /// up, so that a collection either sees the lease or has already unregistered the object.
    pub(super) fn lease(&self, hash: &Hash) -> io::Result<()> {
        self.with_lease(|own| own.locks.while_shared(Fixed::Collection, || own.lease.write_all(&hash.0)))
    }

    /// A path at which nothing lies yet.
    pub(super) fn scratch_path(&self) -> io::Result<Scratch> {
        self.with_lease(|own| {
            if own.scratches == 0 {
                fs::create_dir(&own.dir)?;
            }
            own.scratches += 1;
            Ok(Scratch(own.dir.join(own.scratches.to_string())))
        })
    }

    /// A new, empty directory.
    pub fn scratch(&self) -> Result<Scratch> {
        let scratch = self.scratch_path()?;
        fs::create_dir(scratch.path())?;
        Ok(scratch)
    }

    /// Writes beside, then renames, so that a reader sees the old file or the new.
    pub(super) fn write_file(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let scratch = self.scratch_path()?;
        fs::write(scratch.path(), bytes)?;
        fs::rename(scratch.path(), path)
    }

    /// Like [`Self::write_file`], but no power cut undoes it once it has returned.
    pub(super) fn write_durably(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let scratch = self.scratch_path()?;
        let mut file = fs::File::create_new(scratch.path())?;
        file.write_all(bytes)?;
        file.sync_data()?;
        fs::rename(scratch.path(), path)?;
        fs::File::open(path.parent().unwrap_or(&self.dir))?.sync_all()
    }
}
