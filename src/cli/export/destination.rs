//! Where an export goes. It is written in a hidden draft directory, and takes its name once it is whole.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use tempfile::TempDir;

use crate::cli::{Error, Result, output};
use crate::store::remove_tree;

const DRAFT: &str = ".drv-export-";

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Directory,
    Binary,
    Text,
}

pub struct Destination {
    path: PathBuf,
    form: Form,
    force: bool,
    /// What is written: in the draft, or else a pipe, a device or `-`.
    target: PathBuf,
    draft: Option<Draft>,
}

struct Draft {
    dir: TempDir,
    /// Held for as long as this process lives.
    _lock: fs::File,
}

impl Draft {
    fn begin(parent: &Path) -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix(DRAFT).tempdir_in(parent)?;
        let lock = fs::File::create_new(dir.path().join("unlocked"))?;
        // Where there are no locks, a killed export's draft stays.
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
    pub fn claim(given: &Path, form: Form, force: bool, store: &Path) -> Result<Self> {
        let kind = fs::metadata(given).ok().map(|metadata| metadata.file_type());
        if given == "-" || kind.is_some_and(|kind| kind.is_char_device() || kind.is_fifo()) {
            return match form {
                Form::Directory => Err(Error::usage("this format is a directory, so `-o` must name one")),
                Form::Binary if given == "-" && io::stdout().is_terminal() => {
                    Err(Error::usage("an archive is not written to a terminal").hint("redirect it, or name a file"))
                }
                _ => Ok(Self { path: given.into(), form, force, target: given.into(), draft: None }),
            };
        }

        let path = real_path(given)?;
        let refused = |why: &str| Error::new(format!("`{}` {why}", given.display()));
        if path.starts_with(store) {
            return Err(refused("lies in the store").hint("choose another place with `-o`"));
        }
        if form != Form::Directory && (path.is_dir() || given.as_os_str().as_encoded_bytes().ends_with(b"/")) {
            return Err(refused("is a directory, and this format is one file").hint("add a file name to `-o`"));
        }
        let parent = path.parent().unwrap_or(&path);
        [parent, &path].into_iter().for_each(Draft::sweep);
        // An empty directory is filled, not replaced: it may be a mount point, or lie where this user cannot write.
        let is_empty = fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none());
        if !is_empty {
            refuse_to_replace(&path, force)?;
            let precious = [Some(store.into()), std::env::current_dir().ok(), std::env::home_dir()];
            if precious.iter().flatten().any(|dir| dir.starts_with(&path)) {
                return Err(refused("holds the store, the working directory or your home, so it is not replaced")
                    .hint("name a directory inside it"));
            }
        }
        fs::create_dir_all(parent)?;
        let draft = Draft::begin(if is_empty { &path } else { parent })
            .map_err(|error| refused(&format!("cannot be written: {}", error.kind())))?;
        let target = draft.dir.path().join("new");
        if form == Form::Directory {
            fs::create_dir(&target)?;
        }
        Ok(Self { path, form, force, target, draft: Some(draft) })
    }

    /// The empty directory to fill.
    pub fn dir(&self) -> &Path {
        &self.target
    }

    pub fn write(&self, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        if self.target == Path::new("-") {
            let mut out = output::stdout();
            return produce(&mut out).and_then(|()| out.flush());
        }
        let mut out = BufWriter::with_capacity(256 << 10, fs::File::create(&self.target)?);
        produce(&mut out)?;
        out.flush()?;
        // A network file system reports a full disk only here.
        self.draft.iter().try_for_each(|_| out.get_ref().sync_all())
    }

    /// Gives the export's path, unless it was streamed.
    pub fn finish(self) -> Result<Option<PathBuf>> {
        let Some(draft) = &self.draft else { return Ok(None) };
        if draft.dir.path().parent() == Some(&self.path) {
            let entries = fs::read_dir(&self.target)?.collect::<io::Result<Vec<_>>>()?;
            entries.iter().try_for_each(|entry| refuse_to_replace(&self.path.join(entry.file_name()), false))?;
            entries.iter().try_for_each(|entry| fs::rename(entry.path(), self.path.join(entry.file_name())))?;
            return Ok(Some(self.path));
        }
        // Again, for a build may have taken hours.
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
    let what = if path.is_dir() { "it and all that it holds" } else { "it" };
    Err(Error::new(format!("`{}` exists", path.display()))
        .hint(format!("choose another place with `-o`, or add `--force` to replace {what}")))
}

/// `path` with the symlinks followed in as much of it as exists.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (fs::canonicalize(&path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            Ok(real_path(parent)?.join(name))
        }
        (real, _) => real,
    }
}
