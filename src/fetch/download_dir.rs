//! A directory under the store's `downloads/`, for state that outlives a run: partial files, package indexes and git
//! objects.
//!
//! Each directory is only a cache. A process locks it while using it, and its modification time records the last use.
//! `gc` may delete any directory that it can lock.

use std::fs::TryLockError;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;

use super::Result;
use crate::store::{Store, remove_tree};
use crate::tree::Hash;
use crate::watch::{TICK, Watch};

pub struct DownloadDir(fs::File);

impl DownloadDir {
    /// Creates the directory and waits for its lock. `key` is hashed, so it may hold credentials.
    pub fn lock(store: &Store, kind: &str, key: &str, watch: &Watch) -> Result<Self> {
        let path = Self::path_for(store, kind, key);
        fs::create_dir_all(store.downloads_dir())?;
        loop {
            watch.check()?;
            if let Err(error) = fs::create_dir(&path)
                && error.kind() != ErrorKind::AlreadyExists
            {
                return Err(error.into());
            }
            let dir = match fs::File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            while let Err(error) = dir.file().try_lock() {
                if let TryLockError::Error(error) = error {
                    return Err(error.into());
                }
                watch.say("waiting for another download from the same place");
                watch.sleep(TICK)?;
            }
            // The previous holder of the lock may have deleted the directory.
            let locked = dir.metadata()?.ino();
            if path.metadata().is_ok_and(|there| there.ino() == locked) {
                dir.file().set_modified(SystemTime::now())?;
                return Ok(Self(dir));
            }
        }
    }

    /// Returns the directory's path without creating or locking it.
    pub fn path_for(store: &Store, kind: &str, key: &str) -> PathBuf {
        store.downloads_dir().join(format!("{kind}-{}", Hash::of(key.as_bytes()).short()))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn clear(&self) -> Result<()> {
        for entry in fs::read_dir(self.path())? {
            remove_tree(&entry?.path())?;
        }
        Ok(())
    }
}

impl Drop for DownloadDir {
    fn drop(&mut self) {
        // Only an empty directory is removed. For any other, this call fails.
        _ = std::fs::remove_dir(self.path());
    }
}
