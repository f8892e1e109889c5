//! The stat cache: the hashes that an earlier scan found, keyed by each file's `lstat` fields.
//!
//! The cache file has sorted rows of one length and then a checksum, so it can be searched with no decoding.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bstr::ByteSlice;
use fs_err as fs;
use parking_lot::Mutex;

use crate::store::disk;
use crate::store::disk::folder::Stat;
use crate::tree::Hash;

/// A file changed more recently than this could change again within one tick of a coarse clock, unseen.
const SETTLING_MILLIS: i64 = 2000;

/// A file's inode, size, `mtime` and `ctime`. Nobody can set `ctime`, so an edit that restores the others still shows.
type Stamp = [u8; 32];
/// A stamp and a hash.
type Row = [[u8; 32]; 2];

pub struct Stamps {
    known: Vec<u8>,
    confirmed: Vec<AtomicBool>,
    learned: Mutex<Vec<Row>>,
    settled_before: i64,
    mapped_inodes: OnceLock<HashSet<u64>>,
}

fn stamp(stat: &Stat) -> Stamp {
    let fields = [stat.inode, stat.size, stat.modified as u64, stat.changed as u64].map(u64::to_be_bytes);
    let mut stamp = Stamp::default();
    stamp.copy_from_slice(fields.as_flattened());
    stamp
}

/// Returns the inodes that some visible process has in a shared, writable mapping. The kernel updates a file's times only
/// at the first write to each mapped page, so such a file can change with no new stamp.
fn mapped_inodes() -> HashSet<u64> {
    let mut inodes = HashSet::new();
    for process in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let is_process = process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        // Other users' processes cannot be read, and any process may have ended.
        let maps = if is_process { std::fs::read(process.path().join("maps")).unwrap_or_default() } else { continue };
        for line in maps.lines() {
            // The fields are the addresses, the permissions, the offset, the device and the inode.
            let mut fields = line.fields();
            if let Some([_, b'w', _, b's']) = fields.nth(1) {
                inodes.extend(fields.nth(2).and_then(|inode| inode.to_str().ok()?.parse::<u64>().ok()));
            }
        }
    }
    inodes
}

impl Stamps {
    pub fn load(path: &Path) -> io::Result<Self> {
        let mut known = disk::if_present(fs::read(path))?.unwrap_or_default();
        known.truncate(disk::checked(&known).map_or(0, <[u8]>::len));
        let confirmed = (0..known.len() / size_of::<Row>()).map(|_| AtomicBool::new(false)).collect();
        let settled_before = (disk::now_millis() - SETTLING_MILLIS) * 1_000_000;
        Ok(Self { known, confirmed, learned: Mutex::default(), settled_before, mapped_inodes: OnceLock::new() })
    }

    fn rows(&self) -> &[Row] {
        self.known.as_chunks().0.as_chunks().0
    }

    pub fn get(&self, stat: &Stat) -> Option<Hash> {
        let stamp = stamp(stat);
        let found = self.rows().binary_search_by(|row| row[0].cmp(&stamp)).ok()?;
        self.confirmed[found].store(true, Relaxed);
        Some(Hash(self.rows()[found][1]))
    }

    /// Checks that any later write to the file will change its stamp. Call this before the file is read.
    pub fn is_reliable(&self, stat: &Stat) -> bool {
        stat.changed < self.settled_before && !self.mapped_inodes.get_or_init(mapped_inodes).contains(&stat.inode)
    }

    pub fn learn(&self, stat: &Stat, hash: Hash) {
        self.learned.lock().push([stamp(stat), hash.0]);
    }

    /// Returns the cache file's new contents, or `None` if no hash was added.
    pub fn updated(mut self) -> Option<Vec<u8>> {
        let mut rows = std::mem::take(self.learned.get_mut());
        if rows.is_empty() {
            return None;
        }
        rows.extend(self.rows().iter().zip(&self.confirmed).filter(|(_, seen)| seen.load(Relaxed)).map(|(row, _)| row));
        rows.sort();
        Some(disk::with_checksum(rows.into_flattened().into_flattened()))
    }
}
