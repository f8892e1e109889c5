//! The paths and contents of a cache's files. Decoding makes every check that needs only that one file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{Read, Write};
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Error, PublicKey, Result};
use crate::limit;
use crate::store::{Record, Signature, label};
use crate::tree::{Hash, Short, encoding};

pub const ROOT: &str = "v1/";
pub const RECORDS: &str = "v1/records/";
pub const OBJECTS: &str = "v1/objects/";
pub const PACKS: &str = "v1/packs/";
pub const SIMILAR: &str = "v1/similar/";
/// In a directory, files are written here before they are renamed into place.
pub const TEMPORARY: &str = "v1/tmp/";
/// This file is written and deleted to learn whether a cache accepts writes.
pub const PROBE: &str = "v1/tmp/probe";
pub const SIGNERS: &str = "v1/signers";
pub const GC_LOCK: &str = "v1/collection";

pub const MAX_CHUNK_SIZE: u32 = 4 << 20;
pub const MAX_PACK_SIZE: u32 = 64 << 20;
/// zstd adds a few bytes a block to what it cannot compress.
const MAX_FRAME_SIZE: u32 = MAX_CHUNK_SIZE + (64 << 10);

/// A sealed file may make its reader allocate a window of two to this power.
const MAX_WINDOW_LOG: u32 = 23;

/// Returns whether a cache may have a file at this path. No such path can lead out of its directory.
pub fn is_key(key: &str) -> bool {
    let is_name = |name: &str| (1..=64).contains(&name.len()) && name.bytes().all(|c| c.is_ascii_alphanumeric());
    let record = key.strip_prefix(RECORDS).and_then(|rest| rest.split_once('/'));
    matches!(key, SIGNERS | GC_LOCK)
        || record.is_some_and(|(key, signer)| is_name(key) && is_name(signer))
        || [OBJECTS, PACKS, SIMILAR, TEMPORARY].iter().any(|dir| key.strip_prefix(dir).is_some_and(is_name))
}

pub fn object_key(short: &Short) -> String {
    format!("{OBJECTS}{short}")
}

pub fn record_key(key: &Hash, signer: &PublicKey) -> String {
    format!("{RECORDS}{key}/{}", signer.id())
}

/// Counts the records among these paths, without the builders' claims that go with them.
pub fn count_records<'a>(paths: impl Iterator<Item = &'a str>) -> usize {
    let records: Vec<_> = paths.filter_map(|path| path.strip_prefix(RECORDS)?.split_once('/')).collect();
    let keys = records.iter().filter_map(|(key, _)| key.parse().ok());
    let claim_keys: HashSet<_> = keys.map(|key| Record::claim_key(&key).to_string()).collect();
    records.iter().filter(|(key, _)| !claim_keys.contains(*key)).count()
}

/// Converts a time to milliseconds since 1970.
pub fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// Encodes a value as one zstd frame with a checksum.
pub fn seal(value: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = encoding::encode(value);
    limit::REPLY_SIZE.check(bytes.len() as u64)?;
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    encoder.write_all(&bytes)?;
    Ok(encoder.finish()?)
}

pub fn unseal<T: DeserializeOwned>(key: &str, sealed: &[u8]) -> Result<T> {
    let mut bytes = Vec::new();
    let mut decoder = zstd::Decoder::with_buffer(sealed)?;
    decoder.window_log_max(MAX_WINDOW_LOG)?;
    let mut decoder = decoder.take(limit::REPLY_SIZE.get().saturating_add(1));
    decoder.read_to_end(&mut bytes).map_err(|error| Error::damaged(key, format!("is damaged: {error}")))?;
    limit::REPLY_SIZE.check(bytes.len() as u64)?;
    encoding::decode(&bytes).map_err(|error| Error::damaged(key, format!("holds {error}")))
}

/// Makes untrusted text safe to print in a message.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(256).collect()
}

/// Decodes a string through `&str`, because for a `String` bincode allocates whatever length the input claims.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<String, D::Error> {
    <&str>::deserialize(deserializer).map(printable)
}

/// A record with one signature, as a cache stores it.
#[derive(Serialize, Deserialize)]
struct SignedRecord {
    key: Hash,
    object: Hash,
    #[serde(deserialize_with = "text")]
    name: String,
    #[serde(deserialize_with = "text")]
    signer: String,
    signature: Vec<u8>,
}

pub fn seal_record(record: &Record, signature: &Signature) -> Result<Vec<u8>> {
    let Signature { signer, bytes } = signature.clone();
    seal(&SignedRecord { key: record.key, object: record.object, name: record.name.clone(), signer, signature: bytes })
}

/// Decodes the record at `place`, and checks that it belongs there and that its signature is valid.
pub fn unseal_record(place: &str, sealed: &[u8]) -> Result<Record> {
    let SignedRecord { key, object, name, signer, signature } = unseal(place, sealed)?;
    let signer: PublicKey = signer.parse().map_err(|_| Error::damaged(place, "names no signer"))?;
    let signatures = vec![Signature { signer: signer.to_string(), bytes: signature }];
    let record = Record { key, object, name, built_here: false, signatures };
    if record_key(&key, &signer) != place {
        return Err(Error::damaged(place, "is a record that belongs elsewhere"));
    }
    if !signer.has_signed(&record, &record.signatures[0].bytes) {
        return Err(Error::damaged(place, "has a false signature"));
    }
    Ok(record)
}

/// Parses the list of signers, which has the latest first. The list is only a hint, so a bad line is skipped.
pub fn parse_signers(bytes: &[u8]) -> Vec<PublicKey> {
    String::from_utf8_lossy(bytes).lines().filter_map(|line| line.parse().ok()).take(1000).collect()
}

/// A contiguous part of an object's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    pub hash: Hash,
    pub size: u32,
}

impl Chunk {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: Hash::of(bytes), size: bytes.len() as u32 }
    }
}

/// A file of concatenated zstd frames, named by its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pack {
    pub hash: Hash,
    pub size: u32,
}

impl Pack {
    pub fn key(&self) -> String {
        format!("{PACKS}{}", self.hash)
    }
}

/// The position of a compressed chunk in a pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub pack: Pack,
    pub offset: u32,
    pub length: u32,
}

impl Frame {
    pub fn range(&self) -> Range<u64> {
        u64::from(self.offset)..u64::from(self.offset) + u64::from(self.length)
    }
}

pub type Placed = (Chunk, Frame);

/// The chunks that make up one object. The object's hash covers `tree` and `references`, and `tree` covers every byte.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub tree: Hash,
    pub references: Vec<Hash>,
    #[serde(deserialize_with = "text")]
    pub name: String,
    /// This is the time of the latest push, in milliseconds since 1970.
    pub pushed: u64,
    pub listing: Vec<Placed>,
    pub contents: Vec<Placed>,
}

impl Manifest {
    pub fn unseal(key: &str, sealed: &[u8]) -> Result<Self> {
        let manifest: Self = unseal(key, sealed)?;
        let is_bounded = |(chunk, frame): &Placed| {
            (1..=MAX_CHUNK_SIZE).contains(&chunk.size)
                && (1..=MAX_FRAME_SIZE).contains(&frame.length)
                && frame.pack.size <= MAX_PACK_SIZE
                && frame.range().end <= frame.pack.size.into()
        };
        if manifest.key() != key || !manifest.references.is_sorted_by(|a, b| a < b) {
            return Err(Error::damaged(key, "describes another object"));
        }
        if !manifest.placed().all(is_bounded) {
            return Err(Error::damaged(key, "names a chunk of an impossible size"));
        }
        limit::LISTING_SIZE.check(total_size(&manifest.listing))?;
        Ok(Self { name: label(&manifest.name), ..manifest })
    }

    pub fn hash(&self) -> Hash {
        crate::store::Object::hash_from(&self.tree, &self.references)
    }

    pub fn key(&self) -> String {
        object_key(&self.hash().leading())
    }

    pub fn placed(&self) -> impl Iterator<Item = &Placed> {
        self.listing.iter().chain(&self.contents)
    }

    pub fn packs(&self) -> Vec<Pack> {
        distinct(self.placed().map(|(_, frame)| frame.pack))
    }

    pub fn frames(&self) -> Vec<Frame> {
        distinct(self.placed().map(|(_, frame)| *frame))
    }

    pub fn download_size(&self) -> u64 {
        self.frames().iter().map(|frame| u64::from(frame.length)).sum()
    }
}

pub fn total_size(placed: &[Placed]) -> u64 {
    placed.iter().map(|(chunk, _)| u64::from(chunk.size)).sum()
}

pub fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}

/// Sorts objects, given with their references, into layers. Each layer references only earlier ones.
pub fn layers(objects: &HashMap<Hash, &[Hash]>) -> Vec<Vec<Hash>> {
    let mut heights = HashMap::new();
    let mut pending = Vec::from_iter(objects.keys());
    while let Some(&hash) = pending.last() {
        let below = || objects[hash].iter().filter(|reference| objects.contains_key(reference));
        let waiting = pending.len();
        pending.extend(below().filter(|reference| !heights.contains_key(reference)));
        if pending.len() == waiting {
            heights.insert(hash, below().map(|reference| heights[reference] + 1).max().unwrap_or(0));
            pending.pop();
        }
    }
    let mut layers = BTreeMap::<usize, Vec<Hash>>::new();
    for (hash, height) in heights {
        layers.entry(height).or_default().push(*hash);
    }
    layers.into_values().collect()
}

/// Returns the keys under which an object is announced: one for its name, and one for each of its lowest chunk hashes
/// (MinHash). Objects that share most of their chunks share some of these keys, so a pusher finds them with a few
/// requests, however large the cache is.
pub fn similar_keys(name: &str, chunks: impl Iterator<Item = Chunk>) -> Vec<String> {
    let mut size = 0;
    let hashes = distinct(chunks.inspect(|chunk| size += u64::from(chunk.size)).map(|chunk| chunk.hash));
    let samples = if size < 256 << 10 { 0 } else { (5 + (size >> 27)).min(32) };
    let hashes = [Hash::of(name.as_bytes())].into_iter().chain(hashes);
    hashes.take(samples as usize).map(|hash| format!("{SIMILAR}{}", hash.short())).collect()
}
