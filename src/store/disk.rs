//! The form that stored files take on disk, and the few file operations that the whole store shares.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use fs_err as fs;
use nix::fcntl::{FallocateFlags, fallocate};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use super::folder::remove_tree;
use super::folder::{At, Kind, Stat};
use crate::tree::{EPOCH, File, Hash, encoding};
use crate::watch::Watch;

/// Large enough to hide the cost of a system call, small enough to stay in a core's cache.
const BUFFER: usize = 256 << 10;
/// A file larger than this is hashed in pieces, on all cores.
const PIECE: u64 = 8 << 20;
const DIR_MODE: u32 = 0o555;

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

pub fn is_sealed(stat: &Stat, executable: bool) -> bool {
    stat.mode == mode(executable) && stat.modified == EPOCH as i64 * 1_000_000_000
}

pub fn seal_file(file: &std::fs::File, executable: bool) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode(executable)))?;
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(EPOCH))
}

pub fn seal_dir(path: &Path) -> io::Result<()> {
    At::whole(path).set_mode(DIR_MODE)?;
    At::whole(path).set_time()
}

fn with_buffer<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static SPARE: std::cell::Cell<Vec<u8>> = const { std::cell::Cell::new(Vec::new()) });
    let mut buffer = SPARE.take();
    buffer.resize(BUFFER, 0);
    let result = work(&mut buffer);
    SPARE.set(buffer);
    result
}

/// Fills a new file, hashing on the way, and seals it.
pub fn fill(mut target: fs::File, executable: bool, contents: &mut dyn Read) -> io::Result<File> {
    let mut hasher = blake3::Hasher::new();
    with_buffer(|buffer| {
        loop {
            // Whole buffers keep BLAKE3 on its wide path and the writes few.
            let mut filled = 0;
            while filled < BUFFER {
                match contents.read(&mut buffer[filled..]) {
                    Ok(0) => break,
                    Ok(count) => filled += count,
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            hasher.update(&buffer[..filled]);
            target.write_all(&buffer[..filled])?;
            if filled < BUFFER {
                return io::Result::Ok(());
            }
        }
    })?;
    seal_file(target.file(), executable).map_err(failed("seal", target.path()))?;
    Ok(File { hash: hasher.finalize().into(), size: hasher.count(), executable })
}

/// Hashes the first `size` bytes of a file. A shorter one is `UnexpectedEof`.
pub fn hash_file(file: At, size: u64, watch: &Watch) -> io::Result<Hash> {
    if size == 0 {
        return Ok(Hash::of(b""));
    }
    Pieces { at: file, file: file.open()?, each: &|_, _| Ok(watch.check()?) }.hash(size)
}

/// Fills a new file with the first `size` bytes of another, as [`fill`] does, but on all cores.
pub fn copy(target: fs::File, executable: bool, origin: At, size: u64, watch: &Watch) -> io::Result<File> {
    if size > PIECE {
        // Only for speed: the pieces arrive out of order, and should lie in order.
        _ = fallocate(&target, FallocateFlags::empty(), 0, size as i64);
    }
    let write = |offset, bytes: &[u8]| {
        watch.check()?;
        watch.advance(bytes.len() as u64);
        target.file().write_all_at(bytes, offset).map_err(failed("write", target.path()))
    };
    let hash = Pieces { at: origin, file: origin.open()?, each: &write }.hash(size)?;
    seal_file(target.file(), executable).map_err(failed("seal", target.path()))?;
    Ok(File { hash, size, executable })
}

/// Reads a file as the subtrees of its BLAKE3 hash, which need no order.
struct Pieces<'a> {
    at: At<'a>,
    file: std::fs::File,
    each: &'a (dyn Fn(u64, &[u8]) -> io::Result<()> + Sync),
}

impl Pieces<'_> {
    fn hash(&self, size: u64) -> io::Result<Hash> {
        if size <= PIECE {
            return Ok(self.piece(0, size)?.finalize().into());
        }
        let [left, right] = self.halves(0, size)?;
        Ok(hazmat::merge_subtrees_root(&left, &right, Mode::Hash).into())
    }

    fn halves(&self, start: u64, size: u64) -> io::Result<[ChainingValue; 2]> {
        let subtree = |start, size| {
            if size <= PIECE {
                return Ok(self.piece(start, size)?.finalize_non_root());
            }
            self.halves(start, size).map(|[left, right]| hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash))
        };
        let split = hazmat::left_subtree_len(size);
        let (left, right) = rayon::join(|| subtree(start, split), || subtree(start + split, size - split));
        Ok([left?, right?])
    }

    fn piece(&self, start: u64, size: u64) -> io::Result<blake3::Hasher> {
        let mut hasher = blake3::Hasher::new();
        hasher.set_input_offset(start);
        with_buffer(|buffer| {
            for offset in (0..size).step_by(BUFFER) {
                let buffer = &mut buffer[..(size - offset).min(BUFFER as u64) as usize];
                self.at.to("read", self.file.read_exact_at(buffer, start + offset))?;
                hasher.update(buffer);
                (self.each)(start + offset, buffer)?;
            }
            Ok(hasher)
        })
    }
}

/// The bytes followed by their checksum, so that a torn or scrambled file is never believed.
pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(Hash::of(&bytes).0);
    bytes
}

/// What [`with_checksum`] was given, if this is what it returned.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashing_and_copying_in_pieces_gives_plain_blake3() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes = vec![0; 2 * PIECE as usize + 1025];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        fs::write(&file, &bytes).unwrap();
        for size in [0, 1, BUFFER as u64, PIECE, PIECE + 1, 2 * PIECE, bytes.len() as u64] {
            let (at, bytes, watch) = (At::whole(file.path()), &bytes[..size as usize], Watch::default());
            assert_eq!(hash_file(at, size, &watch).unwrap(), Hash::of(bytes), "{size}");
            let target = tempfile::NamedTempFile::new().unwrap();
            let copied = copy(fs::File::create(target.path()).unwrap(), false, at, size, &watch).unwrap();
            assert!(copied == File::of(bytes, false) && fs::read(&target).unwrap() == bytes, "{size}");
        }
    }
}
