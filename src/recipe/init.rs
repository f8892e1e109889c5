//! `drv init` writes a first directory of recipes: a starter recipe, or the built-in ones with their lock file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::lock::{self, Lock};
use super::place::{Place, built_in_files};
use super::{Error, Result};

pub fn starter(dir: &Path) -> Result<Vec<PathBuf>> {
    write_new(vec![(dir.join("hello.toml"), include_bytes!("hello.toml").into())])
}

/// Copies the built-in recipes. The lock file includes the entries in `state_dir`, so the copy builds the same objects.
pub fn built_in(dir: &Path, state_dir: &Path) -> Result<Vec<PathBuf>> {
    let mut lock = Lock::read(&Place::built_in().join(lock::FILE_NAME), &Default::default())?;
    let resolved = Lock::read(&Place::Disk(state_dir.join(lock::FILE_NAME)), &Default::default())?;
    lock.entries.extend(resolved.entries);
    let recipes = built_in_files(Path::new("")).into_iter().filter(|(path, _)| *path != Path::new(lock::FILE_NAME));
    let recipes = recipes.map(|(path, bytes)| (dir.join(path), bytes.into()));
    write_new(recipes.chain([(dir.join(lock::FILE_NAME), lock.to_string().into())]).collect())
}

pub fn check_new(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        return Err(Error::new(format!("`{}` exists already, so nothing was written", path.display()))
            .with_hint("move it away, or choose another place"));
    }
    Ok(())
}

/// Creates all of `files`, or none of them if any exists already.
pub fn write_new(files: Vec<(PathBuf, Vec<u8>)>) -> Result<Vec<PathBuf>> {
    for (path, _) in &files {
        check_new(path)?;
    }
    let write = |path: &Path, bytes: &[u8]| -> io::Result<()> {
        if let Some(parent) = path.parent() {
            std::fs::create_dir_all(parent)?;
        }
        std::fs::File::create_new(path)?.write_all(bytes).inspect_err(|_| _ = std::fs::remove_file(path))
    };
    let written = files.into_iter().map(|(path, bytes)| match write(&path, &bytes) {
        Ok(()) => Ok(path),
        Err(cause) => Err(Error::new(format!("cannot write `{}`: {cause}", path.display()))),
    });
    written.collect()
}
