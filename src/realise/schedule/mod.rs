//! The scheduler: gives the plan's tasks to worker threads as there is room, and tells the plan what ended.

mod budget;
mod estimate;
mod local_builds;
pub(super) mod queue;
mod workers;

use std::collections::{HashMap, HashSet};
use std::thread;
use std::time::{Duration, Instant};

use super::fallbacks::{Done, Realiser};
use super::plan::{Plan, Report, State, Task, Work};
use super::run::{Failure, Outcome, Recorder, StepState};
use super::{Activity, Error, Event, Result};
use crate::builder::{Job, Share};
use crate::derivation::{Action, Graph, Step};
use crate::executor::Capacity;
use crate::store::Cost;
use crate::tree::Hash;
use crate::watch::{TICK, Watch};
use local_builds::{LocalBuilds, Reservation};
use queue::Queue;
use workers::{KeyLock, WorkItem, Workers};

/// This many records are looked up in the caches at once.
pub const MAX_LOOKUPS: usize = 16;
const MAX_DOWNLOADS: usize = 8;

/// Each lane has its own queue and its own limit, so downloads and builds overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    LookUps,
    Downloads,
    /// This lane unpacks, patches and merges.
    Trees,
    Builds,
}

/// A task that a worker has.
struct RunningTask {
    lane: Lane,
    since: Duration,
    /// A build on this machine holds job slots and memory.
    reservation: Option<Reservation>,
    /// A pull brings the objects of these steps with it.
    references: Vec<Step>,
}

struct Scheduler<'scope, 'env> {
    realiser: &'env Realiser<'env>,
    graph: &'env Graph,
    watch: &'env Watch,
    on_event: &'scope dyn Fn(Event),
    plan: Plan<'env>,
    costs: HashMap<String, Cost>,
    /// The queues are indexed by [`Lane`].
    queues: [Queue; 4],
    running: HashMap<Step, RunningTask>,
    workers: Workers<'scope, 'env>,
    /// This is `None` if the executor runs builds elsewhere.
    local_builds: Option<LocalBuilds>,
    probe: Probe,
    /// These records have been given to the pusher.
    pushed: HashSet<(Step, Option<Hash>)>,
    /// The store knew this many findings of damage when the plan was last compared with them.
    taint_count: usize,
    recorder: Recorder,
}

/// The executor is probed once, just before the first download or build starts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Probe {
    NotNeeded,
    Due,
    Done,
}

/// Makes the closures of `targets` present. A step that fails is in the outcome, and an error here is the run's own.
pub fn run(
    realiser: &Realiser,
    graph: &Graph,
    targets: &[Step],
    watch: &Watch,
    on_event: &dyn Fn(Event),
) -> Result<Outcome> {
    let store = realiser.store;
    let costs = store.costs()?;
    let local_builds = match realiser.executor.capacity() {
        Capacity::Budget { jobs, memory } => Some(LocalBuilds::new(jobs, memory, store.free_space()?)),
        Capacity::Builds(_) => None,
    };
    thread::scope(|scope| {
        let mut scheduler = Scheduler {
            realiser,
            graph,
            watch,
            on_event,
            plan: Plan::new(graph, targets, |step| estimate::duration(&graph[step], &costs)),
            costs,
            queues: Default::default(),
            running: HashMap::new(),
            workers: Workers::new(scope, realiser),
            local_builds,
            probe: Probe::NotNeeded,
            pushed: HashSet::new(),
            taint_count: store.taint_count()?,
            recorder: Recorder::new(graph),
        };
        scheduler.drive()?;
        // A replayed command takes no memory, and the next build may have to run it.
        let counts = realiser.commands.counts();
        let least_peak = |name: &str| {
            let has_replayed = counts.get(name).is_some_and(|counts| counts.replayed > 0);
            scheduler.costs.get(name).filter(|_| has_replayed).map_or(0, |cost| cost.peak_memory)
        };
        Ok(scheduler.recorder.finish_run(graph, &scheduler.plan, store, least_peak))
    })
}

impl Scheduler<'_, '_> {
    fn drive(&mut self) -> Result<()> {
        // A tick visits every step, so a large graph gets fewer ticks.
        let period = TICK * (1 + (self.graph.steps().len() / 10_000) as u32);
        let mut ticked = Instant::now();
        let mut is_aborted = false;
        loop {
            if !is_aborted
                && self.may_start_tasks()
                && let Err(error) = self.dispatch()
            {
                if self.running.is_empty() {
                    return Err(error);
                }
                // The running builds may take hours and are allowed to finish, so the error is shown now.
                (self.on_event)(Event::Error(&error));
                is_aborted = true;
            }
            if self.running.is_empty() {
                return if is_aborted { Err(Error::Reported) } else { Ok(()) };
            }
            // The wait has a timeout because running builds return jobserver tokens without notice.
            for (task, done) in self.workers.results(TICK) {
                self.finish_task(&task, done);
            }
            if ticked.elapsed() >= period {
                ticked = Instant::now();
                self.tick();
            }
        }
    }

    /// After a failure no task starts, but the running ones finish so that no work is lost.
    fn may_start_tasks(&self) -> bool {
        self.watch.check().is_ok() && (!self.recorder.has_failures() || self.realiser.keep_going)
    }

    /// Starts every task that has room.
    fn dispatch(&mut self) -> Result<()> {
        loop {
            self.queue_new_tasks()?;
            if !self.may_start_tasks() {
                return Ok(());
            }
            self.probe_executor()?;
            self.fill_lane(Lane::LookUps, MAX_LOOKUPS);
            self.fill_lane(Lane::Downloads, MAX_DOWNLOADS);
            self.fill_lane(Lane::Trees, self.realiser.jobs);
            match self.realiser.executor.capacity() {
                Capacity::Budget { .. } => self.start_local_builds()?,
                Capacity::Builds(limit) => self.fill_lane(Lane::Builds, limit),
            }
            // Dropping a rewound task from a queue can make the plan issue new ones.
            if !self.plan.has_tasks() {
                return Ok(());
            }
        }
    }

    /// Takes the plan's tasks until it has no more, and queues those that the store cannot answer at once.
    fn queue_new_tasks(&mut self) -> Result<()> {
        while self.plan.has_tasks() {
            let tasks = self.plan.take_tasks();
            let stored = self.realiser.store.records_of(&Vec::from_iter(tasks.iter().map(|task| task.key)))?;
            for (task, stored) in tasks.into_iter().zip(stored) {
                if task.work == Work::LookUp {
                    self.realiser.find_tainted(self.graph, &self.plan, task.step, self.watch)?;
                }
                let action = &self.graph[task.step].action;
                match self.realiser.answer_from_store(&task, action, self.plan.record(task.step), stored) {
                    Ok(Some(done)) => self.record(&task, Ok(done)),
                    Ok(None) => self.enqueue(task),
                    Err(error) => self.record(&task, Err(error)),
                }
            }
        }
        Ok(())
    }

    fn enqueue(&mut self, task: Task) {
        let lane = match (task.work, &self.graph[task.step].action) {
            (Work::LookUp, _) => Lane::LookUps,
            (Work::Obtain, _) => Lane::Downloads,
            (Work::Run, Action::Build(_)) => Lane::Builds,
            (Work::Run, action) if action.is_download() => Lane::Downloads,
            (Work::Run, _) => Lane::Trees,
        };
        if self.probe == Probe::NotNeeded && task.work == Work::Run && lane != Lane::Trees {
            self.probe = Probe::Due;
        }
        self.queues[lane as usize].push(task, self.plan.rank(task.step));
    }

    /// Fails if a build is likely to follow and could not run.
    fn probe_executor(&mut self) -> Result<()> {
        if self.probe != Probe::Due {
            return Ok(());
        }
        self.probe = Probe::Done;
        let may_build = |step: Step| {
            let action = &self.graph[step].action;
            (action.is_test() || action.is_build() && !self.realiser.no_build)
                && matches!(self.plan.state(step), State::Waiting | State::NeedsInputs | State::Doing(Work::Run))
        };
        if self.graph.steps().any(may_build) {
            self.realiser.executor.probe(self.realiser.store, self.watch)?;
        }
        Ok(())
    }

    fn fill_lane(&mut self, lane: Lane, limit: usize) {
        let room = limit - self.running.values().filter(|running| running.lane == lane).count();
        for (task, _) in self.dequeue(lane, room) {
            self.start_task(task, lane, None, KeyLock::NotTaken);
        }
    }

    /// Takes up to `count` tasks of a lane, with their ranks. Tasks that were rewound while they waited are dropped.
    fn dequeue(&mut self, lane: Lane, count: usize) -> Vec<(Task, Duration)> {
        let mut taken = Vec::new();
        while taken.len() < count
            && let Some((task, rank)) = self.queues[lane as usize].pop()
        {
            if self.plan.is_current(&task) {
                taken.push((task, rank));
            } else {
                self.plan.report(&task, Report::Miss);
            }
        }
        taken
    }

    fn start_task(&mut self, task: Task, lane: Lane, reservation: Option<Reservation>, key_lock: KeyLock) {
        let step = task.step;
        let derivation = &self.graph[step];
        let record = self.plan.record(step).cloned();
        let mut job = Job::new(derivation, task.key, |input| self.plan.hash(input));
        if self.realiser.vary && self.realiser.rebuild.contains(&step) {
            // No first build at this `-j` can have had this many jobs.
            job.share = Share { jobs: self.realiser.jobs + 1, pool: None, shuffle: true };
        } else if let Some(reservation) = &reservation {
            job.share = reservation.share.clone();
        }

        let watch = self.watch.child();
        let activity = match task.work {
            Work::LookUp => None,
            Work::Obtain if self.realiser.needs_verifying(&record).unwrap_or(false) => Some(Activity::Verifying),
            Work::Obtain => Some(Activity::Pulling),
            Work::Run => Some(Activity::Running),
        };
        if let Some(activity) = activity {
            (self.on_event)(Event::StepStarted { step, derivation, activity, watch: &watch });
        }
        let references = match task.work {
            Work::Obtain => self.plan.absent_references(step, |hash| self.realiser.store.has(hash).unwrap_or(true)),
            Work::LookUp | Work::Run => Vec::new(),
        };
        self.running.insert(step, RunningTask { lane, since: self.recorder.now(), reservation, references });
        self.workers.submit(WorkItem { task, job, record, key_lock, watch }, self.running.len());
    }

    fn finish_task(&mut self, task: &Task, done: Result<Done>) {
        let step = task.step;
        let Some(RunningTask { lane, since, reservation, references }) = self.running.remove(&step) else { return };
        let state = done.as_ref().map_or(StepState::Failed, |done| done.state);
        if task.work != Work::LookUp {
            let now = self.recorder.now();
            let since = since + done.as_ref().map_or(Duration::ZERO, |done| done.waited);
            (self.on_event)(Event::StepEnded { step, derivation: &self.graph[step], state, took: now - since });
            self.recorder.took(step, state, since..now);
        }
        if let Some(reservation) = reservation {
            let jobs = self.release(reservation);
            if done.as_ref().is_err_and(Error::is_out_of_memory) && self.retry_alone(task, jobs) {
                return;
            }
        }
        if state == StepState::Substituted {
            self.recorder.pulled_as_references(references, state);
        }
        let done = done.and_then(|done| self.rewind_if_damaged(task, &done).map(|()| done));
        self.record(task, done);
        if lane == Lane::Builds && state == StepState::Built {
            self.push_result(step);
        }
    }

    /// A task may have found damage. A `Run` task that gave nothing may have found that one of its inputs is gone.
    fn rewind_if_damaged(&mut self, task: &Task, done: &Done) -> Result<()> {
        let taint_count = self.realiser.store.taint_count()?;
        if taint_count != self.taint_count || (task.work == Work::Run && matches!(done.report, Report::Miss)) {
            self.taint_count = taint_count;
            self.realiser.rewind_damaged(self.graph, &mut self.plan, self.watch)?;
        }
        Ok(())
    }

    /// Tells the recorder and the plan how a task ended.
    fn record(&mut self, task: &Task, done: Result<Done>) {
        let step = task.step;
        let report = match done {
            _ if !self.plan.is_current(task) => Report::Miss,
            Ok(done) => self.recorder.done(step, done),
            // A task that fails after an interruption is not at fault, so it counts as blocked.
            Err(_) if self.watch.check().is_err() => Report::Failed,
            Err(error) => {
                let derivation = &self.graph[step];
                let kept = Some(self.realiser.store.failed_path(&derivation.name));
                let kept = kept.filter(|path| self.realiser.keep_failed && path.exists());
                let failure = Failure { step, key: task.key, error, kept };
                (self.on_event)(Event::StepFailed { derivation, failure: &failure });
                self.recorder.failed(failure);
                Report::Failed
            }
        };
        self.plan.report(task, report);
    }

    fn push_result(&mut self, step: Step) {
        let Some((pusher, object)) = self.realiser.pusher.zip(self.plan.hash(step)) else { return };
        let unsent = self.graph.explore(step, |_| true, |step| self.pushed.insert((step, self.plan.hash(step))));
        let records = unsent.into_iter().rev().filter_map(|step| self.plan.record(step).cloned()).collect();
        self.workers.push(pusher, object, records, self.watch);
    }

    fn tick(&self) {
        let now = self.recorder.now();
        let spent = |step| self.running.get(&step).map_or(Duration::ZERO, |running| now - running.since);
        let (Capacity::Budget { jobs: width, .. } | Capacity::Builds(width)) = self.realiser.executor.capacity();
        (self.on_event)(estimate::progress(self.graph, &self.plan, &self.costs, width, spent));
    }
}
