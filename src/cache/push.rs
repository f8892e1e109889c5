//! Publishes objects and records: first the packs, then the manifests, and last the signed records.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;
use std::{iter, thread};

use parking_lot::Mutex;
use rayon::prelude::*;

use super::audit::Audit;
use super::backend::{self, Backend, Dated, Role};
use super::cut::{Cut, ObjectReader};
use super::format::{self, Chunk, Frame, Manifest, seal};
use super::gc_lock::GcLock;
use super::parallel::{REQUESTS, cores, each, ordered_map};
use super::{PublicKey, Result, SecretKey, local_chunks, pack};
use crate::http::Client;
use crate::store::{Object, Record, Store};
use crate::tree::Hash;
use crate::watch::Watch;

/// The counts of what was new to the cache.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Pushed {
    pub objects: usize,
    pub records: usize,
    pub bytes: u64,
}

impl std::ops::AddAssign for Pushed {
    fn add_assign(&mut self, other: Self) {
        self.objects += other.objects;
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

pub struct Pusher {
    cache: Box<dyn Backend>,
    key: Option<SecretKey>,
    /// This lock is held during a push, so that two pushes neither send the same chunk nor double the memory.
    known: Mutex<Known>,
}

/// The known contents of the cache. They are valid for as long as the collection's lock is unchanged.
#[derive(Default)]
struct Known {
    gc_lock: GcLock,
    audit: Audit,
    chunks: HashMap<Chunk, Frame>,
    objects: HashSet<Hash>,
    /// This maps each record's path in the cache to the object that it names.
    records: HashMap<String, Hash>,
    signers: Vec<PublicKey>,
}

/// Treats a damaged file as an absent one, so that it is overwritten.
fn unless_damaged<T>(outcome: Result<Option<T>>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_damage() => Ok(None),
        outcome => outcome,
    }
}

impl Pusher {
    /// Fails if the cache cannot be written to, so that the user learns it before hours of building.
    pub fn new(url: &str, key: SecretKey, watch: &Watch) -> Result<Self> {
        Ok(Self { key: Some(key), ..Self::unsigned(url, watch)? })
    }

    /// Makes a pusher of objects without records. Objects need no signature, since their hashes identify them.
    pub fn unsigned(url: &str, watch: &Watch) -> Result<Self> {
        let cache = backend::open(url, Role::Writer, &Client::new())?;
        cache.write(format::PROBE, b"probe\n".into(), watch)?;
        // A pusher need not have the right to delete.
        _ = cache.delete(format::PROBE, watch);
        let gc_lock = GcLock::read(&*cache, watch)?;
        Ok(Self { cache, key: None, known: Mutex::new(Known { gc_lock, ..Known::default() }) })
    }

    /// Pushes the objects with their closures, and then the records. Only those that were made here are signed.
    pub fn push(&self, store: &Store, objects: &[Hash], records: &[Record], watch: &Watch) -> Result<Pushed> {
        let closure = store.require_closure(objects)?;
        let mut known = self.known.lock();
        let mut pushed = Pushed::default();
        loop {
            let mut push = Push { cache: &*self.cache, known: &mut known, store, watch };
            pushed += push.objects(&closure)?;
            if let Some(key) = &self.key {
                pushed += push.records(records, key)?;
            }
            let gc_lock = GcLock::when_free(&*self.cache, watch)?;
            if gc_lock == known.gc_lock {
                return Ok(pushed);
            }
            *known = Known { gc_lock, ..Known::default() };
        }
    }
}

struct Push<'a> {
    cache: &'a dyn Backend,
    known: &'a mut Known,
    store: &'a Store,
    watch: &'a Watch,
}

impl Push<'_> {
    fn objects(&mut self, closure: &[Object]) -> Result<Pushed> {
        let Self { cache, store, watch, .. } = *self;
        let objects: Vec<_> = closure.iter().filter(|object| !self.known.objects.contains(&object.hash)).collect();
        let found = each(REQUESTS, &objects, |object| self.manifest(&object.hash))?;
        self.learn(found.iter().flatten(), |_| true)?;
        let mut manifests = Vec::new();
        let mut absent = Vec::new();
        for (object, found) in objects.iter().zip(found) {
            match found.map(|found| found.value) {
                Some(manifest) if manifest.placed().all(|(chunk, _)| self.known.chunks.contains_key(chunk)) => {
                    let chunks = |placed: Vec<(Chunk, Frame)>| placed.into_iter().map(|(chunk, _)| chunk).collect();
                    let Manifest { tree, listing, contents, .. } = manifest;
                    manifests.push((*object, Cut { tree, listing: chunks(listing), contents: chunks(contents) }));
                }
                _ => absent.push(*object),
            }
        }

        // Every object is read once before anything is sent, so a damaged one stops the push with nothing published.
        let absent = absent.into_par_iter().map(|object| {
            let reader = ObjectReader::load(store, object)?;
            let cut = reader.cut(watch)?;
            local_chunks::attach(store, &object.hash, &local_chunks::table(&reader.files, &cut.contents))?;
            Ok((object, cut))
        });
        let absent = absent.collect::<Result<Vec<_>>>()?;
        let announcements: Vec<_> = absent
            .iter()
            .flat_map(|(object, cut)| {
                format::similar_keys(&object.name, cut.contents.iter().copied())
                    .into_iter()
                    .zip(iter::repeat(object.hash))
            })
            .collect();
        self.learn_from_similar(&absent, &announcements)?;
        let bytes = self.upload(&absent)?;

        // The existing manifests are written again too, which renews their age for `drv cache gc`.
        let new = absent.len();
        manifests.extend(absent);
        self.publish(&manifests)?;
        each(REQUESTS, &announcements, |(key, object)| cache.write(key, seal(object)?, watch))?;
        self.known.objects.extend(objects.iter().map(|object| object.hash));
        Ok(Pushed { objects: new, records: 0, bytes })
    }

    /// Writes manifests, each after those of its references.
    fn publish(&self, objects: &[(&Object, Cut)]) -> Result<()> {
        let pushed = format::millis(SystemTime::now());
        let by_hash: HashMap<_, _> = objects.iter().map(|(object, cut)| (object.hash, (object, cut))).collect();
        let place = |chunks: &[Chunk]| chunks.iter().map(|chunk| (*chunk, self.known.chunks[chunk])).collect();
        for layer in format::layers(&objects.iter().map(|(it, _)| (it.hash, it.references.as_slice())).collect()) {
            each(REQUESTS, &layer, |hash| {
                let (object, cut) = by_hash[hash];
                let manifest = Manifest {
                    tree: cut.tree,
                    references: object.references.clone(),
                    name: object.name.clone(),
                    pushed,
                    listing: place(&cut.listing),
                    contents: place(&cut.contents),
                };
                self.cache.write(&manifest.key(), seal(&manifest)?, self.watch)
            })?;
        }
        Ok(())
    }

    fn manifest(&self, object: &Hash) -> Result<Option<Dated<Manifest>>> {
        unless_damaged(self.cache.manifest(&format::object_key(&object.leading()), self.watch))
    }

    /// Records the positions of the manifests' wanted chunks that are in sound packs.
    fn learn<'m>(
        &mut self,
        manifests: impl Iterator<Item = &'m Dated<Manifest>>,
        is_wanted: impl Fn(&Chunk) -> bool,
    ) -> Result<()> {
        let is_new = |chunk: &Chunk| is_wanted(chunk) && !self.known.chunks.contains_key(chunk);
        let offered = manifests.flat_map(|it| it.value.placed().map(|placed| (*placed, it.modified)));
        let offered: Vec<_> = offered.filter(|((chunk, _), _)| is_new(chunk)).collect();
        let packs = offered.iter().map(|((_, frame), named)| (frame.pack, *named));
        let sound = self.known.audit.sound(self.cache, packs, self.watch)?;
        self.known.chunks.extend(offered.into_iter().map(|it| it.0).filter(|(_, frame)| sound.contains(&frame.pack)));
        Ok(())
    }

    /// Looks for the chunks of new objects in the objects that were announced under the same keys.
    fn learn_from_similar(&mut self, new: &[(&Object, Cut)], announcements: &[(String, Hash)]) -> Result<()> {
        let similar = each(REQUESTS, announcements, |(key, _)| {
            let Some(file) = unless_damaged(self.cache.read(key, self.watch))? else { return Ok(None) };
            unless_damaged(format::unseal::<Hash>(key, &file.value).map(Some))
        })?;
        let similar = format::distinct(similar.into_iter().flatten().filter(|it| !self.known.objects.contains(it)));
        let manifests = each(REQUESTS, &similar, |object| self.manifest(object))?;
        let wanted: HashSet<_> = new.iter().flat_map(|(_, cut)| cut.chunks()).collect();
        self.learn(manifests.iter().flatten(), |chunk| wanted.contains(chunk))
    }

    /// Sends the chunks that the cache lacks, and returns the number of bytes.
    fn upload(&mut self, objects: &[(&Object, Cut)]) -> Result<u64> {
        let Self { cache, store, watch, .. } = *self;
        let all = objects.iter().flat_map(|(_, cut)| cut.chunks());
        let mut lacking: HashSet<_> = all.filter(|chunk| !self.known.chunks.contains_key(chunk)).copied().collect();
        watch.begin(0, lacking.iter().map(|chunk| u64::from(chunk.size)).sum());
        // One object's listing is in memory at a time.
        let jobs = objects.iter().flat_map(|(object, cut)| match ObjectReader::load(store, object).map(Arc::new) {
            Ok(reader) => {
                let origins = reader.origins(cut).into_iter().filter(|(chunk, _)| lacking.remove(chunk));
                origins.map(|(chunk, origin)| Ok((reader.clone(), chunk, origin))).collect()
            }
            Err(error) => vec![Err(error)],
        });
        let stored = thread::scope(|scope| {
            let frames = ordered_map(scope, cores(), jobs, |job| {
                let (reader, chunk, origin) = job?;
                watch.check()?;
                let frame = pack::compress(&reader.read(&chunk, origin)?)?;
                watch.advance(chunk.size.into());
                Ok((chunk, frame))
            });
            pack::store(cache, &self.known.audit, frames, watch)
        })?;
        self.known.chunks.extend(stored.placed);
        Ok(stored.uploaded)
    }

    fn records(&mut self, records: &[Record], key: &SecretKey) -> Result<Pushed> {
        let Self { cache, store, watch, .. } = *self;
        let mut claims = Vec::new();
        for record in records {
            claims.extend(store.claims(&record.key, &record.object)?);
            claims.extend(store.has_built(record).then(|| record.claim()));
        }
        let mut places = HashMap::new();
        for record in records.iter().chain(&claims) {
            for signature in record.signatures.iter().cloned().chain(record.built_here.then(|| key.sign(record))) {
                let signer: PublicKey = signature.signer.parse()?;
                places.insert(format::record_key(&record.key, &signer), (record, signer, signature));
            }
        }
        places.retain(|place, (record, ..)| self.known.records.get(place) != Some(&record.object));
        let places = Vec::from_iter(places);
        self.announce(places.iter().map(|(_, (_, signer, _))| signer).chain([key.public()]))?;

        let were_new = each(REQUESTS, &places, |(place, (record, signer, signature))| {
            let there = unless_damaged(cache.read(place, watch))?;
            let there = there.and_then(|file| format::unseal_record(place, &file.value).ok());
            let is_new = there.as_ref().is_none_or(|there| there.object != record.object);
            // A signer may replace its own record. Another signer's record may be older than the one in the cache.
            if !is_new || there.is_none() || signer == key.public() {
                cache.write(place, format::seal_record(record, signature)?, watch)?;
                return Ok(is_new && !record.is_claim());
            }
            Ok(false)
        })?;
        self.known.records.extend(places.into_iter().map(|(place, (record, ..))| (place, record.object)));
        Ok(Pushed { records: were_new.into_iter().filter(|&is_new| is_new).count(), ..Pushed::default() })
    }

    /// Adds to the list of signers. Of two concurrent pushes, one may lose its entry until its next push. The list only
    /// serves to explain a miss, so that does no harm.
    fn announce<'k>(&mut self, signers: impl Iterator<Item = &'k PublicKey> + Clone) -> Result<()> {
        if signers.clone().all(|signer| self.known.signers.contains(signer)) {
            return Ok(());
        }
        let mut listed = unless_damaged(self.cache.signers(self.watch))?.unwrap_or_default();
        let count = listed.len();
        for signer in signers {
            if !listed.contains(signer) {
                listed.insert(0, signer.clone());
            }
        }
        if listed.len() > count {
            let text: String = listed.iter().map(|signer| format!("{signer}\n")).collect();
            self.cache.write(format::SIGNERS, text.into(), self.watch)?;
        }
        self.known.signers = listed;
        Ok(())
    }
}
