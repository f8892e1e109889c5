//! The plan: it hands out work and is told what ended. No I/O, no clock.
//!
//! Two things can be asked of a step. Every step that the targets reach must be *known*, which a record is enough
//! for, since its dependants' keys need its hash. Only the targets, and the inputs of what has to run, are *wanted*:
//! their objects must be present. So a record is provisional, and when a wanted step comes out as another object,
//! all that was derived from the old one is rewound.

use std::mem;
use std::time::Duration;

use crate::derivation::{Graph, Step};
use crate::store::Record;
use crate::tree::Hash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Find a record.
    LookUp,
    /// Find the object without running anything.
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
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// No target reaches it.
    #[default]
    Unreached,
    /// For its inputs to be known.
    Waiting,
    Doing(Work),
    /// It has a record, and nobody wants its object.
    Known,
    /// It has to run, and waits for its inputs to be present.
    Gathering,
    Present,
    Failed,
}

#[derive(Default)]
struct Node {
    state: State,
    key: Option<Hash>,
    record: Option<Record>,
    wanted: bool,
    /// A task is out. It may be for a key that has since been rewound.
    busy: bool,
    unknown_inputs: usize,
    absent_inputs: usize,
    dependants: Vec<Step>,
    rank: Duration,
}

pub struct Plan<'a> {
    graph: &'a Graph,
    nodes: Vec<Node>,
    /// The steps that may be able to move on.
    stirred: Vec<Step>,
    tasks: Vec<Task>,
}

impl<'a> Plan<'a> {
    pub fn new(graph: &'a Graph, targets: &[Step], duration: impl Fn(Step) -> Duration) -> Self {
        let mut nodes: Vec<_> = graph.steps().map(|_| Node::default()).collect();
        let reached = graph.reach(targets, |_| true);
        for &step in reached.iter().rev() {
            let (node, inputs) = (&mut nodes[step.index()], &graph[step].inputs);
            (node.state, node.unknown_inputs, node.absent_inputs) = (State::Waiting, inputs.len(), inputs.len());
            node.rank += duration(step);
            let rank = node.rank;
            for input in inputs {
                let input = &mut nodes[input.step.index()];
                input.dependants.push(step);
                input.rank = input.rank.max(rank);
            }
        }
        targets.iter().for_each(|target| nodes[target.index()].wanted = true);
        let mut plan = Self { graph, nodes, stirred: reached, tasks: Vec::new() };
        plan.settle();
        plan
    }

    /// The tasks that have come up since the last call. Each must be answered by one `report`.
    pub fn take_tasks(&mut self) -> Vec<Task> {
        mem::take(&mut self.tasks)
    }

    /// False once the task's step has been rewound. Whatever is reported of it then is ignored.
    pub fn is_current(&self, task: &Task) -> bool {
        self.state(task.step) == State::Doing(task.work)
    }

    pub fn report(&mut self, task: &Task, report: Report) {
        let step = task.step;
        self.nodes[step.index()].busy = false;
        if self.is_current(task) {
            match report {
                Report::Miss => self.gather(step),
                Report::Known(record) => self.conclude(step, State::Known, record),
                Report::Present(record) => self.conclude(step, State::Present, record),
                Report::Failed => self.enter(step, State::Failed),
            }
        }
        self.stirred.push(step);
        self.settle();
    }

    /// For a dry run that can get no further: supposes that early cutoff spares nothing.
    pub fn suppose_all_runs(&mut self) {
        for step in self.graph.steps() {
            if self.state(step) == State::Waiting {
                self.want_inputs(step);
            }
        }
        self.settle();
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

    /// The length of the longest chain from the start of this step to a target.
    pub fn rank(&self, step: Step) -> Duration {
        self.nodes[step.index()].rank
    }

    fn settle(&mut self) {
        while let Some(step) = self.stirred.pop() {
            let node = &self.nodes[step.index()];
            match node.state {
                State::Waiting if node.unknown_inputs == 0 && !node.busy => {
                    let shape = self.graph[step].shape(|input| self.hash(input));
                    self.nodes[step.index()].key = shape.map(|shape| shape.key());
                    self.hand_out(step, Work::LookUp);
                }
                State::Waiting => {}
                _ if node.unknown_inputs > 0 => {
                    self.nodes[step.index()].key = None;
                    self.set_record(step, None);
                    self.enter(step, State::Waiting);
                }
                State::Known if node.wanted => self.hand_out(step, Work::Obtain),
                State::Gathering if node.absent_inputs == 0 => self.hand_out(step, Work::Run),
                _ => {}
            }
        }
    }

    /// A step with no key lacks its lock entry, and goes on waiting.
    fn hand_out(&mut self, step: Step, work: Work) {
        if let Some(key) = self.key(step) {
            self.nodes[step.index()].busy = true;
            self.enter(step, State::Doing(work));
            self.tasks.push(Task { step, work, key });
        }
    }

    fn gather(&mut self, step: Step) {
        self.enter(step, State::Gathering);
        self.want_inputs(step);
    }

    fn want_inputs(&mut self, step: Step) {
        for input in &self.graph[step].inputs {
            if !mem::replace(&mut self.nodes[input.step.index()].wanted, true) {
                self.stirred.push(input.step);
            }
        }
    }

    fn conclude(&mut self, step: Step, state: State, record: Record) {
        if self.hash(step).is_some_and(|supposed| supposed != record.object) {
            // While it is unknown for a moment, all that follows it goes back to waiting.
            self.set_record(step, None);
            self.settle();
        }
        self.set_record(step, Some(record));
        self.enter(step, state);
    }

    fn set_record(&mut self, step: Step, record: Option<Record>) {
        let is_known = record.is_some();
        if mem::replace(&mut self.nodes[step.index()].record, record).is_some() != is_known {
            self.count_for_dependants(step, is_known, |node| &mut node.unknown_inputs);
        }
    }

    fn enter(&mut self, step: Step, state: State) {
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
        self.stirred.extend(&dependants);
        self.nodes[step.index()].dependants = dependants;
    }
}

#[cfg(test)]
mod tests;
