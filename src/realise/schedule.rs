//! The scheduler: gives the plan's tasks to threads as there is room, and tells the plan what ended.

use std::collections::{HashMap, HashSet};
use std::thread;
use std::time::{Duration, Instant};

use super::budget::{Budget, Grant, HORIZON, Need};
use super::crew::{Crew, Done, Order};
use super::kind::{Job, Share};
use super::plan::{Plan, Report, State, Task, Work};
use super::queue::Queue;
use super::run::recorder::Ledger;
use super::supply::needs_pin_check;
use super::{Error, Failure, How, Outcome, Realiser, Result, estimate};
use crate::derivation::{Action, Graph, Role, Step};
use crate::limit::show_size;
use crate::sandbox::{self, Held, Slots};
use crate::store::{Cost, Record};
use crate::tree::Hash;
use crate::watch::{TICK, Watch};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Real,
    Dry,
}

pub enum Event<'a> {
    /// A step starts to run, or to look for its object in the caches.
    Started {
        step: Step,
        is_pull: bool,
        watch: &'a Watch,
    },
    /// `how` is `Unneeded` if the caches did not have it after all.
    Ended {
        step: Step,
        how: How,
        took: Duration,
    },
    Failed(&'a Failure),
    /// Comes every [`TICK`] or so, and less often in a very large graph.
    Tick {
        settled: usize,
        total: usize,
        remaining: Option<Duration>,
    },
}

/// Work of one lane never waits for another's, so downloads and builds overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Asking,
    Downloading,
    /// Unpacking, patching, merging.
    Chores,
    Cluster,
    /// Bounded by the budget, not by a count.
    Building,
}

/// A task that a thread has.
struct Flight {
    lane: Lane,
    since: Duration,
    is_told: bool,
    grant: Option<(Grant, Held)>,
    /// What a pull will bring along.
    references: Vec<Step>,
}

struct Scheduler<'a, 'env> {
    realiser: &'env Realiser<'env>,
    graph: &'env Graph,
    mode: Mode,
    watch: &'env Watch,
    tell: &'a mut dyn FnMut(Event),
    plan: Plan<'env>,
    costs: HashMap<String, Cost>,
    queues: [Queue; 5],
    flights: HashMap<Step, Flight>,
    budget: Budget,
    slots: Slots,
    /// The job counts of the builds that ran out of memory, for their second try.
    retries: HashMap<Step, usize>,
    /// A download or a build has been queued.
    needs_probe: bool,
    is_probed: bool,
    /// In a dry run: all from here on is needed only if early cutoff spares nothing.
    is_supposing: bool,
    /// The records that have gone to the pusher.
    pushed: HashSet<(Step, Option<Hash>)>,
    ledger: Ledger,
}

pub fn run(
    realiser: &Realiser,
    graph: &Graph,
    targets: &[Step],
    mode: Mode,
    watch: &Watch,
    tell: &mut dyn FnMut(Event),
) -> Result<Outcome> {
    let (store, options) = (realiser.store, &realiser.options);
    let costs = store.costs()?;
    let mut scheduler = Scheduler {
        plan: Plan::new(graph, targets, |step| estimate::duration(&graph[step], &costs)),
        budget: Budget::new(options.jobs, options.memory, store.free_space()?),
        slots: Slots::new(options.jobs),
        ledger: Ledger::new(graph),
        queues: Default::default(),
        flights: HashMap::new(),
        retries: HashMap::new(),
        needs_probe: false,
        is_probed: false,
        is_supposing: false,
        pushed: HashSet::new(),
        realiser,
        graph,
        mode,
        watch,
        tell,
        costs,
    };
    thread::scope(|scope| scheduler.drive(&mut Crew::new(scope, realiser)))?;
    Ok(scheduler.ledger.close(graph, &scheduler.plan, mode, store))
}

impl<'env> Scheduler<'_, 'env> {
    fn drive(&mut self, crew: &mut Crew<'_, 'env>) -> Result<()> {
        // A tick looks at every step, and must stay a small part of this thread's work.
        let period = TICK * (1 + (self.graph.steps().len() / 10_000) as u32);
        let mut ticked = Instant::now();
        loop {
            if self.goes_on() {
                self.dispatch(crew)?;
            }
            if self.flights.is_empty() {
                if self.mode == Mode::Real || self.is_supposing || !self.goes_on() {
                    return Ok(());
                }
                self.is_supposing = true;
                self.plan.suppose_all_runs();
                continue;
            }
            // Slots also come back from running builds' jobservers, and nothing announces that.
            for (task, done) in crew.results(TICK) {
                self.land(&task, done, crew);
            }
            if ticked.elapsed() >= period {
                ticked = Instant::now();
                self.tick();
            }
        }
    }

    /// After a failure, what is running may finish, so that no work is lost.
    fn goes_on(&self) -> bool {
        self.watch.check().is_ok() && (!self.ledger.has_failures() || self.realiser.options.keep_going)
    }

    /// Starts all that can start.
    fn dispatch(&mut self, crew: &mut Crew<'_, 'env>) -> Result<()> {
        self.sort_out()?;
        if !self.goes_on() {
            return Ok(());
        }
        self.probe()?;
        let clustered = self.realiser.cluster.as_ref().map_or(0, |cluster| cluster.capacity());
        let chores = self.realiser.options.jobs;
        let mut has_dropped = false;
        for (lane, width) in
            [(Lane::Asking, 16), (Lane::Downloading, 8), (Lane::Chores, chores), (Lane::Cluster, clustered)]
        {
            let room = width - self.flights.values().filter(|flight| flight.lane == lane).count();
            for (task, _) in self.take(lane, room, &mut has_dropped) {
                self.launch(task, lane, None, crew);
            }
        }
        // Counting takes back the slots on offer, and ninja looks for one only when a command of its own ends.
        let free = if self.queues[Lane::Building as usize].is_empty() { 0 } else { self.slots.free() };
        let waiting = self.take(Lane::Building, if free == 0 { 0 } else { HORIZON }, &mut has_dropped);
        self.admit(waiting, free, crew);
        if has_dropped { self.dispatch(crew) } else { Ok(()) }
    }

    /// Takes the plan's tasks, wave after wave, and queues those that cannot be done at once.
    fn sort_out(&mut self) -> Result<()> {
        while let tasks @ [_, ..] = &self.plan.take_tasks()[..] {
            let stored = self.realiser.store.records_of(&Vec::from_iter(tasks.iter().map(|task| task.key)))?;
            for (task, stored) in tasks.iter().zip(stored) {
                match self.do_at_once(task, stored) {
                    Some(done) => self.record(task, done),
                    None => {
                        let lane = self.lane(task);
                        self.needs_probe |= task.work == Work::Run && lane != Lane::Chores;
                        self.queues[lane as usize].push(*task, self.plan.rank(task.step));
                    }
                }
            }
        }
        Ok(())
    }

    /// What the store alone can answer takes less time than waking a thread.
    fn do_at_once(&self, task: &Task, stored: Vec<Record>) -> Option<Result<Done>> {
        let (realiser, action, record) = (self.realiser, &self.graph[task.step].action, self.plan.record(task.step));
        let done = |report, how| Done { how, ..Done::from(report) };
        match task.work {
            Work::LookUp => {
                let settled = realiser.look_up_here(action, &task.key, stored).transpose()?;
                Some(settled.map(|record| record.map_or(Report::Miss, Report::Known).into()))
            }
            Work::Obtain if realiser.options.again.contains(&task.step) => Some(Ok(Report::Miss.into())),
            Work::Obtain => match realiser.obtain_here(action, &task.key, record) {
                Ok(None) if record.is_some_and(|record| needs_pin_check(action, record)) => None,
                Ok(None) => realiser.caches.is_empty().then(|| Ok(Report::Miss.into())),
                found => found.transpose().map(|found| found.map(|found| done(Report::Present(found), How::Present))),
            },
            Work::Run if self.mode == Mode::Dry => {
                // With a record, it is supposed to give the same object again. Without, nothing after it can be told.
                let report = record.cloned().map_or(Report::Failed, Report::Present);
                Some(Ok(done(report, if self.is_supposing { How::MayBuild } else { How::WouldBuild })))
            }
            Work::Run => None,
        }
    }

    fn lane(&self, task: &Task) -> Lane {
        match (task.work, &self.graph[task.step].action) {
            (Work::LookUp, _) => Lane::Asking,
            (Work::Obtain, _) => Lane::Downloading,
            (Work::Run, Action::Build(_)) if self.realiser.cluster.is_some() => Lane::Cluster,
            (Work::Run, Action::Build(_)) => Lane::Building,
            (Work::Run, action) if action.is_download() => Lane::Downloading,
            (Work::Run, _) => Lane::Chores,
        }
    }

    /// Before the first step runs, if it looks as though a build will follow.
    fn probe(&mut self) -> Result<()> {
        if self.is_probed || !self.needs_probe {
            return Ok(());
        }
        self.is_probed = true;
        let may_run =
            |step| matches!(self.plan.state(step), State::Waiting | State::Gathering | State::Doing(Work::Run));
        let builds =
            self.graph.steps().any(|step| matches!(self.graph[step].action, Action::Build(_)) && may_run(step));
        if builds { self.realiser.probe(self.watch) } else { Ok(()) }
    }

    /// The first `count` tasks of a lane, less those that were rewound while they waited.
    fn take(&mut self, lane: Lane, count: usize, has_dropped: &mut bool) -> Vec<(Task, Duration)> {
        let mut taken = Vec::new();
        while taken.len() < count
            && let Some((task, rank)) = self.queues[lane as usize].pop()
        {
            if self.plan.is_current(&task) {
                taken.push((task, rank));
            } else {
                self.plan.report(&task, Report::Miss);
                *has_dropped = true;
            }
        }
        taken
    }

    fn need(&self, step: Step) -> Need {
        let derivation = &self.graph[step];
        let hints = if let Action::Build(build) = &derivation.action { build.hints } else { Default::default() };
        let last_peak = self.costs.get(&derivation.name).map(|cost| cost.peak_memory);
        Need { retry: self.retries.get(&step).copied(), ..Need::new(hints, last_peak) }
    }

    fn admit(&mut self, waiting: Vec<(Task, Duration)>, free: usize, crew: &mut Crew<'_, 'env>) {
        let needs: Vec<_> = waiting.iter().map(|(task, _)| self.need(task.step)).collect();
        let (admitted, first_waiting) = self.budget.admit(&needs, free);
        let mut admitted = admitted.into_iter().peekable();
        for (position, (task, rank)) in waiting.into_iter().enumerate() {
            let grant = admitted.next_if(|(at, _)| *at == position).map(|(_, grant)| grant);
            let Some((grant, held)) = grant.and_then(|grant| Some((grant, self.slots.try_take(grant.slots())?))) else {
                // It keeps the head of the queue, so that no stream of newcomers can starve it.
                let rank = if first_waiting == Some(position) { Duration::MAX } else { rank };
                self.queues[Lane::Building as usize].push(task, rank);
                continue;
            };
            let (needed, budget) = (needs[position].memory(1), self.realiser.options.memory);
            if needed > budget {
                let (name, needed, budget) = (&self.graph[task.step].name, show_size(needed), show_size(budget));
                self.watch
                    .warn(format!("`{name}` needs {needed} of memory and the budget is {budget}, so it runs alone"));
            }
            self.budget.start(grant);
            self.launch(task, Lane::Building, Some((grant, held)), crew);
        }
    }

    fn launch(&mut self, task: Task, lane: Lane, grant: Option<(Grant, Held)>, crew: &mut Crew<'_, 'env>) {
        let (step, options) = (task.step, &self.realiser.options);
        let mut job = Job::new(&self.graph[step], task.key, |input| self.plan.hash(input));
        let is_again = options.again.contains(&step);
        job.share = match &grant {
            // One more than any first run at this `-j` can have had.
            _ if is_again && options.vary => Share { jobs: options.jobs + 1, pool: None, shuffle: true },
            Some((grant, _)) => {
                Share { jobs: grant.jobs, pool: grant.pooled.then(|| self.slots.clone()), shuffle: false }
            }
            None => Share::default(),
        };
        let (watch, is_told) = (self.watch.child(), task.work != Work::LookUp && self.mode == Mode::Real);
        if is_told {
            (self.tell)(Event::Started { step, is_pull: task.work == Work::Obtain, watch: &watch });
        }
        let is_absent = |step| self.plan.hash(step).is_some_and(|hash| !self.realiser.store.has(&hash).unwrap_or(true));
        let references = self.graph.explore(
            step,
            |role| task.work == Work::Obtain && *role == Role::Runtime,
            |it| it == step || is_absent(it),
        );
        self.flights.insert(step, Flight { lane, since: self.ledger.now(), is_told, grant, references });
        let (record, is_dry) = (self.plan.record(step).cloned(), self.mode == Mode::Dry);
        crew.give(Order { task, job, record, is_again, is_dry, watch }, self.flights.len());
    }

    fn land(&mut self, task: &Task, done: Result<Done>, crew: &mut Crew<'_, 'env>) {
        let step = task.step;
        let Some(Flight { lane, since, is_told, grant, references }) = self.flights.remove(&step) else { return };
        let (now, how) = (self.ledger.now(), done.as_ref().map_or(How::Failed, |done| done.how));
        if is_told {
            let since = since + done.as_ref().map_or(Duration::ZERO, |done| done.waited);
            (self.tell)(Event::Ended { step, how, took: now - since });
            self.ledger.took(step, how, since..now);
        }
        if let Some((grant, _)) = grant {
            self.budget.end(&grant);
            if let Err(Error::Sandbox(sandbox::Error::OutOfMemory { .. })) = done
                && !self.retries.contains_key(&step)
            {
                let (name, jobs) = (&self.graph[step].name, grant.jobs.div_ceil(2));
                self.watch
                    .warn(format!("`{name}` ran out of memory, and is tried once more, alone, with `$jobs` = {jobs}"));
                self.retries.insert(step, jobs);
                return self.queues[Lane::Building as usize].push(*task, Duration::MAX);
            }
        }
        if matches!(how, How::Substituted | How::WouldSubstitute) {
            self.ledger.came_along(references, how);
        }
        self.record(task, done);
        if let (Some(pusher), Some(object), Lane::Building | Lane::Cluster, How::Built) =
            (self.realiser.pusher, self.plan.hash(step), lane, how)
        {
            let unsent = self.graph.explore(step, |_| true, |step| self.pushed.insert((step, self.plan.hash(step))));
            let records = unsent.into_iter().rev().filter_map(|step| self.plan.record(step).cloned()).collect();
            crew.push(pusher, object, records, self.watch);
        }
    }

    fn record(&mut self, task: &Task, done: Result<Done>) {
        let step = task.step;
        let report = match done {
            _ if !self.plan.is_current(task) => Report::Miss,
            Ok(done) => self.ledger.done(step, done),
            // What fails once the run has been told to stop has not failed by any fault of its own.
            Err(_) if self.watch.check().is_err() => Report::Failed,
            Err(error) => {
                let kept = Some(self.realiser.store.failed_path(&self.graph[step].name));
                let kept = kept.filter(|path| self.realiser.options.keep_failed && path.exists());
                let failure = Failure { step, key: task.key, error, kept };
                (self.tell)(Event::Failed(&failure));
                self.ledger.failed(failure);
                Report::Failed
            }
        };
        self.plan.report(task, report);
    }

    fn tick(&mut self) {
        let now = self.ledger.now();
        let spent = |step| self.flights.get(&step).map_or(Duration::ZERO, |flight| now - flight.since);
        let width = self.realiser.cluster.as_ref().map_or(self.realiser.options.jobs, |cluster| cluster.capacity());
        (self.tell)(estimate::progress(self.graph, &self.plan, &self.costs, width, spent));
    }
}
