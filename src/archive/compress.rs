//! Compression on several threads. The output does not depend on the number of threads.

use std::io::{self, BufWriter, Write};

use flate2::{Compress, Compression, Crc, FlushCompress};
use liblzma::stream::{Check, MtStreamBuilder};
use rayon::prelude::*;

use super::Codec;
use crate::limit::threads_per_task;

const ZSTD_LEVEL: i32 = zstd::DEFAULT_COMPRESSION_LEVEL;
/// This preset takes about 65 MB for each thread, and xz's default takes 165 MB.
const XZ_PRESET: u32 = 3;
const XZ_MAX_THREADS: usize = 6;
const GZIP_BLOCK: usize = 1 << 20;

/// Compresses what `produce` writes into `out`.
pub fn compressed(
    codec: Codec,
    out: &mut dyn Write,
    produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    fn feed<W: Write>(encoder: W, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<W> {
        let mut buffered = BufWriter::with_capacity(256 << 10, encoder);
        produce(&mut buffered)?;
        buffered.into_inner().map_err(io::IntoInnerError::into_error)
    }
    match codec {
        Codec::Gzip => feed(Gzip::new(out)?, produce)?.finish(),
        Codec::Bzip2 => feed(bzip2::write::BzEncoder::new(out, bzip2::Compression::best()), produce)?.try_finish(),
        Codec::Xz => {
            let mut xz = MtStreamBuilder::new();
            xz.preset(XZ_PRESET).check(Check::Crc64).threads(threads_per_task().min(XZ_MAX_THREADS) as u32);
            feed(liblzma::write::XzEncoder::new_stream(out, xz.encoder()?), produce)?.finish().map(drop)
        }
        Codec::Lzip => Err(io::Error::new(io::ErrorKind::Unsupported, "drv does not write lzip")),
        Codec::Zstd => {
            let mut encoder = zstd::Encoder::new(out, ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.multithread(threads_per_task() as u32)?;
            feed(encoder, produce)?.finish().map(drop)
        }
    }
}

/// One gzip stream whose blocks are deflated separately. Each ends on a byte boundary, so they can simply be joined.
struct Gzip<'a> {
    out: &'a mut dyn Write,
    pending: Vec<u8>,
    batch: usize,
    crc: Crc,
}

impl<'a> Gzip<'a> {
    fn new(out: &'a mut dyn Write) -> io::Result<Self> {
        // The header says: deflate, no file name, no time, made on Unix.
        out.write_all(&[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3])?;
        Ok(Self { out, pending: Vec::new(), batch: GZIP_BLOCK * threads_per_task() * 2, crc: Crc::new() })
    }

    fn deflate_pending(&mut self) -> io::Result<()> {
        let deflate = |block: &[u8]| {
            // Deflate never grows its input by more than an eighth, so one call takes the whole block.
            let mut deflated = Vec::with_capacity(block.len() * 5 / 4 + 64);
            Compress::new(Compression::default(), false).compress_vec(block, &mut deflated, FlushCompress::Sync)?;
            Ok(deflated)
        };
        let blocks = self.pending.par_chunks(GZIP_BLOCK).map(deflate).collect::<io::Result<Vec<_>>>()?;
        self.crc.update(&self.pending);
        self.pending.clear();
        blocks.iter().try_for_each(|block| self.out.write_all(block))
    }

    fn finish(mut self) -> io::Result<()> {
        const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];
        self.deflate_pending()?;
        self.out.write_all(
            &[&EMPTY_LAST_BLOCK[..], &self.crc.sum().to_le_bytes(), &self.crc.amount().to_le_bytes()].concat(),
        )
    }
}

impl Write for Gzip<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() == self.batch {
            self.deflate_pending()?;
        }
        self.pending.write(&bytes[..bytes.len().min(self.batch - self.pending.len())])
    }

    /// Flushing does nothing, because ending a block early would change the output.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
