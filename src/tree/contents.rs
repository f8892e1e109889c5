//! The interface through which formats read and write file contents, so that none of them knows the store.

use std::io::{self, Read};

use super::{File, TreePath};

/// Takes the contents of a tree's files while the caller builds its listing.
pub trait Sink: Sync {
    /// Reads `contents` to its end. `path` is the file's likely path, which only saves a move later: the listing
    /// decides where files go. A file may appear in the listing many times or never, and with either mode.
    fn write(&self, path: &TreePath, executable: bool, contents: &mut dyn Read) -> io::Result<File>;
}

/// Gives the contents of the files that a listing names.
pub trait Source: Sync {
    fn open(&self, file: &File) -> io::Result<Box<dyn Read + Send + '_>>;

    fn read(&self, file: &File) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(file)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Reads until `buffer` is full or the input ends, and returns the number of bytes read.
pub fn read_full(input: &mut (impl Read + ?Sized), buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match input.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// Contents held in memory, for testing a format without a store.
#[cfg(test)]
#[derive(Default)]
pub struct Memory(parking_lot::Mutex<std::collections::HashMap<super::Hash, Vec<u8>>>);

#[cfg(test)]
impl Sink for Memory {
    fn write(&self, _: &TreePath, executable: bool, contents: &mut dyn Read) -> io::Result<File> {
        let mut bytes = Vec::new();
        contents.read_to_end(&mut bytes)?;
        let file = File::of(&bytes, executable);
        self.0.lock().insert(file.hash, bytes);
        Ok(file)
    }
}

#[cfg(test)]
impl Source for Memory {
    fn open(&self, file: &File) -> io::Result<Box<dyn Read + Send + '_>> {
        let bytes = self.0.lock().get(&file.hash).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(io::Cursor::new(bytes)))
    }
}
