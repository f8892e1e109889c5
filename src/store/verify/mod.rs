//! Reading the whole store back, and mending it.

pub mod check;
pub mod reindex;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;
use serde::Serialize;

use super::disk::folder::At;
use super::index::Row;
use super::{Result, Store, disk, remove_tree};
use crate::tree::Hash;
use crate::watch::Watch;
use check::{Flaw, Flaws, IN_DOUBT, Seen};

#[derive(Default)]
pub struct Findings {
    pub objects: usize,
    pub bytes: u64,
    pub damage: Vec<Damage>,
    /// How many rows a repair corrected or added.
    pub reindexed: usize,
    /// The objects that a repair could not mend where they lay, with the store paths that they had.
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
    /// Re-hashes every object and checks every record and root. What is damaged is read again before its next use.
    pub fn verify(&self, watch: &Watch) -> Result<Findings> {
        self.index.check_integrity()?;
        self.examine(false, watch)
    }

    /// The same, but puts right what takes no new bytes and sets the rest aside.
    pub fn repair(&self, watch: &Watch) -> Result<Findings> {
        // Or an object that a collection has unregistered would come back.
        let _collector = self.lock_collector(watch)?;
        let reindexed = self.reconcile()?;
        Ok(Findings { reindexed, ..self.examine(true, watch)? })
    }

    fn examine(&self, repair: bool, watch: &Watch) -> Result<Findings> {
        let (rows, seen) = (self.index.all_objects()?, Seen::default());
        let mut findings = Findings {
            objects: rows.len(),
            bytes: rows.iter().map(|row| row.totals.bytes).sum(),
            ..Findings::default()
        };
        watch.begin(0, findings.bytes);
        let suspect = |row| Ok((!self.flaws(row, &seen, watch)?.is_empty()).then_some(row));
        let suspects: Vec<&Row> = rows.par_iter().map(suspect).filter_map(Result::transpose).collect::<Result<_>>()?;

        // The first pass took no lock, so it may have met a collection or a new label half way.
        let (mut flaws, mut damaged) = (Flaws::new(), Vec::new());
        for Row { hash, .. } in suspects {
            let _lock = self.lock_entry(hash)?;
            let Some(row) = self.index.object(hash)? else { continue };
            let confirmed = self.flaws(&row, &Seen::default(), watch)?;
            if !confirmed.is_empty() {
                self.index.set_boot(hash, Some(IN_DOUBT))?;
                flaws.extend(confirmed);
                damaged.push(hash);
            }
        }
        let broken_roots = self.read_roots()?.1;
        let papers = self.broken_records()?.into_iter().chain(broken_roots.iter().cloned());
        findings.damage = by_file(flaws.into_iter().chain(papers.map(|path| (path, Flaw::Bookkeeping))));

        if repair {
            broken_roots.iter().try_for_each(|path| remove_tree(path))?;
            for hash in damaged {
                let _lock = self.lock_entry(hash)?;
                if let Some(row) = self.index.object(hash)?
                    && !self.mend(&row, watch)?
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
            !disk::read_checksummed(&self.record_path(record)).is_ok_and(|file| file.as_ref() == Some(*record))
        };
        let mut broken = Vec::new();
        for record in records.par_iter().filter(differs).collect::<Vec<_>>() {
            let _lock = self.lock_record(record)?;
            // A file that is ahead of its row is what a kill between the two leaves, and does no harm.
            if let (Some(_), None) = self.record_twice(record)? {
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
