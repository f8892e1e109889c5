//! Reading stored files by their hashes.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::PathBuf;

use fs_err as fs;

use crate::store::{Error, Object};
use crate::tree::{File, Hash, Node, Source, TreePath};

/// Where the files of some objects lie.
#[derive(Default)]
pub struct Contents {
    roots: Vec<PathBuf>,
    /// The paths of a file in the first object that has it. For a small file they are distinct inodes.
    places: HashMap<File, (usize, Vec<TreePath>)>,
}

impl Contents {
    pub fn of(object: &Object, tree: &Node) -> Self {
        let mut contents = Self::default();
        contents.add(object, tree);
        contents
    }

    pub fn add(&mut self, object: &Object, tree: &Node) {
        let root = self.roots.len();
        self.roots.push(object.path.clone());
        self.places.reserve(object.totals.entries as usize);
        tree.walk(|path, node| {
            if let Node::File(file) = node {
                let (first, paths) = self.places.entry(*file).or_insert_with(|| (root, Vec::with_capacity(1)));
                if *first == root {
                    paths.push(path.clone());
                }
            }
        });
    }

    pub(super) fn has(&self, file: &File) -> bool {
        self.places.contains_key(file)
    }

    /// Returns the `nth` path that holds exactly this file.
    pub fn path(&self, file: &File, nth: usize) -> Option<PathBuf> {
        let (root, paths) = self.places.get(file)?;
        Some(paths.get(nth)?.under(&self.roots[*root]))
    }

    /// Any file with these bytes, whatever its mode.
    pub(super) fn bytes_of(&self, file: &File) -> Option<PathBuf> {
        self.path(file, 0).or_else(|| self.path(&File { executable: !file.executable, ..*file }, 0))
    }
}

impl Source for Contents {
    fn open(&self, file: &File) -> io::Result<Box<dyn Read + Send + '_>> {
        open_checked(self.bytes_of(file), file)
    }
}

pub fn open_checked(path: Option<PathBuf>, file: &File) -> io::Result<Box<dyn Read + Send>> {
    if file.size == 0 && file.hash == Hash::of(b"") {
        return Ok(Box::new(io::empty()));
    }
    let path = path.ok_or_else(|| io::Error::other(format!("no stored file has the hash {}", file.hash)))?;
    Ok(Box::new(Checked { inner: fs::File::open(path)?, hasher: blake3::Hasher::new(), expected: *file }))
}

/// A reader that fails at the end of a file whose hash is wrong, so that damage is never copied.
struct Checked {
    inner: fs::File,
    hasher: blake3::Hasher,
    expected: File,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        let at_end = self.hasher.count() >= self.expected.size || (count == 0 && !buffer.is_empty());
        if at_end && self.expected.hash != self.hasher.finalize().into() {
            let damaged = Error::Damaged(self.inner.path().into());
            let message = format!("{damaged}; {}", damaged.hint().unwrap_or_default());
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(count)
    }
}
