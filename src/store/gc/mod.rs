//! Garbage collection: survey the store, choose, then remove.
//!
//! The first two take no lock and write nothing, and are all of a dry run. Whatever they chose may have come into use
//! since, so each removal checks again under the lock that guards it.

mod choice;
mod limit;
mod removal;
mod survey;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use serde::Serialize;

use super::disk::usage::{Footprint, Tally};
use super::disk::{folder, mount};
use super::{Result, Store};
use crate::watch::Watch;
use survey::Item;

/// Deleting mostly waits for the disk, so it gains from more threads than a small machine has cores.
const DELETERS: usize = 32;

/// What to spare, besides what the roots hold. The default spares nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// What was used within this time.
    pub older_than: Option<Duration>,
    /// This many objects of each derivation name.
    pub keep: Option<u32>,
    /// Whatever still fits in this many bytes, most recently used first.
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
    /// A shared file counts for the last of its holders to go.
    pub bytes: u64,
}

/// What went, or in a dry run would go.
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
        let footprints: Vec<_> = candidates.par_iter().map(measure).collect::<std::io::Result<_>>()?;
        let pool = self.pool_census()?;
        let size = policy.max_size.map(|_| self.measure(&candidates, watch)).transpose()?;

        let mut count = candidates.len();
        if let (Some(size), Some(max_size)) = (size, policy.max_size) {
            let (mut left, mut tally) = (size.saturating_sub(pool.unshared_bytes), Tally::new(&pool.shared));
            let needed = candidates.iter().zip(&footprints).take_while(|(item, footprint)| {
                let goes = left > max_size || item.kind == GarbageKind::Leftover;
                left = left.saturating_sub(tally.remove(footprint));
                goes
            });
            count = needed.count();
        }
        let chosen = &candidates[..count];

        let (mut gone, mut failures) = (vec![true; count], Vec::new());
        if !policy.dry_run {
            watch.say("deleting");
            let threads =
                rayon::ThreadPoolBuilder::new().num_threads(DELETERS).build().map_err(std::io::Error::other)?;
            (gone, failures) = threads.install(|| self.remove(chosen, policy, watch))?;
            mount::restore_reserve(&self.dir);
        }
        let mut tally = Tally::new(&pool.shared);
        let went = chosen.iter().zip(&footprints).zip(gone).filter(|(_, gone)| *gone);
        let garbage: Vec<_> = went
            .map(|((item, footprint), _)| Garbage {
                kind: item.kind,
                path: item.shown.clone(),
                bytes: tally.remove(footprint),
            })
            .collect();
        let mut freed = pool.unshared_bytes + garbage.iter().map(|garbage| garbage.bytes).sum::<u64>();
        if let Some(before) = policy.older_than.and_then(|age| SystemTime::now().checked_sub(age))
            && policy.max_size.is_none()
        {
            freed += self.collect_history(before, policy.dry_run)?;
        }
        Ok(Collected { garbage, freed, size: size.map(|size| size.saturating_sub(freed)), failures })
    }

    /// What `du` would say, less the scratch of running builds, which no collection can help.
    fn measure(&self, candidates: &[&Item], watch: &Watch) -> Result<u64> {
        let runs = self.dir.join("runs");
        let mut paths = folder::paths_in(&self.dir)?;
        paths.retain(|path| *path != runs);
        paths.extend(candidates.iter().flat_map(|item| &item.paths).filter(|path| path.starts_with(&runs)).cloned());
        let tops = [&self.dir, &runs].map(|dir| folder::At::whole(dir).stat().map_or(0, |stat| stat.on_disk));
        Ok(Footprint::of(&paths, watch)?.bytes() + tops.iter().sum::<u64>())
    }
}
