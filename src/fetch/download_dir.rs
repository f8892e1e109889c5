//! A directory under the store's `downloads/`, for work that outlives a run: half a file, apt's lists, git's objects.
//!
//! Each is only a cache. It is in use while its directory is locked, and its time is that of its last use; `gc` may
//! take any that it can lock.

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
    /// Waits until nobody else has it. `key` is hashed, so it may hold credentials.
    pub fn take(store: &Store, kind: &str, key: &str, watch: &Watch) -> Result<Self> {
        let path = Self::place(store, kind, key);
        fs::create_dir_all(store.downloads_dir())?;
        loop {
            watch.check()?;
            fs::create_dir(&path).or_else(|it| if it.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(it) })?;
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
            // Its last holder may have taken it away.
            let locked = dir.metadata()?.ino();
            if path.metadata().is_ok_and(|there| there.ino() == locked) {
                dir.file().set_modified(SystemTime::now())?;
                return Ok(Self(dir));
            }
        }
    }

    /// For a look that makes nothing and waits for nobody.
    pub fn place(store: &Store, kind: &str, key: &str) -> PathBuf {
        store.downloads_dir().join(format!("{kind}-{}", Hash::of(key.as_bytes()).short()))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn clear(&self) -> Result<()> {
        Ok(fs::read_dir(self.path())?.try_for_each(|entry| remove_tree(&entry?.path()))?)
    }
}

impl Drop for DownloadDir {
    fn drop(&mut self) {
        // This fails unless it is empty.
        _ = std::fs::remove_dir(self.path());
    }
}
