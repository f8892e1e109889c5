//! The directories that `--keep-failed` keeps. A shell holds a shared lock on one, so that it is not removed.

use std::fs::TryLockError;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::{Store, disk, label, process_lease, remove_tree};

/// This file in a kept directory names the project whose build failed.
const PROJECT: &str = "project";

/// A failed build's directory, which stays for as long as this value lives.
pub struct FailedBuild {
    pub path: PathBuf,
    /// A directory that the first release kept names no project.
    pub project: Option<String>,
    _lock: fs::File,
}

impl Store {
    /// Where the scratch directory of a derivation's failed build is kept, when that is asked for.
    pub fn failed_path(&self, name: &str) -> PathBuf {
        self.dir.join("failed").join(label(name))
    }

    /// Keeps `scratch` in place of the directory that an earlier failure left, unless a shell is using that one.
    pub fn keep_failed(&self, name: &str, scratch: &Path) -> io::Result<()> {
        let kept = self.failed_path(name);
        let claim = process_lease::claim(&kept)?;
        if claim.is_none() && kept.exists() {
            return Err(io::Error::other("a shell is using the directory of an earlier failure"));
        }
        remove_tree(&kept)?;
        fs::rename(scratch, kept)
    }

    /// Says whose build a kept directory is from, unless that is known already.
    pub fn note_failed_project(&self, name: &str, project: &str) -> io::Result<()> {
        match fs::File::create_new(self.failed_path(name).join(PROJECT)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            file => file?.write_all(project.as_bytes()),
        }
    }

    /// Opens a failed build's directory. `None` means that there is none, or that it is being removed.
    pub fn open_failed(&self, name: &str) -> io::Result<Option<FailedBuild>> {
        let path = self.failed_path(name);
        let Some(lock) = disk::if_present(fs::File::open(&path))? else { return Ok(None) };
        match lock.file().try_lock_shared() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(disk::failed("lock", &path)(error)),
        }
        let project = disk::if_present(fs::read_to_string(path.join(PROJECT)))?;
        Ok(path.exists().then_some(FailedBuild { path, project, _lock: lock }))
    }
}
