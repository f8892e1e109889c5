//! Starting builds on this machine, where they share job slots, memory and disk.

use std::collections::HashMap;
use std::time::Duration;

use super::budget::{Budget, Grant};
use super::workers::KeyLock;
use super::{Lane, Scheduler};
use crate::builder::{Need, Share};
use crate::derivation::{Action, Hints, Step};
use crate::limit::show_size;
use crate::realise::Result;
use crate::realise::plan::Task;
use crate::sandbox::{Held, Slots};

/// The scheduler looks this far down the queue for builds that fit.
const MAX_CANDIDATES: usize = 256;

pub struct LocalBuilds {
    budget: Budget,
    slots: Slots,
    memory: u64,
    /// These builds ran out of memory, and get this many jobs on their second try.
    retries: HashMap<Step, usize>,
}

impl LocalBuilds {
    pub fn new(jobs: usize, memory: u64, disk: u64) -> Self {
        Self { budget: Budget::new(jobs, memory, disk), slots: Slots::new(jobs), memory, retries: HashMap::new() }
    }

    /// Returns `None` if a running build has borrowed the slots in the meantime.
    fn reserve(&mut self, grant: Grant) -> Option<Reservation> {
        let slots = self.slots.try_take(grant.slots())?;
        self.budget.start(grant);
        let share = Share { jobs: grant.jobs, pool: grant.pooled.then(|| self.slots.clone()), shuffle: false };
        Some(Reservation { share, grant, _slots: slots })
    }
}

/// A reservation is what one running build holds of the machine.
pub struct Reservation {
    pub share: Share,
    grant: Grant,
    _slots: Held,
}

impl Scheduler<'_, '_> {
    pub(super) fn start_local_builds(&mut self) -> Result<()> {
        let Some(mut local) = self.local_builds.take() else { return Ok(()) };
        let started = self.admit(&mut local);
        self.local_builds = Some(local);
        started
    }

    fn admit(&mut self, local: &mut LocalBuilds) -> Result<()> {
        // `Slots::free` withdraws idle jobserver tokens, and ninja is slow to take them again. Call it only when a
        // build is waiting.
        let free = if self.queues[Lane::Builds as usize].is_empty() { 0 } else { local.slots.free() };
        if free == 0 {
            return Ok(());
        }
        let mut waiting = self.dequeue(Lane::Builds, MAX_CANDIDATES);
        'plan: loop {
            let needs: Vec<_> = waiting.iter().map(|(task, _)| self.need(local, task.step)).collect();
            let (grants, first_without_room) = local.budget.admit(&needs, free);
            // The key locks come before the slots, so a build that waits for another process keeps none idle.
            let mut admitted = HashMap::new();
            for (position, grant) in grants {
                let task = waiting[position].0;
                let Some(lock) = self.realiser.store.try_lock_key(&task.key)? else {
                    waiting.remove(position);
                    self.start_task(task, Lane::Builds, None, KeyLock::HeldElsewhere);
                    continue 'plan;
                };
                admitted.insert(position, (grant, lock));
            }
            for (position, (task, rank)) in waiting.into_iter().enumerate() {
                if let Some((grant, lock)) = admitted.remove(&position)
                    && let Some(reservation) = local.reserve(grant)
                {
                    self.warn_if_too_large(task.step, needs[position].memory(1), local.memory);
                    self.start_task(task, Lane::Builds, Some(reservation), KeyLock::Held(lock));
                } else {
                    // The first build without room moves to the head of the queue, so later ones cannot starve it.
                    let rank = if first_without_room == Some(position) { Duration::MAX } else { rank };
                    self.queues[Lane::Builds as usize].push(task, rank);
                }
            }
            return Ok(());
        }
    }

    fn need(&self, local: &LocalBuilds, step: Step) -> Need {
        let derivation = &self.graph[step];
        let hints = if let Action::Build(build) = &derivation.action { build.hints } else { Hints::default() };
        let last_peak = self.costs.get(&derivation.name).map(|cost| cost.peak_memory);
        Need { retry: local.retries.get(&step).copied(), ..Need::new(hints, last_peak) }
    }

    fn warn_if_too_large(&self, step: Step, needed: u64, budget: u64) {
        if needed > budget {
            self.watch.warn(format!(
                "`{}` needs {} of memory and the budget is {}, so it runs alone",
                self.graph[step].name,
                show_size(needed),
                show_size(budget)
            ));
        }
    }

    /// Gives back what a build held, and returns its job count.
    pub(super) fn release(&mut self, reservation: Reservation) -> usize {
        if let Some(local) = &mut self.local_builds {
            local.budget.end(&reservation.grant);
        }
        reservation.grant.jobs
    }

    /// Queues a build that ran out of memory again, with half its jobs. Returns false if it has had its second try.
    pub(super) fn retry_alone(&mut self, task: &Task, jobs: usize) -> bool {
        let Some(local) = self.local_builds.as_mut().filter(|local| !local.retries.contains_key(&task.step)) else {
            return false;
        };
        let name = &self.graph[task.step].name;
        let jobs = jobs.div_ceil(2);
        self.watch.warn(format!("`{name}` ran out of memory, and is tried once more, alone, with `$jobs` = {jobs}"));
        local.retries.insert(task.step, jobs);
        self.queues[Lane::Builds as usize].push(*task, Duration::MAX);
        true
    }
}
