//! Asking caches what they have. Whatever is missing, damaged or untrusted is a miss, with at most a warning.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::backend::{self, Backend, Role};
use super::format::{self, Manifest};
use super::parallel::{REQUESTS, each};
use super::{Error, PublicKey, Result, Trust, local_chunks};
use crate::http::{self, Client};
use crate::store::Record;
use crate::tree::{Hash, Short};
use crate::watch::Watch;

/// How many damaged files of one cache are told of.
const COMPLAINTS: usize = 5;
/// How many of a cache's untrusted signers are asked for a record that no trusted one has, to explain the miss.
const STRANGERS: usize = 8;

/// The caches of one run, in order. What they lack, and that one has failed, is remembered for that long.
pub struct Caches {
    pub(super) caches: Vec<Cache>,
    trust: Trust,
    pub(super) nearby: local_chunks::Index,
    /// Held through a large pull. One fills the link and the cores, and several would only fill the memory.
    pub(super) large: Mutex<()>,
}

/// What a cache says of an object.
#[derive(Clone, Debug)]
pub struct Remote {
    pub references: Vec<Hash>,
    /// At most this much, since what the store has is not downloaded.
    pub download_size: u64,
}

pub(super) struct Cache {
    url: String,
    pub backend: Box<dyn Backend>,
    watch: Watch,
    is_down: AtomicBool,
    complaints: Mutex<HashSet<String>>,
    manifests: Mutex<HashMap<Short, Option<Arc<Manifest>>>>,
    signers: OnceLock<Vec<PublicKey>>,
    has_refused_a_signer: AtomicBool,
}

impl Cache {
    /// Runs `work` unless the cache has failed, and makes a miss of whatever is the cache's fault.
    pub fn attempt<T>(&self, work: impl FnOnce(&dyn Backend) -> Result<Option<T>>) -> Result<Option<T>> {
        if self.is_down.load(Relaxed) {
            return Ok(None);
        }
        match work(&*self.backend) {
            Err(error) if error.is_outage() => {
                if !self.is_down.swap(true, Relaxed) {
                    self.warn("is not used in this run", &error);
                }
            }
            Err(error) if error.is_damage() => {
                let mut complaints = self.complaints.lock();
                if complaints.len() < COMPLAINTS && complaints.insert(error.to_string()) {
                    self.warn("sent something that was not used", &error);
                }
            }
            outcome => return outcome,
        }
        Ok(None)
    }

    fn warn(&self, what: &str, error: &Error) {
        let hint = error.hint().map(|hint| format!("\n  hint: {hint}")).unwrap_or_default();
        self.watch.warn(format!("the cache `{}` {what}: {error}{hint}", self.url));
    }

    fn record(&self, key: &Hash, signer: &PublicKey) -> Option<Record> {
        let place = format::record_key(key, signer);
        let read = |backend: &dyn Backend| {
            backend.read(&place, &self.watch)?.map(|file| format::unseal_record(&place, &file.value)).transpose()
        };
        let mut record = self.attempt(read).ok()??;
        // By the name that the user knows the key by, not the one that the cache gives it.
        record.signatures.iter_mut().for_each(|signature| signature.signer = signer.to_string());
        Some(record)
    }

    pub fn manifest(&self, short: &Short) -> Option<Arc<Manifest>> {
        if let Some(known) = self.manifests.lock().get(short) {
            return known.clone().filter(|_| !self.is_down.load(Relaxed));
        }
        let found = self.attempt(|backend| backend.manifest(&format::object_key(short), &self.watch)).ok()?;
        if found.is_none() {
            self.signers();
        }
        self.manifests.lock().entry(*short).or_insert(found.map(|file| Arc::new(file.value))).clone()
    }

    /// Makes an object a miss from now on.
    pub fn forget(&self, object: &Hash) {
        self.manifests.lock().insert(object.leading(), None);
    }

    /// Read at the first miss. Every cache that was pushed to has this file, so if it too is refused, all is.
    fn signers(&self) -> &[PublicKey] {
        self.signers.get_or_init(|| {
            let signers = self.attempt(|backend| backend.signers(&self.watch)).ok().flatten();
            if let (None, Some(refusal)) = (&signers, self.backend.take_refusal()) {
                self.warn("is empty, or closed to these credentials", &refusal);
            }
            signers.unwrap_or_default()
        })
    }

    /// Says once if the cache has a record that only a key which is not trusted has signed.
    fn explain_miss(&self, key: &Hash, trusted: &[PublicKey]) {
        if self.has_refused_a_signer.load(Relaxed) {
            return;
        }
        let strangers: Vec<_> = self.signers().iter().filter(|key| !trusted.contains(key)).take(STRANGERS).collect();
        let found = each(REQUESTS, &strangers, |signer| Ok(self.record(key, signer))).unwrap_or_default();
        let found: Vec<_> = found.into_iter().flatten().collect();
        if let Some(Record { name, .. }) = found.first()
            && !self.has_refused_a_signer.swap(true, Relaxed)
        {
            let seen: Vec<_> = found.iter().flat_map(|record| &record.signatures).map(|it| it.signer.clone()).collect();
            let trusted: Vec<_> = trusted.iter().map(PublicKey::to_string).collect();
            self.watch.warn(format!(
                "the cache `{}` has `{name}`, but no trusted key has signed it\n  signed by: {}\n  trusted:   {}\n  \
                 hint: if you know whose key that is, pass it with `--trust`",
                self.url,
                seen.join(", "),
                if trusted.is_empty() { "none".into() } else { trusted.join(", ") },
            ));
        }
    }
}

impl Caches {
    /// When `offline`, only the caches in directories are used.
    pub fn new(urls: &[String], trusted: &[PublicKey], offline: bool, watch: &Watch) -> Result<Self> {
        let (client, mut caches, mut seen) = (Client::new(), Vec::new(), HashSet::new());
        for url in urls.iter().filter(|url| seen.insert(url.trim().trim_end_matches('/'))) {
            if !backend::is_local(url)? && offline {
                continue;
            }
            caches.push(Cache {
                url: http::redact(url),
                backend: backend::open(url, Role::Reader, &client)?,
                watch: watch.clone(),
                is_down: AtomicBool::new(false),
                complaints: Mutex::default(),
                manifests: Mutex::default(),
                signers: OnceLock::new(),
                has_refused_a_signer: AtomicBool::new(false),
            });
        }
        Ok(Self { caches, trust: Trust::new(trusted), nearby: local_chunks::Index::default(), large: Mutex::default() })
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    pub fn is_empty(&self) -> bool {
        self.caches.is_empty()
    }

    /// Without their credentials.
    pub fn urls(&self) -> Vec<String> {
        self.caches.iter().map(|cache| cache.url.clone()).collect()
    }

    /// Asks every cache at once, so that several dead ones cost no more time than one.
    fn ask<'a, T: Send>(&'a self, question: impl Fn(&'a Cache) -> T + Send + Sync) -> Vec<T> {
        each(self.caches.len(), &self.caches, |cache| Ok(question(cache))).unwrap_or_default()
    }

    /// The records of a key that trusted keys have signed, in the order of the caches and then of the keys.
    pub fn records(&self, key: &Hash) -> Vec<Record> {
        let signed = |cache: &Cache| each(REQUESTS, self.trust().keys(), |signer| Ok(cache.record(key, signer)));
        let found = self.ask(|cache| signed(cache).unwrap_or_default());
        let mut records = Vec::<Record>::new();
        for record in found.into_iter().flatten().flatten() {
            match records.iter_mut().find(|known| known.object == record.object) {
                Some(known) if known.signatures.contains(&record.signatures[0]) => {}
                Some(known) => known.signatures.extend(record.signatures),
                None => records.push(record),
            }
        }
        records.retain(|record| self.trust.accepts(record));
        if records.is_empty() {
            self.ask(|cache| cache.explain_miss(key, self.trust().keys()));
        }
        records
    }

    /// The first cache's word on an object.
    pub(super) fn manifest(&self, short: &Short) -> Option<Arc<Manifest>> {
        let remembered = self.caches.first().filter(|cache| !cache.is_down.load(Relaxed));
        let remembered = remembered.and_then(|cache| cache.manifests.lock().get(short).cloned().flatten());
        remembered.or_else(|| self.ask(|cache| cache.manifest(short)).into_iter().flatten().next())
    }

    pub fn object(&self, hash: &Hash) -> Option<Remote> {
        let manifest = self.manifest(&hash.leading()).filter(|manifest| manifest.hash() == *hash)?;
        Some(Remote { references: manifest.references.clone(), download_size: manifest.download_size() })
    }

    /// The object whose store path has this `HASH`. That needs no signature: the hash vouches for all of it.
    pub fn find(&self, short: &Short) -> Option<Hash> {
        Some(self.manifest(short)?.hash())
    }
}
