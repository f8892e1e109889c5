//! What was built from an object while it was damaged.
//!
//! A record does not list its inputs, but whoever looks it up knows them. So each finding of damage is kept as a file
//! in `taints/`, with the time span in which the object may have been wrong. A record is tainted if it was made here
//! within such a span, from that object or from one that references it. It is not used, and it stays until its
//! derivation has run again, so that a cache cannot hand the same result back.

use std::collections::{BTreeSet, HashMap};
use std::time::SystemTime;

use fs_err as fs;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::inspect::{Flaw, Flaws};
use crate::store::disk::{self, folder};
use crate::store::index::Row;
use crate::store::{Object, Record, Result, Store, format};
use crate::tree::Hash;
use crate::watch::Watch;

/// Version 1 of a file in `taints/`.
#[derive(Serialize, Deserialize)]
struct TaintV1 {
    object: Hash,
    name: String,
    /// The object, and all that had it in their closures.
    affected: BTreeSet<Hash>,
    /// The damage happened at this time or later.
    since: SystemTime,
    found: SystemTime,
}

impl TaintV1 {
    fn spans(&self, time: SystemTime) -> bool {
        self.since < time && time <= self.found
    }
}

/// What this process knows of the store's taints.
#[derive(Default)]
pub struct Taints {
    /// The files are read on first need, and again after each build and each finding.
    files: Mutex<Option<Vec<TaintV1>>>,
    /// Every tainted record that has been looked up.
    found: Mutex<Vec<Record>>,
    /// Those whose derivations have not run again since, by key.
    records: Mutex<HashMap<Hash, Vec<Record>>>,
}

impl Store {
    /// Remembers durably that an object was damaged, unless the flaws cannot have changed what was built from it.
    pub(super) fn add_taint(&self, row: &Row, flaws: &Flaws) -> Result<()> {
        // Builds see only the object's own path, and nothing is built from a path that is gone.
        let own = self.object_path(&row.hash, &row.name);
        let mut times = Vec::new();
        for (path, flaw) in flaws.iter().filter(|(path, _)| path.starts_with(&own)) {
            let shows_time = match flaw {
                Flaw::Changed | Flaw::Stray => path.as_path(),
                Flaw::Missing if *path != own => path.parent().unwrap_or(&own),
                Flaw::Missing | Flaw::Touched | Flaw::Bookkeeping => continue,
            };
            // A failing disk leaves the stored time, which is before every build.
            let time = shows_time.symlink_metadata().and_then(|metadata| metadata.modified());
            times.push(time.unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::UNIX_EPOCH));
        }
        let Some(since) = times.into_iter().min() else { return Ok(()) };
        let affected = self.with_referrers(row.hash)?;
        let taint = TaintV1 { object: row.hash, name: row.name.clone(), affected, since, found: SystemTime::now() };
        let bytes = disk::checksummed(&taint);
        let dir = self.dir.join("taints");
        fs::create_dir_all(&dir)?;
        self.write_durably(&dir.join(Hash::of(&bytes).short()), &bytes)?;
        *self.taints.files.lock() = None;
        Ok(())
    }

    /// The object, and every present object that has it in its closure.
    fn with_referrers(&self, object: Hash) -> Result<BTreeSet<Hash>> {
        let mut referrers = HashMap::<Hash, Vec<Hash>>::new();
        for row in self.index.all_objects()? {
            for reference in row.references {
                referrers.entry(reference).or_default().push(row.hash);
            }
        }
        let mut pending = vec![object];
        let mut reached = BTreeSet::new();
        while let Some(hash) = pending.pop() {
            if reached.insert(hash) {
                pending.extend(referrers.remove(&hash).unwrap_or_default());
            }
        }
        Ok(reached)
    }

    fn with_taints<T>(&self, work: impl FnOnce(&[TaintV1]) -> T) -> Result<T> {
        let mut files = self.taints.files.lock();
        if files.is_none() {
            let mut taints = Vec::new();
            for path in disk::if_present(folder::paths_in(&self.dir.join("taints")))?.unwrap_or_default() {
                taints.extend(format::read_versioned::<TaintV1>(&path)?);
            }
            *files = Some(taints);
        }
        Ok(work(files.as_deref().unwrap_or_default()))
    }

    /// How many findings of damage are known. When the count rises, records that were accepted may be tainted.
    pub fn taint_count(&self) -> Result<usize> {
        self.with_taints(<[_]>::len)
    }

    /// The first of these objects that any process has found damaged after `since`.
    pub(super) fn first_damaged_since<'a>(
        &self,
        objects: &'a [Object],
        since: SystemTime,
    ) -> Result<Option<&'a Object>> {
        *self.taints.files.lock() = None;
        self.with_taints(|taints| {
            objects.iter().find(|object| taints.iter().any(|taint| taint.object == object.hash && taint.found > since))
        })
    }

    /// Works out which records of a key are tainted, given the input objects that the key stands for.
    pub fn find_tainted(&self, key: &Hash, inputs: impl Iterator<Item = Hash>, watch: &Watch) -> Result<()> {
        if self.taint_count()? == 0 {
            return Ok(());
        }
        let inputs: Vec<_> = inputs.collect();
        let affects = |taint: &&TaintV1| inputs.iter().any(|hash| taint.affected.contains(hash));
        if !self.with_taints(|taints| taints.iter().any(|taint| affects(&taint)))? {
            return Ok(());
        }
        for record in self.records(key)? {
            let Some(made) = self.made_here_at(&record) else { continue };
            let cause = self.with_taints(|taints| {
                taints.iter().filter(affects).find(|taint| taint.spans(made)).map(|taint| taint.name.clone())
            })?;
            if let Some(cause) = cause
                && !self.is_tainted(&record)
            {
                watch.warn(format!("`{}` may have been made from damaged files of `{cause}`", record.name));
                self.taints.found.lock().push(record.clone());
                self.taints.records.lock().entry(*key).or_default().push(record);
            }
        }
        Ok(())
    }

    fn made_here_at(&self, record: &Record) -> Option<SystemTime> {
        let metadata = record.built_here.then(|| self.record_path(record).metadata())?;
        metadata.and_then(|metadata| metadata.modified()).ok()
    }

    /// Whether [`Self::find_tainted`] has found this result to be tainted. A cache's record of it is tainted too.
    pub fn is_tainted(&self, record: &Record) -> bool {
        let records = self.taints.records.lock();
        records.get(&record.key).is_some_and(|tainted| tainted.iter().any(|other| other.object == record.object))
    }

    /// The records that [`Self::find_tainted`] has found, whether or not their derivations have run again since.
    pub fn tainted_records(&self) -> Vec<Record> {
        self.taints.found.lock().clone()
    }

    /// The records that were made here while some object may have been damaged, whatever their inputs were.
    pub fn records_made_during_damage(&self) -> Result<Vec<Record>> {
        if self.taint_count()? == 0 {
            return Ok(Vec::new());
        }
        let mut records = self.all_records()?;
        self.with_taints(|taints| {
            records.retain(|record| {
                self.made_here_at(record).is_some_and(|made| taints.iter().any(|taint| taint.spans(made)))
            });
        })?;
        Ok(records)
    }

    /// Drops a key's tainted records, once its derivation has run again.
    pub(in crate::store) fn forget_tainted(&self, key: &Hash) -> Result<()> {
        let tainted = self.taints.records.lock().remove(key);
        self.forget(&tainted.unwrap_or_default())
    }
}
