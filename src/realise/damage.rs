//! Keeping objects that were edited or damaged in the store out of a run's results.
//!
//! Inputs are checked before a derivation runs, and targets after the run. An object that fails is set aside, so it is
//! made again like any absent object. A record that it tainted is passed over, so that derivation runs again too.

use super::fallbacks::Realiser;
use super::plan::{Plan, State};
use super::run::{Outcome, StepState};
use super::{Result, Session};
use crate::builder::Job;
use crate::derivation::{Action, Graph, Step};
use crate::store::Object;
use crate::tree::Hash;
use crate::watch::Watch;

/// Checking this many entries costs too little to slow a run that has nothing to do.
const SMALL: u64 = 64;

pub fn is_small(objects: &[Object]) -> bool {
    objects.iter().map(|object| object.totals.entries + 1).sum::<u64>() <= SMALL
}

impl Realiser<'_> {
    /// Checks the objects that a job reads, and returns false if one must be made again first.
    pub fn check_inputs(&self, job: &Job, watch: &Watch) -> Result<bool> {
        let inputs = job.hashes(|_| true);
        if matches!(job.action, Action::Build(_) | Action::Merge(_)) {
            return Ok(self.store.check_closure(&inputs, watch)?);
        }
        let mut objects = Vec::new();
        for hash in &inputs {
            objects.extend(self.store.object(hash)?);
        }
        Ok(objects.len() == inputs.len() && self.store.check(&objects, watch)?)
    }

    /// Has the store work out which of a step's records are tainted. This comes before they are looked up.
    pub fn find_tainted(&self, graph: &Graph, plan: &Plan, step: Step, watch: &Watch) -> Result<()> {
        let Some(key) = plan.key(step) else { return Ok(()) };
        let inputs = graph[step].inputs.iter().filter_map(|input| plan.hash(input.step));
        Ok(self.store.find_tainted(&key, inputs, watch)?)
    }

    /// Takes back what the plan accepted before some damage was found.
    pub fn rewind_damaged(&self, graph: &Graph, plan: &mut Plan, watch: &Watch) -> Result<()> {
        for step in graph.steps() {
            let Some(record) = plan.record(step).cloned() else { continue };
            self.find_tainted(graph, plan, step, watch)?;
            let object = [record.object];
            if self.store.is_tainted(&record) {
                plan.drop_record(step);
            } else if plan.state(step) == State::Present
                && (!self.store.is_ready(&object)? || self.store.closure(&object)?.is_none())
            {
                plan.drop_object(step);
            }
        }
        Ok(())
    }
}

impl Session<'_> {
    /// Checks the closures of a run's targets, and returns false if the run must be repeated.
    pub(super) fn check_targets(&self, steps: &[Step], outcome: &Outcome) -> Result<bool> {
        let hashes: Vec<_> = steps.iter().filter_map(|&step| outcome.hash(step)).collect();
        self.check_closure(&hashes, outcome.results.iter().all(|result| !did_work(result.state)))
    }

    pub(super) fn check_closure(&self, hashes: &[Hash], is_idle: bool) -> Result<bool> {
        let Some(closure) = self.store.closure(hashes)? else { return Ok(false) };
        if self.skips_large_idle_checks && is_idle && !is_small(&closure) {
            return Ok(true);
        }
        let taints = self.store.taint_count()?;
        let is_usable = self.store.check(&closure, self.watch)?;
        Ok(is_usable && self.store.taint_count()? == taints)
    }
}

fn did_work(state: StepState) -> bool {
    matches!(state, StepState::Built | StepState::Substituted)
}

/// Adds the work of an earlier run to the outcome of the run that repeated it.
pub fn with_earlier_work(mut outcome: Outcome, earlier: Outcome) -> Outcome {
    for (result, earlier) in outcome.results.iter_mut().zip(earlier.results) {
        if did_work(earlier.state) && !did_work(result.state) && result.object == earlier.object {
            *result = earlier;
        }
    }
    outcome
}
