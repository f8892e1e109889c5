//! A running process's own corner of the store: its lease and its scratch.
//!
//! `runs/ID.lease` is locked for as long as the process lives, and lists the hashes of the objects that it uses.
//! `runs/ID/` holds its scratch. Whoever can lock a lease knows that its owner is gone, and sweeps up both.

use std::fs::TryLockError;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::disk::{if_present, remove_tree};
use super::lock::{Fixed, Lock};
use super::{Result, Store};
use crate::tree::Hash;

pub(super) struct Run {
    dir: PathBuf,
    lease: fs::File,
    locks: Lock,
    scratches: u64,
}

impl Run {
    fn begin(store: &Path) -> io::Result<Self> {
        // Leftovers that cannot be removed are no reason to refuse new work; `gc` reports them.
        _ = sweep(store);
        loop {
            let mut name = tempfile::Builder::new();
            let file = name.prefix(&format!("{}-", std::process::id())).suffix(".lease").tempfile_in(store.join("runs"))?;
            let (file, path) = file.keep()?;
            file.lock()?;
            // A sweep may have taken it for a dead run's before it was locked.
            if file.metadata()?.nlink() > 0 {
                let dir = path.with_extension("");
                fs::create_dir(&dir)?;
                let lease = fs::File::from_parts(file, path);
                return Ok(Self { dir, lease, locks: Lock::open(store)?, scratches: 0 });
            }
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // What cannot be removed now keeps its lease file, and so is swept later.
        _ = remove_tree(&self.dir).and_then(|()| fs::remove_file(self.lease.path()));
    }
}

/// Removes what ended processes left, and returns the lease files of the living.
pub(super) fn sweep(store: &Path) -> io::Result<Vec<PathBuf>> {
    let mut living = Vec::new();
    for entry in fs::read_dir(store.join("runs"))? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "lease") {
            continue;
        }
        let Some(lease) = if_present(fs::File::open(&path))? else { continue };
        match lease.file().try_lock() {
            Ok(()) => remove_tree(&path.with_extension("")).and_then(|()| remove_tree(&path))?,
            Err(TryLockError::WouldBlock) => living.push(path),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(living)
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
        // The run's own removal is the second try.
        _ = remove_tree(&self.0);
    }
}

impl Store {
    fn with_run<T>(&self, work: impl FnOnce(&mut Run) -> io::Result<T>) -> io::Result<T> {
        match &mut *self.run.lock() {
            Some(run) => work(run),
            none => work(none.insert(Run::begin(&self.dir)?)),
        }
    }

    /// Keeps an object and its closure from collection until this process ends. It must come before the look at
    /// whether the object is there: a collection either sees the lease or has already unregistered the object.
    pub(super) fn lease(&self, hash: &Hash) -> io::Result<()> {
        self.with_run(|run| run.locks.while_shared(Fixed::Collection, || run.lease.write_all(&hash.0)))
    }

    /// A path at which nothing lies yet.
    pub(super) fn scratch_path(&self) -> io::Result<Scratch> {
        self.with_run(|run| {
            run.scratches += 1;
            Ok(Scratch(run.dir.join(run.scratches.to_string())))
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
}
