//! Hashing files on all cores. The subtrees of a BLAKE3 hash can be computed in any order.

use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use fs_err as fs;
use fs_err::os::unix::fs::FileExt as _;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::fill::{BUFFER, fill, with_buffer};
use super::folder::At;
use super::{failed, seal_file};
use crate::tree::{File, Hash};
use crate::watch::Watch;

/// One core hashes this many bytes at a time.
const PIECE: u64 = 8 << 20;
/// Below this, mapping a file or sharing its blocks costs more than copying it.
pub const LARGE_FILE: u64 = 1 << 20;

/// Hashes the first `size` bytes of a user's file. A shorter one is `UnexpectedEof`.
pub fn hash_file(at: At, size: u64, watch: &Watch) -> io::Result<Hash> {
    hash(at, size, Access::Read, watch)
}

/// Hashes a file that only drv writes to. It may be mapped, which is faster, but truncating it would kill the process.
pub fn hash_stored(at: At, size: u64, watch: &Watch) -> io::Result<Hash> {
    hash(at, size, if size < LARGE_FILE { Access::Read } else { Access::Mapped }, watch)
}

fn hash(at: At, size: u64, access: Access, watch: &Watch) -> io::Result<Hash> {
    if size == 0 { Ok(Hash::of(b"")) } else { Pieces { at, file: at.open()?, access, watch }.hash(size) }
}

/// Fills a new file with the `size` bytes of another, and seals it. The hash is of what arrived.
pub fn copy(target: fs::File, executable: bool, origin: At, size: u64, watch: &Watch) -> io::Result<File> {
    let file = origin.open()?;
    if size < LARGE_FILE {
        return fill(target, executable, &mut watch.reader(file.take(size)));
    }
    // SAFETY: both descriptors are open, and the call takes no pointer.
    let shares_blocks = unsafe { libc::ioctl(target.as_raw_fd(), libc::FICLONE, file.as_raw_fd()) } == 0;
    let hash = if shares_blocks {
        watch.advance(size);
        hash_stored(At::whole(target.path()), target.metadata()?.len(), watch)?
    } else {
        // Allocating first only makes the writes cheaper, so a failure does not matter.
        _ = fallocate(&target, FallocateFlags::empty(), 0, size as i64);
        Pieces { at: origin, file, access: Access::CopiedTo(&target), watch }.hash(size)?
    };
    seal_file(target.file(), executable).map_err(failed("seal", target.path()))?;
    Ok(File { hash, size, executable })
}

enum Access<'a> {
    Read,
    Mapped,
    CopiedTo(&'a fs::File),
}

struct Pieces<'a> {
    at: At<'a>,
    file: std::fs::File,
    access: Access<'a>,
    watch: &'a Watch,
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
        self.watch.check()?;
        let mut hasher = blake3::Hasher::new();
        hasher.set_input_offset(start);
        if matches!(self.access, Access::Mapped)
            && self.with_map(start, size, |bytes| _ = hasher.update(bytes)).is_some()
        {
            return Ok(hasher);
        }
        with_buffer(|buffer| {
            for offset in (0..size).step_by(BUFFER) {
                let buffer = &mut buffer[..(size - offset).min(BUFFER as u64) as usize];
                self.at.to("read", self.file.read_exact_at(buffer, start + offset))?;
                hasher.update(buffer);
                if let Access::CopiedTo(target) = self.access {
                    target.write_all_at(buffer, start + offset)?;
                    self.watch.advance(buffer.len() as u64);
                }
            }
            Ok(hasher)
        })
    }

    /// Runs `work` on a mapping of the range. Every page is read in first, since touching a bad block or the end of a
    /// short file would raise a signal. They give `None` here, and then an error from `read`.
    fn with_map(&self, start: u64, size: u64, work: impl FnOnce(&[u8])) -> Option<()> {
        let length = NonZeroUsize::new(size as usize)
            .filter(|_| self.file.metadata().is_ok_and(|it| it.len() >= start + size))?;
        // SAFETY: the mapping is new and read-only, nothing writes to a stored file, and the slice ends before it does.
        unsafe {
            let map = mmap(None, length, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, &self.file, start as i64).ok()?;
            let is_read = libc::madvise(map.as_ptr(), length.get(), libc::MADV_POPULATE_READ) == 0;
            let done = is_read.then(|| work(std::slice::from_raw_parts(map.as_ptr().cast(), length.get())));
            _ = munmap(map, length.get());
            done
        }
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
            let at = At::whole(file.path());
            let bytes = &bytes[..size as usize];
            let watch = Watch::default();
            assert_eq!(hash_file(at, size, &watch).unwrap(), Hash::of(bytes), "{size}");
            assert_eq!(hash_stored(at, size, &watch).unwrap(), Hash::of(bytes), "{size}");
            let target = tempfile::NamedTempFile::new().unwrap();
            let copied = copy(fs::File::create(target.path()).unwrap(), false, at, size, &watch).unwrap();
            assert!(copied == File::of(bytes, false) && fs::read(&target).unwrap() == bytes, "{size}");
        }
        let past_the_end = hash_stored(At::whole(file.path()), bytes.len() as u64 + 1, &Watch::default());
        assert_eq!(past_the_end.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
