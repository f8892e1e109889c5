//! The memory that a build is expected to need.

use crate::derivation::Hints;

#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    pub hints: Hints,
    /// A build that ran out of memory is tried again alone, with at most this many jobs.
    pub retry: Option<usize>,
}

impl Need {
    /// A build that states nothing about its memory is expected to need what it used last time.
    pub fn new(mut hints: Hints, last_peak: Option<u64>) -> Self {
        if hints.memory_per_job.is_none() {
            hints.memory = hints.memory.or(last_peak);
        }
        Self { hints, retry: None }
    }

    pub fn memory(&self, jobs: usize) -> u64 {
        let per_job = self.hints.memory_per_job.unwrap_or(0);
        self.hints.memory.unwrap_or(0).saturating_add(per_job.saturating_mul(jobs as u64))
    }
}
