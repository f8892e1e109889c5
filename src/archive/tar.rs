//! Reading tar: v7, ustar, GNU and pax, with sparse files.
//!
//! A tar is a run of 512-byte blocks: a header, its contents, and so on until a block of zeros. Extension entries
//! before a header replace its fields. The `tar` crate decodes the headers, but its own loop is not used: that reads an
//! extension of any size into memory, splits pax records at newlines, and gives pax sparse files wrong contents.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use bstr::ByteSlice;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::decompress::{self, Codec};
use super::intake::{Kind, Member};
use super::{Error, Result, sniff};
use crate::limit;
use crate::tree::read_full;

pub const BLOCK: usize = 512;
/// One entry's names, attributes or sparse map may take at most this many bytes.
const MAX_METADATA_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// A block of zeros must close the archive, or it may have been cut between two entries.
    Marked,
    /// Some tools end an image layer right after its last file's last byte.
    Open,
}

pub fn is_header(block: &[u8]) -> bool {
    let sum = |value: fn(u8) -> i64| {
        block[..148].iter().chain(b"        ").chain(&block[156..]).map(|&byte| value(byte)).sum::<i64>()
    };
    // Old tars summed signed bytes.
    block.len() == BLOCK
        && Header::from_byte_slice(block)
            .cksum()
            .is_ok_and(|given| [sum(i64::from), sum(|byte| (byte as i8).into())].contains(&i64::from(given)))
}

/// Visits every entry, including those of any archives that are concatenated after the first.
pub fn read(
    codec: Option<Codec>,
    input: impl Read + Send,
    ending: Ending,
    visit: &mut dyn FnMut(Member) -> Result<()>,
) -> Result<()> {
    decompress::decompressed(codec, input, |input| {
        let mut block = [0; BLOCK];
        let mut count = read_full(input, &mut block)?;
        if !is_header(&block[..count]) && (count < BLOCK || block != [0; BLOCK]) {
            let around = codec.map(|codec| format!(", compressed with {codec}")).unwrap_or_default();
            return Err(match block[257..].starts_with(b"ustar") {
                true if count < BLOCK => Error::Cut,
                true => damaged("a header's checksum is wrong"),
                false => Error::NotAnArchive(sniff::describe(&block[..count]) + &around),
            });
        }
        let mut extensions = Extensions::default();
        let mut closed = false;
        let mut filler = 0u64;
        while count == BLOCK {
            if is_header(&block) {
                closed = false;
                filler += member(Header::from_byte_slice(&block), input, &mut extensions, visit)?;
            } else if closed || block == [0; BLOCK] {
                // Reading on to the end is also what checks the compressed stream's checksum.
                closed = true;
                filler += BLOCK as u64;
            } else {
                return Err(damaged("a header's checksum is wrong"));
            }
            limit::UNPACKED_SIZE.check(filler.saturating_sub(MAX_METADATA_BYTES))?;
            count = read_full(input, &mut block)?;
        }
        if extensions.bytes == 0 && (closed || ending == Ending::Open && count == 0) { Ok(()) } else { Err(Error::Cut) }
    })
}

fn damaged(why: &str) -> Error {
    Error::Damaged(why.into())
}

/// The fields that extension entries have set for the next entry.
#[derive(Default)]
struct Extensions {
    bytes: u64,
    name: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
    size: Option<u64>,
    sparse_name: Option<Vec<u8>>,
    sparse_size: Option<u64>,
    /// The file is sparse in a pax format from before 1.0.
    early_sparse: bool,
}

impl Extensions {
    /// Each record is `LENGTH KEY=VALUE\n`, where the length counts all of it.
    fn read_pax(&mut self, mut records: &[u8]) -> Option<()> {
        while records.first().is_some_and(|&byte| byte != 0) {
            let length = number(records.split_once_str(" ")?.0)?;
            let record = records.split_off(..usize::try_from(length).ok()?)?;
            let (key, value) = record.strip_suffix(b"\n")?.split_once_str(" ")?.1.split_once_str("=")?;
            match key {
                b"path" => self.name = Some(value.into()),
                b"linkpath" => self.target = Some(value.into()),
                b"size" => self.size = Some(number(value)?),
                b"GNU.sparse.name" => self.sparse_name = Some(value.into()),
                b"GNU.sparse.realsize" => self.sparse_size = Some(number(value)?),
                b"GNU.sparse.size" => self.early_sparse = true,
                _ => {}
            }
        }
        Some(())
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    digits.to_str().ok()?.parse().ok()
}

/// Reads what follows `header`, up to the next one. Returns the number of bytes that belong to no file, and so are not
/// counted towards the limit elsewhere.
fn member(
    header: &Header,
    input: &mut dyn BufRead,
    extensions: &mut Extensions,
    visit: &mut dyn FnMut(Member) -> Result<()>,
) -> Result<u64> {
    let flag = header.entry_type().as_byte();
    let header_size = || header.entry_size().map_err(Error::decoding);
    if let b'L' | b'K' | b'x' | b'X' | b'g' = flag {
        let size = header_size()?;
        extensions.bytes = extensions.bytes.saturating_add(size).saturating_add(BLOCK as u64);
        if extensions.bytes > MAX_METADATA_BYTES {
            return Err(damaged("an entry's names and attributes take more than 4 MiB"));
        }
        let mut data = vec![0; size as usize];
        input.read_exact(&mut data).map_err(Error::decoding)?;
        let text = || data.split(|&byte| byte == 0).next().map(Vec::from);
        match flag {
            b'L' => extensions.name = extensions.name.take().or_else(text),
            b'K' => extensions.target = extensions.target.take().or_else(text),
            // Global records hold comments and owners. An archive of an empty commit has nothing after them.
            b'g' => extensions.bytes -= size + BLOCK as u64,
            _ => extensions.read_pax(&data).ok_or_else(|| damaged("a pax record is malformed"))?,
        }
        return skip_padding(input, size).map(|()| size + BLOCK as u64);
    }

    let extended = std::mem::take(extensions);
    let name = extended.sparse_name.or(extended.name).unwrap_or_else(|| header.path_bytes().into());
    let target = || extended.target.unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into());
    let gnu_sparse = if flag == b'S' { Some(gnu_sparse_map(header, input).map_err(Error::decoding)?) } else { None };
    // As in GNU tar, these two have no contents whatever their size field says.
    let stored = if let b'1' | b'5' = flag { 0 } else { extended.size.map_or_else(header_size, Ok)? };
    let mut contents = input.take(stored);
    let mut sparse;
    let kind = match flag {
        b'1' => Kind::HardLink(target()),
        b'2' => Kind::Symlink(target()),
        b'3' | b'4' | b'6' => Kind::Special,
        b'5' | b'D' => Kind::Dir,
        b'V' => return Ok(BLOCK as u64),
        b'M' => return Err(Error::refused(&name, "it continues a file from another volume")),
        _ if extended.early_sparse => return Err(Error::refused(&name, "it is sparse in a pax format older than 1.0")),
        _ if name.ends_with(b"/") => Kind::Dir,
        _ => {
            let mode = header.mode().map_err(Error::decoding)?;
            let map = match extended.sparse_size {
                Some(size) => Some((pax_sparse_map(&mut contents)?, size)),
                None => gnu_sparse,
            };
            match map {
                None => Kind::File { mode, size: stored, contents: &mut contents },
                Some((extents, size)) => {
                    sparse = Sparse::new(extents, size, &mut contents)?;
                    Kind::File { mode, size, contents: &mut sparse }
                }
            }
        }
    };
    visit(Member { name, kind })?;
    let unread = contents.limit();
    limit::UNPACKED_SIZE.check(unread)?;
    if unread > 0 && unread != io::copy(&mut contents, &mut io::sink())? {
        return Err(Error::Cut);
    }
    skip_padding(input, stored).map(|()| unread)
}

/// Skips the padding after a file. If it is cut short, the caller finds that the end mark is missing.
fn skip_padding(input: &mut dyn BufRead, size: u64) -> Result<()> {
    read_full(input, &mut [0; BLOCK][..size.wrapping_neg() as usize % BLOCK])?;
    Ok(())
}

/// The offsets and lengths of the parts of a sparse file that are stored.
type Extents = VecDeque<(u64, u64)>;

/// GNU's own format has the map in the header, and in further blocks after it. Also returns the file's size.
fn gnu_sparse_map(header: &Header, input: &mut dyn BufRead) -> io::Result<(Extents, u64)> {
    let gnu = header.as_gnu().ok_or_else(malformed_map)?;
    let mut extents = Extents::new();
    let mut add = |listed: &[GnuSparseHeader]| -> io::Result<()> {
        for extent in listed.iter().filter(|extent| !extent.is_empty()) {
            extents.push_back((extent.offset()?, extent.length()?));
        }
        Ok(())
    };
    add(&gnu.sparse)?;
    let mut more = gnu.is_extended();
    let mut input = input.take(MAX_METADATA_BYTES);
    while more {
        let mut block = GnuExtSparseHeader::new();
        input.read_exact(block.as_mut_bytes())?;
        add(block.sparse())?;
        more = block.is_extended();
    }
    Ok((extents, gnu.real_size()?))
}

/// In pax the contents begin with the map: a count and then the extents, a number a line, padded to a block.
fn pax_sparse_map(contents: &mut dyn BufRead) -> Result<Extents> {
    let mut map = (&mut *contents).take(MAX_METADATA_BYTES);
    let mut next = || -> Result<u64> {
        let mut line = Vec::new();
        map.read_until(b'\n', &mut line)?;
        line.strip_suffix(b"\n").and_then(number).ok_or_else(malformed_map)
    };
    let extents = (0..next()?).map(|_| Ok((next()?, next()?))).collect::<Result<_>>()?;
    let length = MAX_METADATA_BYTES - map.limit();
    skip_padding(contents, length)?;
    Ok(extents)
}

fn malformed_map() -> Error {
    damaged("a sparse file's map is malformed")
}

/// A sparse file's contents, with its holes as zeros.
struct Sparse<'a> {
    extents: Extents,
    position: u64,
    stored: &'a mut dyn Read,
}

impl<'a> Sparse<'a> {
    fn new(mut extents: Extents, size: u64, stored: &'a mut dyn Read) -> Result<Self> {
        extents.push_back((size, 0));
        let after = |end, &(offset, length): &(u64, u64)| offset.checked_add(length).filter(|_| offset >= end);
        extents.iter().try_fold(0, after).ok_or_else(malformed_map)?;
        Ok(Self { extents, position: 0, stored })
    }
}

impl Read for Sparse<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.extents.pop_front_if(|(offset, length)| *offset + *length <= self.position).is_some() {}
        let count = match self.extents.front() {
            None => 0,
            Some(&(offset, _)) if self.position < offset => io::repeat(0).take(offset - self.position).read(buffer)?,
            Some(&(offset, length)) => (&mut self.stored).take(offset + length - self.position).read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}
