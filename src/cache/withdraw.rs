//! What a store holds on one key's word alone, and what was built on that.

use std::collections::{BTreeSet, HashSet};

use super::{PublicKey, Result, Trust};
use crate::store::{Inputs, Record, Store};
use crate::tree::{Hash, Short};

pub struct Withdrawal {
    /// These records came from a cache, and do not count without the key.
    pub signed: Vec<Record>,
    /// These were made from such an object, or with such a bundle of commands, directly or not.
    pub built_on: Vec<Record>,
    /// An earlier drv made these after the key's first record arrived, and did not note their inputs.
    pub unknown: Vec<Record>,
    /// These result links and keeps hold an object that nothing else vouches for.
    pub roots: Vec<String>,
}

impl Withdrawal {
    pub fn of(store: &Store, key: &PublicKey, trust: &Trust) -> Result<Self> {
        let trust = trust.without(key);
        let mut records = store.all_records()?;
        records.retain(|record| !record.is_claim());
        let rests_on_key = |record: &Record| {
            let has_signed = record.signatures.iter().any(|signature| key.is_signer_of(signature));
            has_signed && !record.built_here && !trust.accepts(store, record)
        };
        let first = records.iter().position(rests_on_key).unwrap_or(records.len());
        let inputs = store.inputs()?;
        let mut unknown = records[first..].to_vec();
        unknown.retain(|record| record.built_here && inputs.of(record).is_none());

        let (signed, others): (Vec<_>, Vec<_>) = records.into_iter().partition(rests_on_key);
        let others = others.into_iter().map(|record| Made::of(record, store, &inputs, &trust));
        let others = others.collect::<Result<Vec<_>>>()?;
        let suspects = suspect_objects(&signed, &others);
        let built_on: Vec<_> = others.into_iter().filter(|made| made.uses(&suspects)).map(|made| made.record).collect();

        let objects = signed.iter().chain(&built_on).map(|record| record.object);
        let objects: BTreeSet<Hash> = objects.filter(|object| suspects.contains(&object.leading())).collect();
        Ok(Self { roots: store.roots_holding(&objects)?, signed, built_on, unknown })
    }

    /// Forgets what was built first. If this is interrupted, a second run then still finds the rest.
    pub fn forget(&self, store: &Store) -> Result<()> {
        store.forget(&Vec::from_iter(self.signed.iter().chain(&self.built_on).rev().cloned()))?;
        Ok(())
    }
}

/// A record with the objects that went into it.
struct Made {
    record: Record,
    inputs: Vec<Short>,
    counts: bool,
}

impl Made {
    fn of(record: Record, store: &Store, inputs: &Inputs, trust: &Trust) -> Result<Self> {
        let mut inputs = inputs.of(&record).unwrap_or_default().to_vec();
        inputs.extend(store.borrowed_bundles(&record)?.iter().map(|(_, bundle)| bundle.leading()));
        Ok(Self { counts: trust.accepts(store, &record), record, inputs })
    }

    fn uses(&self, objects: &HashSet<Short>) -> bool {
        self.inputs.iter().any(|input| objects.contains(input))
    }
}

/// Returns the objects of `signed` and all that was made from them, less those that another way also gave.
/// Records are in the order of their making, so each loop seldom needs more than two passes.
fn suspect_objects(signed: &[Record], others: &[Made]) -> HashSet<Short> {
    let mut suspects: HashSet<_> = signed.iter().map(|record| record.object.leading()).collect();
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for made in others {
            has_changed |= made.uses(&suspects) && suspects.insert(made.record.object.leading());
        }
    }
    has_changed = true;
    while std::mem::take(&mut has_changed) {
        for made in others {
            has_changed |= made.counts && !made.uses(&suspects) && suspects.remove(&made.record.object.leading());
        }
    }
    suspects
}
