//! Writing a download to the store's disk while it is hashed, so that each byte is read once.
//!
//! SHA-2 is the slowest part and cannot run in parallel. It gets a thread of its own, and so does BLAKE3.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;
use fs_err as fs;
use hyper::body::Bytes;

use super::error::Mismatch;
use super::{Error, Result};
use crate::derivation::{Pin, PinHasher};
use crate::limit;
use crate::store::{Scratch, Staged, Store};
use crate::tree::File;
use crate::watch::Watch;

const CHUNK_SIZE: usize = 256 << 10;
/// How many chunks a hasher may fall behind.
const BACKLOG: usize = 16;

/// A hasher on its own thread.
struct HashThread<H> {
    chunks: Sender<Bytes>,
    thread: JoinHandle<H>,
}

impl<H: Write + Send + 'static> HashThread<H> {
    fn start(mut hasher: H) -> io::Result<Self> {
        let (chunks, queue) = crossbeam_channel::bounded::<Bytes>(BACKLOG);
        let thread = thread::Builder::new().spawn(move || {
            for chunk in queue {
                _ = hasher.write_all(&chunk);
            }
            hasher
        })?;
        Ok(Self { chunks, thread })
    }

    fn finish(self) -> H {
        drop(self.chunks);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub struct Receiver {
    file: fs::File,
    size: u64,
    sha2: HashThread<PinHasher>,
    blake3: HashThread<blake3::Hasher>,
}

/// A complete file on the store's file system.
pub struct Downloaded {
    pub path: PathBuf,
    pub file: File,
    pub pin: Pin,
    pub media_type: Option<String>,
    /// The scratch directory that holds `path`. Dropping it deletes the file.
    _scratch: Option<Scratch>,
}

impl Receiver {
    /// Opens `path` for appending, and hashes the bytes that it already holds.
    pub fn open(path: &Path, pin: Option<&Pin>, watch: &Watch) -> Result<Self> {
        let mut receiver = Self {
            file: fs::OpenOptions::new().append(true).create(true).open(path)?,
            size: 0,
            sha2: HashThread::start(pin.map_or_else(PinHasher::sha256, Pin::hasher))?,
            blake3: HashThread::start(blake3::Hasher::new())?,
        };
        let earlier = fs::File::open(path)?;
        for chunk in chunks(earlier.file()) {
            watch.check()?;
            receiver.hash(&chunk?)?;
        }
        Ok(receiver)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    fn hash(&mut self, chunk: &Bytes) -> Result<()> {
        self.size += chunk.len() as u64;
        limit::DOWNLOAD_SIZE.check(self.size)?;
        // A send fails only if the thread has panicked, and `finish` passes that panic on.
        _ = self.sha2.chunks.send(chunk.clone());
        _ = self.blake3.chunks.send(chunk.clone());
        Ok(())
    }

    pub fn add(&mut self, chunk: &Bytes, watch: &Watch) -> Result<()> {
        watch.check()?;
        self.hash(chunk)?;
        self.file.write_all(chunk)?;
        watch.advance(chunk.len() as u64);
        Ok(())
    }

    pub fn finish(self) -> Downloaded {
        let file = File { hash: self.blake3.finish().finalize().into(), size: self.size, executable: false };
        Downloaded {
            path: self.file.path().into(),
            file,
            pin: self.sha2.finish().finish(),
            media_type: None,
            _scratch: None,
        }
    }
}

/// Reads a file in chunks. A buffer is reused once the hashers are done with it, because allocating fresh pages costs as
/// much as the read. The argument is a `std::fs::File`, because only that type reads into uninitialised memory.
pub fn chunks(file: &std::fs::File) -> impl Iterator<Item = io::Result<Bytes>> {
    let mut in_flight = VecDeque::<Bytes>::new();
    std::iter::from_fn(move || {
        let reusable = if in_flight.len() > BACKLOG + 1 { in_flight.pop_front() } else { None };
        let mut chunk = reusable.map_or_else(|| Vec::with_capacity(CHUNK_SIZE), Vec::from);
        chunk.clear();
        match file.take(CHUNK_SIZE as u64).read_to_end(&mut chunk) {
            Ok(0) => None,
            Ok(_) => Some(Ok(in_flight.push_back_mut(chunk.into()).clone())),
            Err(error) => Some(Err(error)),
        }
    })
}

impl Downloaded {
    pub fn with_scratch(self, scratch: Scratch) -> Self {
        Self { _scratch: Some(scratch), ..self }
    }

    pub fn stage(self, store: &Store) -> Result<Staged> {
        Ok(store.adopt_file(&self.path, self.file)?)
    }

    pub fn check_pin(self, pin: Option<&Pin>, place: impl ToString) -> Result<Self> {
        let Some(pin) = pin.filter(|pin| **pin != self.pin) else { return Ok(self) };
        let pairs = pin.digests().zip(self.pin.digests()).filter(|(expected, got)| expected != got);
        Err(self.mismatch(place, pairs.map(|((algorithm, expected), (_, got))| (algorithm, expected, got)).collect()))
    }

    pub fn mismatch(&self, place: impl ToString, digests: Vec<(&'static str, String, String)>) -> Error {
        let size = self.file.size;
        let media_type = self.media_type.clone();
        Error::Mismatch(Mismatch { place: place.to_string(), digests, size, media_type }.into())
    }
}
