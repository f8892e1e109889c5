//! Memos: answers that took long to work out. They lie among the stat caches, since losing either costs only time.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Store, disk};
use crate::tree::Hash;

impl Store {
    /// Returns the memo of a request, unless it is missing or damaged.
    pub fn memo<T: DeserializeOwned>(&self, request: &Hash) -> Option<T> {
        disk::read_checksummed(&self.memo_path(request)).ok()?
    }

    pub fn save_memo(&self, request: &Hash, memo: &impl Serialize) {
        // If a memo cannot be written, the next run is only slower.
        _ = self.write_file(&self.memo_path(request), &disk::checksummed(memo));
    }

    fn memo_path(&self, request: &Hash) -> PathBuf {
        self.dir.join(format!("scans/{}.memo", request.short()))
    }
}
