//! The form that stored files take on disk, and the few file operations that the whole store shares.

use std::fs::{Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use fs_err as fs;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tree::{EPOCH, File, Hash, encoding};

/// Large enough to hide the cost of a system call, small enough to stay in a core's cache.
const BUFFER: usize = 256 << 10;
/// A file larger than this is hashed in pieces, on all cores.
const PIECE: u64 = 8 << 20;
pub const DIR_MODE: u32 = 0o555;

/// Names the path in an error from a call that `fs_err` does not wrap.
pub fn failed<E: Into<io::Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("failed to {verb} `{}`: {error}", path.display()))
    }
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn mode(executable: bool) -> u32 {
    if executable { 0o555 } else { 0o444 }
}

/// Whether an inode still has the size, mode and time that it was stored with.
pub fn looks_stored(metadata: &Metadata, file: &File) -> bool {
    metadata.is_file()
        && metadata.len() == file.size
        && metadata.mode() & 0o7777 == mode(file.executable)
        && (metadata.mtime(), metadata.mtime_nsec()) == (EPOCH as i64, 0)
}

pub fn seal_file(file: &std::fs::File, executable: bool) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode(executable)))?;
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(EPOCH))
}

pub fn seal_dir(path: &Path) -> io::Result<()> {
    set_mode(path, DIR_MODE)?;
    set_time(path)
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn set_time(path: &Path) -> io::Result<()> {
    let time = TimeSpec::new(EPOCH as i64, 0);
    utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink).map_err(failed("set the time of", path))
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
            while let count @ 1.. = contents.read(&mut buffer[filled..])? {
                filled += count;
                if filled == BUFFER {
                    break;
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
pub fn hash_file(path: &Path, size: u64) -> io::Result<Hash> {
    fn piece(file: &std::fs::File, start: u64, size: u64) -> io::Result<blake3::Hasher> {
        let mut hasher = blake3::Hasher::new();
        hasher.set_input_offset(start);
        with_buffer(|buffer| {
            for offset in (0..size).step_by(BUFFER) {
                let buffer = &mut buffer[..(size - offset).min(BUFFER as u64) as usize];
                file.read_exact_at(buffer, start + offset)?;
                hasher.update(buffer);
            }
            Ok(hasher)
        })
    }
    fn halves(file: &std::fs::File, start: u64, size: u64) -> io::Result<[ChainingValue; 2]> {
        let subtree = |start, size| {
            if size <= PIECE {
                return Ok(piece(file, start, size)?.finalize_non_root());
            }
            halves(file, start, size).map(|[left, right]| hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash))
        };
        let split = hazmat::left_subtree_len(size);
        let (left, right) = rayon::join(|| subtree(start, split), || subtree(start + split, size - split));
        Ok([left?, right?])
    }
    let file = fs::File::open(path)?;
    let hash = if size <= PIECE {
        piece(file.file(), 0, size).map(|hasher| hasher.finalize())
    } else {
        halves(file.file(), 0, size).map(|[left, right]| hazmat::merge_subtrees_root(&left, &right, Mode::Hash))
    };
    hash.map(Hash::from).map_err(failed("read", path))
}

/// A value followed by its checksum, so that a torn or scrambled file is never believed.
pub fn checksummed(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = encoding::encode(value);
    bytes.extend(Hash::of(&bytes).0);
    bytes
}

/// `None` if the file is missing or is not what [`checksummed`] wrote.
pub fn read_checksummed<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let Some(bytes) = if_present(fs::read(path))? else { return Ok(None) };
    let checked = bytes.split_last_chunk().filter(|(body, sum)| Hash::of(body).0 == **sum);
    Ok(checked.and_then(|(body, _)| encoding::decode(body).ok()))
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Removes whatever is at `path`, read-only and unreadable directories included. Nothing there is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let result = match std::fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => std::fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            unlock_dirs(path)?;
            std::fs::remove_dir_all(path)
        }
        result => result,
    };
    if_present(result).map(drop).map_err(failed("remove", path))
}

/// Gives the owner full rights to every directory under `top`.
pub fn unlock_dirs(top: &Path) -> io::Result<()> {
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        set_mode(&dir, 0o700)?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashing_in_pieces_gives_plain_blake3() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes = vec![0; 2 * PIECE as usize + 1025];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        fs::write(&file, &bytes).unwrap();
        for size in [0, 1, BUFFER as u64, PIECE, PIECE + 1, 2 * PIECE, bytes.len() as u64] {
            assert_eq!(hash_file(file.path(), size).unwrap(), Hash::of(&bytes[..size as usize]), "{size}");
        }
    }
}
