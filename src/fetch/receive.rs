//! Writing a download to the store's disk while it is hashed, so that each byte is read once.
//!
//! SHA-2 cannot be split, and is the slowest part. It gets a thread of its own, and so does BLAKE3.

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

const PIECE: usize = 256 << 10;
/// How many pieces a hasher may fall behind.
const BACKLOG: usize = 16;

/// A hasher on its own thread.
struct Lane<H> {
    pieces: Sender<Bytes>,
    thread: JoinHandle<H>,
}

impl<H: Write + Send + 'static> Lane<H> {
    fn start(mut hasher: H) -> io::Result<Self> {
        let (pieces, arrivals) = crossbeam_channel::bounded::<Bytes>(BACKLOG);
        let thread = thread::Builder::new().spawn(move || {
            arrivals.iter().for_each(|piece| _ = hasher.write_all(&piece));
            hasher
        })?;
        Ok(Self { pieces, thread })
    }

    fn finish(self) -> H {
        drop(self.pieces);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub struct Receiver {
    file: fs::File,
    size: u64,
    sha2: Lane<PinHasher>,
    blake3: Lane<blake3::Hasher>,
}

/// A whole file on the store's disk.
pub struct Arrived {
    pub path: PathBuf,
    pub file: File,
    pub pin: Pin,
    pub media_type: Option<String>,
    /// What keeps `path` there.
    _scratch: Option<Scratch>,
}

impl Receiver {
    /// Carries on after whatever lies at `path` already.
    pub fn open(path: &Path, pin: Option<&Pin>, watch: &Watch) -> Result<Self> {
        let mut receiver = Self {
            file: fs::OpenOptions::new().append(true).create(true).open(path)?,
            size: 0,
            sha2: Lane::start(pin.map_or_else(PinHasher::sha256, Pin::hasher))?,
            blake3: Lane::start(blake3::Hasher::new())?,
        };
        let earlier = fs::File::open(path)?;
        for piece in pieces(earlier.file()) {
            watch.check()?;
            receiver.hash(&piece?)?;
        }
        Ok(receiver)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    fn hash(&mut self, piece: &Bytes) -> Result<()> {
        self.size += piece.len() as u64;
        limit::DOWNLOAD_SIZE.check(self.size)?;
        // A lane hangs up only by panicking, which `finish` passes on.
        _ = (self.sha2.pieces.send(piece.clone()), self.blake3.pieces.send(piece.clone()));
        Ok(())
    }

    pub fn add(&mut self, piece: &Bytes, watch: &Watch) -> Result<()> {
        watch.check()?;
        self.hash(piece)?;
        self.file.write_all(piece)?;
        watch.advance(piece.len() as u64);
        Ok(())
    }

    pub fn finish(self) -> Arrived {
        let file = File { hash: self.blake3.finish().finalize().into(), size: self.size, executable: false };
        Arrived {
            path: self.file.path().into(),
            file,
            pin: self.sha2.finish().finish(),
            media_type: None,
            _scratch: None,
        }
    }
}

/// A file in pieces, whose memory is used again once the hashers must be done with it: fresh pages cost as much as the
/// read. It takes the standard library's file, which alone reads into memory that was not cleared first.
pub fn pieces(file: &std::fs::File) -> impl Iterator<Item = io::Result<Bytes>> {
    let mut lent = VecDeque::<Bytes>::new();
    std::iter::from_fn(move || {
        let returned = if lent.len() > BACKLOG + 1 { lent.pop_front() } else { None };
        let mut piece = returned.map_or_else(|| Vec::with_capacity(PIECE), Vec::from);
        piece.clear();
        match file.take(PIECE as u64).read_to_end(&mut piece) {
            Ok(0) => None,
            Ok(_) => Some(Ok(lent.push_back_mut(piece.into()).clone())),
            Err(error) => Some(Err(error)),
        }
    })
}

impl Arrived {
    pub fn kept_by(self, scratch: Scratch) -> Self {
        Self { _scratch: Some(scratch), ..self }
    }

    pub fn stage(self, store: &Store) -> Result<Staged> {
        Ok(store.adopt_file(&self.path, self.file)?)
    }

    pub fn meeting(self, pin: Option<&Pin>, place: impl ToString) -> Result<Self> {
        let Some(pin) = pin.filter(|pin| **pin != self.pin) else { return Ok(self) };
        let pairs = pin.digests().zip(self.pin.digests()).filter(|(expected, got)| expected != got);
        Err(self.mismatch(place, pairs.map(|((algorithm, expected), (_, got))| (algorithm, expected, got)).collect()))
    }

    pub fn mismatch(&self, place: impl ToString, digests: Vec<(&'static str, String, String)>) -> Error {
        let (size, media_type) = (self.file.size, self.media_type.clone());
        Error::Mismatch(Mismatch { place: place.to_string(), digests, size, media_type }.into())
    }
}
