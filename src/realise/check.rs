//! `--check`: building a second time, to see whether the bytes are the same.

use super::fallbacks::Realiser;
use super::run::Outcome;
use super::{Error, Result, Session};
use crate::builder::command_cache::CommandCache;
use crate::derivation::{Action, Graph, Role, Step};
use crate::executor::Local;
use crate::store::{Object, Record};

pub struct Checked {
    pub builds: usize,
    pub mismatches: Vec<Mismatch>,
    /// These are the records of the graph, which now say what this store has reproduced.
    pub records: Vec<Record>,
}

/// A build that gave two different results.
pub struct Mismatch {
    pub name: String,
    pub first: Object,
    pub second: Object,
}

impl Session<'_> {
    /// Runs the builds among `targets` again, on this machine. A merge stands for all the builds in it.
    ///
    /// With a pusher, every other step of the graph that this store has not made runs too. A reader who requires two
    /// builders needs both signatures on all the records that lead to a result.
    pub fn check(&self, graph: &Graph, targets: &[Step], vary: bool) -> Result<Checked> {
        let mut builds = builds_in(graph, targets);
        if builds.is_empty() {
            return Err(Error::NothingToCheck);
        }
        // A merge holds its builds' files but not their objects, so those may be absent. So may their inputs. If an
        // input came out differently during the second run, the build above it would have nothing to be compared with.
        let mut needed = builds.clone();
        for &step in &builds {
            needed.extend(graph[step].inputs_as(|_| true));
        }
        if self.pusher.is_some() {
            needed = graph.reach(targets, |_| true);
        }
        let realiser = Realiser { pusher: None, ..self.realiser() };
        let first_run = self.attempt(&realiser, graph, &needed)?.into_success()?;
        if self.pusher.is_some() {
            builds.extend(self.made_elsewhere(graph, &needed, &first_run)?);
            builds.sort_unstable();
            builds.dedup();
        }

        let executor = &Local { jobs: self.options.jobs, memory: self.options.memory };
        let commands = &CommandCache::for_second_build();
        let realiser = Realiser { executor, commands, rebuild: builds.iter().copied().collect(), vary, ..realiser };
        let second_run = self.attempt(&realiser, graph, &builds)?.into_success()?;

        let mut mismatches = Vec::new();
        for &step in &builds {
            let first = first_run.object(self.store, step)?;
            if let Some(second) = second_run.rebuilt.get(&step).filter(|second| **second != first.hash) {
                mismatches.push(Mismatch {
                    name: graph[step].name.clone(),
                    first,
                    second: self.store.require(second)?,
                });
            }
        }
        let mut records = Vec::new();
        for first in first_run.records() {
            records.extend(self.store.records(&first.key)?.into_iter().find(|now| now.object == first.object));
        }
        let builds = builds.iter().filter(|&&step| matches!(graph[step].action, Action::Build(_))).count();
        Ok(Checked { builds, mismatches, records })
    }

    /// Returns the steps whose results this store has not made. A file or an archive that is present has matched its
    /// pin, which confirms it as well as another download would.
    fn made_elsewhere(&self, graph: &Graph, steps: &[Step], run: &Outcome) -> Result<Vec<Step>> {
        let mut unconfirmed = Vec::new();
        for &step in steps {
            let Some(record) = run.record(step).filter(|record| !self.store.has_built(record)) else { continue };
            if matches!(graph[step].action, Action::Fetch { .. } | Action::FetchTree { .. }) {
                self.store.add_record(Record { built_here: true, ..record.clone() })?;
            } else {
                unconfirmed.push(step);
            }
        }
        Ok(unconfirmed)
    }
}

fn builds_in(graph: &Graph, targets: &[Step]) -> Vec<Step> {
    let is_build = |step: &Step| matches!(graph[*step].action, Action::Build(_));
    let (mut builds, others): (Vec<_>, Vec<_>) = targets.iter().partition(|step| is_build(step));
    builds.extend(graph.reach(&others, Role::supplies_files).into_iter().filter(is_build));
    builds.sort_unstable();
    builds.dedup();
    builds
}
