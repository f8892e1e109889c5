//! Whether a cache's packs are whole, found out without downloading them where that can be done.
//!
//! A manifest is written only when all its packs are known to be whole. So a pack that has its size, and is older than
//! a manifest that names it, has not been touched since. Any other is read and hashed.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::Result;
use super::backend::Backend;
use super::format::{Pack, distinct};
use super::parallel::{REQUESTS, each};
use crate::watch::Watch;

const STEP: u64 = 8 << 20;

#[derive(Default)]
pub struct Audit(Mutex<HashMap<Pack, bool>>);

impl Audit {
    /// `named` is when a manifest that names the pack was written, by the cache's clock.
    pub fn is_sound(&self, cache: &dyn Backend, pack: &Pack, named: Option<u64>, watch: &Watch) -> Result<bool> {
        if let Some(&verdict) = self.0.lock().get(pack) {
            return Ok(verdict);
        }
        let verdict = match cache.stat(&pack.key(), watch)?.filter(|entry| entry.size == u64::from(pack.size)) {
            Some(entry) if entry.modified.zip(named).is_some_and(|(modified, named)| modified < named) => true,
            Some(_) => has_its_hash(cache, pack, watch)?,
            None => false,
        };
        self.0.lock().insert(*pack, verdict);
        Ok(verdict)
    }

    /// Those of the packs that are sound, each given with when it was named.
    pub fn sound(
        &self,
        cache: &dyn Backend,
        packs: impl Iterator<Item = (Pack, Option<u64>)>,
        watch: &Watch,
    ) -> Result<HashSet<Pack>> {
        // Sorted, so that each pack keeps its latest time.
        let packs = Vec::from_iter(HashMap::<_, _>::from_iter(distinct(packs)));
        let verdicts = each(REQUESTS / 2, &packs, |(pack, named)| {
            Ok(self.is_sound(cache, pack, *named, watch)?.then_some(*pack))
        })?;
        Ok(verdicts.into_iter().flatten().collect())
    }

    pub fn written(&self, pack: Pack) {
        self.0.lock().insert(pack, true);
    }
}

fn has_its_hash(cache: &dyn Backend, pack: &Pack, watch: &Watch) -> Result<bool> {
    let (mut hasher, size) = (blake3::Hasher::new(), u64::from(pack.size));
    for start in (0..size).step_by(STEP as usize) {
        hasher.update(&cache.read_range(&pack.key(), start..size.min(start + STEP), watch)?.unwrap_or_default());
    }
    Ok(pack.hash == hasher.finalize().into())
}
