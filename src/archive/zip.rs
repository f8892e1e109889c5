//! Reading zip. It uses the central directory, because only that has the modes.

use std::io::{BufReader, Read, Seek};

use bstr::ByteSlice;
use zip::result::ZipError;
use zip::{System, ZipArchive};

use super::intake::{Kind, Member};
use super::{Error, Result};
use crate::limit;
use crate::watch::Watch;

pub fn read(input: impl Read + Seek, watch: &Watch, visit: &mut dyn FnMut(Member) -> Result<()>) -> Result<()> {
    let damaged = |error| match error {
        ZipError::Io(error) => Error::decoding(error),
        other => Error::Damaged(other.to_string()),
    };
    let mut archive = ZipArchive::new(BufReader::new(input)).map_err(damaged)?;
    limit::ENTRIES.check(archive.len() as u64)?;
    limit::UNPACKED_SIZE.check(archive.decompressed_size().unwrap_or(0).try_into().unwrap_or(u64::MAX))?;
    for index in 0..archive.len() {
        let listed = archive.by_index_data(index).map_err(damaged)?;
        let mut name = listed.name_raw().to_vec();
        // Some Windows tools write their own separator, and unzip allows for it.
        if listed.system() == System::Dos && !name.contains(&b'/') {
            name = name.replace("\\", "/");
        }
        // The `zip` crate's `unix_mode` hides the set-id bits.
        let set_id = if listed.system() == System::Unix { listed.external_attributes() >> 16 & 0o6000 } else { 0 };
        let mut member = archive.by_index(index).map_err(|error| match error {
            ZipError::Io(_) | ZipError::InvalidArchive(_) => damaged(error),
            unsupported => Error::refused(&name, unsupported),
        })?;
        watch.advance(member.compressed_size());
        let mode = member.unix_mode().unwrap_or(0) | set_id;
        let size = member.size();
        let kind = match mode & 0o170000 {
            _ if name.ends_with(b"/") => Kind::Dir,
            0o120000 => {
                let mut target = Vec::new();
                (&mut member).take(4096).read_to_end(&mut target).map_err(Error::decoding)?;
                Kind::Symlink(target)
            }
            0o020000 | 0o060000 => Kind::Special,
            _ => Kind::File { mode, size, contents: &mut member },
        };
        visit(Member { name, kind })?;
    }
    Ok(())
}
