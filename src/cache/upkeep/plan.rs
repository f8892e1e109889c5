//! What a collection keeps, deletes and rewrites. No I/O.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use super::inventory::{Held, Inventory, bytes_in_use};
use crate::cache::backend::ListedFile;
use crate::cache::format::{FENCE, PACKS, Pack, Placed, RECORDS, SIGNERS, SIMILAR, TEMPORARY};
use crate::tree::Hash;

/// For this long, a file that no manifest names may belong to a push that is under way or about to be resumed.
const GRACE: Duration = Duration::from_secs(6 * 3600);
/// What is set aside for each small file whose size is not looked up.
const SMALL_FILE: u64 = 64;

/// With neither limit, only what no object uses is removed.
#[derive(Clone, Copy)]
pub struct Policy {
    pub older_than: Option<Duration>,
    pub max_size: Option<u64>,
}

pub struct Plan<'a> {
    pub kept: Vec<&'a Held>,
    pub dropped: Vec<&'a Held>,
    /// The records, whole packs and leftovers that go.
    pub files: Vec<&'a ListedFile>,
    /// The packs whose live chunks move to new ones.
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
        let mut keeper = Keeper::new(inventory, policy.max_size.unwrap_or(u64::MAX).saturating_sub(fixed));

        // Records come first: they are tiny, and one outlives its object to spare readers a toolchain or a source.
        let mut files: Vec<_> = inventory.under(RECORDS).collect();
        files.sort_by_key(|record| Reverse(record.modified));
        files.retain(|record| is_older(record.modified, policy.older_than) || !keeper.spend(record.size));
        let mut objects: Vec<_> = inventory.objects.values().collect();
        objects.sort_by_key(|object| (Reverse(object.pushed), object.hash));
        for object in objects.iter().filter(|object| !is_older(Some(object.pushed), policy.older_than)) {
            keeper.keep(object);
        }
        let (kept, dropped): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| keeper.objects.contains(&object.hash));
        let live: Vec<_> = keeper.chunks.iter().map(|&chunk| inventory.chunks[chunk as usize]).collect();

        // The fullest packs stay as they are, while there is room for their dead bytes.
        let used = bytes_in_use(live.iter());
        let dead = |pack: &Pack| u64::from(pack.size).saturating_sub(used[pack]);
        let mut packs: Vec<_> = used.keys().copied().collect();
        packs.sort_by_key(|pack| (dead(pack) << 20) / u64::from(pack.size));
        packs.retain(|pack| dead(pack) > used[pack] || !keeper.spend(dead(pack)));

        let named: HashSet<_> = bytes_in_use(inventory.chunks.iter()).keys().map(Pack::key).collect();
        let mut needed: HashSet<_> = used.keys().map(Pack::key).chain([SIGNERS.into(), FENCE.into()]).collect();
        needed.extend(kept.iter().flat_map(|object: &&Held| object.announcements.clone()));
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

/// Takes closures while they fit, paying once for what they share.
struct Keeper<'a> {
    inventory: &'a Inventory,
    room: u64,
    objects: HashSet<Hash>,
    chunks: HashSet<u32>,
}

impl<'a> Keeper<'a> {
    fn new(inventory: &'a Inventory, room: u64) -> Self {
        Self { inventory, room, objects: HashSet::new(), chunks: HashSet::new() }
    }

    fn spend(&mut self, bytes: u64) -> bool {
        self.room.checked_sub(bytes).map(|left| self.room = left).is_some()
    }

    /// Keeps the object's whole closure, or none of it.
    fn keep(&mut self, top: &Held) {
        let (mut objects, mut chunks, mut cost, mut pending) = (HashSet::new(), HashSet::new(), 0, vec![top]);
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
