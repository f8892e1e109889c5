//! The version of a store's layout, and the versions of the files that no later run could make again.
//!
//! A record or a root is bincode, which cannot gain a field. So each version has a struct of its own that never
//! changes, and a file starts with the line `drv version N`. Version 1 has no such line, as in the first release. A
//! file is written in the oldest version that can hold it, so that earlier releases read all that they can.

use std::io::Write;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use fs_err as fs;
use serde::de::DeserializeOwned;

use super::disk::{self, folder, mount};
use super::{Error, Result, index};
use crate::tree::encoding;

/// The version of the layout. Raise it with every migration, and with any change that an earlier drv would misread.
const FORMAT: u32 = 1;
const _: () = assert!(FORMAT >= index::VERSION, "a new migration needs a new format");

const DIRECTORIES: [&str; 12] = [
    "objects",
    "listings",
    "records",
    "files",
    "attachments",
    "roots",
    "logs",
    "downloads",
    "scans",
    "failed",
    "damaged",
    "runs",
];

/// Checks that `dir` may be used as a store, makes what it lacks, and returns its real path.
pub fn prepare(dir: &Path) -> Result<PathBuf> {
    fs::create_dir_all(dir)?;
    let dir = fs::canonicalize(dir)?;
    mount::refuse_network(&dir)?;
    let present = folder::paths_in(&dir)?;
    let has = |name| present.iter().any(|path| path.ends_with(name));
    let text = disk::if_present(fs::read(dir.join("format")))?;
    match text.as_deref().and_then(parse_version) {
        Some(FORMAT) => {}
        Some(found) if found > FORMAT => return Err(Error::Newer { dir, found, known: FORMAT }),
        Some(_) => raise_format(&dir)?,
        None => {
            // `gc` must never meet a user's own `logs` or `downloads`. Another process that is making a store writes
            // `format` first, so that file may be empty. A store that has lost the file is known by its listings.
            let is_empty = present.iter().all(|path| path.ends_with("lost+found"));
            let is_being_made = text.is_some_and(|text| text.is_empty());
            let has_lost_format = has("listings") && has("objects") && has("locks");
            if !(is_empty || is_being_made || has_lost_format) {
                return Err(Error::Foreign(dir));
            }
            fs::write(dir.join("format"), format!("{FORMAT}\n"))?;
        }
    }
    for name in DIRECTORIES.into_iter().filter(|name| !has(name)) {
        fs::create_dir_all(dir.join(name))?;
    }
    Ok(dir)
}

/// Fails if writing `path` would write into a directory of any store, as a path below `result` would.
pub fn refuse_inside_store(path: &Path) -> Result<()> {
    let absolute = std::path::absolute(path).map_err(disk::failed("find", path))?;
    // The last part is left out, since a result link is replaced and not followed.
    let Some(real) = absolute.ancestors().skip(1).find_map(|dir| dir.canonicalize().ok()) else { return Ok(()) };
    let is_part_of_store = |dir: &Path| {
        DIRECTORIES.iter().any(|name| dir.ends_with(name))
            && ["format", "locks"].iter().all(|file| dir.with_file_name(file).is_file())
    };
    if real.ancestors().any(is_part_of_store) { Err(Error::InsideStore(path.into())) } else { Ok(()) }
}

fn parse_version(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

/// The new version reaches the disk before any migration runs, so that an earlier drv never meets a migrated store.
fn raise_format(dir: &Path) -> Result<()> {
    // The new number is no shorter than the old one. Without truncation, no reader finds the file empty.
    let mut file = fs::OpenOptions::new().write(true).open(dir.join("format"))?;
    file.write_all(format!("{FORMAT}\n").as_bytes())?;
    Ok(file.sync_all()?)
}

/// Reads a record, a root or a taint. `None` means that it is missing or damaged.
///
/// A file of a later version is an error, since it must be neither skipped nor removed as damaged.
pub fn read_versioned<V1: DeserializeOwned>(path: &Path) -> Result<Option<V1>> {
    let bytes = disk::if_present(fs::read(path))?.unwrap_or_default();
    let Some(body) = disk::checked(&bytes) else { return Ok(None) };
    match body.strip_prefix(b"drv version ").and_then(|rest| parse_version(rest.lines().next()?)) {
        None => Ok(encoding::decode(body).ok()),
        Some(found) => Err(Error::NewerFile { path: path.into(), found, known: 1 }),
    }
}
