//! The entries of the command cache. The store keeps each as one file, and does not look inside.
//!
//! An entry lies at `commands/KEY/KEY-HASH`, where `HASH` is the BLAKE3 of its bytes. It needs no row, lock or lease:
//! it appears by a rename, a reader keeps it open, and a missing or damaged one is only a miss. Its modification time
//! is that of its last use.

use std::cmp::Reverse;
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use fs_err as fs;
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::folder::{At, Stat, paths_in};
use super::disk::{self, if_present};
use super::{Result, Store, split_store_path};
use crate::tree::{Hash, Short};
use crate::watch::Watch;

/// A miss reads the header of every entry of its key, so the least recently used beyond this many are removed.
const MAX_ENTRIES_PER_KEY: usize = 32;
/// A key's directory takes a block too.
const OVERHEAD: u64 = 4096;

#[derive(Clone)]
pub struct CommandEntry {
    pub key: Short,
    pub hash: Hash,
    pub path: PathBuf,
}

impl CommandEntry {
    /// Returns the entry that a file's name promises, wherever the file lies.
    pub fn at(path: PathBuf) -> Option<Self> {
        let (key, rest) = split_store_path(&path)?;
        Some(Self { key, hash: rest.parse().ok()?, path })
    }

    pub fn file_name(&self) -> String {
        format!("{}-{}", self.key, self.hash)
    }

    /// Tells whether the open file has the bytes that its name promises. The file's offset is left as it was.
    pub fn matches(&self, mut file: &std::fs::File) -> io::Result<bool> {
        let offset = file.stream_position()?;
        file.rewind()?;
        let hash = Hash::from(blake3::Hasher::new().update_reader(file)?.finalize());
        file.seek(SeekFrom::Start(offset))?;
        Ok(hash == self.hash)
    }
}

struct HashingWriter {
    file: fs::File,
    hasher: blake3::Hasher,
}

impl Write for HashingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Lists a directory with each entry's status, the most recently modified first.
fn newest_first(dir: &Path) -> io::Result<Vec<(PathBuf, Stat)>> {
    let mut files = Vec::new();
    for path in if_present(paths_in(dir))?.unwrap_or_default() {
        if let Some(stat) = if_present(At::whole(&path).stat())? {
            files.push((path, stat));
        }
    }
    files.sort_by_key(|(_, stat)| Reverse(stat.modified));
    Ok(files)
}

/// Removes an entry's file, and its key's directory if that leaves it empty.
pub(super) fn remove_entry(path: &Path) -> io::Result<()> {
    disk::remove_tree(path)?;
    if let Some(dir) = path.parent() {
        _ = fs::remove_dir(dir);
    }
    Ok(())
}

impl Store {
    fn commands_dir(&self) -> PathBuf {
        self.dir.join("commands")
    }

    fn place_of_command_entry(&self, key: &Short, hash: &Hash) -> CommandEntry {
        let mut entry = CommandEntry { key: *key, hash: *hash, path: self.commands_dir().join(key.to_string()) };
        entry.path.push(entry.file_name());
        entry
    }

    pub fn command_entry(&self, key: &Short, hash: &Hash) -> Option<CommandEntry> {
        Some(self.place_of_command_entry(key, hash)).filter(|entry| entry.path.exists())
    }

    /// Returns the entries of a key, the most recently used first.
    pub fn command_entries(&self, key: &Short) -> io::Result<Vec<CommandEntry>> {
        let files = newest_first(&self.commands_dir().join(key.to_string()))?;
        Ok(files.into_iter().filter_map(|(path, _)| CommandEntry::at(path)).collect())
    }

    pub fn add_command_entry(
        &self,
        key: &Short,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<CommandEntry> {
        let scratch = self.scratch_path()?;
        let file = fs::File::create_new(scratch.path())?;
        let mut writer = BufWriter::new(HashingWriter { file, hasher: blake3::Hasher::new() });
        write(&mut writer)?;
        let hasher = writer.into_inner().map_err(io::IntoInnerError::into_error)?.hasher;
        let entry = self.place_of_command_entry(key, &hasher.finalize().into());
        let dir = self.commands_dir().join(key.to_string());
        let place = || fs::create_dir_all(&dir).and_then(|()| fs::rename(scratch.path(), &entry.path));
        match place() {
            // A collection has just removed the key's empty directory.
            Err(error) if error.kind() == ErrorKind::NotFound => place()?,
            placed => placed?,
        }
        self.added_command_bytes.fetch_add(hasher.count() + 2 * OVERHEAD, Relaxed);
        for (path, _) in newest_first(&dir)?.iter().skip(MAX_ENTRIES_PER_KEY) {
            remove_entry(path)?;
        }
        Ok(entry)
    }

    /// Notes a use of an entry, if it is one of the store's own. A failure only makes it look older.
    pub fn touch_command_entry(&self, entry: &CommandEntry) {
        if entry.path.starts_with(self.commands_dir()) {
            _ = std::fs::File::open(&entry.path).and_then(|file| file.set_modified(SystemTime::now()));
        }
    }

    /// Removes a damaged entry, if it is one of the store's own.
    pub fn discard_command_entry(&self, entry: &CommandEntry) {
        if entry.path.starts_with(self.commands_dir()) {
            _ = remove_entry(&entry.path);
        }
    }

    /// Lists the file of every entry.
    pub(super) fn command_files(&self) -> io::Result<Vec<(PathBuf, Stat)>> {
        let keys = if_present(paths_in(&self.commands_dir()))?.unwrap_or_default();
        let files: Vec<_> =
            keys.par_iter().filter(|dir| dir.is_dir()).map(|dir| newest_first(dir)).collect::<io::Result<_>>()?;
        Ok(files.into_iter().flatten().collect())
    }

    /// Returns the files of the entries whose bytes are not those that their names promise.
    pub(super) fn damaged_command_entries(&self, watch: &Watch) -> Result<Vec<PathBuf>> {
        let is_damaged = |path: &PathBuf| match (CommandEntry::at(path.clone()), At::whole(path).open()) {
            (_, Err(error)) if error.kind() == ErrorKind::NotFound => false,
            (Some(entry), Ok(file)) => !entry.matches(&file).unwrap_or(false),
            _ => true,
        };
        let paths = self.command_files()?.into_par_iter().map(|(path, _)| path);
        let damaged = paths.filter(|path| watch.check().is_ok() && is_damaged(path)).collect();
        watch.check()?;
        Ok(damaged)
    }

    /// Removes the least recently used entries if all of them take more than `max_size`.
    ///
    /// A running total spares most builds the walk. Other processes may make it too low or too high for a while.
    pub fn trim_commands(&self, max_size: u64) -> Result<()> {
        let added = self.added_command_bytes.swap(0, Relaxed);
        if added == 0 {
            return Ok(());
        }
        let total_path = self.dir.join("commands-size");
        let estimate = disk::read_checksummed::<u64>(&total_path)?.map(|total| total.saturating_add(added));
        let total = match estimate {
            Some(estimate) if estimate <= max_size => estimate,
            _ => self.remove_oldest_commands(max_size)?,
        };
        Ok(self.write_file(&total_path, &disk::checksummed(&total))?)
    }

    /// Returns the size of the entries that are left.
    fn remove_oldest_commands(&self, max_size: u64) -> io::Result<u64> {
        let mut files = self.command_files()?;
        files.sort_by_key(|(_, stat)| stat.modified);
        let mut total: u64 = files.iter().map(|(_, stat)| stat.on_disk + OVERHEAD).sum();
        // Going a tenth further spares the next builds a walk each.
        let goal = if total > max_size { max_size - max_size / 10 } else { max_size };
        for (path, stat) in files {
            if total <= goal {
                break;
            }
            remove_entry(&path)?;
            total -= stat.on_disk + OVERHEAD;
        }
        Ok(total)
    }

    /// Keeps a value about a build's commands. It lies among the logs, and is collected as a failed build's log is.
    pub fn write_command_note(&self, key: &Hash, note: &impl Serialize) -> Result<()> {
        Ok(self.write_file(&self.log_path(key), &disk::checksummed(note))?)
    }

    pub fn read_command_note<T: DeserializeOwned>(&self, key: &Hash) -> Option<T> {
        disk::read_checksummed(&self.log_path(key)).ok().flatten()
    }
}
