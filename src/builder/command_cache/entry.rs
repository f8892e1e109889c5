//! An entry: what one run of a command looked at, and what it did.
//!
//! An entry is one file: the length of its header as a `u32`, the header as a zstd frame, and a second frame that holds
//! the bytes of each `Write` and `Print` effect, end to end. A look-up reads only headers.

use std::io::{self, BufReader, Read, Write};

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::tree::{Hash, encoding};

const MAX_HEADER_SIZE: u64 = 1 << 30;
/// A miss waits for its entry to be written, so speed counts for more than size.
const COMPRESSION_LEVEL: i32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub key: Hash,
    /// These are in the order in which the command first looked at each path.
    pub observations: Vec<Observation>,
    /// This is what [`time_order`] gave for the observations.
    pub time_order: Vec<u32>,
    /// A replay applies these in order.
    pub effects: Vec<Effect>,
}

/// An observation says what was at a path before the command changed it. The path is absolute and has no symlink.
#[derive(Serialize, Deserialize)]
pub struct Observation {
    pub path: BString,
    pub facts: Facts,
    /// This is the hash of a file's bytes or of a directory's names, if the command read them.
    pub contents: Option<Hash>,
    /// The command called `stat` on this file and never read it, as make does when it compares times.
    pub is_compared: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub kind: Kind,
    pub mode: u32,
    /// A regular file has these once the command has opened it or called `stat`.
    pub details: Option<Details>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Absent,
    File,
    Directory,
    Symlink(BString),
    Device,
    /// A FIFO or a socket.
    Channel,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub size: u64,
    /// This is the modification time in nanoseconds, unless it came from the clock during this build.
    pub fixed_time: Option<i64>,
    pub has_hard_links: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Effect {
    Remove {
        path: BString,
    },
    MakeDirectory {
        path: BString,
    },
    MakeSymlink {
        path: BString,
        target: BString,
    },
    Write {
        path: BString,
        size: u64,
        mode: u32,
        append: bool,
    },
    SetMode {
        path: BString,
        mode: u32,
    },
    SetTime {
        path: BString,
        time: Time,
    },
    /// Waits for the file systems' clock to advance, so that what follows is strictly newer than what came before.
    AwaitClockTick,
    Print {
        descriptor: i32,
        size: u64,
    },
    /// Moves the offset of an inherited input file, which the command's caller shares.
    Seek {
        descriptor: i32,
        offset: u64,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Time {
    Fixed(i64),
    /// The time is that of the observation with this index, as after `mv` or `cp -p`.
    CopiedFrom(usize),
}

impl Entry {
    /// Writes the header, and then the bytes that `write_body` gives.
    pub fn write(
        &self,
        out: &mut dyn Write,
        write_body: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let header = zstd::bulk::compress(&encoding::encode(self), COMPRESSION_LEVEL)?;
        out.write_all(&u32::try_from(header.len()).map_err(io::Error::other)?.to_le_bytes())?;
        out.write_all(&header)?;
        let mut body = zstd::Encoder::new(out, COMPRESSION_LEVEL)?;
        write_body(&mut body)?;
        body.finish().map(drop)
    }

    /// Reads the header, and leaves `file` at the body.
    pub fn read(file: &mut impl Read) -> io::Result<Self> {
        let mut length = [0; 4];
        file.read_exact(&mut length)?;
        let mut header = Vec::new();
        let frame = zstd::Decoder::new(file.take(u32::from_le_bytes(length).into()))?;
        frame.take(MAX_HEADER_SIZE).read_to_end(&mut header)?;
        Ok(encoding::decode(&header)?)
    }

    pub fn read_body(file: impl Read) -> io::Result<impl Read> {
        zstd::Decoder::with_buffer(BufReader::new(file))
    }
}

/// Ranks the files that were written during this build by their modification times, one of which comes with each
/// observation. Only the order around a compared file counts: that of a link's objects varies and does not matter.
pub fn time_order(observations: &[Observation], times: &[i64]) -> Vec<u32> {
    let is_recent = |index: &usize| observations[*index].facts.details.is_some_and(|it| it.fixed_time.is_none());
    let mut recent: Vec<usize> = (0..observations.len()).filter(is_recent).collect();
    let mut compared: Vec<i64> =
        recent.iter().filter(|&&index| observations[index].is_compared).map(|&index| times[index]).collect();
    if compared.is_empty() {
        recent.clear();
    }
    compared.sort_unstable();
    let rank = |index: usize| {
        let older = compared.partition_point(|&time| time < times[index]);
        let not_newer = compared.partition_point(|&time| time <= times[index]);
        (older + not_newer) as u32
    };
    recent.into_iter().map(rank).collect()
}
