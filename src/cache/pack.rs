//! Writes chunks into packs and reads them back, with a bounded number of bytes in memory either way.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::{iter, thread};

use hyper::body::Bytes;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

use super::audit::Audit;
use super::backend::Backend;
use super::format::{Chunk, Frame, Pack, Placed, distinct};
use super::local_chunks::LocalChunks;
use super::parallel::{cores, each, ordered_map};
use super::{Error, Result};
use crate::tree::Hash;
use crate::watch::Watch;

type Frames = HashMap<Frame, Bytes>;

/// This is zstd's fastest strategy with shorter matches. On binaries it comes within a tenth of the default level in
/// size, in about half the time.
const TUNING: [CParameter; 4] =
    [CParameter::CompressionLevel(1), CParameter::WindowLog(20), CParameter::HashLog(14), CParameter::MinMatch(5)];
const PACK_SIZE: usize = 32 << 20;
const UPLOADS: usize = 3;
/// A smaller pack is sent without asking whether an interrupted push has left it there.
const WORTH_ASKING: usize = 1 << 20;
/// This many compressed bytes are downloaded as one batch.
const BATCH_SIZE: u64 = 16 << 20;
/// This many batches are under way at once.
const DOWNLOADS: usize = 4;
/// Downloading a gap this small costs less than another request.
const GAP: u64 = 64 << 10;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|compressor| {
        TUNING.into_iter().try_for_each(|parameter| compressor.set_parameter(parameter))?;
        Ok(compressor.compress(bytes)?)
    })
}

/// Decompresses and checks a chunk. The output never exceeds the chunk's stated size, whatever the frame says.
pub fn inflate((chunk, frame): &Placed, compressed: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(chunk.size as usize);
    let why = match DECOMPRESSOR.with_borrow_mut(|context| context.decompress_to_buffer(compressed, &mut bytes)) {
        Ok(_) if Chunk::of(&bytes) == *chunk => return Ok(bytes),
        Ok(_) => "is damaged: a chunk has other bytes than it should".into(),
        Err(error) => format!("is damaged: a chunk does not inflate to its stated size ({error})"),
    };
    Err(Error::damaged(&frame.pack.key(), why))
}

/// The position of each stored chunk, and the number of bytes that were uploaded.
#[derive(Default)]
pub struct Stored {
    pub placed: Vec<Placed>,
    pub uploaded: u64,
}

/// Puts compressed chunks into new packs. The same chunks make the same packs, which is how a push resumes.
pub fn store<B: AsRef<[u8]>>(
    cache: &dyn Backend,
    audit: &Audit,
    frames: impl Iterator<Item = Result<(Chunk, B)>>,
    watch: &Watch,
) -> Result<Stored> {
    let mut frames = frames.peekable();
    let packs = iter::from_fn(|| {
        frames.peek()?;
        let mut bytes = Vec::with_capacity(PACK_SIZE);
        let mut table = Vec::new();
        while let Some(next) =
            frames.next_if(|next| !next.as_ref().is_ok_and(|(_, frame)| bytes.len() + frame.as_ref().len() > PACK_SIZE))
        {
            let (chunk, frame) = match next {
                Ok(next) => next,
                Err(error) => return Some(Err(error)),
            };
            table.push((chunk, bytes.len() as u32, frame.as_ref().len() as u32));
            bytes.extend_from_slice(frame.as_ref());
        }
        Some(Ok((bytes, table)))
    });
    let upload = |filled: Result<(Vec<u8>, Vec<_>)>| -> Result<Stored> {
        let (bytes, table) = filled?;
        let pack = Pack { hash: Hash::of(&bytes), size: bytes.len() as u32 };
        let is_there = bytes.len() >= WORTH_ASKING && audit.is_sound(cache, &pack, None, watch)?;
        if !is_there {
            cache.write(&pack.key(), bytes, watch)?;
            audit.written(pack);
        }
        let placed = table.into_iter().map(|(chunk, offset, length)| (chunk, Frame { pack, offset, length })).collect();
        Ok(Stored { placed, uploaded: if is_there { 0 } else { pack.size.into() } })
    };
    thread::scope(|scope| {
        let mut all = Stored::default();
        for stored in ordered_map(scope, UPLOADS, packs, upload) {
            let stored = stored?;
            all.placed.extend(stored.placed);
            all.uploaded += stored.uploaded;
        }
        Ok(all)
    })
}

/// Splits chunks, in their order, into batches to download.
pub fn batches(chunks: &[Placed], is_wanted: impl Fn(&Chunk) -> bool) -> Vec<&[Placed]> {
    let mut size = 0;
    let mut seen = HashSet::new();
    let together = |(chunk, frame): &Placed, (_, next): &Placed| {
        if is_wanted(chunk) && seen.insert(*frame) {
            size += u64::from(frame.length);
        }
        // A batch that ends where a pack does saves a request, unless the chunks are scattered.
        let ends = size >= BATCH_SIZE || (size >= BATCH_SIZE * 3 / 4 && next.pack != frame.pack);
        if ends {
            size = 0;
            seen.clear();
        }
        !ends
    };
    chunks.chunk_by(together).collect()
}

/// Downloads frames with as few range requests as possible.
pub fn download(
    cache: &dyn Backend,
    frames: impl Iterator<Item = Frame>,
    watch: &Watch,
) -> Result<HashMap<Frame, Bytes>> {
    let frames = distinct(frames);
    let is_near =
        |a: &Frame, b: &Frame| a.pack == b.pack && b.range().start <= a.range().end + GAP.min(b.length.into());
    let spans: Vec<_> = frames.chunk_by(is_near).collect();
    let parts = each(DOWNLOADS, &spans, |span| {
        let key = span[0].pack.key();
        let start = span[0].range().start;
        let end = span.iter().map(|frame| frame.range().end).fold(start, u64::max);
        let bytes = cache.read_range(&key, start..end, watch)?.ok_or_else(|| Error::damaged(&key, "is missing"))?;
        if bytes.len() as u64 != end - start {
            return Err(Error::damaged(&key, "is cut short"));
        }
        let bytes = Bytes::from(bytes);
        let part = move |frame: &Frame| {
            bytes.slice((frame.range().start - start) as usize..(frame.range().end - start) as usize)
        };
        Ok(span.iter().map(move |frame| (*frame, part(frame))))
    })?;
    Ok(parts.into_iter().flatten().collect())
}

/// Gets chunks from this store or from the cache. `work` receives each chunk's position and bytes on some thread, and
/// `consume` receives the results of `work` in order.
pub fn stream<T: Send, R>(
    cache: &dyn Backend,
    chunks: &[Placed],
    local: &LocalChunks,
    watch: &Watch,
    work: impl Fn(usize, Vec<u8>) -> Result<T> + Sync,
    consume: impl FnOnce(&mut dyn Iterator<Item = Result<T>>) -> Result<R>,
) -> Result<R> {
    let fetch = |batch| -> Result<(&[Placed], _)> {
        let wanted = <[Placed]>::iter(batch).filter(|(chunk, _)| !local.has(chunk));
        Ok((batch, Arc::new(download(cache, wanted.map(|(_, frame)| *frame), watch)?)))
    };
    let open = |(position, job): (usize, Result<(&Placed, Arc<Frames>)>)| {
        let (placed @ (chunk, frame), downloaded) = job?;
        watch.check()?;
        let bytes = match downloaded.get(frame) {
            Some(compressed) => inflate(placed, compressed)?,
            None if let Some(bytes) = local.read(chunk) => bytes,
            None => inflate(placed, &download(cache, iter::once(*frame), watch)?[frame])?,
        };
        watch.advance(chunk.size.into());
        work(position, bytes)
    };
    thread::scope(|scope| {
        let batches = batches(chunks, |chunk| !local.has(chunk));
        let jobs = ordered_map(scope, DOWNLOADS, batches.into_iter(), fetch).flat_map(|batch| match batch {
            Ok((batch, downloaded)) => batch.iter().map(|placed| Ok((placed, downloaded.clone()))).collect(),
            Err(error) => vec![Err(error)],
        });
        consume(&mut ordered_map(scope, cores(), jobs.enumerate(), &open))
    })
}

/// A sequence of chunks, read as one stream.
pub struct Joined<I> {
    chunks: I,
    current: Cursor<Vec<u8>>,
    fault: Option<Error>,
}

impl<I: Iterator<Item = Result<Vec<u8>>>> Joined<I> {
    pub fn new(chunks: I) -> Self {
        Self { chunks, current: Cursor::default(), fault: None }
    }

    /// Gives `read` the next `size` bytes. If the cache fails, the bytes end early and the cache's error is returned in
    /// place of the reader's.
    pub fn read_next(&mut self, size: u64, read: impl FnOnce(&mut dyn Read) -> Result<()>) -> Result<()> {
        let outcome = read(&mut self.by_ref().take(size));
        self.fault.take().map_or(outcome, Err)
    }
}

impl<I: Iterator<Item = Result<Vec<u8>>>> Read for Joined<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 && self.fault.is_none() {
            match self.chunks.next() {
                Some(Ok(bytes)) => self.current = Cursor::new(bytes),
                Some(Err(fault)) => self.fault = Some(fault),
                None => {}
            }
        }
        self.current.read(buffer)
    }
}
