//! Which waiting builds start now, and with how many jobs. The budget does no I/O.

use crate::builder::Need;
use crate::derivation::Jobserver;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// The script sees this as `$jobs`.
    pub jobs: usize,
    /// A pooled build holds one slot and borrows the rest through a jobserver. Any other holds `jobs` slots.
    pub pooled: bool,
    load: Load,
    /// The build was backfilled: it started ahead of a larger one that is still waiting for room.
    backfilled: bool,
}

impl Grant {
    pub fn slots(&self) -> usize {
        if self.pooled { 1 } else { self.jobs }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Load {
    memory: u64,
    scratch: u64,
}

impl std::ops::Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { memory: self.memory + other.memory, scratch: self.scratch + other.scratch }
    }
}

pub struct Budget {
    slots: usize,
    total: Load,
    running: Vec<Grant>,
}

impl Budget {
    pub fn new(slots: usize, memory: u64, scratch: u64) -> Self {
        // The upper bound keeps sums from overflowing. The lower one lets a build that takes everything run alone.
        let bounded = |bytes: u64| bytes.clamp(1, 1 << 52);
        Self { slots, total: Load { memory: bounded(memory), scratch: bounded(scratch) }, running: Vec::new() }
    }

    /// A load never exceeds the budget, so every build can start on an idle machine. It is never zero, so nothing
    /// starts beside a build that takes the whole budget.
    fn load(&self, need: &Need, jobs: usize) -> Load {
        let memory = if need.retry.is_some() { u64::MAX } else { need.memory(jobs) };
        let scratch = need.hints.scratch.unwrap_or(0);
        Load { memory: memory.clamp(1, self.total.memory), scratch: scratch.min(self.total.scratch) }
    }

    fn fits(&self, load: Load) -> bool {
        load.memory <= self.total.memory && load.scratch <= self.total.scratch
    }

    /// Returns grants for some of `waiting`, by position, and the position of the first build that found no room.
    ///
    /// Later builds may start ahead of that one if they leave room for it, so it waits only for builds that ran before.
    pub fn admit(&self, waiting: &[Need], free_slots: usize) -> (Vec<(usize, Grant)>, Option<usize>) {
        let sum = |only_backfilled: bool| {
            let grants = self.running.iter().filter(|grant| grant.backfilled || !only_backfilled);
            grants.fold(Load::default(), |sum, grant| sum + grant.load)
        };
        let mut used = sum(false);
        // This is the load once the first waiting build runs beside the backfilled ones.
        let mut beside_first = sum(true);
        let mut admitted = Vec::new();
        let mut first = None;
        for (position, need) in waiting.iter().enumerate() {
            if admitted.len() == free_slots {
                break;
            }
            let load = self.load(need, 1);
            let backfilled = first.is_some();
            if self.fits(used + load) && (!backfilled || self.fits(beside_first + load)) {
                admitted.push((position, Grant { jobs: 1, pooled: false, load, backfilled }));
                used = used + load;
                beside_first = if backfilled { beside_first + load } else { beside_first };
            } else if !backfilled {
                first = Some(position);
                beside_first = beside_first + load;
            }
        }

        let mut slots_left = free_slots;
        let count = admitted.len();
        for (nth, (position, grant)) in admitted.iter_mut().enumerate() {
            let need = &waiting[*position];
            let more = |jobs| need.memory(jobs) - need.memory(1);
            let room = self.total.memory.saturating_sub(used.memory.max(if grant.backfilled {
                beside_first.memory
            } else {
                0
            }));
            let fair = slots_left.div_ceil(count - nth);
            // A jobserver cannot be capped, so a build joins the pool only if it has the memory for every slot.
            grant.pooled = need.hints.jobserver != Jobserver::None && need.retry.is_none() && more(self.slots) <= room;
            grant.jobs = match need.retry {
                Some(most) => fair.min(most),
                None if grant.pooled => self.slots,
                None => (1..=fair).rfind(|&jobs| more(jobs) <= room).unwrap_or(1),
            };
            let extra = if need.retry.is_some() { 0 } else { more(grant.jobs) };
            grant.load.memory += extra;
            used.memory += extra;
            beside_first.memory += if grant.backfilled { extra } else { 0 };
            slots_left -= fair.min(grant.jobs);
        }
        (admitted, first)
    }

    pub fn start(&mut self, grant: Grant) {
        self.running.push(grant);
    }

    pub fn end(&mut self, grant: &Grant) {
        if let Some(position) = self.running.iter().position(|running| running == grant) {
            self.running.swap_remove(position);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::derivation::Hints;

    fn need(memory: u64) -> Need {
        Need::new(Hints { memory: Some(memory), ..Hints::default() }, None)
    }

    /// Starts what is admitted, and returns its positions and job counts.
    fn start(budget: &mut Budget, waiting: &[Need]) -> Vec<(usize, usize)> {
        let free = budget.slots - budget.running.iter().map(Grant::slots).sum::<usize>();
        let (admitted, _) = budget.admit(waiting, free);
        for (_, grant) in &admitted {
            budget.start(*grant);
        }
        admitted.into_iter().map(|(position, grant)| (position, grant.jobs)).collect()
    }

    #[test]
    fn slots_are_shared_between_the_builds_that_fit_together() {
        assert_eq!(start(&mut Budget::new(8, 10, 1), &[need(1)]), [(0, 8)]);
        assert_eq!(start(&mut Budget::new(8, 10, 1), &[need(1); 3]), [(0, 3), (1, 3), (2, 2)]);
        assert_eq!(start(&mut Budget::new(2, 10, 1), &[need(1); 3]), [(0, 1), (1, 1)]);
        assert_eq!(start(&mut Budget::new(8, 10, 1), &[need(6); 2]), [(0, 8)]);
    }

    #[test]
    fn small_builds_pass_a_large_one_only_as_far_as_it_will_fit_beside_them() {
        let mut budget = Budget::new(8, 10, 1);
        budget.start(Grant { jobs: 1, load: Load { memory: 4, scratch: 0 }, ..Grant::default() });
        assert_eq!(start(&mut budget, &[need(8), need(3), need(2), need(1)]), [(2, 7)]);
        budget.end(&budget.running[0].clone());
        assert_eq!(start(&mut budget, &[need(8), need(3), need(1)]), [(0, 1)]);
    }

    #[test]
    fn a_build_larger_than_the_budget_runs_alone() {
        assert_eq!(start(&mut Budget::new(4, 10, 1), &[need(50), Need::default()]), [(0, 4)]);
        assert_eq!(start(&mut Budget::new(4, 10, 1), &[Need::default(), need(50), Need::default()]), [(0, 4)]);
        assert_eq!(start(&mut Budget::new(4, 10, 1), &[Need { retry: Some(2), ..need(1) }, need(1)]), [(0, 2)]);
    }

    #[test]
    fn memory_per_job_bounds_the_jobs_even_of_a_jobserver_build() {
        let hints = Hints { memory: Some(1), memory_per_job: Some(3), jobserver: Jobserver::Fds, scratch: None };
        let granted = |memory| Budget::new(8, memory, 1).admit(&[Need::new(hints, Some(99))], 8).0[0].1;
        assert_eq!((granted(10).jobs, granted(10).slots()), (3, 3));
        assert_eq!((granted(25).jobs, granted(25).slots()), (8, 1));
    }

    #[test]
    fn scratch_is_budgeted_too() {
        let need = Need::new(Hints { scratch: Some(60), ..Hints::default() }, None);
        assert_eq!(start(&mut Budget::new(2, 10, 100), &[need; 2]), [(0, 2)]);
    }
}
