//! Carries out a collection, in an order that leaves a sound cache wherever it is stopped.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use serde::Serialize;

use super::inventory::{CachedObject, Inventory};
use super::plan::{Plan, Policy};
use crate::cache::audit::Audit;
use crate::cache::backend::{Backend, Role};
use crate::cache::format::{self, PACKS, Pack, Placed};
use crate::cache::gc_lock::{GcGuard, GcLock};
use crate::cache::parallel::{REQUESTS, each};
use crate::cache::{Result, pack};
use crate::watch::Watch;

#[derive(Serialize)]
pub struct Collected {
    /// The deleted objects are given as `HASH-NAME`s.
    pub objects: Vec<String>,
    pub records: usize,
    pub packs: usize,
    pub rewritten_packs: usize,
    pub freed: u64,
    /// This is the size of the files that are left.
    pub size: u64,
}

pub fn collect(url: &str, policy: Policy, dry_run: bool, watch: &Watch) -> Result<Collected> {
    let cache = &*super::open(url, if dry_run { Role::Reader } else { Role::Writer }, watch)?;
    let run = |guard: Option<&GcGuard>| {
        let inventory = Inventory::take(cache, watch)?;
        let mut plan = Plan::new(&inventory, policy, format::millis(SystemTime::now()));
        if let Some(guard) = guard {
            guard.confirm(watch)?;
            // Deleting comes first, because it makes the room that rewriting needs.
            super::delete_objects(guard, plan.dropped.iter().copied())?;
            super::delete(guard, &Vec::from_iter(plan.files.iter().map(|file| &file.key)))?;
            Rewrite { cache, guard, inventory: &inventory, audit: Audit::default(), watch }.run(&mut plan)?;
        }
        let deleted = || plan.files.iter().map(|file| file.key.as_str());
        Ok(Collected {
            objects: plan.dropped.iter().map(|object| object.title()).collect(),
            records: format::count_records(deleted()),
            packs: deleted().filter(|key| key.starts_with(PACKS)).count(),
            rewritten_packs: plan.rewritten.len(),
            freed: plan.freed,
            size: inventory.size().saturating_sub(plan.freed),
        })
    };
    if dry_run { run(None) } else { GcLock::while_held(cache, watch, |guard| run(Some(guard))) }
}

/// Moves live chunks to new packs, then points the manifests there, and only then deletes the old packs.
struct Rewrite<'a> {
    cache: &'a dyn Backend,
    guard: &'a GcGuard<'a>,
    inventory: &'a Inventory,
    audit: Audit,
    watch: &'a Watch,
}

impl Rewrite<'_> {
    fn run(&self, plan: &mut Plan) -> Result<()> {
        let Self { cache, guard, watch, .. } = *self;
        let objects = self.movable(plan)?;
        let mut chunks: Vec<_> = plan.live.iter().filter(|it| plan.rewritten.contains(&it.1.pack)).copied().collect();
        chunks.sort_unstable_by_key(|(_, frame)| *frame);
        // Two pushes at once may each have sent a chunk.
        let mut seen = HashSet::new();
        chunks.retain(|(chunk, _)| seen.insert(*chunk));
        let moved: HashMap<_, _> = self.copy(&chunks)?.into_iter().collect();

        let still_named = each(REQUESTS, &objects, |object| {
            let Some(found) = cache.manifest(&object.manifest.key, watch)? else {
                return Ok(self.inventory.packs_of(object));
            };
            let mut manifest = found.value;
            for (chunk, frame) in manifest.listing.iter_mut().chain(&mut manifest.contents) {
                if let Some(new) = moved.get(chunk).filter(|_| plan.rewritten.contains(&frame.pack)) {
                    *frame = *new;
                }
            }
            guard.check()?;
            cache.write(&object.manifest.key, format::seal(&manifest)?, watch)?;
            Ok(manifest.packs())
        })?;
        for pack in still_named.iter().flatten() {
            plan.rewritten.remove(pack);
        }
        super::delete(guard, &Vec::from_iter(plan.rewritten.iter().map(Pack::key)))
    }

    /// Returns the objects whose manifests change. A new manifest asserts that all its packs are sound, so a damaged
    /// object is left alone.
    fn movable<'p>(&self, plan: &mut Plan<'p>) -> Result<Vec<&'p CachedObject>> {
        let mut objects: Vec<_> = plan.kept.iter().map(|object| (*object, self.inventory.packs_of(object))).collect();
        objects.retain(|(_, packs)| packs.iter().any(|pack| plan.rewritten.contains(pack)));
        let named = objects.iter().flat_map(|(it, packs)| packs.iter().map(|pack| (*pack, it.manifest.modified)));
        let sound = self.audit.sound(self.cache, named, self.watch)?;
        objects.retain(|(object, packs)| {
            let is_sound = packs.iter().all(|pack| sound.contains(pack));
            if !is_sound {
                self.watch.warn(format!("`{}` lies in a damaged pack, and is left as it is", object.title()));
                for pack in packs {
                    plan.rewritten.remove(pack);
                }
            }
            is_sound
        });
        Ok(objects.into_iter().map(|(object, _)| object).collect())
    }

    /// Checks the chunks' frames, and copies them to new packs without compressing them again.
    fn copy(&self, chunks: &[Placed]) -> Result<Vec<Placed>> {
        let Self { cache, watch, .. } = *self;
        watch.begin(0, format::total_size(chunks));
        let frames = pack::batches(chunks, |_| true).into_iter().flat_map(|batch| {
            let downloaded = match pack::download(cache, batch.iter().map(|(_, frame)| *frame), watch) {
                Ok(downloaded) => downloaded,
                Err(error) => return vec![Err(error)],
            };
            let checked = |placed @ (chunk, frame): &Placed| {
                watch.advance(pack::inflate(placed, &downloaded[frame])?.len() as u64);
                Ok((*chunk, downloaded[frame].clone()))
            };
            batch.iter().map(checked).collect()
        });
        Ok(pack::store(cache, &self.audit, frames, watch)?.placed)
    }
}
