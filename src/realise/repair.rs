//! `verify --repair`: bringing back the objects that were set aside as damaged, or that a root lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::slice;

use super::fallbacks::Realiser;
use super::{Error, Event, Result, Session};
use crate::builder::prefix;
use crate::store::{self, Findings};
use crate::tree::Hash;

/// Each lost object has the names of the derivations that once gave it.
type Lost = BTreeMap<Hash, BTreeSet<String>>;

/// What became of an object that was set aside.
pub struct Repair {
    pub path: PathBuf,
    pub is_restored: bool,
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
        if let Err(error) = self.rebuild_lost(&lost) {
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
            for record in self.store.all_records()? {
                if let Some(names) = lost.get_mut(&record.object) {
                    names.insert(record.name);
                }
            }
        }
        Ok(lost)
    }

    /// Runs the derivations that gave the lost objects, where the recipes still have them unchanged.
    fn rebuild_lost(&self, lost: &Lost) -> Result<()> {
        let mut names = Vec::new();
        for (hash, known_as) in lost {
            if !self.store.has(hash)? {
                names.extend(known_as.iter().cloned());
            }
        }
        if names.is_empty() {
            return Ok(());
        }
        let recipes = self.recipes()?;
        names.retain(|name| recipes.graph(slice::from_ref(name), self.store, self.watch).is_ok());
        if names.is_empty() {
            return Ok(());
        }
        let (graph, mut steps) = recipes.graph(&names, self.store, self.watch)?;
        let realiser = Realiser { keep_going: true, ..self.realiser() };
        let predicted = super::dry_run::run(&realiser, &graph, &steps, self.watch)?;
        steps.retain(|&step| predicted.hash(step).is_some_and(|hash| lost.contains_key(&hash)));
        self.attempt(&realiser, &graph, &steps).map(drop)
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
