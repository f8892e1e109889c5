//! Records: "this derivation, given these input objects, gave this object".

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Lock, Result, Store, disk, format};
use crate::tree::{Hash, encoding};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub key: Hash,
    pub object: Hash,
    /// The derivation's name when this was made. It is only a label, and is not signed.
    pub name: String,
    /// A record that was not built here came from a cache. It is used only while one of its signers is trusted.
    pub built_here: bool,
    pub signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The public key, as `--trust` takes it.
    pub signer: String,
    pub bytes: Vec<u8>,
}

/// Version 1 of a record's file: the key, the object, the name, `built_here`, and each signer with its signature.
type RecordV1 = (Hash, Hash, String, bool, Vec<(String, Vec<u8>)>);

/// The time and memory that a run of a derivation took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub duration: Duration,
    pub peak_memory: u64,
}

impl Record {
    pub fn built(key: Hash, object: Hash, name: &str) -> Self {
        Self { key, object, name: name.into(), built_here: true, signatures: Vec::new() }
    }

    /// Returns the key of the claims that go with the records of `key`.
    ///
    /// A signature on a record says that the signer stands behind it. A claim is a second, nameless record of the same
    /// object, whose signature says that the signer built it. Readers that know no claims never ask for one.
    pub fn claim_key(key: &Hash) -> Hash {
        Hash::tagged("drv builder claim 1", key)
    }

    pub fn claim(&self) -> Self {
        Self::built(Self::claim_key(&self.key), self.object, "")
    }

    pub fn is_claim(&self) -> bool {
        self.name.is_empty()
    }

    pub fn signed_bytes(&self) -> Vec<u8> {
        encoding::encode(&("drv record 1", self.key, self.object))
    }

    /// `None` means that the file is missing or damaged.
    pub(super) fn read_file(path: &Path) -> Result<Option<Self>> {
        let Some((key, object, name, built_here, signatures)) = format::read_versioned::<RecordV1>(path)? else {
            return Ok(None);
        };
        let signatures = signatures.into_iter().map(|(signer, bytes)| Signature { signer, bytes }).collect();
        Ok(Some(Self { key, object, name, built_here, signatures }))
    }

    fn to_v1(&self) -> RecordV1 {
        let Self { key, object, name, built_here, signatures } = self.clone();
        let signatures = signatures.into_iter().map(|Signature { signer, bytes }| (signer, bytes)).collect();
        (key, object, name, built_here, signatures)
    }
}

impl Store {
    /// Every record of a key, oldest first, trusted or not.
    pub fn records(&self, key: &Hash) -> Result<Vec<Record>> {
        Ok(self.records_of(&[*key])?.pop().unwrap_or_default())
    }

    /// Like [`Self::records`], for each of many keys.
    pub fn records_of(&self, keys: &[Hash]) -> Result<Vec<Vec<Record>>> {
        self.index.records_of(keys)
    }

    /// Returns the claims of other builders that a key gives an object.
    pub fn claims(&self, key: &Hash, object: &Hash) -> Result<Option<Record>> {
        Ok(self.records(&Record::claim_key(key))?.into_iter().find(|claims| claims.object == *object))
    }

    /// The records made under a derivation's name, oldest first.
    pub fn records_named(&self, name: &str) -> Result<Vec<Record>> {
        self.index.records_named(name)
    }

    /// Adds a record, or adds its signatures to those known. Returns the record as it now stands.
    pub fn add_record(&self, mut record: Record) -> Result<Record> {
        if record.built_here {
            self.forget_tainted(&record.key)?;
        }
        let _lock = self.lock_record(&record)?;
        if let Some(known) = self.records(&record.key)?.into_iter().find(|known| known.object == record.object) {
            record.built_here |= known.built_here;
            record.signatures.retain(|new| known.signatures.iter().all(|old| old.signer != new.signer));
            record.signatures.splice(..0, known.signatures.iter().cloned());
            if record == known {
                return Ok(record);
            }
        }
        self.write_record_file(&record)?;
        self.index.put_record(&record)?;
        Ok(record)
    }

    /// Drops records, so that their derivations run again. Their objects stay until they are collected.
    pub fn forget(&self, records: &[Record]) -> Result<()> {
        for record in records {
            let _lock = self.lock_record(record)?;
            self.index.remove_record(record)?;
            disk::remove_tree(&self.record_path(record))?;
        }
        Ok(())
    }

    /// Every record, oldest first.
    pub fn all_records(&self) -> Result<Vec<Record>> {
        self.index.all_records()
    }

    pub(super) fn lock_record(&self, record: &Record) -> Result<Lock> {
        self.lock_entry(&Hash::of(&record.signed_bytes()))
    }

    pub(super) fn write_record_file(&self, record: &Record) -> io::Result<()> {
        self.write_file(&self.record_path(record), &disk::checksummed(&record.to_v1()))
    }

    pub(super) fn record_path(&self, record: &Record) -> PathBuf {
        self.dir.join(format!("records/{}-{}", record.key.short(), record.object.short()))
    }

    /// Whether a download has matched its pin, but never from one of these URLs. They may then lead to a new version,
    /// whose hash someone forgot to change.
    pub fn urls_are_untried(&self, key: &Hash, urls: &[String]) -> Result<bool> {
        let verified_urls = self.index.verified_urls(key)?;
        Ok(!verified_urls.is_empty() && !urls.iter().any(|url| verified_urls.contains(&Hash::of(url.as_bytes()))))
    }

    /// Remembers that the download from these URLs matched its pin.
    pub fn note_urls(&self, key: &Hash, urls: &[String]) -> Result<()> {
        urls.iter().try_for_each(|url| self.index.add_verified_url(key, &Hash::of(url.as_bytes())))
    }

    /// Costs are kept by derivation name, which outlasts a change to the recipe.
    pub fn costs(&self) -> Result<HashMap<String, Cost>> {
        self.index.costs()
    }

    pub fn note_costs(&self, costs: &[(&str, Cost)]) -> Result<()> {
        if costs.is_empty() { Ok(()) } else { self.index.put_costs(costs) }
    }
}
