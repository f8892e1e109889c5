//! The plan: it issues tasks and is told how they ended. It does no I/O and reads no clock.
//!
//! Two things can be asked of a step. Every step that the targets reach must be *known*, which a record is enough
//! for, since its dependants' keys need its hash. Only the targets, and the inputs of what has to run, are *wanted*:
//! their objects must be present. So a record is provisional, and when a wanted step comes out as another object,
//! all that was derived from the old one is rewound.

use std::mem;
use std::time::Duration;

use crate::derivation::{Graph, Role, Step};
use crate::store::Record;
use crate::tree::Hash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// The task is to find a record.
    LookUp,
    /// The task is to find the object without running anything.
    Obtain,
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub step: Step,
    pub work: Work,
    pub key: Hash,
}

#[derive(Debug)]
pub enum Report {
    Miss,
    Known(Record),
    Present(Record),
    /// A dry run does not run the step, so its object cannot be told.
    Unknown,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// No target reaches it.
    #[default]
    Unreached,
    /// It waits for its inputs to be known.
    Waiting,
    Doing(Work),
    /// It has a record, and nobody wants its object.
    Known,
    /// It has to run, and waits for its inputs to be present.
    NeedsInputs,
    Present,
    /// It would run, and a dry run cannot tell what it would give.
    Unknown,
    Failed,
}

#[derive(Default)]
struct Node {
    state: State,
    key: Option<Hash>,
    record: Option<Record>,
    wanted: bool,
    /// A task for this step is unanswered. The step may have been rewound since it was issued.
    busy: bool,
    unknown_inputs: usize,
    absent_inputs: usize,
    dependants: Vec<Step>,
    rank: Duration,
}

pub struct Plan<'a> {
    graph: &'a Graph,
    nodes: Vec<Node>,
    /// These steps may be able to advance.
    dirty: Vec<Step>,
    tasks: Vec<Task>,
}

impl<'a> Plan<'a> {
    pub fn new(graph: &'a Graph, targets: &[Step], duration: impl Fn(Step) -> Duration) -> Self {
        let mut nodes: Vec<_> = graph.steps().map(|_| Node::default()).collect();
        let reached = graph.reach(targets, |_| true);
        for &step in reached.iter().rev() {
            let inputs = &graph[step].inputs;
            let node = &mut nodes[step.index()];
            node.state = State::Waiting;
            node.unknown_inputs = inputs.len();
            node.absent_inputs = inputs.len();
            node.rank += duration(step);
            let rank = node.rank;
            for input in inputs {
                let input = &mut nodes[input.step.index()];
                input.dependants.push(step);
                input.rank = input.rank.max(rank);
            }
        }
        for target in targets {
            nodes[target.index()].wanted = true;
        }
        let mut plan = Self { graph, nodes, dirty: reached, tasks: Vec::new() };
        plan.advance();
        plan
    }

    pub fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Returns the tasks that were issued since the last call. Each must be answered by one `report`.
    pub fn take_tasks(&mut self) -> Vec<Task> {
        mem::take(&mut self.tasks)
    }

    /// Returns false once the task's step has been rewound. Its report is then ignored.
    pub fn is_current(&self, task: &Task) -> bool {
        self.state(task.step) == State::Doing(task.work)
    }

    pub fn report(&mut self, task: &Task, report: Report) {
        let step = task.step;
        self.nodes[step.index()].busy = false;
        if self.is_current(task) {
            match report {
                Report::Miss => self.need_inputs(step),
                Report::Known(record) => self.complete(step, State::Known, record),
                Report::Present(record) => self.complete(step, State::Present, record),
                Report::Unknown => self.set_state(step, State::Unknown),
                Report::Failed => self.set_state(step, State::Failed),
            }
        }
        self.dirty.push(step);
        self.advance();
    }

    /// Takes back a step's record, which rewinds the step and every step that depends on it.
    pub fn drop_record(&mut self, step: Step) {
        self.set_record(step, None);
        self.set_state(step, State::Waiting);
        self.dirty.push(step);
        self.advance();
    }

    /// Takes back that a step's closure is present, so that it is obtained again.
    pub fn drop_object(&mut self, step: Step) {
        self.set_state(step, State::Known);
        self.dirty.push(step);
        self.advance();
    }

    /// Lets a dry run go on, by assuming that every step whose inputs are still unknown will run.
    pub fn assume_no_cutoff(&mut self) {
        for step in self.graph.steps() {
            if self.state(step) == State::Waiting {
                self.want_inputs(step);
            }
        }
        self.advance();
    }

    pub fn state(&self, step: Step) -> State {
        self.nodes[step.index()].state
    }

    pub fn key(&self, step: Step) -> Option<Hash> {
        self.nodes[step.index()].key
    }

    pub fn record(&self, step: Step) -> Option<&Record> {
        self.nodes[step.index()].record.as_ref()
    }

    pub fn hash(&self, step: Step) -> Option<Hash> {
        self.record(step).map(|record| record.object)
    }

    /// Returns the step and those of its run-time dependencies that pulling it would bring along.
    pub fn absent_references(&self, step: Step, is_stored: impl Fn(&Hash) -> bool) -> Vec<Step> {
        let is_absent = |other| other == step || self.hash(other).is_some_and(|hash| !is_stored(&hash));
        self.graph.explore(step, |role| *role == Role::Runtime, is_absent)
    }

    /// Returns the length of the longest chain from the start of this step to a target.
    pub fn rank(&self, step: Step) -> Duration {
        self.nodes[step.index()].rank
    }

    fn advance(&mut self) {
        while let Some(step) = self.dirty.pop() {
            let node = &self.nodes[step.index()];
            match node.state {
                State::Waiting if node.unknown_inputs == 0 && !node.busy => {
                    let shape = self.graph[step].shape(|input| self.hash(input));
                    self.nodes[step.index()].key = shape.map(|shape| shape.key());
                    self.issue(step, Work::LookUp);
                }
                State::Waiting => {}
                _ if node.unknown_inputs > 0 => {
                    self.nodes[step.index()].key = None;
                    self.set_record(step, None);
                    self.set_state(step, State::Waiting);
                }
                State::Known if node.wanted => self.issue(step, Work::Obtain),
                State::NeedsInputs if node.absent_inputs == 0 => self.issue(step, Work::Run),
                _ => {}
            }
        }
    }

    /// A step with no key lacks its lock entry, and goes on waiting.
    fn issue(&mut self, step: Step, work: Work) {
        if let Some(key) = self.key(step) {
            self.nodes[step.index()].busy = true;
            self.set_state(step, State::Doing(work));
            self.tasks.push(Task { step, work, key });
        }
    }

    fn need_inputs(&mut self, step: Step) {
        self.set_state(step, State::NeedsInputs);
        self.want_inputs(step);
    }

    fn want_inputs(&mut self, step: Step) {
        for input in &self.graph[step].inputs {
            if !mem::replace(&mut self.nodes[input.step.index()].wanted, true) {
                self.dirty.push(input.step);
            }
        }
    }

    fn complete(&mut self, step: Step, state: State, record: Record) {
        if self.hash(step).is_some_and(|expected| expected != record.object) {
            // The step is made unknown for a moment, which rewinds every step that depends on it.
            self.set_record(step, None);
            self.advance();
        }
        self.set_record(step, Some(record));
        self.set_state(step, state);
    }

    fn set_record(&mut self, step: Step, record: Option<Record>) {
        let is_known = record.is_some();
        if mem::replace(&mut self.nodes[step.index()].record, record).is_some() != is_known {
            self.count_for_dependants(step, is_known, |node| &mut node.unknown_inputs);
        }
    }

    fn set_state(&mut self, step: Step, state: State) {
        let is_present = state == State::Present;
        if (mem::replace(&mut self.nodes[step.index()].state, state) == State::Present) != is_present {
            self.count_for_dependants(step, is_present, |node| &mut node.absent_inputs);
        }
    }

    fn count_for_dependants(&mut self, step: Step, gained: bool, lacking: fn(&mut Node) -> &mut usize) {
        let dependants = mem::take(&mut self.nodes[step.index()].dependants);
        for &dependant in &dependants {
            let count = lacking(&mut self.nodes[dependant.index()]);
            *count = if gained { *count - 1 } else { *count + 1 };
        }
        self.dirty.extend(&dependants);
        self.nodes[step.index()].dependants = dependants;
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
