//! What each result was made from, so that all that rests on one key's word can be found.
//!
//! A record key is a hash, and does not give the input objects back. So `inputs` has a line for each record, with its
//! key, its object and its inputs, and a full stop that shows the line to be whole. A build that replayed commands from
//! another signer's bundle also has a file in `borrowed/`, which names those bundles' records.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use fs_err as fs;

use super::{Record, Result, Store, disk};
use crate::tree::{Hash, Short};

/// A record is identified by its key and its object.
pub type RecordId = (Hash, Hash);

/// The input objects of every record for which they were noted.
pub struct Inputs(HashMap<[Short; 2], Vec<Short>>);

impl Inputs {
    pub fn of(&self, record: &Record) -> Option<&[Short]> {
        self.0.get(&[record.key.leading(), record.object.leading()]).map(Vec::as_slice)
    }
}

impl Store {
    /// Adds a record, after noting the objects that its derivation took.
    pub fn add_record_with_inputs(&self, record: Record, inputs: &[Hash]) -> Result<Record> {
        let words: String = [record.key, record.object].iter().chain(inputs).map(|hash| hash.short() + " ").collect();
        let mut file = fs::OpenOptions::new().append(true).create(true).open(self.dir.join("inputs"))?;
        // The line starts with a newline, because a power cut may have left the last one unfinished.
        file.write_all(format!("\n{words}.").as_bytes())?;
        self.add_record(record)
    }

    /// Adds the record of a derivation that has just run here, and that replayed commands from `bundles`.
    pub fn add_own_record(&self, record: Record, inputs: &[Hash], bundles: &[RecordId]) -> Result<Record> {
        if bundles.is_empty() {
            let record = self.add_record_with_inputs(record, inputs)?;
            disk::if_present(fs::remove_file(self.borrowed_path(&record)))?;
            return Ok(record);
        }
        let known = self.records(&record.key)?;
        if !known.iter().any(|known| known.object == record.object && self.has_built(known)) {
            self.note_borrowed(&record, bundles)?;
        }
        self.add_record_with_inputs(record, inputs)
    }

    /// Notes that a result holds the work of other signers' bundles. No power cut may lose this and keep the record.
    pub fn note_borrowed(&self, record: &Record, bundles: &[RecordId]) -> Result<()> {
        fs::create_dir_all(self.dir.join("borrowed"))?;
        Ok(self.write_durably(&self.borrowed_path(record), &disk::checksummed(&bundles))?)
    }

    /// Returns whether this store made the result by itself, with no command of anyone else's.
    pub fn has_built(&self, record: &Record) -> bool {
        record.built_here && !self.borrowed_path(record).exists()
    }

    /// Returns the bundles whose commands went into a result that was built here.
    pub fn borrowed_bundles(&self, record: &Record) -> Result<Vec<RecordId>> {
        Ok(disk::read_checksummed(&self.borrowed_path(record))?.unwrap_or_default())
    }

    pub fn inputs(&self) -> Result<Inputs> {
        let mut inputs = HashMap::new();
        let file = disk::if_present(fs::File::open(self.dir.join("inputs")))?;
        for line in file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n')) {
            if let Some([key, object, rest @ ..]) = parse_line(&line?).as_deref() {
                inputs.insert([*key, *object], rest.to_vec());
            }
        }
        Ok(Inputs(inputs))
    }

    fn borrowed_path(&self, record: &Record) -> PathBuf {
        self.dir.join(format!("borrowed/{}-{}", record.key.short(), record.object.short()))
    }
}

fn parse_line(line: &[u8]) -> Option<Vec<Short>> {
    str::from_utf8(line).ok()?.strip_suffix(" .")?.split(' ').map(Hash::parse_short).collect()
}
