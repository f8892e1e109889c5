//! Verifying and repairing the whole store.

mod check;
mod inspect;
pub mod reindex;
mod stat;
pub mod taint;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;
use serde::Serialize;

use super::disk::folder::At;
use super::{Record, Result, Store, remove_tree};
use crate::tree::Hash;
use crate::watch::Watch;
use check::UNVERIFIED;
pub use inspect::Flaw;
use inspect::{Flaws, InodeHashes};

#[derive(Default)]
pub struct Findings {
    pub objects: usize,
    pub bytes: u64,
    pub damage: Vec<Damage>,
    /// How many rows a repair corrected or added.
    pub reindexed: usize,
    /// The objects that a repair could not mend in place, with the store paths that they had.
    pub set_aside: Vec<(Hash, PathBuf)>,
}

/// One damaged file.
#[derive(Serialize)]
pub struct Damage {
    pub flaw: Flaw,
    /// Its path in each object that shares it.
    pub paths: Vec<String>,
}

impl Store {
    /// Re-hashes every object and checks every record and root. A damaged object is re-hashed before its next use.
    pub fn verify(&self, watch: &Watch) -> Result<Findings> {
        self.index.check_integrity()?;
        self.examine(false, watch)
    }

    /// Like [`Self::verify`], but mends each object that has lost no bytes, and sets the other damaged ones aside.
    pub fn repair(&self, watch: &Watch) -> Result<Findings> {
        // Without this lock, an object that a collection has just unregistered would be registered again.
        let _collector = self.lock_collector(watch)?;
        let reindexed = self.reconcile()?;
        Ok(Findings { reindexed, ..self.examine(true, watch)? })
    }

    fn examine(&self, repair: bool, watch: &Watch) -> Result<Findings> {
        let rows = self.index.all_objects()?;
        let hashes = InodeHashes::default();
        let mut findings = Findings {
            objects: rows.len(),
            bytes: rows.iter().map(|row| row.totals.bytes).sum(),
            ..Findings::default()
        };
        watch.begin(0, findings.bytes);
        let first_pass: Vec<_> = rows.par_iter().map(|row| self.flaws(row, &hashes, watch)).collect::<Result<_>>()?;

        // The first pass took no lock, so it may have met a collection or a new label half way.
        let mut flaws = Flaws::new();
        let mut damaged = Vec::new();
        for (row, _) in rows.iter().zip(first_pass).filter(|(_, flaws)| !flaws.is_empty()) {
            let hash = &row.hash;
            let _lock = self.lock_entry(hash)?;
            let Some(row) = self.index.object(hash)? else { continue };
            let confirmed = self.flaws(&row, &InodeHashes::default(), watch)?;
            if !confirmed.is_empty() {
                self.index.set_boot(hash, Some(UNVERIFIED))?;
                self.add_taint(&row, &confirmed)?;
                flaws.extend(confirmed);
                damaged.push(hash);
            }
        }
        let (_, broken_roots) = self.read_roots()?;
        let bookkeeping = self.broken_records()?.into_iter().chain(broken_roots.iter().cloned());
        let damaged_entries = self.damaged_command_entries(watch)?;
        flaws.extend(damaged_entries.iter().map(|path| (path.clone(), Flaw::Changed)));
        findings.damage = by_file(flaws.into_iter().chain(bookkeeping.map(|path| (path, Flaw::Bookkeeping))));

        if repair {
            damaged_entries.iter().try_for_each(|path| super::commands::remove_entry(path))?;
            broken_roots.iter().try_for_each(|path| remove_tree(path))?;
            for hash in damaged {
                let _lock = self.lock_entry(hash)?;
                if let Some(row) = self.index.object(hash)?
                    && self.mend(&row, watch)?.is_set_aside
                {
                    findings.set_aside.push((*hash, self.object_path(hash, &row.name)));
                }
            }
        }
        Ok(findings)
    }

    fn broken_records(&self) -> Result<Vec<PathBuf>> {
        let records = self.index.all_records()?;
        let differs = |record: &&_| {
            !Record::read_file(&self.record_path(record)).is_ok_and(|file| file.as_ref() == Some(*record))
        };
        let mut broken = Vec::new();
        for record in records.par_iter().filter(differs).collect::<Vec<_>>() {
            let _lock = self.lock_record(record)?;
            // A kill between the two writes leaves the file newer than the row, which does no harm.
            if let (Some(_), None) = self.record_row_and_file(record)? {
                broken.push(self.record_path(record));
            }
        }
        Ok(broken)
    }
}

fn by_file(flaws: impl Iterator<Item = (PathBuf, Flaw)>) -> Vec<Damage> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for (path, flaw) in flaws {
        let identity = At::whole(&path).stat().map(|stat| stat.inode).map_err(|_| path.clone());
        files.entry((flaw, identity)).or_default().push(path.display().to_string());
    }
    let mut damage: Vec<_> = files.into_iter().map(|((flaw, _), paths)| Damage { flaw, paths }).collect();
    damage.sort_by(|a, b| a.paths.cmp(&b.paths));
    damage
}
