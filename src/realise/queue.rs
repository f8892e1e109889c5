//! Tasks that wait for their turn, the longest remaining chain first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::plan::Task;
use crate::derivation::Step;

#[derive(Default)]
pub struct Queue(BTreeMap<(Reverse<Duration>, Step), Task>);

impl Queue {
    /// A step has one task out at a time.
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
