//! Where an export goes. It is written in a hidden draft directory, and takes its name once it is whole.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use tempfile::TempDir;

use super::{Error, Form, Result};
use crate::store::remove_tree;

const DRAFT: &str = ".drv-export-";

pub struct Destination {
    path: PathBuf,
    form: Form,
    force: bool,
    /// The export is written to this path, which lies in the draft unless it is a pipe, a device or `-`.
    target: PathBuf,
    draft: Option<Draft>,
    stdout: Box<dyn Write>,
}

struct Draft {
    dir: TempDir,
    /// The lock is held while this process lives, so that no other export removes the draft.
    _lock: fs::File,
}

impl Draft {
    fn begin(parent: &Path) -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix(DRAFT).tempdir_in(parent)?;
        let lock = fs::File::create_new(dir.path().join("unlocked"))?;
        // On a file system without locks, a killed export's draft is never removed.
        if lock.file().try_lock().is_ok() {
            fs::rename(lock.path(), dir.path().join("lock"))?;
        }
        Ok(Self { dir, _lock: lock })
    }

    /// Removes what killed exports left in `dir`, as far as this user may.
    fn sweep(dir: &Path) {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT.as_bytes())
                && let Ok(lock) = fs::OpenOptions::new().write(true).open(entry.path().join("lock"))
                && lock.file().try_lock().is_ok()
            {
                _ = remove_tree(&entry.path());
            }
        }
    }
}

impl Destination {
    /// Checks that an export may be written to `given`, and creates its draft. The path `-` means `stdout`.
    pub fn claim(given: &Path, form: Form, force: bool, store: &Path, stdout: Box<dyn Write>) -> Result<Self> {
        let kind = fs::metadata(given).ok().map(|metadata| metadata.file_type());
        if given == "-" || kind.is_some_and(|kind| kind.is_char_device() || kind.is_fifo()) {
            return match form {
                Form::Directory => Err(Error::NeedsDirectory),
                Form::Binary if given == "-" && io::stdout().is_terminal() => Err(Error::Terminal),
                _ => Ok(Self { path: given.into(), form, force, target: given.into(), draft: None, stdout }),
            };
        }

        let path = real_path(given)?;
        if path.starts_with(store) {
            return Err(Error::InStore(given.into()));
        }
        if form != Form::Directory && (path.is_dir() || given.as_os_str().as_encoded_bytes().ends_with(b"/")) {
            return Err(Error::NeedsFile(given.into()));
        }
        let parent = path.parent().unwrap_or(&path);
        Draft::sweep(parent);
        Draft::sweep(&path);
        // An empty directory is filled, not replaced: it may be a mount point, or lie where this user cannot write.
        let is_empty = fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none());
        if !is_empty {
            refuse_to_replace(&path, force)?;
            let protected = [Some(store.into()), std::env::current_dir().ok(), std::env::home_dir()];
            if protected.iter().flatten().any(|dir| dir.starts_with(&path)) {
                return Err(Error::Protected(given.into()));
            }
        }
        fs::create_dir_all(parent)?;
        let draft = Draft::begin(if is_empty { &path } else { parent })
            .map_err(|error| Error::Unwritable(given.into(), error.kind()))?;
        let target = draft.dir.path().join("new");
        if form == Form::Directory {
            fs::create_dir(&target)?;
        }
        Ok(Self { path, form, force, target, draft: Some(draft), stdout })
    }

    /// Returns the empty directory that a format with many files fills.
    pub fn dir(&self) -> &Path {
        &self.target
    }

    pub fn write(&mut self, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        if self.target == Path::new("-") {
            produce(&mut self.stdout)?;
            return self.stdout.flush();
        }
        let mut out = BufWriter::with_capacity(256 << 10, fs::File::create(&self.target)?);
        produce(&mut out)?;
        out.flush()?;
        if self.draft.is_some() {
            // A network file system reports a full disk only at this call.
            out.get_ref().sync_all()?;
        }
        Ok(())
    }

    /// Moves the draft into place, and returns the export's path unless it was streamed.
    pub fn finish(self) -> Result<Option<PathBuf>> {
        let Some(draft) = &self.draft else { return Ok(None) };
        if draft.dir.path().parent() == Some(&self.path) {
            let entries = fs::read_dir(&self.target)?.collect::<io::Result<Vec<_>>>()?;
            entries.iter().try_for_each(|entry| refuse_to_replace(&self.path.join(entry.file_name()), false))?;
            entries.iter().try_for_each(|entry| fs::rename(entry.path(), self.path.join(entry.file_name())))?;
            return Ok(Some(self.path));
        }
        // The path is checked again, because a build may have taken hours.
        refuse_to_replace(&self.path, self.force)?;
        let old = draft.dir.path().join("old");
        if self.form == Form::Directory && self.path.symlink_metadata().is_ok() {
            fs::rename(&self.path, &old)?;
        }
        fs::rename(&self.target, &self.path).inspect_err(|_| _ = fs::rename(&old, &self.path))?;
        remove_tree(&old)?;
        Ok(Some(self.path))
    }
}

fn refuse_to_replace(path: &Path, force: bool) -> Result<()> {
    if force || path.symlink_metadata().is_err() {
        return Ok(());
    }
    Err(Error::Exists(path.into()))
}

/// Resolves the symlinks in the part of `path` that exists.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (fs::canonicalize(&path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            Ok(real_path(parent)?.join(name))
        }
        (real, _) => real,
    }
}
