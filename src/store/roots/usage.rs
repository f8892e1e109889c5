//! How much of the disk each root holds alone.

use std::collections::HashMap;

use rayon::prelude::*;

use crate::store::disk::usage::Footprint;
use crate::store::{Result, Root, Store};
use crate::tree::Hash;
use crate::watch::Watch;

/// Which roots hold an object or a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    /// The position of the only root that holds it.
    One(usize),
    Several,
}

fn add_holder<K: Eq + std::hash::Hash>(holders: &mut HashMap<K, Holder>, key: K, holder: Holder) {
    let known = holders.entry(key).or_insert(holder);
    if *known != holder {
        *known = Holder::Several;
    }
}

impl Store {
    /// For each of these roots, the bytes on disk that none of the others holds.
    pub fn held_alone(&self, roots: &[Root], watch: &Watch) -> Result<Vec<u64>> {
        let references = self.references()?;
        let mut objects = HashMap::new();
        for (nth, root) in roots.iter().enumerate() {
            for hash in self.reach(root.holds(true), &references)? {
                add_holder(&mut objects, hash, Holder::One(nth));
            }
        }
        let measure = |(hash, holder): (Hash, Holder)| {
            let names = self.index.names(&hash.leading())?;
            let mut paths: Vec<_> = names.iter().map(|name| self.object_path(&hash, name)).collect();
            paths.push(self.listing_path(&hash));
            Ok((holder, Footprint::of(&paths, watch)?))
        };
        let footprints: Vec<_> = objects.into_par_iter().map(measure).collect::<Result<_>>()?;

        let mut alone = vec![0; roots.len()];
        let mut files = HashMap::new();
        for (holder, footprint) in footprints {
            for file in &footprint.shared {
                add_holder(&mut files, (file.inode, file.bytes), holder);
            }
            if let Holder::One(nth) = holder {
                alone[nth] += footprint.own;
            }
        }
        for ((_, bytes), holder) in files {
            if let Holder::One(nth) = holder {
                alone[nth] += bytes;
            }
        }
        Ok(alone)
    }
}
