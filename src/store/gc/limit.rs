//! Keeping the store within a size without measuring it after every command.

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::{Collected, Policy};
use crate::store::{Result, Store, disk};
use crate::watch::Watch;

/// Logs and failed builds grow with no new object, so a measure is trusted for only this long.
const TRUSTED_MILLIS: i64 = 3_600_000;
/// An entry takes at most a block, and a block each for its share of the listing and of the record.
const ENTRY_BYTES: u64 = 3 * 4096;

#[derive(Serialize, Deserialize)]
struct Measure {
    time: i64,
    bytes: u64,
    limit: u64,
}

impl Store {
    /// Collects the least recently used, if the store has outgrown `limit`. `None` if it has not.
    pub fn keep_within(&self, limit: u64, watch: &Watch) -> Result<Option<Collected>> {
        let path = self.dir.join("size");
        let time = disk::now_millis();
        let is_fresh = |last: &Measure| last.limit == limit && (0..TRUSTED_MILLIS).contains(&(time - last.time));
        if let Some(last) = disk::read_checksummed(&path)?.filter(is_fresh) {
            let (bytes, entries) = self.index.added_since(last.time)?;
            // The bytes count twice, because a fetcher may keep a download's git objects or layers beside it.
            if entries == 0 || last.bytes + 2 * bytes + entries * ENTRY_BYTES <= limit {
                return Ok(None);
            }
        }
        // Collecting a tenth more than is needed spares the next commands a collection each.
        let size = self.measure(&[], watch)?;
        let policy = Policy { max_size: Some(limit - limit / 10), ..Policy::default() };
        let collected = if size > limit { Some(self.collect(&policy, watch)?) } else { None };
        let bytes = collected.as_ref().and_then(|collected| collected.size).unwrap_or(size);
        // If this write fails, the next command only measures again.
        _ = fs::write(path, disk::checksummed(&Measure { time, bytes, limit }));
        Ok(collected)
    }
}
