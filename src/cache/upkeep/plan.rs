//! Decides what a collection keeps, deletes and rewrites. It does no I/O.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use super::inventory::{CachedObject, Inventory, bytes_in_use};
use crate::cache::backend::ListedFile;
use crate::cache::format::{GC_LOCK, PACKS, Pack, Placed, RECORDS, SIGNERS, SIMILAR, TEMPORARY};
use crate::tree::Hash;

/// For this long, a file that no manifest names may belong to a push that is under way or about to be resumed.
const GRACE: Duration = Duration::from_secs(6 * 3600);
/// This many bytes are reserved for each small file whose size is not looked up.
const SMALL_FILE: u64 = 64;

/// The limits of a collection. With neither limit, only the files that no object uses are removed.
#[derive(Clone, Copy)]
pub struct Policy {
    pub older_than: Option<Duration>,
    pub max_size: Option<u64>,
}

pub struct Plan<'a> {
    pub kept: Vec<&'a CachedObject>,
    pub dropped: Vec<&'a CachedObject>,
    /// These records, whole packs and leftover files are deleted.
    pub files: Vec<&'a ListedFile>,
    /// The live chunks of these packs move to new ones.
    pub rewritten: HashSet<Pack>,
    pub live: Vec<Placed>,
    pub freed: u64,
}

impl<'a> Plan<'a> {
    /// `now` is in milliseconds since 1970.
    pub fn new(inventory: &'a Inventory, policy: Policy, now: u64) -> Self {
        let is_older = |time: Option<u64>, age: Option<Duration>| {
            time.zip(age).is_some_and(|(time, age)| u128::from(now.saturating_sub(time)) >= age.as_millis())
        };
        let fixed = inventory.under(SIGNERS).map(|file| file.size).sum::<u64>() + SMALL_FILE;
        let mut budget = SizeBudget::new(inventory, policy.max_size.unwrap_or(u64::MAX).saturating_sub(fixed));

        // Records are kept first. They are tiny, and even without its object a record spares readers a toolchain or a source.
        let mut files: Vec<_> = inventory.under(RECORDS).collect();
        files.sort_by_key(|record| Reverse(record.modified));
        files.retain(|record| is_older(record.modified, policy.older_than) || !budget.spend(record.size));
        let mut objects: Vec<_> = inventory.objects.values().collect();
        objects.sort_by_key(|object| (Reverse(object.pushed), object.hash));
        for object in objects.iter().filter(|object| !is_older(Some(object.pushed), policy.older_than)) {
            budget.keep(object);
        }
        let (kept, dropped): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| budget.objects.contains(&object.hash));
        let live: Vec<_> = budget.chunks.iter().map(|&chunk| inventory.chunks[chunk as usize]).collect();

        // The fullest packs stay as they are, while there is room for their dead bytes.
        let used = bytes_in_use(live.iter());
        let dead = |pack: &Pack| u64::from(pack.size).saturating_sub(used[pack]);
        let mut packs: Vec<_> = used.keys().copied().collect();
        packs.sort_by_key(|pack| (dead(pack) << 20) / u64::from(pack.size));
        packs.retain(|pack| dead(pack) > used[pack] || !budget.spend(dead(pack)));

        let named: HashSet<_> = bytes_in_use(inventory.chunks.iter()).keys().map(Pack::key).collect();
        let mut needed: HashSet<_> = used.keys().map(Pack::key).chain([SIGNERS.into(), GC_LOCK.into()]).collect();
        needed.extend(kept.iter().flat_map(|object: &&CachedObject| object.announcements.clone()));
        let damaged: HashSet<_> = inventory.damaged.iter().map(|(key, _)| key).collect();
        let grace = policy.older_than.map_or(GRACE, |age| age.min(GRACE));
        files.extend(inventory.files.iter().filter(|file| match &file.key {
            key if needed.contains(key) => false,
            key if key.starts_with(PACKS) => named.contains(key) || is_older(file.modified, Some(grace)),
            key if key.starts_with(TEMPORARY) => is_older(file.modified, Some(GRACE)),
            key => key.starts_with(SIMILAR) || damaged.contains(key),
        }));

        let deleted = files.iter().copied().chain(dropped.iter().map(|object| &object.manifest));
        let freed = deleted.map(|file| file.size).chain(packs.iter().map(dead)).sum();
        Self { kept, dropped, files, rewritten: packs.into_iter().collect(), live, freed }
    }
}

/// A budget of bytes, which keeps closures while they fit and counts what they share once.
struct SizeBudget<'a> {
    inventory: &'a Inventory,
    room: u64,
    objects: HashSet<Hash>,
    chunks: HashSet<u32>,
}

impl<'a> SizeBudget<'a> {
    fn new(inventory: &'a Inventory, room: u64) -> Self {
        Self { inventory, room, objects: HashSet::new(), chunks: HashSet::new() }
    }

    fn spend(&mut self, bytes: u64) -> bool {
        let fits = bytes <= self.room;
        if fits {
            self.room -= bytes;
        }
        fits
    }

    /// Keeps the object's whole closure, or none of it.
    fn keep(&mut self, top: &CachedObject) {
        let mut objects = HashSet::new();
        let mut chunks = HashSet::new();
        let mut cost = 0;
        let mut pending = vec![top];
        while let Some(object) = pending.pop().filter(|_| cost <= self.room) {
            if self.objects.contains(&object.hash) || !objects.insert(object.hash) {
                continue;
            }
            let new = object.chunks.iter().filter(|&chunk| !self.chunks.contains(chunk) && chunks.insert(*chunk));
            cost += new.map(|&chunk| u64::from(self.inventory.chunks[chunk as usize].1.length)).sum::<u64>();
            cost += object.manifest.size + SMALL_FILE * (1 + object.announcements.len() as u64);
            pending.extend(object.references.iter().filter_map(|reference| self.inventory.objects.get(reference)));
        }
        if self.spend(cost) {
            self.objects.extend(objects);
            self.chunks.extend(chunks);
        }
    }
}
