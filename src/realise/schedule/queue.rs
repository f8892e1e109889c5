//! Tasks that wait for their turn, the longest remaining chain first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::derivation::Step;
use crate::realise::plan::Task;

#[derive(Default)]
pub struct Queue(BTreeMap<(Reverse<Duration>, Step), Task>);

impl Queue {
    /// A step has only one task at a time, so the step and its rank are a unique key.
    pub fn push(&mut self, task: Task, rank: Duration) {
        self.0.insert((Reverse(rank), task.step), task);
    }

    pub fn pop(&mut self) -> Option<(Task, Duration)> {
        self.0.pop_first().map(|((Reverse(rank), _), task)| (task, rank))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
