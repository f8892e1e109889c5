//! Git's binary hunks: the new contents or a delta, deflated, in lines of base 85.

use std::io::Read;
use std::mem::swap;

use bstr::ByteSlice;

use super::diff::Diff;
use super::error::Fault;
use super::parse::Lines;
use crate::limit;

/// With no hunks, this is the bare "Binary files differ".
#[derive(Default)]
pub struct Binary {
    forward: Option<Hunk>,
    backward: Option<Hunk>,
}

struct Hunk {
    is_delta: bool,
    size: u64,
    deflated: Vec<u8>,
}

impl Binary {
    pub fn parse(lines: &mut Lines) -> Result<Self, Fault> {
        let forward = Hunk::parse(lines)?.ok_or_else(|| lines.malformed("no binary hunk follows"))?;
        Ok(Self { forward: Some(forward), backward: Hunk::parse(lines)? })
    }

    pub fn reverse(&mut self) {
        swap(&mut self.forward, &mut self.backward);
    }

    /// There is no context to match, so the `index` line's hashes must hold before and after.
    pub fn apply(&self, diff: &Diff, old: &[u8]) -> Result<Vec<u8>, Fault> {
        let no_data =
            || diff.rejected("it only says that a binary file differs; `git diff --binary` includes the bytes");
        if !matches!((diff.old.blob.len(), diff.new.blob.len()), (40, 40) | (64, 64)) {
            return Err(no_data());
        }
        if diff.old.name.is_some() && !diff.old.has_blob(old) {
            return Err(diff.rejected("the binary file is not the one that the patch was made from"));
        }
        if diff.new.blob.iter().all(|&digit| digit == b'0') {
            return Ok(Vec::new());
        }
        let new = self.forward.as_ref().ok_or_else(no_data)?.apply(old)?;
        new.filter(|new| diff.new.has_blob(new)).ok_or_else(|| diff.rejected("its binary hunk is damaged"))
    }
}

impl Hunk {
    fn parse(lines: &mut Lines) -> Result<Option<Self>, Fault> {
        let literal = lines.after("literal ");
        let Some(size) = literal.or_else(|| lines.after("delta ")) else { return Ok(None) };
        let damaged = |lines: &Lines| lines.malformed("this binary hunk is damaged");
        let size = size.trim_ascii().to_str().ok().and_then(|size| size.parse().ok()).ok_or_else(|| damaged(lines))?;
        limit::PATCH_SIZE.check(size)?;
        let mut deflated = Vec::new();
        while lines.after("\n").is_none() {
            deflated.extend(lines.next().and_then(base85).ok_or_else(|| damaged(lines))?);
        }
        Ok(Some(Self { is_delta: literal.is_none(), size, deflated }))
    }

    /// Returns the new contents, or `None` if the hunk is damaged.
    fn apply(&self, old: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let mut data = Vec::new();
        let inflated = flate2::bufread::ZlibDecoder::new(&self.deflated[..]).take(self.size + 1).read_to_end(&mut data);
        if inflated.ok() != Some(self.size as usize) {
            return Ok(None);
        }
        if !self.is_delta {
            return Ok(Some(data));
        }
        let mut delta = &data[..];
        let Some(_old_size) = varint(&mut delta) else { return Ok(None) };
        let Some(size) = varint(&mut delta) else { return Ok(None) };
        limit::PATCH_SIZE.check(size)?;
        Ok(apply_delta(delta, old, size as usize))
    }
}

/// Decodes one line. It has a letter for the number of bytes, and then five digits for every four bytes.
fn base85(line: &[u8]) -> Option<Vec<u8>> {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let (&letter, digits) = line.strip_suffix(b"\n")?.split_first()?;
    let length = DIGITS[10..62].find_byte(letter)? + 1;
    let mut bytes = Vec::new();
    for group in digits.chunks(5) {
        let add = |sum: u32, &digit| sum.checked_mul(85)?.checked_add(DIGITS.find_byte(digit)? as u32);
        bytes.extend(group.iter().try_fold(0, add)?.to_be_bytes());
    }
    bytes.truncate(length);
    (digits.len() == length.div_ceil(4) * 5).then_some(bytes)
}

/// Takes a number that is written with seven bits in each byte, the lowest first.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rfold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)))
}

/// An instruction below 128 inserts that many bytes. Any other copies from `old`, and its low bits say which of the
/// four offset bytes and three length bytes follow.
fn apply_delta(mut delta: &[u8], old: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut new = Vec::new();
    while let Some(&instruction) = delta.split_off_first() {
        let piece = if instruction < 0x80 {
            delta.split_off(..usize::from(instruction))?
        } else {
            let mut fields = [0; 8];
            for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
                fields[bit] = *delta.split_off_first()?;
            }
            let fields = u64::from_le_bytes(fields);
            let offset = fields as u32 as usize;
            let length = (fields >> 32) as usize;
            old.get(offset..)?.get(..if length == 0 { 0x10000 } else { length })?
        };
        if new.len() + piece.len() > size {
            return None;
        }
        new.extend(piece);
    }
    Some(new)
}
