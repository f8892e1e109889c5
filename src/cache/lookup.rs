//! Look-ups in the caches. A file that is missing, damaged or untrusted is a miss, with at most a warning.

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

/// At most this many damaged files of one cache are reported.
const MAX_DAMAGE_WARNINGS: usize = 5;
/// To explain a miss, at most this many untrusted signers are asked for the record.
const MAX_UNTRUSTED_SIGNERS: usize = 8;

/// The caches of one run, in order. Misses and outages are remembered until the run ends.
pub struct Caches {
    pub(super) caches: Vec<Cache>,
    trust: Trust,
    pub(super) local_chunks: local_chunks::Index,
    /// This lock is held during a large pull. One such pull saturates the link and the cores, so more would only
    /// use more memory.
    pub(super) large: Mutex<()>,
}

/// A cache's description of an object.
#[derive(Clone, Debug)]
pub struct Remote {
    pub references: Vec<Hash>,
    /// This is an upper bound, since files that the store already has are not downloaded.
    pub download_size: u64,
}

pub(super) struct Cache {
    url: String,
    pub backend: Box<dyn Backend>,
    watch: Watch,
    is_down: AtomicBool,
    reported_damage: Mutex<HashSet<String>>,
    manifests: Mutex<HashMap<Short, Option<Arc<Manifest>>>>,
    signers: OnceLock<Vec<PublicKey>>,
    has_refused_a_signer: AtomicBool,
}

impl Cache {
    /// Runs `work` unless the cache is down. An error that is the cache's fault becomes a miss.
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
                let mut reported_damage = self.reported_damage.lock();
                if reported_damage.len() < MAX_DAMAGE_WARNINGS && reported_damage.insert(error.to_string()) {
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
        let read = |backend: &dyn Backend| match backend.read(&place, &self.watch)? {
            Some(file) => format::unseal_record(&place, &file.value).map(Some),
            None => Ok(None),
        };
        let mut record = self.attempt(read).ok()??;
        // The signature gets the user's name for the key, not the name that the cache gives it.
        for signature in &mut record.signatures {
            signature.signer = signer.to_string();
        }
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

    /// Returns the list of signers, which is read at the first miss. Every cache that was pushed to has this file, so
    /// a refusal of it means that every file is refused.
    fn signers(&self) -> &[PublicKey] {
        self.signers.get_or_init(|| {
            let signers = self.attempt(|backend| backend.signers(&self.watch)).ok().flatten();
            if let (None, Some(refusal)) = (&signers, self.backend.take_refusal()) {
                self.warn("is empty, or closed to these credentials", &refusal);
            }
            signers.unwrap_or_default()
        })
    }

    /// Warns, once, if the cache has a record that only untrusted keys have signed.
    fn explain_miss(&self, key: &Hash, trusted: &[PublicKey]) {
        if self.has_refused_a_signer.load(Relaxed) {
            return;
        }
        let untrusted: Vec<_> =
            self.signers().iter().filter(|key| !trusted.contains(key)).take(MAX_UNTRUSTED_SIGNERS).collect();
        let found = each(REQUESTS, &untrusted, |signer| Ok(self.record(key, signer))).unwrap_or_default();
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
    /// Opens the caches at `urls`. When `offline`, only the caches in directories are used.
    pub fn new(urls: &[String], trusted: &[PublicKey], offline: bool, watch: &Watch) -> Result<Self> {
        let client = Client::new();
        let mut caches = Vec::new();
        let mut seen = HashSet::new();
        for url in urls.iter().filter(|url| seen.insert(url.trim().trim_end_matches('/'))) {
            if !backend::is_local(url)? && offline {
                continue;
            }
            caches.push(Cache {
                url: http::redact(url),
                backend: backend::open(url, Role::Reader, &client)?,
                watch: watch.clone(),
                is_down: AtomicBool::new(false),
                reported_damage: Mutex::default(),
                manifests: Mutex::default(),
                signers: OnceLock::new(),
                has_refused_a_signer: AtomicBool::new(false),
            });
        }
        Ok(Self {
            caches,
            trust: Trust::new(trusted),
            local_chunks: local_chunks::Index::default(),
            large: Mutex::default(),
        })
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    pub fn is_empty(&self) -> bool {
        self.caches.is_empty()
    }

    /// Returns the caches' URLs without their credentials.
    pub fn urls(&self) -> Vec<String> {
        self.caches.iter().map(|cache| cache.url.clone()).collect()
    }

    /// Asks every cache at once, so that several dead ones cost no more time than one.
    fn ask<'a, T: Send>(&'a self, question: impl Fn(&'a Cache) -> T + Send + Sync) -> Vec<T> {
        each(self.caches.len(), &self.caches, |cache| Ok(question(cache))).unwrap_or_default()
    }

    /// Returns the records of a key that trusted keys have signed, in the order of the caches and then of the keys.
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

    /// Returns an object's manifest from the first cache that has it.
    pub(super) fn manifest(&self, short: &Short) -> Option<Arc<Manifest>> {
        let remembered = self.caches.first().filter(|cache| !cache.is_down.load(Relaxed));
        let remembered = remembered.and_then(|cache| cache.manifests.lock().get(short).cloned().flatten());
        remembered.or_else(|| self.ask(|cache| cache.manifest(short)).into_iter().flatten().next())
    }

    pub fn object(&self, hash: &Hash) -> Option<Remote> {
        let manifest = self.manifest(&hash.leading()).filter(|manifest| manifest.hash() == *hash)?;
        Some(Remote { references: manifest.references.clone(), download_size: manifest.download_size() })
    }

    /// Finds the object whose store path has this `HASH`. No signature is needed, since the hash covers all its bytes.
    pub fn find(&self, short: &Short) -> Option<Hash> {
        Some(self.manifest(short)?.hash())
    }
}
