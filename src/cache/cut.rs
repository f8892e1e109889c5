//! Cuts an object into chunks: its listing, and then its distinct files, with small files grouped and large ones split.

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use fastcdc::v2020::FastCDC;
use fs_err as fs;
use fs_err::os::unix::fs::FileExt;
use rayon::prelude::*;

use super::Result;
use super::format::Chunk;
use crate::store::{self, Object, Store};
use crate::tree::{File, Hash, Node, TreePath};
use crate::watch::Watch;

/// Files below this size come first. This order is part of the format; how the files are then cut is not.
const SMALL: usize = 256 << 10;
/// These are FastCDC's least, normal and greatest size. The mean is near 700 KiB, where zstd's output is about 5%
/// larger than for one long stream.
const SIZES: [usize; 3] = [256 << 10, 512 << 10, 2 << 20];
/// This much of a large file is read at a time. The crate's own reader would copy each byte three times.
const STRIDE: usize = 4 << 20;

type Files = Vec<(TreePath, File)>;

/// Returns the files whose bytes, concatenated, are an object's contents.
pub fn files_in_order(tree: &Node) -> Vec<(TreePath, File)> {
    files_and_repeats(tree).0
}

/// Returns the files of [`files_in_order`], and then the files that add no bytes: copies and empty ones.
fn files_and_repeats(tree: &Node) -> (Files, Files) {
    let mut seen = HashSet::from([(Hash::of(b""), 0)]);
    let (mut files, repeats): (Files, _) =
        tree.files().into_iter().partition(|(_, it)| seen.insert((it.hash, it.size)));
    files.sort_by_key(|(_, file)| file.size >= SMALL as u64);
    (files, repeats)
}

/// One chunk with the whole files that it holds, or one file with the chunks that it is cut into.
pub struct Run {
    pub files: Range<usize>,
    pub chunks: Range<usize>,
}

/// Matches chunks with files. Returns `None` if their sizes do not fit.
pub fn runs<'a>(files: &[(TreePath, File)], chunks: impl Iterator<Item = &'a Chunk>) -> Option<Vec<Run>> {
    let sizes: Vec<u64> = chunks.map(|chunk| chunk.size.into()).collect();
    let mut runs = Vec::new();
    let mut file = 0;
    let mut chunk = 0;
    while file < files.len() {
        let mut run = Run { files: file..file, chunks: chunk..chunk };
        let mut in_files = 0u64;
        let mut in_chunks = 0;
        while run.chunks.is_empty() || in_files != in_chunks {
            if in_files < in_chunks {
                in_files = in_files.checked_add(files.get(run.files.end)?.1.size)?;
                run.files.end += 1;
            } else {
                in_chunks += sizes.get(run.chunks.end)?;
                run.chunks.end += 1;
            }
        }
        if run.files.len() != 1 && run.chunks.len() != 1 {
            return None;
        }
        file = run.files.end;
        chunk = run.chunks.end;
        runs.push(run);
    }
    (chunk == sizes.len()).then_some(runs)
}

/// Pairs each chunk with its offset in the concatenation of the chunks.
pub fn with_offsets(chunks: impl IntoIterator<Item = Chunk>) -> impl Iterator<Item = (u64, Chunk)> {
    let mut end = 0;
    chunks.into_iter().map(move |chunk| {
        let offset = end;
        end += u64::from(chunk.size);
        (offset, chunk)
    })
}

/// Cuts a stream by content-defined chunking, so that an insertion moves no other cut. Also returns the stream's hash.
fn cut_stream(mut reader: impl Read, watch: &Watch) -> Result<(Vec<Chunk>, Hash)> {
    let mut chunks = Vec::new();
    let mut whole = blake3::Hasher::new();
    let mut uncut = Vec::with_capacity(STRIDE + SIZES[2]);
    loop {
        watch.check()?;
        let count = reader.by_ref().take(STRIDE as u64).read_to_end(&mut uncut)?;
        whole.update(&uncut[uncut.len() - count..]);
        let mut used = 0;
        for piece in FastCDC::new(&uncut, SIZES[0], SIZES[1], SIZES[2]) {
            // The last piece may end only because the buffer does, so it waits for the next read.
            if used + piece.length < uncut.len() || count < STRIDE {
                chunks.push(Chunk::of(&uncut[used..][..piece.length]));
                used += piece.length;
            }
        }
        if count < STRIDE {
            return Ok((chunks, whole.finalize().into()));
        }
        uncut.drain(..used);
    }
}

/// Groups small files by their hashes, so that a changed file changes one group. A large file is a group of its own.
fn groups(files: &[(TreePath, File)]) -> Vec<&[(TreePath, File)]> {
    let mut weight = 0;
    let together = |(_, file): &(TreePath, File), (_, next): &(TreePath, File)| {
        // Tiny files count for more than their bytes, or a group of them would keep one core busy for long.
        let own = file.size.max(512);
        let draw = u32::from_le_bytes(std::array::from_fn(|index| file.hash.0[index])) as usize % SIZES[1];
        weight += own;
        let ends = next.size >= SMALL as u64
            || weight >= (SIZES[2] - SMALL) as u64
            || (weight >= SIZES[0] as u64 && (draw as u64) < own);
        if ends {
            weight = 0;
        }
        !ends
    };
    files.chunk_by(together).collect()
}

/// Reads a chunk of a large file, and checks its hash.
pub fn read_slice(path: &Path, offset: u64, chunk: &Chunk) -> Result<Vec<u8>> {
    let mut bytes = vec![0; chunk.size as usize];
    let read = fs::File::open(path)?.read_exact_at(&mut bytes, offset);
    if read.is_ok() && Chunk::of(&bytes) == *chunk { Ok(bytes) } else { Err(store::Error::Damaged(path.into()).into()) }
}

/// An object's chunks.
pub struct Cut {
    pub tree: Hash,
    pub listing: Vec<Chunk>,
    pub contents: Vec<Chunk>,
}

impl Cut {
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.listing.iter().chain(&self.contents)
    }
}

/// The position of a chunk's bytes in an [`ObjectReader`].
pub enum Origin {
    Listing(u64),
    Files(Range<usize>),
    Slice { file: usize, offset: u64 },
}

/// A reader of a stored object. It checks all bytes as it reads them, so damage never reaches a cache.
pub struct ObjectReader {
    root: PathBuf,
    tree: Hash,
    listing: Vec<u8>,
    pub files: Files,
    repeats: Files,
}

impl ObjectReader {
    pub fn load(store: &Store, object: &Object) -> Result<Self> {
        let tree = store.listing(&object.hash)?;
        let (files, repeats) = files_and_repeats(&tree);
        Ok(Self { root: object.path.clone(), tree: tree.hash(), listing: tree.to_listing(), files, repeats })
    }

    pub fn cut(&self, watch: &Watch) -> Result<Cut> {
        self.repeats.par_iter().try_for_each(|(path, file)| -> Result<()> {
            let path = path.under(&self.root);
            let hash = blake3::Hasher::new().update_reader(watch.stoppable(open(&path)?))?.finalize();
            if file.hash == hash.into() { Ok(()) } else { Err(store::Error::Damaged(path).into()) }
        })?;
        let contents = groups(&self.files).into_par_iter().with_max_len(1).map(|group| match group {
            [(path, file)] if file.size >= SMALL as u64 => {
                let path = path.under(&self.root);
                let (chunks, hash) = cut_stream(open(&path)?.file(), watch)?;
                if hash == file.hash { Ok(chunks) } else { Err(store::Error::Damaged(path).into()) }
            }
            small => {
                watch.check()?;
                Ok(vec![Chunk::of(&self.read_files(small)?)])
            }
        });
        let contents = contents.collect::<Result<Vec<_>>>()?.concat();
        let listing = match self.listing.len() {
            ..SMALL => vec![Chunk::of(&self.listing)],
            _ => cut_stream(self.listing.as_slice(), watch)?.0,
        };
        Ok(Cut { tree: self.tree, listing, contents })
    }

    /// Returns every chunk of this object's cut, with the position to read it from.
    pub fn origins(&self, cut: &Cut) -> Vec<(Chunk, Origin)> {
        let listing = with_offsets(cut.listing.iter().copied());
        let mut origins: Vec<_> = listing.map(|(offset, chunk)| (chunk, Origin::Listing(offset))).collect();
        for run in runs(&self.files, cut.contents.iter()).expect("a cut fits the files that it was made of") {
            match cut.contents[run.chunks] {
                [chunk] => origins.push((chunk, Origin::Files(run.files))),
                ref slices => origins.extend(
                    with_offsets(slices.iter().copied())
                        .map(|(offset, chunk)| (chunk, Origin::Slice { file: run.files.start, offset })),
                ),
            }
        }
        origins
    }

    pub fn read(&self, chunk: &Chunk, origin: Origin) -> Result<Vec<u8>> {
        match origin {
            Origin::Listing(offset) => Ok(self.listing[offset as usize..][..chunk.size as usize].into()),
            Origin::Files(files) => self.read_files(&self.files[files]),
            Origin::Slice { file, offset } => read_slice(&self.files[file].0.under(&self.root), offset, chunk),
        }
    }

    fn read_files(&self, files: &[(TreePath, File)]) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(files.iter().map(|(_, file)| file.size as usize).sum::<usize>() + 1);
        for (path, file) in files {
            let path = path.under(&self.root);
            let start = bytes.len();
            open(&path)?.take(file.size + 1).read_to_end(&mut bytes)?;
            if Hash::of(&bytes[start..]) != file.hash {
                return Err(store::Error::Damaged(path).into());
            }
        }
        Ok(bytes)
    }
}

fn open(path: &Path) -> Result<fs::File> {
    match fs::File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(store::Error::Damaged(path.into()).into()),
        file => Ok(file?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_in_strides_moves_no_cut() {
        let mut bytes = vec![0; 3 * STRIDE + 5];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes[..2 * STRIDE - 99]);
        for size in [SMALL, STRIDE, STRIDE + 1, bytes.len()] {
            let bytes = &bytes[..size];
            let pieces = FastCDC::new(bytes, SIZES[0], SIZES[1], SIZES[2]);
            let at_once = pieces.map(|piece| Chunk::of(&bytes[piece.offset..][..piece.length])).collect();
            assert!(cut_stream(bytes, &Watch::default()).unwrap() == (at_once, Hash::of(bytes)), "{size}");
        }
    }
}
