//! The policy that says which records count, whether they are in the store or in a cache.

use super::PublicKey;
use crate::store::{Record, Signature};

/// The keys whose signatures the user trusts.
#[derive(Clone, Debug)]
pub struct Trust {
    keys: Vec<PublicKey>,
}

impl Trust {
    pub fn new(keys: &[PublicKey]) -> Self {
        Self { keys: keys.into() }
    }

    /// Returns the trusted keys, in the order in which the user gave them.
    pub fn keys(&self) -> &[PublicKey] {
        &self.keys
    }

    /// A record counts if it was built here, or if a trusted key signed it.
    ///
    /// This does not verify the signature's bytes. They were verified when the record was read from its cache.
    pub fn accepts(&self, record: &Record) -> bool {
        record.built_here || record.signatures.iter().any(|signature| self.is_by_trusted_key(signature))
    }

    fn is_by_trusted_key(&self, signature: &Signature) -> bool {
        signature.signer.parse().is_ok_and(|key| self.keys.contains(&key))
    }
}
