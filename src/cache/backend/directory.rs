//! A cache in a directory, which may be shared over NFS: files appear by rename, and nothing is locked.

use std::fs::{Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use tempfile::NamedTempFile;

use super::{Backend, Dated, ListedFile, buffer, dated};
use crate::cache::{Error, Result, format};
use crate::limit;
use crate::store::if_present;
use crate::watch::Watch;

#[derive(Clone)]
pub struct Directory {
    root: PathBuf,
}

/// Runs a file operation, and returns `None` if the file is absent. Over NFS, a file that another machine has just
/// replaced is stale, so the operation is retried.
fn if_present_with_retry<T>(work: impl Fn() -> io::Result<T>) -> Result<Option<T>> {
    let mut tries = 0..3;
    loop {
        match work() {
            Err(error) if error.kind() == ErrorKind::StaleNetworkFileHandle && tries.next().is_some() => {}
            outcome => return if_present(outcome).map_err(Error::Directory),
        }
    }
}

fn entry(key: String, metadata: &Metadata) -> ListedFile {
    ListedFile { key, size: metadata.len(), modified: dated(metadata.modified().ok()) }
}

impl Directory {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Creates a file for [`Directory::publish`], as readable as the umask allows.
    pub fn temporary(&self) -> io::Result<NamedTempFile> {
        let dir = self.root.join(format::TEMPORARY);
        fs::create_dir_all(&dir)?;
        tempfile::Builder::new().prefix("").rand_bytes(16).permissions(Permissions::from_mode(0o666)).tempfile_in(dir)
    }

    pub fn publish(&self, file: NamedTempFile, key: &str) -> io::Result<()> {
        // The next push rewrites a small file that a power cut has emptied, but trusts a pack by its size and time.
        if key.starts_with(format::PACKS) {
            file.as_file().sync_data()?;
        }
        let mut written = file.into_temp_path();
        let path = self.root.join(key);
        let parent = path.parent().unwrap_or(&self.root);
        let mut renamed = fs::rename(&written, &path);
        // This may take several tries, because a collection removes a record's directory when it is empty.
        for _ in 0..3 {
            if renamed.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                renamed = fs::create_dir_all(parent).and_then(|()| fs::rename(&written, &path));
            }
        }
        written.disable_cleanup(renamed.is_ok());
        renamed
    }

    fn read_part(&self, key: &str, range: Range<u64>, watch: &Watch) -> Result<Option<Dated<Vec<u8>>>> {
        watch.check()?;
        let path = self.root.join(key);
        // Opening a pipe would wait for ever.
        if !if_present_with_retry(|| fs::metadata(&path))?.is_some_and(|metadata| metadata.is_file()) {
            return Ok(None);
        }
        if_present_with_retry(|| {
            let mut file = fs::File::open(&path)?;
            let metadata = file.metadata()?;
            let mut value = buffer(metadata.len().min(range.end).saturating_sub(range.start));
            file.seek(SeekFrom::Start(range.start))?;
            file.file().take(range.end - range.start).read_to_end(&mut value)?;
            Ok(Dated { value, modified: dated(metadata.modified().ok()) })
        })
    }
}

impl Backend for Directory {
    fn read(&self, key: &str, watch: &Watch) -> Result<Option<Dated<Vec<u8>>>> {
        let file = self.read_part(key, 0..limit::REPLY_SIZE.get().saturating_add(1), watch)?;
        limit::REPLY_SIZE.check(file.as_ref().map_or(0, |file| file.value.len() as u64))?;
        Ok(file)
    }

    fn read_range(&self, key: &str, range: Range<u64>, watch: &Watch) -> Result<Option<Vec<u8>>> {
        Ok(self.read_part(key, range, watch)?.map(|file| file.value))
    }

    fn stat(&self, key: &str, _: &Watch) -> Result<Option<ListedFile>> {
        Ok(if_present_with_retry(|| fs::metadata(self.root.join(key)))?.map(|metadata| entry(key.into(), &metadata)))
    }

    fn write(&self, key: &str, bytes: Vec<u8>, watch: &Watch) -> Result<()> {
        watch.check()?;
        let written = self.temporary().and_then(|mut file| file.write_all(&bytes).map(|()| file));
        written.and_then(|file| self.publish(file, key)).map_err(Error::Directory)
    }

    fn delete(&self, key: &str, watch: &Watch) -> Result<()> {
        watch.check()?;
        let path = self.root.join(key);
        if_present_with_retry(|| fs::remove_file(&path))?;
        if let Some(dir) = path.parent().filter(|_| key.starts_with(format::RECORDS)) {
            // This fails while the key has another signer's record.
            _ = fs::remove_dir(dir);
        }
        Ok(())
    }

    fn list(&self, watch: &Watch) -> Result<Vec<ListedFile>> {
        let mut entries = Vec::new();
        let mut pending = vec![format::ROOT.to_owned()];
        while let Some(dir) = pending.pop() {
            watch.check()?;
            for child in if_present_with_retry(|| fs::read_dir(self.root.join(&dir)))?.into_iter().flatten() {
                let child = child.map_err(Error::Directory)?;
                let key = format!("{dir}{}", child.file_name().to_string_lossy());
                match if_present_with_retry(|| fs::metadata(child.path()))? {
                    Some(metadata) if metadata.is_file() && format::is_key(&key) => entries.push(entry(key, &metadata)),
                    Some(metadata) if metadata.is_dir() && key.matches('/').count() < 3 => pending.push(key + "/"),
                    _ => {}
                }
            }
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_file_is_never_taken_for_an_absent_one() {
        let stale_for = |count: u32| {
            let left = std::cell::RefCell::new(0..count);
            if_present_with_retry(|| {
                left.borrow_mut().next().map_or(Ok(()), |_| Err(ErrorKind::StaleNetworkFileHandle.into()))
            })
        };
        assert_eq!(stale_for(2).unwrap(), Some(()));
        assert!(stale_for(100).unwrap_err().is_outage());
    }
}
