//! `verify --repair`: bringing back the objects that were set aside as damaged, or that a root lacks, and
//! building again what was made from them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::slice;

use super::fallbacks::Realiser;
use super::{Error, Event, Result, Session};
use crate::builder::prefix;
use crate::derivation::{Graph, Step};
use crate::store::{self, Findings, Record};
use crate::tree::Hash;

/// Each lost object has the names of the derivations that once gave it.
type Lost = BTreeMap<Hash, BTreeSet<String>>;

/// What became of an object that was set aside.
pub struct Repair {
    pub path: PathBuf,
    pub is_restored: bool,
}

/// The results that were made from damaged files, and that a second build did not confirm.
#[derive(Default)]
pub struct Tainted {
    pub names: BTreeSet<String>,
    /// These roots hold such a result.
    pub roots: Vec<String>,
}

impl Session<'_> {
    /// Pulls or rebuilds what is lost.
    pub fn restore(&self, findings: &Findings) -> Result<Vec<Repair>> {
        let lost = self.lost_objects(findings)?;
        for (hash, names) in &lost {
            if !self.store.has(hash)? && !self.caches.is_empty() {
                self.pull(hash, names.first().map_or("object", String::as_str))?;
            }
        }
        // The roots and labels below are worth restoring even if nothing can be rebuilt.
        if let Err(error) = self.rebuild_lost(&lost).and_then(|()| self.rebuild_tainted()) {
            self.watch.check()?;
            if !matches!(error, Error::Reported) {
                (self.on_event)(Event::Error(&error));
            }
        }
        self.restore_link_targets()?;

        let mut repairs = Vec::new();
        for (hash, path) in &findings.set_aside {
            let object = self.store.object(hash)?;
            if let Some((object, (_, label))) = object.as_ref().zip(store::split_store_path(path)) {
                self.store.labelled(object, label, self.watch)?;
            }
            repairs.push(Repair { path: path.clone(), is_restored: object.is_some() });
        }
        Ok(repairs)
    }

    fn lost_objects(&self, findings: &Findings) -> Result<Lost> {
        let lacking = self.store.broken_roots()?.into_iter().flat_map(|(_, lacks)| lacks);
        let set_aside = findings.set_aside.iter().map(|(hash, _)| *hash);
        let mut lost: Lost = lacking.chain(set_aside).map(|hash| (hash, BTreeSet::new())).collect();
        if !lost.is_empty() {
            for record in self.store.all_records()?.into_iter().filter(|record| !record.is_claim()) {
                if let Some(names) = lost.get_mut(&record.object) {
                    names.insert(record.name);
                }
            }
        }
        Ok(lost)
    }

    /// Runs the derivations that gave the lost objects, where the recipes still have them unchanged.
    fn rebuild_lost(&self, lost: &Lost) -> Result<()> {
        let mut names = BTreeSet::new();
        for (hash, known_as) in lost {
            if !self.store.has(hash)? {
                names.extend(known_as.iter().cloned());
            }
        }
        let Some((graph, mut steps)) = self.graph_of_declared(names)? else { return Ok(()) };
        let realiser = Realiser { keep_going: true, ..self.realiser() };
        let predicted = super::dry_run::run(&realiser, &graph, &steps, self.watch)?;
        steps.retain(|&step| predicted.hash(step).is_some_and(|hash| lost.contains_key(&hash)));
        self.attempt(&realiser, &graph, &steps).map(drop)
    }

    /// Runs the derivations whose records are tainted, where the recipes still have them unchanged.
    fn rebuild_tainted(&self) -> Result<()> {
        let names = self.store.records_made_during_damage()?.into_iter().map(|record| record.name).collect();
        let Some((graph, steps)) = self.graph_of_declared(names)? else { return Ok(()) };
        let realiser = Realiser { keep_going: true, ..self.realiser() };
        let mut tried = BTreeSet::new();
        // The key of a step that follows a tainted one is known only once that one has run again.
        loop {
            let predicted = super::dry_run::run(&realiser, &graph, &steps, self.watch)?;
            let mut keys: BTreeSet<_> = self.store.tainted_records().iter().map(|record| record.key).collect();
            keys.retain(|key| tried.insert(*key));
            let is_tainted = |&step: &Step| predicted[step].key.is_some_and(|key| keys.contains(&key));
            let tainted: Vec<_> = graph.steps().filter(is_tainted).collect();
            if tainted.is_empty() {
                return Ok(());
            }
            self.attempt(&realiser, &graph, &tainted)?;
        }
    }

    /// Returns the graph of those of `names` that the recipes have, if they have any.
    fn graph_of_declared(&self, names: BTreeSet<String>) -> Result<Option<(Graph, Vec<Step>)>> {
        if names.is_empty() {
            return Ok(None);
        }
        let recipes = self.recipes()?;
        let mut names = Vec::from_iter(names);
        names.retain(|name| recipes.graph(slice::from_ref(name), self.store, self.watch).is_ok());
        if names.is_empty() { Ok(None) } else { Ok(Some(recipes.graph(&names, self.store, self.watch)?)) }
    }

    /// Says which tainted results remain after [`restore`](Self::restore).
    pub fn tainted(&self) -> Result<Tainted> {
        let mut names = BTreeSet::new();
        let mut objects = BTreeSet::new();
        for record in self.store.tainted_records() {
            let confirms = |again: &Record| again.object == record.object && !self.store.is_tainted(again);
            if !self.store.records(&record.key)?.iter().any(confirms) {
                objects.insert(record.object);
                names.insert(record.name);
            }
        }
        Ok(Tainted { names, roots: self.store.roots_holding(&objects)? })
    }

    /// A result link leads to a merge of its closure, or to another label of an object. Both can be made again from
    /// the objects that are present now.
    fn restore_link_targets(&self) -> Result<()> {
        for (root, _) in self.store.broken_roots()? {
            if let Some((target, label)) = &root.target
                && self.store.closure(&root.objects)?.is_some()
            {
                let merged = match self.store.object(target)? {
                    Some(object) => object,
                    None => prefix::object(self.store, &root.objects, self.watch)?,
                };
                self.store.labelled(&merged, label, self.watch)?;
            }
        }
        Ok(())
    }
}
