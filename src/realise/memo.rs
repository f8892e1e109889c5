//! Answering a repeated request without parsing its recipes or hashing its derivations.
//!
//! A run's result follows from its request, the files that it read, and the record of each step. A memo lists those. If
//! they are all unchanged, a whole run would look up the same keys, find the same objects and do nothing.

use serde::{Deserialize, Serialize};

use super::run::Outcome;
use super::summary::{Product, Summary};
use super::target::{Realised, Resolved, StorePath, Target, is_path};
use super::{Event, Result, Session};
use crate::recipe::{Footprint, Scanned};
use crate::tree::Hash;

/// A request's hash covers the program, so no other release ever reads its memo.
#[derive(Serialize, Deserialize)]
struct Memo {
    /// This names the recipes for the user.
    description: String,
    footprint: Footprint,
    /// The record keys of all the steps, sorted.
    keys: Vec<Hash>,
    /// The hash of the objects that those keys gave.
    objects: Hash,
    taint_count: usize,
    project: String,
    /// If another run has changed the project's history, this one belongs in it too.
    journal: Hash,
    /// Each target has its name, its object and its downloads.
    targets: Vec<(String, Hash, Vec<Hash>)>,
}

fn objects_hash(objects: &[Hash]) -> Hash {
    Hash::tagged("drv memo objects", &objects)
}

impl Session<'_> {
    /// Does what [`realise`](Self::realise) does, for a caller that needs no graph.
    pub fn realise_or_recall(&self, names: &[String], with_downloads: bool) -> Result<Summary> {
        let has_store_path = names.iter().any(|name| is_path(name) || StorePath::parse(name).is_some());
        let Some(fingerprint) = self.options.recipes.fingerprint().filter(|_| !has_store_path) else {
            return Summary::of(&self.realise(names)?, self.store, with_downloads);
        };
        let request = Hash::tagged("drv memo", &(fingerprint, names, with_downloads));
        let mut scanned = Scanned::default();
        if let Some(memo) = self.store.memo(&request)
            && let Some(summary) = self.recall(memo, &mut scanned)?
        {
            return Ok(summary);
        }

        let mut recipes = self.recipes_for(names)?.with_scanned(scanned);
        let (graph, steps) = self.lock_and_lower(&mut recipes, names)?;
        let description = recipes.describe_for(names);
        let footprint = recipes.footprint(&graph);
        drop(recipes);
        let realised =
            self.realise_resolved(Resolved { graph, targets: steps.into_iter().map(Target::Step).collect() })?;
        let summary = Summary::of(&realised, self.store, with_downloads)?;
        // A warning may have to be given again, and only a whole run can tell.
        if let Some(footprint) = footprint.filter(|_| !self.watch.has_warned()) {
            self.store.save_memo(&request, &self.memo(&realised, &summary, description, footprint)?);
        }
        Ok(summary)
    }

    fn memo(&self, realised: &Realised, summary: &Summary, description: String, footprint: Footprint) -> Result<Memo> {
        let (keys, objects) = keys_and_objects(&realised.outcome);
        let target = |product: &Product| (product.name.clone(), product.object.hash, product.downloads.clone());
        Ok(Memo {
            description,
            footprint,
            keys,
            objects: objects_hash(&objects),
            taint_count: self.store.taint_count()?,
            project: realised.graph.project.clone(),
            journal: self.store.journal_hash(&realised.graph.project)?,
            targets: summary.products.iter().map(target).collect(),
        })
    }

    /// Returns a memo's answer if it still holds. The targets are leased and checked, as after any run.
    fn recall(&self, memo: Memo, scanned: &mut Scanned) -> Result<Option<Summary>> {
        let hashes: Vec<_> = memo.targets.iter().map(|&(_, object, _)| object).collect();
        let holds = self.phase("reading local files", |watch| memo.footprint.holds(self.store, scanned, watch))
            && self.store.journal_hash(&memo.project)? == memo.journal
            && self.records_hold(&memo)?
            // A whole run shows the progress of reading objects back after a reboot.
            && self.store.is_ready(&hashes)?
            && self.check_closure(&hashes, true)?
            && self.store.taint_count()? == memo.taint_count;
        if !holds {
            return Ok(None);
        }
        (self.on_event)(Event::Recipes(&memo.description));
        let mut products = Vec::new();
        for (name, object, downloads) in memo.targets {
            let object = self.store.labelled(&self.store.require(&object)?, &name, self.watch)?;
            products.push(Product { name, object, downloads });
        }
        Ok(Some(Summary { products, built: Vec::new(), substituted: Vec::new() }))
    }

    /// Says whether each key has the same object, by a record that counts. Choosing among several takes a whole run.
    fn records_hold(&self, memo: &Memo) -> Result<bool> {
        let mut objects = Vec::with_capacity(memo.keys.len());
        for records in self.store.records_of(&memo.keys)? {
            match &records[..] {
                [record] if self.caches.trust().accepts(self.store, record) => objects.push(record.object),
                _ => return Ok(false),
            }
        }
        Ok(objects_hash(&objects) == memo.objects)
    }
}

/// Returns the key of each step and the object that it gave, in the order in which the index finds them fastest.
fn keys_and_objects(outcome: &Outcome) -> (Vec<Hash>, Vec<Hash>) {
    let mut pairs: Vec<_> = outcome.results.iter().filter_map(|result| result.key.zip(result.object)).collect();
    pairs.sort_unstable();
    pairs.into_iter().unzip()
}
