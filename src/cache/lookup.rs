//! Look-ups in the caches. A file that is missing, damaged or untrusted is a miss, with at most a warning.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backend::{self, Backend, Role};
use super::format::{self, Manifest};
use super::outage::Outage;
use super::parallel::{REQUESTS, each};
use super::{Error, PublicKey, Result, Trust, local_chunks};
use crate::http::{self, Client};
use crate::store::{Record, Store};
use crate::text::counted;
use crate::tree::{Hash, Short};
use crate::watch::Watch;

/// At most this many damaged files of one cache are reported.
const MAX_DAMAGE_WARNINGS: usize = 5;
/// To explain a miss, at most this many untrusted signers are asked for the record.
const MAX_UNTRUSTED_SIGNERS: usize = 8;

/// The caches of one run, in order. Misses are remembered until the run ends, and outages for a while.
pub struct Caches {
    pub(super) caches: Vec<Cache>,
    trust: Trust,
    watch: Watch,
    has_explained_too_few_builders: AtomicBool,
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
    outage: Mutex<Option<Outage>>,
    has_failed: AtomicBool,
    reported_damage: Mutex<HashSet<String>>,
    manifests: Mutex<HashMap<Short, Option<Arc<Manifest>>>>,
    signers: OnceLock<Vec<PublicKey>>,
    has_refused_a_signer: AtomicBool,
}

impl Cache {
    /// Runs `work` unless the cache is down. An error that is the cache's fault becomes a miss.
    pub fn attempt<T>(&self, work: impl FnOnce(&dyn Backend) -> Result<Option<T>>) -> Result<Option<T>> {
        if self.is_down() {
            return Ok(None);
        }
        let started = Instant::now();
        match work(&*self.backend) {
            Err(error) if error.is_outage() => {
                let mut outage = self.outage.lock();
                *outage = Some(Outage::after_failure(outage.take(), started, Instant::now(), error.may_pass()));
                drop(outage);
                if !self.has_failed.swap(true, Relaxed) {
                    let what =
                        if error.may_pass() { "failed, and is asked again later" } else { "is not used in this run" };
                    self.warn(what, &error);
                }
            }
            Err(error) if error.is_damage() => {
                let mut reported_damage = self.reported_damage.lock();
                if reported_damage.len() < MAX_DAMAGE_WARNINGS && reported_damage.insert(error.to_string()) {
                    self.warn("sent something that was not used", &error);
                }
            }
            outcome => {
                let has_recovered = self.outage.lock().take_if(|outage| outage.began_before(started)).is_some();
                if has_recovered {
                    // Some of the remembered misses were only the outage.
                    self.manifests.lock().retain(|_, manifest| manifest.is_some());
                }
                return outcome;
            }
        }
        Ok(None)
    }

    fn is_down(&self) -> bool {
        self.outage.lock().as_ref().is_some_and(|outage| outage.lasts_at(Instant::now()))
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
        if self.is_down() {
            return None;
        }
        if let Some(known) = self.manifests.lock().get(short) {
            return known.clone();
        }
        let found = self.attempt(|backend| backend.manifest(&format::object_key(short), &self.watch)).ok()?;
        if found.is_none() && self.is_down() {
            return None;
        }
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
    pub fn new(urls: &[String], trust: Trust, offline: bool, watch: &Watch) -> Result<Self> {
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
                outage: Mutex::default(),
                has_failed: AtomicBool::new(false),
                reported_damage: Mutex::default(),
                manifests: Mutex::default(),
                signers: OnceLock::new(),
                has_refused_a_signer: AtomicBool::new(false),
            });
        }
        Ok(Self {
            caches,
            trust,
            watch: watch.clone(),
            has_explained_too_few_builders: AtomicBool::new(false),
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

    /// Returns whether a cache has failed in this run, so that an earlier miss may not have been one.
    pub fn has_failed(&self) -> bool {
        self.caches.iter().any(|cache| cache.has_failed.load(Relaxed))
    }

    /// Lets the caches that are down be asked again, where that is cheap beside a build of the `expected` duration.
    pub fn retry_before_build(&self, expected: Option<Duration>, watch: &Watch) -> Result<()> {
        for cache in &self.caches {
            let wait = cache.outage.lock().as_mut().and_then(|outage| outage.before_build(expected, Instant::now()));
            if let Some(wait) = wait {
                watch.say(format!("waiting to ask the cache `{}` again", cache.url));
                watch.sleep(wait)?;
            }
        }
        Ok(())
    }

    /// Asks every cache at once, so that several dead ones cost no more time than one.
    fn ask<'a, T: Send>(&'a self, question: impl Fn(&'a Cache) -> T + Send + Sync) -> Vec<T> {
        each(self.caches.len(), &self.caches, |cache| Ok(question(cache))).unwrap_or_default()
    }

    /// Returns the records of a key that count, in the order of the caches and then of the trusted keys.
    pub fn records(&self, store: &Store, key: &Hash) -> Vec<Record> {
        let signed = self.signed_by(self.trust.keys(), key);
        if self.trust.required() > 1 && !signed.is_empty() {
            for claims in self.signed_by(self.trust.keys(), &Record::claim_key(key)) {
                if let Err(cause) = store.add_record(Record { name: String::new(), ..claims }) {
                    self.watch.warn(format!("a builder's signature could not be kept, and does not count: {cause}"));
                }
            }
        }
        let (accepted, refused): (Vec<_>, Vec<_>) =
            signed.into_iter().partition(|record| self.trust.accepts(store, record));
        if accepted.is_empty() && refused.is_empty() {
            self.ask(|cache| cache.explain_miss(key, self.trust.keys()));
        } else if accepted.is_empty() {
            self.explain_too_few_builders(store, &refused);
        }
        accepted
    }

    /// Warns, once, of records that trusted keys have signed and that do not count.
    fn explain_too_few_builders(&self, store: &Store, records: &[Record]) {
        if self.has_explained_too_few_builders.swap(true, Relaxed) {
            return;
        }
        let builders = records.iter().map(|record| self.trust.builders(store, &record.key, &record.object));
        let required = self.trust.required();
        let hint = match self.trust.keys().len() {
            keys if keys < required => {
                format!("you trust only {}; add another with `--trust`", counted(keys, "different key"))
            }
            _ if records.len() > 1 => {
                "its signers disagree; `drv cache compare URL NAME` shows the files that differ".into()
            }
            _ => "another builder adds its signature with `drv realise NAME --check --push URL`".into(),
        };
        self.watch.warn(format!(
            "a cache has `{}`, but only {} of the {required} required builders signed the same result\n  hint: {hint}",
            records[0].name,
            builders.max().unwrap_or(0),
        ));
    }

    /// Returns the trusted keys, and then every other key that a cache lists as a signer. Fails if a cache lists none.
    pub fn all_signers(&self) -> Result<Vec<PublicKey>> {
        let mut signers = self.trust.keys().to_vec();
        for cache in &self.caches {
            let listed = cache.backend.signers(&self.watch)?;
            signers.extend(listed.ok_or_else(|| Error::NoCache(cache.url.clone()))?);
        }
        Ok(Trust::new(signers, None).keys().into())
    }

    /// Returns a record for each object that one of `signers` has signed for `key`, whether it counts or not.
    pub fn signed_by(&self, signers: &[PublicKey], key: &Hash) -> Vec<Record> {
        let signed = |cache: &Cache| each(REQUESTS, signers, |signer| Ok(cache.record(key, signer)));
        let found = self.ask(|cache| signed(cache).unwrap_or_default());
        let mut records = Vec::<Record>::new();
        for record in found.into_iter().flatten().flatten() {
            match records.iter_mut().find(|known| known.object == record.object) {
                Some(known) if known.signatures.contains(&record.signatures[0]) => {}
                Some(known) => known.signatures.extend(record.signatures),
                None => records.push(record),
            }
        }
        records
    }

    /// Returns an object's manifest from the first cache that has it.
    pub(super) fn manifest(&self, short: &Short) -> Option<Arc<Manifest>> {
        let remembered = self.caches.first().filter(|cache| !cache.is_down());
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
