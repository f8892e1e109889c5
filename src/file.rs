//! Replacing a file so that a reader sees the old contents or the new, never a part.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

#[derive(Clone, Copy)]
pub struct Options {
    /// A new file gets this mode, less the umask. A file that exists keeps its own.
    pub mode: u32,
    /// The contents reach the disk before the rename, so a power cut cannot leave an empty file.
    pub sync: bool,
}

impl Options {
    pub const DURABLE: Self = Self { mode: 0o666, sync: true };
    pub const UNSYNCED: Self = Self { mode: 0o666, sync: false };
    pub const PRIVATE: Self = Self { mode: 0o600, sync: true };
}

/// Writes a temporary file beside `path`, and renames it over `path`.
pub fn replace(path: &Path, contents: &[u8], options: Options) -> io::Result<()> {
    replace_with(path, options, |file| file.write_all(contents))
}

/// Works like [`replace`], for contents that `write` produces.
pub fn replace_with<E: From<io::Error>>(
    path: &Path,
    options: Options,
    write: impl FnOnce(&mut std::fs::File) -> Result<(), E>,
) -> Result<(), E> {
    Ok(fs_err::rename(write_beside(path, options, write)?, path)?)
}

/// One file of several that change together. `old` is `None` if the file is new.
pub struct Replacement<'a> {
    pub path: &'a Path,
    pub old: Option<&'a [u8]>,
    pub new: &'a [u8],
}

/// Replaces all the files, or on an error none. Every byte is on the disk before the first rename, so only a kill in the
/// instant between two renames can part them.
pub fn replace_all(files: &[Replacement]) -> io::Result<()> {
    let mut written = Vec::new();
    for Replacement { path, new, .. } in files {
        fs_err::create_dir_all(path.parent().unwrap_or(path))?;
        written.push(write_beside(path, Options::DURABLE, |file| file.write_all(new))?);
    }
    for (done, (beside, file)) in written.iter().zip(files).enumerate() {
        let Err(error) = fs_err::rename(beside, file.path) else { continue };
        for Replacement { path, old, .. } in &files[..done] {
            old.map_or_else(|| fs_err::remove_file(path), |old| replace(path, old, Options::DURABLE))?;
        }
        return Err(error);
    }
    Ok(())
}

fn write_beside<E: From<io::Error>>(
    path: &Path,
    options: Options,
    write: impl FnOnce(&mut std::fs::File) -> Result<(), E>,
) -> Result<tempfile::TempPath, E> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(options.mode)).tempfile_in(dir)?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    write(file.as_file_mut())?;
    if options.sync {
        file.as_file().sync_all()?;
    }
    Ok(file.into_temp_path())
}
