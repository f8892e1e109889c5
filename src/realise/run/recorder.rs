//! The account of a run, kept as it goes and closed into its outcome.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use crate::derivation::{Graph, Step};
use crate::realise::crew::Done;
use crate::realise::plan::{Plan, Report, State};
use crate::realise::schedule::Mode;
use crate::realise::{Failure, Fate, How, Outcome};
use crate::store::{Cost, Store};

pub struct Ledger {
    outcome: Outcome,
    clock: Instant,
    /// The steps whose objects were pulled as others' references.
    along: HashMap<Step, How>,
}

impl Ledger {
    pub fn new(graph: &Graph) -> Self {
        let steps = vec![Fate::default(); graph.steps().len()];
        let outcome = Outcome { steps, started: SystemTime::now(), elapsed: Duration::ZERO, failures: Vec::new() };
        Self { outcome, clock: Instant::now(), along: HashMap::new() }
    }

    /// From the start of the run.
    pub fn now(&self) -> Duration {
        self.clock.elapsed()
    }

    pub fn has_failures(&self) -> bool {
        !self.outcome.failures.is_empty()
    }

    pub fn took(&mut self, step: Step, how: How, span: Range<Duration>) {
        let did_work = matches!(how, How::Built | How::Substituted | How::Failed);
        self.outcome.steps[step.index()].span = did_work.then_some(span);
    }

    pub fn came_along(&mut self, references: Vec<Step>, how: How) {
        self.along.extend(references.into_iter().map(|step| (step, how)));
    }

    /// Returns what the plan is to be told.
    pub fn done(&mut self, step: Step, done: Done) -> Report {
        let fate = &mut self.outcome.steps[step.index()];
        (fate.how, fate.peak_memory, fate.again) = (done.how, done.peak_memory, done.again);
        done.report
    }

    pub fn failed(&mut self, failure: Failure) {
        self.outcome.steps[failure.step.index()].how = How::Failed;
        self.outcome.failures.push(failure);
    }

    pub fn close(mut self, graph: &Graph, plan: &Plan, mode: Mode, store: &Store) -> Outcome {
        let mut costs = Vec::new();
        for (step, fate) in graph.steps().zip(&mut self.outcome.steps) {
            let name = &graph[step].name;
            (fate.key, fate.record) = (plan.key(step), plan.record(step).cloned());
            fate.record.iter_mut().for_each(|record| record.name.clone_from(name));
            let along = self.along.get(&step).copied();
            fate.how = match (plan.state(step), mode) {
                (State::Unreached | State::Known, _) => along.unwrap_or(How::Unneeded),
                (State::Present, _) => along.filter(|_| fate.how == How::Present).unwrap_or(fate.how),
                (State::Failed, _) if matches!(fate.how, How::Failed | How::WouldBuild | How::MayBuild) => fate.how,
                (_, Mode::Real) => How::Blocked,
                (State::Gathering, Mode::Dry) => How::WouldBuild,
                (_, Mode::Dry) => How::MayBuild,
            };
            if let (How::Built, Some(span)) = (fate.how, &fate.span) {
                costs.push((name.as_str(), Cost { duration: span.end - span.start, peak_memory: fate.peak_memory }));
            }
        }
        // Only the next run's guesses depend on these, so a full disk must not hide a build's own failure.
        _ = store.note_costs(&costs);
        self.outcome.elapsed = self.clock.elapsed();
        self.outcome
    }
}
