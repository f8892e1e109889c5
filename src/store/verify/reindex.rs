//! Making the index agree with the files, from which it is derived.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::check::UNVERIFIED;
use crate::store::disk::folder::{At, paths_in};
use crate::store::index::{Index, Row, Rows};
use crate::store::lock::{Fixed, Lock};
use crate::store::objects::listing::Listing;
use crate::store::{Error, Record, Result, Store, split_store_path};
use crate::tree::Short;

pub fn rows_from_files(store: &Path) -> Result<Rows> {
    let read = |(short, labels)| object_on_disk(store, &short, labels);
    let objects: Vec<_> = labels_on_disk(store)?.into_par_iter().map(read).collect::<Result<_>>()?;
    Ok(Rows { objects: objects.into_iter().flatten().collect(), records: records_on_disk(store)? })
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

/// An object's row and further labels. Its files are verified at its first use.
fn object_on_disk(store: &Path, short: &Short, mut labels: Vec<String>) -> Result<Option<(Row, Vec<String>)>> {
    let hash = short.to_string();
    let path = |label: &String| store.join(format!("objects/{hash}-{label}"));
    let listing = Listing::read(&store.join("listings").join(&hash))?
        .or_else(|| labels.iter().find_map(|label| Listing::of_object(&path(label), short)));
    labels.sort();
    let Some(Listing { hash, references, tree }) = listing else { return Ok(None) };
    let Some(name) = labels.pop() else { return Ok(None) };
    let added = At::whole(&path(&name)).stat().map_or(0, |stat| stat.changed / 1_000_000);
    Ok(Some((Row::new(hash, name, references, &tree, added, UNVERIFIED), labels)))
}

fn records_on_disk(store: &Path) -> Result<Vec<Record>> {
    let read = |path: &PathBuf| Ok(Record::read_file(path)?.map(|record| (written(path), record)));
    let paths = paths_in(&store.join("records"))?;
    let records: Vec<_> = paths.par_iter().map(read).collect::<Result<_>>()?;
    let mut records: Vec<_> = records.into_iter().flatten().collect();
    records.sort_by_key(|(written, _)| *written);
    Ok(records.into_iter().map(|(_, record)| record).collect())
}

fn written(path: &Path) -> i64 {
    At::whole(path).stat().map_or(0, |stat| stat.modified / 1_000_000)
}

impl Store {
    /// Throws away the index if it is broken, so that it is rebuilt when the store is opened. Returns whether it was.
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
        let _alone = Lock::try_exclusive(dir, Fixed::Open)?.ok_or(Error::InUse)?;
        Index::discard(dir)?;
        Ok(true)
    }

    /// Corrects or adds the rows that the files disagree with, and returns how many there were.
    pub(super) fn reconcile(&self) -> Result<usize> {
        let Rows { objects, records } = rows_from_files(&self.dir)?;
        let mut mended = 0;
        for (row, labels) in objects {
            let _lock = self.lock_entry(&row.hash)?;
            let agrees = |known: Row| {
                (known.name == row.name || labels.contains(&known.name))
                    && known.references == row.references
                    && known.totals == row.totals
            };
            // The object may have been set aside since its files were read.
            let is_there = self.object_path(&row.hash, &row.name).symlink_metadata().is_ok();
            if is_there && !self.index.object(&row.hash)?.is_some_and(agrees) {
                self.index.restore(&Rows { objects: vec![(row, labels)], records: Vec::new() })?;
                mended += 1;
            }
        }
        for record in records.into_iter().chain(self.index.all_records()?) {
            let _lock = self.lock_record(&record)?;
            let path = self.record_path(&record);
            match self.record_row_and_file(&record)? {
                (row, file) if row == file => continue,
                (_, Some(file)) => self.index.put_record(&file)?,
                // A power cut can empty the file, but cannot tear the row.
                (Some(row), None) if path.exists() => self.write_record_file(&row)?,
                (_, None) => self.index.remove_record(&record)?,
            }
            mended += 1;
        }
        Ok(mended)
    }

    /// A record as its row has it, and as its file does.
    pub(super) fn record_row_and_file(&self, record: &Record) -> Result<(Option<Record>, Option<Record>)> {
        let same = |other: &Record| (other.key, other.object) == (record.key, record.object);
        let row = self.records(&record.key)?.into_iter().find(same);
        Ok((row, Record::read_file(&self.record_path(record))?.filter(same)))
    }
}
