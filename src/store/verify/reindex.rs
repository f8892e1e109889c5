//! Making the index agree with the files, which are the truth.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::check::IN_DOUBT;
use crate::store::disk::folder::{At, paths_in};
use crate::store::index::{Index, Row, Survivors};
use crate::store::lock::{Fixed, Lock};
use crate::store::objects::listing::Listing;
use crate::store::{Error, Record, Result, Store, disk, split_store_path};
use crate::tree::Short;

pub(in crate::store) fn survivors(store: &Path) -> Result<Survivors> {
    let labels = labels_on_disk(store)?;
    let objects = labels.into_par_iter().map(|(short, labels)| object_on_disk(store, &short, labels));
    Ok(Survivors {
        objects: objects.filter_map(Result::transpose).collect::<Result<_>>()?,
        records: records_on_disk(store)?,
    })
}

fn labels_on_disk(store: &Path) -> Result<HashMap<Short, Vec<String>>> {
    let mut labels = HashMap::<_, Vec<_>>::new();
    for path in paths_in(&store.join("objects"))? {
        if let Some((short, label)) = split_store_path(&path) {
            labels.entry(short).or_default().push(label.into());
        }
    }
    Ok(labels)
}

/// Whether its files are whole is left to its first use.
fn object_on_disk(store: &Path, short: &Short, mut labels: Vec<String>) -> Result<Option<(Row, Vec<String>)>> {
    let hash = short.to_string();
    let path = |label: &String| store.join(format!("objects/{hash}-{label}"));
    let listing = Listing::read(&store.join("listings").join(&hash))?
        .or_else(|| labels.iter().find_map(|label| Listing::of_object(&path(label), short)));
    labels.sort();
    let (Some(Listing { hash, references, tree }), Some(name)) = (listing, labels.pop()) else { return Ok(None) };
    let added = At::whole(&path(&name)).stat().map_or(0, |stat| stat.changed / 1_000_000);
    Ok(Some((Row::new(hash, name, references, &tree, added, IN_DOUBT), labels)))
}

fn records_on_disk(store: &Path) -> Result<Vec<Record>> {
    let read = |path: &PathBuf| Ok(disk::read_checksummed::<Record>(path)?.map(|record| (written(path), record)));
    let paths = paths_in(&store.join("records"))?;
    let mut records: Vec<_> = paths.par_iter().map(read).filter_map(Result::transpose).collect::<Result<_>>()?;
    records.sort_by_key(|(written, _)| *written);
    Ok(records.into_iter().map(|(_, record)| record).collect())
}

fn written(path: &Path) -> i64 {
    At::whole(path).stat().map_or(0, |stat| stat.modified / 1_000_000)
}

impl Store {
    /// Throws away the index if it is broken, so that the next to open the store rebuilds it. True if it was.
    pub fn discard_broken_index(dir: &Path) -> Result<bool> {
        let sound = Self::open(dir).and_then(|store| {
            store.index.check_integrity()?;
            store.index.all_objects()?;
            store.index.all_labels()?;
            store.index.all_records()?;
            store.index.costs().map(drop)
        });
        match sound {
            Err(error) if error.is_index_broken() => {}
            sound => return sound.map(|()| false),
        }
        let _alone = Lock::try_exclusive(dir, Fixed::Presence)?.ok_or(Error::InUse)?;
        Index::discard(dir)?;
        Ok(true)
    }

    /// Corrects or adds the rows that the files disagree with, and returns how many there were.
    pub(in crate::store) fn reconcile(&self) -> Result<usize> {
        let Survivors { objects, records } = survivors(&self.dir)?;
        let mut mended = 0;
        for (row, labels) in objects {
            let _lock = self.lock_entry(&row.hash)?;
            let agrees = |known: Row| {
                (known.name == row.name || labels.contains(&known.name))
                    && (known.references, known.totals) == (row.references.clone(), row.totals)
            };
            // It may have been set aside in between.
            let is_there = self.object_path(&row.hash, &row.name).symlink_metadata().is_ok();
            if is_there && !self.index.object(&row.hash)?.is_some_and(agrees) {
                self.index.restore(&Survivors { objects: vec![(row, labels)], records: Vec::new() })?;
                mended += 1;
            }
        }
        for record in records.into_iter().chain(self.index.all_records()?) {
            let _lock = self.lock_record(&record)?;
            let path = self.record_path(&record);
            match self.record_twice(&record)? {
                (row, file) if row == file => continue,
                (_, Some(file)) => self.index.put_record(&file)?,
                // A power cut empties the file, and cannot tear the row.
                (Some(row), None) if path.exists() => self.write_file(&path, &disk::checksummed(&row))?,
                (_, None) => self.index.remove_record(&record)?,
            }
            mended += 1;
        }
        Ok(mended)
    }

    /// A record as its row has it, and as its file does.
    pub(in crate::store) fn record_twice(&self, record: &Record) -> Result<(Option<Record>, Option<Record>)> {
        let same = |other: &Record| (other.key, other.object) == (record.key, record.object);
        let row = self.records(&record.key)?.into_iter().find(same);
        Ok((row, disk::read_checksummed(&self.record_path(record))?.filter(same)))
    }
}
