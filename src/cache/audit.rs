//! Checks that a cache's packs are intact, without downloading them where possible.
//!
//! A manifest is written only when all its packs are known to be intact. So a pack that has the right size, and is
//! older than a manifest that names it, has not changed since. Any other pack is read and hashed.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::Result;
use super::backend::Backend;
use super::format::{Pack, distinct};
use super::parallel::{REQUESTS, each};
use crate::watch::Watch;

/// A pack is read in ranges of this size.
const STEP: u64 = 8 << 20;

#[derive(Default)]
pub struct Audit(Mutex<HashMap<Pack, bool>>);

impl Audit {
    /// Checks one pack. `named` is the time at which a manifest that names it was written, by the cache's clock.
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

    /// Returns the packs that are sound. Each pack is given with the time of a manifest that names it.
    pub fn sound(
        &self,
        cache: &dyn Backend,
        packs: impl Iterator<Item = (Pack, Option<u64>)>,
        watch: &Watch,
    ) -> Result<HashSet<Pack>> {
        // The pairs are sorted, so each pack keeps its latest time in the map.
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
    let mut hasher = blake3::Hasher::new();
    let size = u64::from(pack.size);
    for start in (0..size).step_by(STEP as usize) {
        hasher.update(&cache.read_range(&pack.key(), start..size.min(start + STEP), watch)?.unwrap_or_default());
    }
    Ok(pack.hash == hasher.finalize().into())
}
