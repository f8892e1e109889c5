//! Reads a whole cache as a reader would, and removes the files that a reader cannot use.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use serde::Serialize;

use super::inventory::{CachedObject, Inventory};
use crate::cache::backend::{Backend, Role};
use crate::cache::cut::Run;
use crate::cache::format::{self, OBJECTS, PACKS, Placed, RECORDS};
use crate::cache::gc_lock::GcLock;
use crate::cache::listing::Listing;
use crate::cache::local_chunks::LocalChunks;
use crate::cache::parallel::{REQUESTS, each};
use crate::cache::{Error, Result, pack};
use crate::tree::Hash;
use crate::watch::Watch;

/// This many objects are read at once.
const OBJECTS_AT_ONCE: usize = 2;

#[derive(Default, Serialize)]
pub struct Verified {
    pub objects: usize,
    pub records: usize,
    /// This maps the path of each damaged file to its fault.
    pub damaged: BTreeMap<String, String>,
    /// These `HASH-NAME`s cannot be pulled because of the damage.
    pub lost: Vec<String>,
}

pub fn verify(url: &str, repair: bool, watch: &Watch) -> Result<Verified> {
    let cache = &*super::open(url, if repair { Role::Writer } else { Role::Reader }, watch)?;
    let verifier = Verifier { cache, watch, sound: Mutex::default() };
    let (first, _) = verifier.pass(&Inventory::take(cache, watch)?)?;
    if first.damaged.is_empty() {
        return Ok(first);
    }
    // A push or a collection may have been halfway. The second pass reads no file's contents that the first found sound.
    if !repair {
        GcLock::when_free(cache, watch)?;
        return Ok(verifier.pass(&Inventory::take(cache, watch)?)?.0);
    }
    GcLock::while_held(cache, watch, |guard| {
        let inventory = Inventory::take(cache, watch)?;
        let (verified, lost) = verifier.pass(&inventory)?;
        guard.confirm(watch)?;
        super::delete_objects(guard, lost.iter().map(|hash| &inventory.objects[hash]))?;
        // A damaged pack stays while it serves an object whose own chunks in it are sound.
        let spared = inventory.objects.values().filter(|object| !lost.contains(&object.hash));
        let in_use: HashSet<_> = spared.flat_map(|object| inventory.packs_of(object)).map(|pack| pack.key()).collect();
        super::delete(guard, &Vec::from_iter(verified.damaged.keys().filter(|key| !in_use.contains(*key))))?;
        Ok(verified)
    })
}

struct Verifier<'a> {
    cache: &'a dyn Backend,
    watch: &'a Watch,
    /// This has a hash for each run of files and chunks that was read, so that objects which share it do not read it again.
    sound: Mutex<HashSet<Hash>>,
}

/// Returns a damaged file's path and fault. Any other error says nothing about the file, and ends the pass.
fn fault(outcome: Result<()>) -> Result<Option<(String, String)>> {
    match outcome {
        Err(Error::Damaged { key, why }) => Ok(Some((key, why))),
        outcome => outcome.map(|()| None),
    }
}

fn blame_a_listed_pack(inventory: &Inventory, faults: &[Option<(String, String)>]) -> bool {
    let faulty: HashSet<_> = faults.iter().flatten().map(|(key, _)| key).collect();
    inventory.under(PACKS).any(|pack| faulty.contains(&pack.key))
}

impl Verifier<'_> {
    /// Verifies the cache once. Also returns the objects that cannot be pulled.
    fn pass(&self, inventory: &Inventory) -> Result<(Verified, HashSet<Hash>)> {
        let Self { cache, watch, .. } = *self;
        let records: Vec<_> = inventory.under(RECORDS).collect();
        let of_records = each(REQUESTS, &records, |record| match cache.read(&record.key, watch)? {
            Some(file) => fault(format::unseal_record(&record.key, &file.value).map(drop)),
            None => Ok(None),
        })?;
        let objects: Vec<_> = inventory.objects.values().collect();
        watch.begin(0, objects.iter().map(|object| object.size).sum());
        let of_objects = each(OBJECTS_AT_ONCE, &objects, |object| fault(self.object(object, inventory)))?;
        // A file that may not be read looks absent.
        if let Some(refusal) = cache.take_refusal().filter(|_| blame_a_listed_pack(inventory, &of_objects)) {
            return Err(refusal);
        }

        let faulty = objects.iter().zip(&of_objects).filter(|(_, fault)| fault.is_some());
        let mut lost: HashSet<_> = faulty.map(|(object, _)| object.hash).collect();
        let layers = format::layers(&objects.iter().map(|it| (it.hash, it.references.as_slice())).collect());
        for hash in layers.concat() {
            if inventory.objects[&hash].references.iter().any(|reference| lost.contains(reference)) {
                lost.insert(hash);
            }
        }
        let verified = Verified {
            objects: inventory.under(OBJECTS).count(),
            records: format::count_records(records.iter().map(|file| file.key.as_str())),
            damaged: of_records.into_iter().chain(of_objects).flatten().chain(inventory.damaged.clone()).collect(),
            lost: format::distinct(lost.iter().map(|hash| inventory.objects[hash].title())),
        };
        Ok((verified, lost))
    }

    fn object(&self, object: &CachedObject, inventory: &Inventory) -> Result<()> {
        let Self { cache, watch, .. } = *self;
        let key = &object.manifest.key;
        if let Some(absent) = object.references.iter().find(|reference| !inventory.objects.contains_key(reference)) {
            return Err(Error::damaged(key, format!("references {}, which the cache lacks", absent.short())));
        }
        let Some(manifest) = cache.manifest(key, watch)?.map(|found| found.value) else { return Ok(()) };
        let Listing { files, mut runs, .. } = Listing::read(cache, &manifest, watch)?;
        let chunks_of = |run: &Run| &manifest.contents[run.chunks.clone()];
        let name = |run: &Run| {
            let files = Vec::from_iter(files[run.files.clone()].iter().map(|(_, file)| file));
            Hash::tagged("drv verified run", &(files, chunks_of(run)))
        };
        runs.retain(|run| !self.sound.lock().contains(&name(run)));
        let chunks: Vec<Placed> = runs.iter().flat_map(chunks_of).copied().collect();
        watch.advance(object.size.saturating_sub(format::total_size(&chunks)));

        let check_files = |arrivals: &mut dyn Iterator<Item = Result<Vec<u8>>>| {
            let mut joined = pack::Joined::new(arrivals);
            for run in &runs {
                for (path, file) in &files[run.files.clone()] {
                    let mut hasher = blake3::Hasher::new();
                    joined.read_next(file.size, |bytes| Ok(hasher.update_reader(bytes).map(drop)?))?;
                    if file.hash != hasher.finalize().into() {
                        return Err(Error::wrong_bytes(key, path));
                    }
                }
                self.sound.lock().insert(name(run));
            }
            Ok(())
        };
        pack::stream(cache, &chunks, &LocalChunks::default(), watch, |_, bytes| Ok(bytes), check_files)
    }
}
