//! The form that stored files take on disk, and the few file operations that the whole store shares.

pub mod fill;
pub mod folder;
pub mod hashing;
pub mod mount;
pub mod owner;
pub mod usage;
pub mod xattr;

use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fs_err as fs;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tree::{EPOCH, File, Hash, encoding};
pub use folder::remove_tree;
use folder::{At, Kind, Stat};

const DIR_MODE: u32 = 0o555;
const STORED_NANOS: i64 = EPOCH as i64 * 1_000_000_000;

/// Names the path in an error from a call that `fs_err` does not wrap.
pub fn failed<E: Into<io::Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("failed to {verb} `{}`: {error}", path.display()))
    }
}

pub fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub fn mode(executable: bool) -> u32 {
    if executable { 0o555 } else { 0o444 }
}

/// Whether an inode still has the size, mode and time that it was stored with.
pub fn looks_stored(stat: &Stat, file: &File) -> bool {
    stat.kind == Kind::File && stat.size == file.size && is_sealed(stat, file.executable)
}

/// Whether an inode is sealed: read-only, with the time of all stored files.
pub fn is_sealed(stat: &Stat, executable: bool) -> bool {
    stat.mode == mode(executable) && stat.modified == STORED_NANOS
}

/// Whether a file, a directory or a symlink has a mode and the time that the store gives to its kind.
pub fn is_any_sealed(stat: &Stat) -> bool {
    let has_stored_mode = match stat.kind {
        Kind::File => stat.mode == mode(false) || stat.mode == mode(true),
        Kind::Dir => stat.mode == DIR_MODE,
        Kind::Symlink => true,
        Kind::Special => false,
    };
    has_stored_mode && stat.modified == STORED_NANOS
}

pub fn seal_file(file: &std::fs::File, executable: bool) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode(executable)))?;
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(EPOCH))
}

pub fn seal_dir(path: &Path) -> io::Result<()> {
    At::whole(path).set_mode(DIR_MODE)?;
    At::whole(path).set_time()
}

/// Appends a checksum, so that a torn or corrupt file is never trusted.
pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(Hash::of(&bytes).0);
    bytes
}

/// Strips the checksum that [`with_checksum`] appended. `None` means that it does not match.
pub fn checked(bytes: &[u8]) -> Option<&[u8]> {
    bytes.split_last_chunk().filter(|(body, sum)| Hash::of(body).0 == **sum).map(|(body, _)| body)
}

pub fn checksummed(value: &impl Serialize) -> Vec<u8> {
    with_checksum(encoding::encode(value))
}

/// `None` if the file is missing or is not what [`checksummed`] wrote.
pub fn read_checksummed<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let Some(bytes) = if_present(fs::read(path))? else { return Ok(None) };
    Ok(checked(&bytes).and_then(|body| encoding::decode(body).ok()))
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
