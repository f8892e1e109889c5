//! Writing a new file and hashing it on the way, and the buffers that files pass through.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::{panic, thread};

use crossbeam_channel::bounded;
use fs_err as fs;

use super::{failed, seal_file};
use crate::tree::{File, read_full};

/// A buffer is large enough to hide the cost of a system call, and small enough to stay in a core's cache.
pub const BUFFER: usize = 256 << 10;
/// Past this size a file is hashed on another thread.
const WORTH_A_THREAD: u64 = 4 << 20;
/// That thread may fall this many buffers behind.
const BACKLOG: usize = 8;

/// The buffer is aligned because `malloc` would put it 16 bytes into a page. There AMD's processors copy from the page
/// cache at a quarter of their speed.
#[repr(align(64))]
struct Buffer([u8; BUFFER]);

impl Buffer {
    fn new() -> Box<Self> {
        // SAFETY: zeros are valid bytes.
        unsafe { Box::new_zeroed().assume_init() }
    }
}

pub fn with_buffer<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static SPARE: Cell<Option<Box<Buffer>>> = const { Cell::new(None) });
    let mut buffer = SPARE.take().unwrap_or_else(Buffer::new);
    let result = work(&mut buffer.0);
    SPARE.set(Some(buffer));
    result
}

/// Fills a new file and seals it.
pub fn fill(mut target: fs::File, executable: bool, contents: &mut dyn Read) -> io::Result<File> {
    let mut hasher = blake3::Hasher::new();
    let mut count = BUFFER;
    with_buffer(|buffer| {
        while count == BUFFER && hasher.count() < WORTH_A_THREAD {
            count = copy_buffer(contents, buffer, &mut target)?;
            hasher.update(&buffer[..count]);
        }
        io::Result::Ok(())
    })?;
    if count == BUFFER {
        copy_rest(contents, &mut target, &mut hasher)?;
    }
    seal_file(target.file(), executable).map_err(failed("seal", target.path()))?;
    Ok(File { hash: hasher.finalize().into(), size: hasher.count(), executable })
}

/// Writes a whole buffer, or all that is left. Whole buffers keep BLAKE3 on its wide path and the writes few.
fn copy_buffer(contents: &mut dyn Read, buffer: &mut [u8], target: &mut fs::File) -> io::Result<usize> {
    let filled = read_full(contents, buffer)?;
    target.write_all(&buffer[..filled]).map(|()| filled)
}

/// Copies the rest, and hashes it on another thread. Only one thread can write to a file, so it should do nothing else.
fn copy_rest(contents: &mut dyn Read, target: &mut fs::File, hasher: &mut blake3::Hasher) -> io::Result<()> {
    let (send_written, written) = bounded::<(Box<Buffer>, usize)>(BACKLOG);
    let (send_spent, spent) = bounded(BACKLOG);
    thread::scope(|scope| {
        let hashing = thread::Builder::new().spawn_scoped(scope, move || {
            for (buffer, count) in written {
                hasher.update(&buffer.0[..count]);
                _ = send_spent.send(buffer);
            }
        })?;
        for mut buffer in std::iter::repeat_with(Buffer::new).take(BACKLOG).chain(&spent) {
            let count = copy_buffer(contents, &mut buffer.0, target)?;
            if send_written.send((buffer, count)).is_err() || count < BUFFER {
                break;
            }
        }
        drop(send_written);
        hashing.join().map_err(|panic| panic::resume_unwind(panic))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(contents: &mut dyn Read) -> io::Result<(File, Vec<u8>)> {
        let target = tempfile::NamedTempFile::new()?;
        Ok((fill(fs::File::create(target.path())?, true, contents)?, fs::read(target)?))
    }

    #[test]
    fn a_file_of_any_size_has_its_bytes_and_their_hash_or_its_readers_error() {
        let threshold = WORTH_A_THREAD as usize;
        let mut bytes = vec![0; threshold + (2 * BACKLOG + 1) * BUFFER + 1];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        for size in [0, BUFFER, threshold - 1, threshold, threshold + 1, threshold + BUFFER, bytes.len()] {
            let bytes = &bytes[..size];
            assert!(filled(&mut &*bytes).unwrap() == (File::of(bytes, true), bytes.into()), "{size}");
            let unreadable = std::fs::File::open("/").unwrap();
            assert_eq!(filled(&mut bytes.chain(unreadable)).unwrap_err().kind(), io::ErrorKind::IsADirectory);
        }
    }
}
