//! A compact index of a whole cache, in which a chunk that many objects share appears once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::thread;

use serde::Serialize;

use crate::cache::backend::{Backend, ListedFile, Role};
use crate::cache::format::{self, OBJECTS, PACKS, Pack, Placed, RECORDS};
use crate::cache::parallel::{REQUESTS, ordered_map};
use crate::cache::{Error, Result};
use crate::tree::Hash;
use crate::watch::Watch;

/// An object, as its manifest describes it.
pub struct CachedObject {
    pub hash: Hash,
    pub name: String,
    pub references: Vec<Hash>,
    pub pushed: u64,
    pub size: u64,
    pub manifest: ListedFile,
    /// These are distinct positions in [`Inventory::chunks`].
    pub chunks: Vec<u32>,
    pub announcements: Vec<String>,
}

impl CachedObject {
    /// Returns the object's `HASH-NAME`.
    pub fn title(&self) -> String {
        format!("{}-{}", self.hash.short(), self.name)
    }
}

#[derive(Default)]
pub struct Inventory {
    pub files: Vec<ListedFile>,
    pub objects: HashMap<Hash, CachedObject>,
    pub chunks: Vec<Placed>,
    /// These are the manifests that cannot be decoded, each with the reason.
    pub damaged: Vec<(String, String)>,
}

impl Inventory {
    /// Reads all manifests. It fails rather than skip one that may be sound, since that one's packs would look unused.
    pub fn take(cache: &dyn Backend, watch: &Watch) -> Result<Self> {
        watch.say("reading the manifests");
        let files = cache.list(watch)?;
        let mut inventory = Self::default();
        let mut positions = HashMap::new();
        cache.take_refusal();
        thread::scope(|scope| {
            let manifests = files.iter().filter(|file| file.key.starts_with(OBJECTS));
            for (file, read) in ordered_map(scope, REQUESTS, manifests, |file| (file, cache.manifest(&file.key, watch)))
            {
                let manifest = match read {
                    Ok(Some(found)) => found.value,
                    Ok(None) => continue,
                    Err(Error::Damaged { key, why }) => {
                        inventory.damaged.push((key, why));
                        continue;
                    }
                    Err(error) => return Err(error),
                };
                let chunks = format::distinct(manifest.placed().map(|placed| {
                    *positions.entry(*placed).or_insert_with(|| {
                        inventory.chunks.push(*placed);
                        inventory.chunks.len() as u32 - 1
                    })
                }));
                let object = CachedObject {
                    hash: manifest.hash(),
                    pushed: manifest.pushed,
                    size: format::total_size(&manifest.contents),
                    manifest: file.clone(),
                    chunks,
                    announcements: format::similar_keys(&manifest.name, manifest.contents.iter().map(|it| it.0)),
                    name: manifest.name,
                    references: manifest.references,
                };
                inventory.objects.insert(object.hash, object);
            }
            cache.take_refusal().map_or(Ok(()), Err)
        })?;
        watch.say("");
        Ok(Self { files, ..inventory })
    }

    pub fn under<'a>(&'a self, dir: &'a str) -> impl Iterator<Item = &'a ListedFile> {
        self.files.iter().filter(move |file| file.key.starts_with(dir))
    }

    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    pub fn packs_of(&self, object: &CachedObject) -> Vec<Pack> {
        format::distinct(object.chunks.iter().map(|&chunk| self.chunks[chunk as usize].1.pack))
    }
}

/// Returns how many bytes of each pack the chunks take.
pub fn bytes_in_use<'a>(chunks: impl Iterator<Item = &'a Placed>) -> BTreeMap<Pack, u64> {
    let mut used = BTreeMap::new();
    for (_, frame) in chunks {
        *used.entry(frame.pack).or_default() += u64::from(frame.length);
    }
    used
}

#[derive(Serialize)]
pub struct Info {
    pub objects: usize,
    pub records: usize,
    pub packs: usize,
    /// This is the size of all the cache's files.
    pub size: u64,
    /// This is the size of all the objects' contents, before sharing and compression.
    pub unpacked_size: u64,
    /// This counts the bytes in packs that no object uses.
    pub unused_size: u64,
    /// The times of pushes are in seconds since 1970.
    pub oldest_push: Option<u64>,
    pub latest_push: Option<u64>,
    /// These keys have a record here. Their names come from the cache, and are not verified.
    pub signers: Vec<String>,
}

pub fn info(url: &str, watch: &Watch) -> Result<Info> {
    let cache = super::open(url, Role::Reader, watch)?;
    let inventory = Inventory::take(&*cache, watch)?;
    let pushes = || inventory.objects.values().map(|object| object.pushed / 1000);
    let in_packs: u64 = inventory.under(PACKS).map(|pack| pack.size).sum();
    let signed: HashSet<_> = inventory.under(RECORDS).filter_map(|record| record.key.rsplit('/').next()).collect();
    let signers = cache.signers(watch)?.unwrap_or_default();
    Ok(Info {
        objects: inventory.objects.len(),
        records: format::count_records(inventory.under(RECORDS).map(|file| file.key.as_str())),
        packs: inventory.under(PACKS).count(),
        size: inventory.size(),
        unpacked_size: inventory.objects.values().map(|object| object.size).sum(),
        unused_size: in_packs.saturating_sub(bytes_in_use(inventory.chunks.iter()).values().sum()),
        oldest_push: pushes().min(),
        latest_push: pushes().max(),
        signers: signers.iter().filter(|key| signed.contains(&*key.id())).map(ToString::to_string).collect(),
    })
}
