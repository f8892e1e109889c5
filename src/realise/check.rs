//! `--check`: building a second time, to see whether the bytes are the same.

use super::fallbacks::Realiser;
use super::{Error, Result, Session};
use crate::builder::command_cache::CommandCache;
use crate::derivation::{Action, Graph, Role, Step};
use crate::executor::Local;
use crate::store::Object;

pub struct Checked {
    pub builds: usize,
    pub mismatches: Vec<Mismatch>,
}

/// A build that gave two different results.
pub struct Mismatch {
    pub name: String,
    pub first: Object,
    pub second: Object,
}

impl Session<'_> {
    /// Runs the builds among `targets` again, on this machine. A merge stands for all the builds in it.
    pub fn check(&self, graph: &Graph, targets: &[Step], vary: bool) -> Result<Checked> {
        let builds = builds_in(graph, targets);
        if builds.is_empty() {
            return Err(Error::NothingToCheck);
        }
        // A merge holds its builds' files but not their objects, so those may be absent. So may their inputs. If an
        // input came out differently during the second run, the build above it would have nothing to be compared with.
        let mut needed = builds.clone();
        for &step in &builds {
            needed.extend(graph[step].inputs_as(|_| true));
        }
        let realiser = Realiser { pusher: None, ..self.realiser() };
        let first_run = self.attempt(&realiser, graph, &needed)?.into_success()?;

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
        Ok(Checked { builds: builds.len(), mismatches })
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
