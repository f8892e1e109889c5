//! The policy that says which records count, whether they are in the store or in a cache.

use std::num::NonZeroUsize;

use super::PublicKey;
use crate::store::{Record, Signature, Store};
use crate::tree::Hash;

/// The keys whose signatures the user trusts, and how many of them must agree.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    keys: Vec<PublicKey>,
    required: Option<NonZeroUsize>,
}

impl Trust {
    pub fn new(keys: impl IntoIterator<Item = PublicKey>, required: Option<NonZeroUsize>) -> Self {
        let mut distinct = Vec::new();
        for key in keys {
            if !distinct.contains(&key) {
                distinct.push(key);
            }
        }
        Self { keys: distinct, required }
    }

    /// Returns the different trusted keys, in the order in which the user gave them.
    pub fn keys(&self) -> &[PublicKey] {
        &self.keys
    }

    pub fn required(&self) -> usize {
        self.required.map_or(1, NonZeroUsize::get)
    }

    pub fn without(&self, key: &PublicKey) -> Self {
        Self::new(self.keys.iter().filter(|other| *other != key).cloned(), self.required)
    }

    /// A record counts if it was built here, or if a trusted key signed it. If several keys are required, each must
    /// claim to have built the object, and the same goes for the bundles whose commands a build here replayed.
    ///
    /// This does not verify the signatures' bytes. They were verified when they were read from their cache.
    pub fn accepts(&self, store: &Store, record: &Record) -> bool {
        if self.required() == 1 {
            return record.built_here || self.count(&record.signatures) > 0;
        }
        let is_agreed = |key: &Hash, object: &Hash| self.builders(store, key, object) >= self.required();
        if store.has_built(record) || is_agreed(&record.key, &record.object) {
            return true;
        }
        let bundles = store.borrowed_bundles(record).unwrap_or_default();
        record.built_here && !bundles.is_empty() && bundles.iter().all(|(key, object)| is_agreed(key, object))
    }

    /// Counts the trusted keys that, as far as the store knows, claim to have built `object` for `key`.
    pub fn builders(&self, store: &Store, key: &Hash, object: &Hash) -> usize {
        store.claims(key, object).ok().flatten().map_or(0, |claims| self.count(&claims.signatures))
    }

    fn count(&self, signatures: &[Signature]) -> usize {
        self.keys.iter().filter(|key| signatures.iter().any(|signature| key.is_signer_of(signature))).count()
    }
}
