//! Collects what happens to each step during a run, and makes the outcome from that.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use super::{Failure, Outcome, StepResult, StepState};
use crate::derivation::{Graph, Step};
use crate::realise::fallbacks::Done;
use crate::realise::plan::{Plan, Report, State};
use crate::store::{Cost, Record, Store};

pub struct Recorder {
    outcome: Outcome,
    clock: Instant,
    /// The objects of these steps were pulled as references of other objects.
    pulled_as_references: HashMap<Step, StepState>,
}

impl Recorder {
    pub fn new(graph: &Graph) -> Self {
        let outcome = Outcome {
            results: vec![StepResult::default(); graph.steps().len()],
            records: Vec::new(),
            rebuilt: HashMap::new(),
            failures: Vec::new(),
            started: SystemTime::now(),
            elapsed: Duration::ZERO,
        };
        Self { outcome, clock: Instant::now(), pulled_as_references: HashMap::new() }
    }

    /// Returns the time since the start of the run.
    pub fn now(&self) -> Duration {
        self.clock.elapsed()
    }

    pub fn has_failures(&self) -> bool {
        !self.outcome.failures.is_empty()
    }

    pub fn took(&mut self, step: Step, state: StepState, span: Range<Duration>) {
        let did_work = matches!(state, StepState::Built | StepState::Substituted | StepState::Failed);
        self.outcome.results[step.index()].span = did_work.then_some(span);
    }

    pub fn pulled_as_references(&mut self, references: Vec<Step>, state: StepState) {
        self.pulled_as_references.extend(references.into_iter().map(|step| (step, state)));
    }

    /// Records a finished task, and returns its report for the plan.
    pub fn done(&mut self, step: Step, done: Done) -> Report {
        let result = &mut self.outcome.results[step.index()];
        result.state = done.state;
        result.peak_memory = done.peak_memory;
        self.outcome.rebuilt.extend(done.rebuilt.map(|object| (step, object)));
        done.report
    }

    pub fn failed(&mut self, failure: Failure) {
        let result = &mut self.outcome.results[failure.step.index()];
        result.state = StepState::Failed;
        result.error = Some(failure.error.to_string());
        self.outcome.failures.push(failure);
    }

    /// Ends a real run, and saves what each step cost for the next run's estimates.
    /// `least_peak` gives the lowest peak of memory that may be saved for a name.
    pub fn finish_run(self, graph: &Graph, plan: &Plan, store: &Store, least_peak: impl Fn(&str) -> u64) -> Outcome {
        let outcome = self.finish(graph, plan, |_| StepState::Blocked);
        let built =
            graph.steps().filter(|&step| outcome[step].state == StepState::Built && outcome[step].span.is_some());
        let cost = |step: Step| Cost {
            duration: outcome[step].duration(),
            peak_memory: outcome[step].peak_memory.max(least_peak(&graph[step].name)),
        };
        // Only estimates depend on the costs, so a full disk must not hide a build's own failure.
        _ = store.note_costs(&Vec::from_iter(built.map(|step| (graph[step].name.as_str(), cost(step)))));
        outcome
    }

    pub fn finish_dry_run(self, graph: &Graph, plan: &Plan) -> Outcome {
        self.finish(graph, plan, |step| match plan.state(step) {
            _ if graph.id(step).is_none() => StepState::Unlocked,
            State::NeedsInputs => StepState::WillRun,
            _ => StepState::MayRun,
        })
    }

    /// `unfinished` gives the state of a step that the plan had not completed when the run ended.
    fn finish(mut self, graph: &Graph, plan: &Plan, unfinished: impl Fn(Step) -> StepState) -> Outcome {
        for (step, result) in graph.steps().zip(&mut self.outcome.results) {
            let pulled = self.pulled_as_references.get(&step).copied();
            result.key = plan.key(step);
            result.object = plan.hash(step);
            result.state = match plan.state(step) {
                State::Unreached | State::Known => pulled.unwrap_or(StepState::Unneeded),
                State::Present if result.state == StepState::Present => pulled.unwrap_or(StepState::Present),
                State::Present | State::Unknown => result.state,
                State::Failed if result.state == StepState::Failed => StepState::Failed,
                _ => unfinished(step),
            };
            // A record may have been made before the derivation was renamed.
            let renamed = |record: &Record| Record { name: graph[step].name.clone(), ..record.clone() };
            self.outcome.records.push(plan.record(step).map(renamed));
        }
        self.outcome.elapsed = self.clock.elapsed();
        self.outcome
    }
}
