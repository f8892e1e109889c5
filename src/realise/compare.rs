//! `drv cache compare`: who has signed what for each build of a graph.
//!
//! Two builders who disagree on one step have different record keys for every step above it. So the graph is followed
//! once for each signer, with that signer's own objects wherever it has signed any.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rayon::prelude::*;

use super::schedule::MAX_LOOKUPS;
use super::{Error, Result, Session};
use crate::cache::{Caches, PublicKey};
use crate::derivation::{Action, Graph, Step};
use crate::store::{Object, Record, Store};
use crate::tree::Hash;

pub struct Compared {
    pub name: String,
    /// There is a group for each set of input objects that somebody has signed a result of.
    pub groups: Vec<Vec<Signed>>,
}

/// One result of a step.
pub struct Signed {
    pub hash: Hash,
    /// These keys claim to have built it.
    pub builders: Vec<PublicKey>,
    /// These keys have signed it with no such claim.
    pub others: Vec<PublicKey>,
    /// A result is pulled if its group has another, and a cache has it.
    pub object: Option<Object>,
}

impl Compared {
    pub fn has_disagreement(&self) -> bool {
        self.groups.iter().any(|group| group.len() > 1)
    }
}

struct Comparison<'a> {
    store: &'a Store,
    caches: &'a Caches,
    graph: &'a Graph,
    signers: &'a [PublicKey],
    /// For each step that has been looked up, this has the object in each signer's view.
    views: Vec<Vec<Option<Hash>>>,
}

impl Session<'_> {
    /// Compares the signers of the session's caches on each build that `names` need, and on any other step that they
    /// disagree about.
    pub fn compare(&self, names: &[String]) -> Result<Vec<Compared>> {
        let (graph, _) = self.locked_graph(names)?;
        let signers = self.caches.all_signers()?;
        let views = vec![Vec::new(); graph.steps().len()];
        let mut comparison =
            Comparison { store: self.store, caches: &self.caches, graph: &graph, signers: &signers, views };
        let threads = rayon::ThreadPoolBuilder::new().num_threads(MAX_LOOKUPS).build().map_err(io::Error::other)?;
        let mut compared = Vec::new();
        for layer in layers(&graph) {
            self.watch.check()?;
            let found: Result<Vec<_>> =
                threads.install(|| layer.par_iter().with_max_len(1).map(|&step| comparison.look_up(step)).collect());
            for (step, (step_compared, views)) in layer.into_iter().zip(found?) {
                comparison.views[step.index()] = views;
                if matches!(graph[step].action, Action::Build(_)) || step_compared.has_disagreement() {
                    compared.push(step_compared);
                }
            }
        }
        if self.caches.has_failed() {
            return Err(Error::CompareFailed);
        }
        for Compared { name, groups } in &mut compared {
            for signed in groups.iter_mut().filter(|group| group.len() > 1).flatten() {
                signed.object = match self.store.object(&signed.hash)? {
                    Some(object) => Some(object),
                    None => self.pull(&signed.hash, name)?,
                };
            }
        }
        Ok(compared)
    }
}

impl Comparison<'_> {
    /// Returns the results of a step, and its object in each signer's view.
    fn look_up(&self, step: Step) -> Result<(Compared, Vec<Option<Hash>>)> {
        let derivation = &self.graph[step];
        let key_in_view = |nth: usize| Some(derivation.shape(|input| self.views[input.index()][nth])?.key());
        let keys: Vec<_> = (0..self.signers.len()).map(key_in_view).collect();
        let distinct: BTreeSet<_> = keys.iter().flatten().copied().collect();
        let groups: BTreeMap<_, _> = distinct.into_iter().map(|key| (key, self.results(&key))).collect();

        let mut views = Vec::new();
        for (signer, key) in self.signers.iter().zip(keys) {
            let Some(key) = key else {
                views.push(None);
                continue;
            };
            let own = groups[&key].iter().find(|it| it.builders.contains(signer) || it.others.contains(signer));
            views.push(match own.or(groups[&key].first()) {
                Some(signed) => Some(signed.hash),
                None => self.store.records(&key)?.pop().map(|record| record.object),
            });
        }
        let groups = groups.into_values().filter(|group| !group.is_empty()).collect();
        Ok((Compared { name: derivation.name.clone(), groups }, views))
    }

    /// Returns what has been signed for a record key. The result with the most builders comes first.
    fn results(&self, key: &Hash) -> Vec<Signed> {
        let records = self.caches.signed_by(self.signers, key);
        let claims =
            if records.is_empty() { Vec::new() } else { self.caches.signed_by(self.signers, &Record::claim_key(key)) };
        let has_signed =
            |signer: &PublicKey, record: &Record| record.signatures.iter().any(|it| signer.is_signer_of(it));
        let mut results = Vec::new();
        for record in &records {
            let signers = self.signers.iter().filter(|signer| has_signed(signer, record)).cloned();
            let (builders, others) = signers.partition::<Vec<_>, _>(|signer| {
                claims.iter().any(|claim| claim.object == record.object && has_signed(signer, claim))
            });
            results.push(Signed { hash: record.object, builders, others, object: None });
        }
        results.sort_by_key(|signed| Reverse(signed.builders.len()));
        results
    }
}

/// Sorts the steps into layers, each of which has inputs only in earlier ones.
fn layers(graph: &Graph) -> Vec<Vec<Step>> {
    let mut depths = Vec::new();
    let mut layers = Vec::<Vec<Step>>::new();
    for step in graph.steps() {
        let depth = graph[step].inputs.iter().map(|input| depths[input.step.index()] + 1).max().unwrap_or(0);
        depths.push(depth);
        layers.resize(layers.len().max(depth + 1), Vec::new());
        layers[depth].push(step);
    }
    layers
}
