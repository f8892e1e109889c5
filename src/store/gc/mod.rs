//! Garbage collection: survey the store, choose, then remove.
//!
//! A dry run is the first two steps, which take no lock and write nothing. What they chose may have come into use
//! since, so each removal checks again under the lock that guards it.

mod choice;
mod limit;
mod removal;
mod survey;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use serde::Serialize;

use super::disk::usage::{Footprint, Tally};
use super::disk::{folder, mount};
use super::{Result, Store};
use crate::watch::Watch;
use removal::Removal;
use survey::Item;

/// Deleting mostly waits for the disk, so it gains from more threads than a small machine has cores.
const DELETERS: usize = 32;

/// What to spare, besides what the roots hold. The default spares nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Spares what was used within this time.
    pub older_than: Option<Duration>,
    /// Spares this many objects of each derivation name.
    pub keep: Option<u32>,
    /// Spares whatever still fits in this many bytes, most recently used first.
    pub max_size: Option<u64>,
    /// Roots do not hold their pinned downloads.
    pub downloads: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GarbageKind {
    Object,
    Log,
    /// An entry of the command cache.
    Command,
    /// Partial downloads, git objects and package lists.
    Download,
    /// A `path` source's stat cache.
    Scan,
    Failed,
    Damaged,
    /// What a killed run or a removed link left.
    Leftover,
}

#[derive(Debug)]
pub struct Garbage {
    pub kind: GarbageKind,
    pub path: PathBuf,
    /// A shared file counts for the last of its holders that is removed.
    pub bytes: u64,
}

/// What was removed, or in a dry run would be.
#[derive(Debug)]
pub struct Collected {
    pub garbage: Vec<Garbage>,
    pub freed: u64,
    /// The store's size afterwards. It is measured only for `max_size`.
    pub size: Option<u64>,
    /// What could not be removed, and why.
    pub failures: Vec<String>,
}

impl Store {
    pub fn collect(&self, policy: &Policy, watch: &Watch) -> Result<Collected> {
        let _collector = if policy.dry_run { None } else { Some(self.lock_collector(watch)?) };
        watch.say("looking for garbage");
        let items = self.survey(policy)?;
        let candidates: Vec<&Item> = choice::candidates(&items).into_iter().map(|nth| &items[nth]).collect();
        let measure = |item: &&Item| Footprint::of(&item.paths, watch);
        let footprints: Vec<_> = candidates.par_iter().map(measure).collect::<io::Result<_>>()?;
        let pool = self.pool_usage()?;
        let size = if policy.max_size.is_some() { Some(self.measure(&candidates, watch)?) } else { None };

        let mut count = candidates.len();
        if let Some((size, max_size)) = size.zip(policy.max_size) {
            let mut left = size.saturating_sub(pool.unshared_bytes);
            let mut tally = Tally::new(&pool.shared);
            count = 0;
            while count < candidates.len() && (left > max_size || candidates[count].kind == GarbageKind::Leftover) {
                left = left.saturating_sub(tally.remove(&footprints[count]));
                count += 1;
            }
        }
        let chosen = &candidates[..count];

        let Removal { removed, failures } = if policy.dry_run {
            Removal { removed: vec![true; count], failures: Vec::new() }
        } else {
            watch.say("deleting");
            let threads = rayon::ThreadPoolBuilder::new().num_threads(DELETERS).build().map_err(io::Error::other)?;
            let removal = threads.install(|| self.remove(chosen, policy, watch))?;
            mount::restore_reserve(&self.dir);
            removal
        };
        let mut tally = Tally::new(&pool.shared);
        let mut garbage = Vec::new();
        for (nth, item) in chosen.iter().enumerate() {
            if removed[nth] {
                garbage.push(Garbage {
                    kind: item.kind,
                    path: item.shown.clone(),
                    bytes: tally.remove(&footprints[nth]),
                });
            }
        }
        let mut freed = pool.unshared_bytes + garbage.iter().map(|garbage| garbage.bytes).sum::<u64>();
        if let Some(before) = policy.older_than.and_then(|age| SystemTime::now().checked_sub(age))
            && policy.max_size.is_none()
        {
            freed += self.collect_history(before, policy.dry_run)?;
        }
        Ok(Collected { garbage, freed, size: size.map(|size| size.saturating_sub(freed)), failures })
    }

    /// The store's size as `du` counts it, less the scratch of running builds, which no collection can free.
    fn measure(&self, candidates: &[&Item], watch: &Watch) -> Result<u64> {
        let runs = self.dir.join("runs");
        let mut paths = folder::paths_in(&self.dir)?;
        paths.retain(|path| *path != runs);
        paths.extend(candidates.iter().flat_map(|item| &item.paths).filter(|path| path.starts_with(&runs)).cloned());
        let tops = [&self.dir, &runs].map(|dir| folder::At::whole(dir).stat().map_or(0, |stat| stat.on_disk));
        Ok(Footprint::of(&paths, watch)?.bytes() + tops.iter().sum::<u64>())
    }
}
