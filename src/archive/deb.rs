//! A Debian package: an `ar` archive in which `control.tar` has the scripts and `data.tar` has the files.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::decompress::Codec;
use super::intake::{Kind, Member};
use super::tar::{self, Ending};
use super::{Error, Result};
use crate::limit;
use crate::watch::Watch;

/// Visits the entries of the tar whose name starts with `prefix`. Returns false if the package has no such tar.
pub fn read(
    mut deb: fs_err::File,
    prefix: &str,
    watch: &Watch,
    visit: &mut dyn FnMut(Member) -> Result<()>,
) -> Result<bool> {
    let Some((start, size)) = find_member(&deb, prefix)? else { return Ok(false) };
    deb.seek(SeekFrom::Start(start))?;
    let mut head = [0; 6];
    deb.read_exact(&mut head).map_err(Error::decoding)?;
    let data = head.chain(watch.reader(deb)).take(size);
    tar::read(Codec::of(&head), data, Ending::Marked, visit)?;
    Ok(true)
}

/// Returns the script that dpkg runs after it has unpacked the package. It is empty if there is none.
pub fn postinst(deb: &Path, watch: &Watch) -> Result<Vec<u8>> {
    let mut script = Vec::new();
    read(fs_err::File::open(deb)?, "control.tar", watch, &mut |member| {
        if let (b"./postinst" | b"postinst", Kind::File { size, contents, .. }) = (&member.name[..], member.kind) {
            script = limit::RECIPE_SIZE.read(contents.take(size)).map_err(Error::decoding)?;
        }
        Ok(())
    })?;
    Ok(script)
}

/// Returns the member's offset and size.
fn find_member(deb: &fs_err::File, prefix: &str) -> Result<Option<(u64, u64)>> {
    let cache = object::ReadCache::new(deb.file());
    let damaged = |error: object::Error| Error::Damaged(error.to_string());
    for member in object::read::archive::ArchiveFile::parse(&cache).map_err(damaged)?.members().take(64) {
        let member = member.map_err(damaged)?;
        if member.name().starts_with(prefix.as_bytes()) {
            return Ok(Some(member.file_range()));
        }
    }
    Ok(None)
}
