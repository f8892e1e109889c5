//! The three tasks by which a step gets its object, each a fallback for the one before. The plan issues them in order.
//!
//! 1. [`Realiser::look_up`] finds a record of the step, in the store or else in a cache.
//! 2. [`Realiser::obtain`] finds that record's object, in the store or else in a cache.
//! 3. [`Realiser::run`] runs the derivation.

use std::collections::HashSet;
use std::time::Duration;

use super::plan::{Report, Task, Work};
use super::run::StepState;
use super::{Error, Result, kind};
use crate::builder::command_cache::CommandCache;
use crate::builder::{Job, Made, rejected};
use crate::cache::{Caches, Pusher};
use crate::derivation::{Action, Step};
use crate::executor::Executor;
use crate::fetch::Fetcher;
use crate::store::{Lock, Record, Store};
use crate::tree::Hash;
use crate::watch::Watch;

/// A realiser is the part of a session that the threads of one run share.
pub struct Realiser<'a> {
    pub store: &'a Store,
    pub fetcher: &'a Fetcher<'a>,
    pub caches: &'a Caches,
    pub commands: &'a CommandCache,
    pub executor: &'a dyn Executor,
    pub pusher: Option<&'a Pusher>,
    pub jobs: usize,
    pub offline: bool,
    pub keep_going: bool,
    pub keep_failed: bool,
    pub no_build: bool,
    /// These steps run although they are present, for `--check`. Their records keep their objects.
    pub rebuild: HashSet<Step>,
    /// A rebuild gets another job count, and another order in directories.
    pub vary: bool,
}

/// The result of a task: a report for the plan, and what the run's record keeps of it.
pub struct Done {
    pub report: Report,
    pub state: StepState,
    pub peak_memory: u64,
    /// A rebuild gave this object.
    pub rebuilt: Option<Hash>,
    pub waited: Duration,
}

impl Done {
    pub fn new(report: Report, state: StepState) -> Self {
        Self { report, state, peak_memory: 0, rebuilt: None, waited: Duration::ZERO }
    }

    pub fn miss() -> Self {
        Self::new(Report::Miss, StepState::Unneeded)
    }

    pub fn known(record: Record) -> Self {
        Self::new(Report::Known(record), StepState::Unneeded)
    }

    pub fn present(record: Record, state: StepState) -> Self {
        Self::new(Report::Present(record), state)
    }
}

/// What the store alone says about a record key.
enum LocalLookup {
    Found(Record),
    Miss,
    AskCaches,
}

/// Returns the URLs that a recipe gives for a pinned archive or file.
fn urls(action: &Action) -> &[String] {
    match action {
        Action::Fetch { download, .. } | Action::FetchTree { download, .. } => &download.urls,
        _ => &[],
    }
}

/// A trusted signature does not replace a pin, so a cache's record of a download is used only after the pin is checked.
fn needs_pin_check(action: &Action, record: &Record) -> bool {
    !record.built_here && matches!(action, Action::Fetch { .. } | Action::FetchTree { .. })
}

impl Realiser<'_> {
    /// Does a task if the store can answer it at once, which takes less time than waking a thread.
    ///
    /// `chosen` is the record that the plan holds for the step, and `stored` are the store's records of its key.
    pub fn answer_from_store(
        &self,
        task: &Task,
        action: &Action,
        chosen: Option<&Record>,
        stored: Vec<Record>,
    ) -> Result<Option<Done>> {
        Ok(match task.work {
            Work::LookUp if action.needs_gpu() => Some(Done::miss()),
            Work::LookUp => match self.look_up_locally(action, &task.key, stored)? {
                LocalLookup::Found(record) => Some(Done::known(record)),
                LocalLookup::Miss => Some(Done::miss()),
                LocalLookup::AskCaches => None,
            },
            Work::Obtain if self.rebuild.contains(&task.step) => Some(Done::miss()),
            Work::Obtain if self.needs_verifying(chosen.into_iter().chain(&stored))? => None,
            Work::Obtain => match self.obtain_locally(action, &task.key, chosen, &Watch::default())? {
                Some(record) => Some(Done::present(record, StepState::Present)),
                None if chosen.is_some_and(|record| needs_pin_check(action, record)) => None,
                None => self.caches.is_empty().then(Done::miss),
            },
            Work::Run => None,
        })
    }

    /// Returns whether using one of these records' objects would hash files again, which may take minutes.
    pub fn needs_verifying<'r>(&self, records: impl IntoIterator<Item = &'r Record>) -> Result<bool> {
        let mut objects: Vec<_> = records.into_iter().map(|record| record.object).collect();
        objects.dedup();
        for object in objects {
            if !self.store.is_ready(&[object])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Keeps the records that count, newest first, because what was built on the newest is likeliest to be present.
    fn trusted_records(&self, mut records: Vec<Record>) -> Vec<Record> {
        records.retain(|record| self.caches.trust().accepts(self.store, record) && !self.store.is_tainted(record));
        records.reverse();
        records
    }

    fn local_records(&self, key: &Hash) -> Result<Vec<Record>> {
        Ok(self.trusted_records(self.store.records(key)?))
    }

    fn cached_records(&self, key: &Hash) -> Vec<Record> {
        let mut records = self.caches.records(self.store, key);
        records.retain(|record| !self.store.is_tainted(record));
        records
    }

    fn look_up_locally(&self, action: &Action, key: &Hash, stored: Vec<Record>) -> Result<LocalLookup> {
        if self.has_new_urls(action, key)? {
            return Ok(LocalLookup::AskCaches);
        }
        let mut records = self.trusted_records(stored);
        if records.len() == 1 {
            return Ok(LocalLookup::Found(records.remove(0)));
        }
        for record in &records {
            if self.store.has(&record.object)? {
                return Ok(LocalLookup::Found(record.clone()));
            }
        }
        if !self.caches.is_empty() {
            return Ok(LocalLookup::AskCaches);
        }
        Ok(records.into_iter().next().map_or(LocalLookup::Miss, LocalLookup::Found))
    }

    /// Does a `LookUp` task, and keeps a record that a cache gave so that the next run need not ask.
    pub fn look_up(&self, job: &Job, watch: &Watch) -> Result<Done> {
        self.check_new_urls(job, watch)?;
        match self.find_record(&job.key)? {
            Some(record) => Ok(Done::known(self.adopt_record(job, record)?)),
            None => Ok(Done::miss()),
        }
    }

    /// Chooses among a key's records. One whose object is in the store or in a cache is preferred.
    pub fn find_record(&self, key: &Hash) -> Result<Option<Record>> {
        let mut records = self.local_records(key)?;
        if records.is_empty() {
            records = self.cached_records(key);
        }
        if records.len() > 1 {
            let is_present = |record: &Record| self.store.has(&record.object).unwrap_or(false);
            records.sort_by_cached_key(|record| (!is_present(record), self.caches.object(&record.object).is_none()));
        }
        Ok(records.into_iter().next())
    }

    fn has_new_urls(&self, action: &Action, key: &Hash) -> Result<bool> {
        Ok(!urls(action).is_empty() && self.store.urls_are_untried(key, urls(action))?)
    }

    /// A pin names its bytes whatever the URL, so a URL that was moved to a new version would go unnoticed.
    fn check_new_urls(&self, job: &Job, watch: &Watch) -> Result<()> {
        if !self.has_new_urls(job.action, &job.key)? {
            return Ok(());
        }
        let reason = match self.fetcher.fetch_from_urls(job.action, watch) {
            Ok(fetched) => return Ok(self.store.note_urls(&job.key, fetched.url.as_slice())?),
            Err(cause) if cause.is_mismatch() => return Err(Error::StalePin(cause.into())),
            Err(_) if self.offline => "this run is offline".into(),
            Err(cause) => cause.to_string(),
        };
        watch.check()?;
        let name = job.name;
        watch.warn(format!("`{name}` has new URLs and its old pin, and they were not checked against it: {reason}"));
        Ok(())
    }

    fn adopt_record(&self, job: &Job, record: Record) -> Result<Record> {
        if record.built_here {
            return Ok(record);
        }
        if !self.store.urls_are_untried(&job.key, urls(job.action))? {
            self.store.note_urls(&job.key, urls(job.action))?;
        }
        let record = Record { name: job.name.into(), ..record };
        if self.store.records(&job.key)?.iter().any(|known| known.object == record.object) {
            return Ok(self.store.add_record(record)?);
        }
        Ok(self.store.add_record_with_inputs(record, &job.hashes(|_| true))?)
    }

    /// Does an `Obtain` task: finds the object in the store, or pulls it from a cache.
    pub fn obtain(&self, job: &Job, chosen: Option<&Record>, watch: &Watch) -> Result<Done> {
        if let Some(record) = self.obtain_locally(job.action, &job.key, chosen, watch)? {
            return Ok(Done::present(record, StepState::Present));
        }
        let already_present = self.present_download(job, chosen);
        let pin = if let Action::Fetch { pin, .. } = job.action { Some(pin) } else { None };
        for record in self.candidates(&job.key, chosen)? {
            let Some(object) = self.caches.pull(self.store, &record.object, job.name, pin, watch)? else { continue };
            if let Action::FetchTree { tree_hash, .. } = job.action
                && self.store.listing(&object.hash)?.hash() != *tree_hash
            {
                watch.warn(format!("what a cache has for `{}` does not match its pin, and is not used", job.name));
                continue;
            }
            let state = if already_present == Some(object.hash) { StepState::Present } else { StepState::Substituted };
            return Ok(Done::present(self.adopt_record(job, record)?, state));
        }
        Ok(Done::miss())
    }

    /// Predicts what [`obtain`](Self::obtain) would do, and downloads nothing.
    pub fn predict_obtain(&self, job: &Job, chosen: Option<&Record>, watch: &Watch) -> Result<Done> {
        if let Some(record) = self.obtain_locally(job.action, &job.key, chosen, watch)? {
            return Ok(Done::present(record, StepState::Present));
        }
        let can_be_pulled = |record: &Record| self.size_to_pull(record.object, &mut HashSet::new()).is_some();
        let Some(record) = self.candidates(&job.key, chosen)?.find(can_be_pulled) else { return Ok(Done::miss()) };
        let is_present = self.present_download(job, chosen) == Some(record.object);
        Ok(Done::present(record, if is_present { StepState::Present } else { StepState::InCache }))
    }

    /// Returns a download that a cache gave earlier. It is in the store, and only its pin remains to be checked.
    fn present_download(&self, job: &Job, chosen: Option<&Record>) -> Option<Hash> {
        let object = chosen?.object;
        (job.action.is_download() && self.store.has(&object).unwrap_or(false)).then_some(object)
    }

    /// Returns a record whose closure is in the store, and leases that closure.
    fn obtain_locally(
        &self,
        action: &Action,
        key: &Hash,
        chosen: Option<&Record>,
        watch: &Watch,
    ) -> Result<Option<Record>> {
        let is_present = |record: &Record| -> Result<bool> {
            Ok(!needs_pin_check(action, record) && self.store.has_closure(&record.object, watch)?)
        };
        if let Some(record) = chosen
            && is_present(record)?
        {
            return Ok(Some(record.clone()));
        }
        for record in self.local_records(key)? {
            if is_present(&record)? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Yields the chosen record and then the other trusted ones. The caches are asked only when those run out.
    fn candidates<'a>(&'a self, key: &'a Hash, chosen: Option<&Record>) -> Result<impl Iterator<Item = Record> + 'a> {
        let known = chosen.cloned().into_iter().chain(self.local_records(key)?);
        Ok(known.chain(std::iter::once_with(|| self.cached_records(key)).flatten()))
    }

    /// Returns a bound on the bytes that pulling a closure downloads, or `None` if the caches lack part of it.
    /// The objects in `counted` are left out, and the closure's are added to it.
    pub fn size_to_pull(&self, object: Hash, counted: &mut HashSet<Hash>) -> Option<u64> {
        let mut pending = vec![object];
        let mut size = 0u64;
        while let Some(hash) = pending.pop() {
            if counted.insert(hash) && !self.store.has(&hash).unwrap_or(false) {
                let remote = self.caches.object(&hash)?;
                size = size.saturating_add(remote.download_size);
                pending.extend(remote.references);
            }
        }
        Some(size)
    }

    /// Does a `Run` task, unless another process has just done the same. The caller has taken the key's lock.
    pub fn run(&self, job: &Job, _key_lock: Lock, watch: &Watch) -> Result<Done> {
        if let Some(record) = self.obtain_locally(job.action, &job.key, None, watch)? {
            return Ok(Done::present(record, StepState::Present));
        }
        if let Some(done) = self.ask_failed_caches_again(job, watch)? {
            return Ok(done);
        }
        if self.no_build && job.action.is_build() {
            return Err(Error::WouldBuild { certain: vec![job.name.into()], possible: Vec::new() });
        }
        if !self.check_inputs(job, watch)? {
            return Ok(Done::miss());
        }
        let made = match self.reuse_rejected_output(job, watch)? {
            Some(made) => made,
            None => kind::make(self, job, watch)?,
        };
        if let Some(url) = &made.url {
            self.store.note_urls(&job.key, std::slice::from_ref(url))?;
        } else if job.action.is_download() && !self.store.urls_are_untried(&job.key, urls(job.action))? {
            // A file from a mirror proves none of the URLs, but a later change to them should still be noticed.
            self.store.note_urls(&job.key, urls(job.action))?;
        }
        let record = Record::built(job.key, made.object, job.name);
        // The pass of a GPU test is not saved, and without `built_here` no push signs it.
        let record = if job.action.needs_gpu() {
            Record { built_here: false, ..record }
        } else {
            self.store.add_own_record(record, &job.hashes(|_| true), &self.commands.borrowed_bundles(&job.key))?
        };
        Ok(Done { peak_memory: made.peak_memory, waited: made.waited, ..Done::present(record, StepState::Built) })
    }

    /// A build may be about to run only because a cache was down when it was asked.
    fn ask_failed_caches_again(&self, job: &Job, watch: &Watch) -> Result<Option<Done>> {
        if !matches!(job.action, Action::Build(_)) || !self.caches.has_failed() {
            return Ok(None);
        }
        let expected = self.store.costs()?.get(job.name).map(|cost| cost.duration);
        self.caches.retry_before_build(expected, watch)?;
        let done = self.obtain(job, None, watch)?;
        Ok(matches!(done.report, Report::Present(_)).then_some(done))
    }

    fn reuse_rejected_output(&self, job: &Job, watch: &Watch) -> Result<Option<Made>> {
        let Action::Build(build) = job.action else { return Ok(None) };
        match rejected::check_again(self.store, job, build, watch) {
            // Only a run of the script leaves a directory to keep.
            Err(_) if self.keep_failed => Ok(None),
            made => Ok(made?),
        }
    }

    /// Waits for another process that runs the same derivation. If that gave no result, the plan issues the task again.
    pub fn wait_for_other_process(&self, job: &Job, watch: &Watch) -> Result<Done> {
        let _key_lock = self.store.lock_key(&job.key, watch)?;
        let record = self.obtain_locally(job.action, &job.key, None, watch)?;
        Ok(record.map_or_else(Done::miss, |record| Done::present(record, StepState::Present)))
    }

    /// Runs a derivation a second time, for comparison. If it gives its record's object, this store is a builder of it.
    pub fn rebuild(&self, job: &Job, mut record: Record, watch: &Watch) -> Result<Done> {
        let made = kind::make(self, job, watch)?;
        if made.object == record.object && !self.store.has_built(&record) && !job.action.needs_gpu() {
            record = self.store.add_own_record(Record { built_here: true, ..record }, &job.hashes(|_| true), &[])?;
        }
        let done = Done::present(record, StepState::Built);
        Ok(Done { rebuilt: Some(made.object), peak_memory: made.peak_memory, ..done })
    }
}
