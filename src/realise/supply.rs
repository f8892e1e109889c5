//! The order of fallbacks: the store, then the caches, then running the derivation.

use std::collections::HashSet;

use super::kind::{self, Job, Made};
use super::{Error, Realiser, Result};
use crate::cache::PublicKey;
use crate::derivation::Action;
use crate::store::Record;
use crate::tree::Hash;
use crate::watch::Watch;

/// The URLs that a recipe gives for a pinned archive or file.
fn urls(action: &Action) -> &[String] {
    match action {
        Action::Fetch { download, .. } | Action::FetchTree { download, .. } => &download.urls,
        _ => &[],
    }
}

/// Not even a trusted key's word replaces a pin, so only `substitute`, which checks it, may go by such a record.
pub fn needs_pin_check(action: &Action, record: &Record) -> bool {
    !record.built_here && matches!(action, Action::Fetch { .. } | Action::FetchTree { .. })
}

impl Realiser<'_> {
    /// Those of the store's records that count, newest first: what followed the newest is the likeliest to be there still.
    fn counting(&self, mut records: Vec<Record>) -> Vec<Record> {
        let is_trusted = |signer: &str| signer.parse().is_ok_and(|key: PublicKey| self.trusted.contains(&key));
        records.retain(|record| record.built_here || record.signatures.iter().any(|it| is_trusted(&it.signer)));
        records.reverse();
        records
    }

    fn own_records(&self, key: &Hash) -> Result<Vec<Record>> {
        Ok(self.counting(self.store.records(key)?))
    }

    /// The record to go on with, where the store alone can settle that. `stored` are all that it has of the key.
    pub(super) fn look_up_here(
        &self,
        action: &Action,
        key: &Hash,
        stored: Vec<Record>,
    ) -> Result<Option<Option<Record>>> {
        if !urls(action).is_empty() && self.store.urls_are_untried(key, urls(action))? {
            return Ok(None);
        }
        let mut records = self.counting(stored);
        if records.len() > 1 {
            for record in &records {
                if self.store.has(&record.object)? {
                    return Ok(Some(Some(record.clone())));
                }
            }
        }
        let is_settled = records.len() == 1 || self.caches.is_empty();
        Ok(is_settled.then(|| records.drain(..).next()))
    }

    /// The record to go on with: for choice, one whose object can be had.
    pub(super) fn look_up(&self, job: &Job) -> Result<Option<Record>> {
        let mut records = self.own_records(&job.key)?;
        if records.is_empty() {
            records = self.caches.records(&job.key);
        }
        if records.len() > 1 {
            let is_here = |record: &Record| self.store.has(&record.object).unwrap_or(false);
            records.sort_by_cached_key(|record| (!is_here(record), self.caches.object(&record.object).is_none()));
        }
        Ok(records.into_iter().next())
    }

    /// A pin names its bytes whatever the URL, so a URL that was moved to a new version would go unnoticed.
    pub(super) fn check_urls(&self, job: &Job, is_dry: bool, watch: &Watch) -> Result<()> {
        let urls = urls(job.action);
        if urls.is_empty() || !self.store.urls_are_untried(&job.key, urls)? {
            return Ok(());
        }
        let unchecked = |why: &str| {
            let name = job.name;
            watch.warn(format!("`{name}` has new URLs and its old pin, and they were not checked against it: {why}"));
        };
        if is_dry {
            return Ok(());
        }
        match self.fetcher.fetch_from_urls(job.action, watch) {
            Ok(fetched) => self.store.note_urls(&job.key, fetched.url.as_slice())?,
            Err(cause) if cause.is_mismatch() => return Err(Error::StalePin(cause.into())),
            Err(_) if self.options.offline => unchecked("this run is offline"),
            Err(cause) => watch.check().map(|()| unchecked(&cause.to_string()))?,
        }
        Ok(())
    }

    /// Keeps a record that a cache gave, so that the next run need not ask.
    pub(super) fn adopt_record(&self, job: &Job, record: Record) -> Result<Record> {
        if record.built_here {
            return Ok(record);
        }
        if !self.store.urls_are_untried(&job.key, urls(job.action))? {
            self.store.note_urls(&job.key, urls(job.action))?;
        }
        Ok(self.store.add_record(Record { name: job.name.into(), ..record })?)
    }

    /// A record whose closure is in the store, and is now leased.
    pub(super) fn obtain_here(&self, action: &Action, key: &Hash, chosen: Option<&Record>) -> Result<Option<Record>> {
        let is_here = |record: &Record| {
            Ok::<_, Error>(!needs_pin_check(action, record) && self.store.closure(&[record.object])?.is_some())
        };
        if let Some(record) = chosen
            && is_here(record)?
        {
            return Ok(Some(record.clone()));
        }
        for record in self.own_records(key)? {
            if is_here(&record)? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// The chosen record and then any other that counts. The caches are asked for more only if those are no use.
    fn candidates<'a>(&'a self, key: &'a Hash, chosen: Option<&Record>) -> Result<impl Iterator<Item = Record> + 'a> {
        let known = chosen.cloned().into_iter().chain(self.own_records(key)?);
        Ok(known.chain(std::iter::once_with(|| self.caches.records(key)).flatten()))
    }

    /// The record that `substitute` would go by.
    pub(super) fn find_substitute(&self, job: &Job, chosen: Option<&Record>) -> Result<Option<Record>> {
        let can_be_pulled = |record: &Record| self.size_to_pull(record.object, &mut HashSet::new()).is_some();
        Ok(self.candidates(&job.key, chosen)?.find(can_be_pulled))
    }

    /// At most how much a closure takes to download, less the objects `counted` already. `None` if the caches lack some.
    pub fn size_to_pull(&self, object: Hash, counted: &mut HashSet<Hash>) -> Option<u64> {
        let (mut pending, mut size) = (vec![object], 0u64);
        while let Some(hash) = pending.pop() {
            if counted.insert(hash) && !self.store.has(&hash).unwrap_or(false) {
                let remote = self.caches.object(&hash)?;
                size = size.saturating_add(remote.download_size);
                pending.extend(remote.references);
            }
        }
        Some(size)
    }

    pub(super) fn substitute(&self, job: &Job, chosen: Option<&Record>, watch: &Watch) -> Result<Option<Record>> {
        let pin = if let Action::Fetch { pin, .. } = job.action { Some(pin) } else { None };
        for record in self.candidates(&job.key, chosen)? {
            let Some(object) = self.caches.pull(self.store, &record.object, job.name, pin, watch)? else { continue };
            if let Action::FetchTree { tree_hash, .. } = job.action
                && self.store.listing(&object.hash)?.hash() != *tree_hash
            {
                watch.warn(format!("what a cache has for `{}` does not match its pin, and is not used", job.name));
                continue;
            }
            return self.adopt_record(job, record).map(Some);
        }
        Ok(None)
    }

    /// Runs a derivation, unless another process turns out to have done so. Then there is no `Made`.
    pub(super) fn make(&self, job: &Job, watch: &Watch) -> Result<(Record, Option<Made>)> {
        let _lock = self.store.lock_key(&job.key, watch)?;
        if let Some(record) = self.obtain_here(job.action, &job.key, None)? {
            return Ok((record, None));
        }
        let made = kind::make(self, job, watch)?;
        if job.action.is_download() {
            // What came from a mirror vouches for no URL, but a later change to them should still be noticed.
            let verified_urls = made.url.as_ref().map_or(urls(job.action), std::slice::from_ref);
            if made.url.is_some() || !self.store.urls_are_untried(&job.key, verified_urls)? {
                self.store.note_urls(&job.key, verified_urls)?;
            }
        }
        Ok((self.store.add_record(Record::built(job.key, made.object, job.name))?, Some(made)))
    }
}
