//! Reading compressed streams. Decompression runs ahead of its reader, on a thread of its own.

use std::io::{self, BufRead, BufReader, Read};
use std::{fmt, mem, thread};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use liblzma::stream::MtStreamBuilder;

use super::{Error, Result};
use crate::tree::read_full;

/// A buffer is large enough that the threads seldom synchronise, and small enough to stay in the processor's cache.
const BUFFER: usize = 512 << 10;
const BUFFERS_AHEAD: usize = 8;
/// The xz decoder may use this much memory to decode several blocks at once.
const XZ_THREAD_MEMORY: u64 = 192 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
    /// GNU projects publish this format. drv reads it, and never writes it.
    Lzip,
}

impl Codec {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'L', b'Z', b'I', b'P', ..] => Some(Self::Lzip),
            // The second is a skippable frame, with which `pzstd` begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Reads one stream, and leaves what follows it in `input`.
    fn decoder<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::GzDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input)),
            Self::Xz => {
                let mut xz = MtStreamBuilder::new();
                xz.threads(crate::limit::threads_per_task() as u32).memlimit_threading(XZ_THREAD_MEMORY);
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, xz.memlimit_stop(u64::MAX).decoder()?))
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Self::Lzip => Box::new(lzma_rust2::LzipReader::new(input)),
        })
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Lets `consume` read what `input` decompresses to, through all of its streams.
pub fn decompressed<T>(
    codec: Option<Codec>,
    input: impl Read + Send,
    consume: impl FnOnce(&mut dyn BufRead) -> Result<T>,
) -> Result<T> {
    let mut input = BufReader::with_capacity(BUFFER / 4, input);
    let Some(codec) = codec else { return consume(&mut input) };
    let (send_full, full) = bounded(BUFFERS_AHEAD);
    let (spent, take_spent) = unbounded();
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            if let Err(error) = decompress(codec, input, &send_full, &take_spent) {
                _ = send_full.send(Err(Error::decoding(error)));
            }
        })?;
        // Dropping the reader is what stops the thread early.
        consume(&mut ReadAhead { full, spent, buffer: Vec::new(), used: 0 })
    })
}

fn decompress(
    codec: Codec,
    mut input: impl BufRead,
    full: &Sender<Result<Vec<u8>>>,
    spent: &Receiver<Vec<u8>>,
) -> io::Result<()> {
    while skip_padding(&mut input)? {
        let mut stream = codec.decoder(&mut input)?;
        loop {
            let mut buffer = spent.try_recv().unwrap_or_default();
            buffer.resize(BUFFER, 0);
            let count = read_full(&mut stream, &mut buffer)?;
            buffer.truncate(count);
            if count > 0 && full.send(Ok(buffer)).is_err() {
                return Ok(());
            }
            if count < BUFFER {
                break;
            }
        }
    }
    Ok(())
}

/// Skips the zeros that xz allows between streams and that tar leaves in a pipe. Returns false at the end of the input.
fn skip_padding(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}

struct ReadAhead {
    full: Receiver<Result<Vec<u8>>>,
    spent: Sender<Vec<u8>>,
    buffer: Vec<u8>,
    used: usize,
}

impl BufRead for ReadAhead {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.used == self.buffer.len()
            && let Ok(next) = self.full.recv()
        {
            _ = self.spent.send(mem::replace(&mut self.buffer, next?));
            self.used = 0;
        }
        Ok(&self.buffer[self.used..])
    }

    fn consume(&mut self, count: usize) {
        self.used += count;
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
