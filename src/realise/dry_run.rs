//! A dry run: what a run would do. It drives the scheduler's plan, so the two cannot disagree, and it runs nothing.

use std::collections::HashSet;
use std::{fmt, io};

use rayon::prelude::*;
use serde::Serialize;

use super::fallbacks::{Done, Realiser};
use super::plan::{Plan, Report, Task, Work};
use super::run::{Failure, Outcome, Recorder, Run, StepState};
use super::schedule::MAX_LOOKUPS;
use super::target::Resolved;
use super::{Error, Result, Session, Target};
use crate::builder::Job;
use crate::derivation::{Action, Graph, Step};
use crate::http::redact;
use crate::watch::Watch;

pub(super) fn run(realiser: &Realiser, graph: &Graph, targets: &[Step], watch: &Watch) -> Result<Outcome> {
    let plan = Plan::new(graph, targets, |_| Default::default());
    let mut dry_run = DryRun { realiser, graph, plan, recorder: Recorder::new(graph), threads: None, watch };
    dry_run.drive(StepState::WillRun)?;
    // What follows a step that will run is unknown. It is needed only if early cutoff spares nothing.
    dry_run.plan.assume_no_cutoff();
    dry_run.drive(StepState::MayRun)?;
    watch.check()?;
    Ok(dry_run.recorder.finish_dry_run(graph, &dry_run.plan))
}

struct DryRun<'a> {
    realiser: &'a Realiser<'a>,
    graph: &'a Graph,
    plan: Plan<'a>,
    recorder: Recorder,
    /// The threads are started when a task first needs the caches.
    threads: Option<rayon::ThreadPool>,
    watch: &'a Watch,
}

impl DryRun<'_> {
    /// Answers the plan's tasks until it has no more. A step that would run is given the state `runs`.
    fn drive(&mut self, runs: StepState) -> Result<()> {
        while self.watch.check().is_ok() && (self.realiser.keep_going || !self.recorder.has_failures()) {
            let tasks = self.plan.take_tasks();
            if tasks.is_empty() {
                break;
            }
            let stored = self.realiser.store.records_of(&Vec::from_iter(tasks.iter().map(|task| task.key)))?;
            let mut remote = Vec::new();
            for (task, stored) in tasks.into_iter().zip(stored) {
                if task.work == Work::LookUp {
                    self.realiser.find_tainted(self.graph, &self.plan, task.step, self.watch)?;
                }
                let chosen = self.plan.record(task.step);
                if task.work == Work::Run {
                    // A step with a record is assumed to give the same object again.
                    let report = chosen.cloned().map_or(Report::Unknown, Report::Present);
                    self.record(&task, Ok(Done::new(report, runs)));
                    continue;
                }
                match self.realiser.answer_from_store(&task, &self.graph[task.step].action, chosen, stored) {
                    Ok(Some(done)) => self.record(&task, Ok(done)),
                    Ok(None) => remote.push(task),
                    Err(error) => self.record(&task, Err(error)),
                }
            }
            for (task, done) in remote.iter().zip(self.ask_caches(&remote)?) {
                self.record(task, done);
            }
        }
        Ok(())
    }

    fn ask_caches(&mut self, tasks: &[Task]) -> Result<Vec<Result<Done>>> {
        let Self { realiser, graph, plan, threads, watch, .. } = self;
        let ask = |task: &Task| {
            watch.check()?;
            if task.work == Work::LookUp {
                return Ok(realiser.find_record(&task.key)?.map_or_else(Done::miss, Done::known));
            }
            let job = Job::new(&graph[task.step], task.key, |input| plan.hash(input));
            realiser.predict_obtain(&job, plan.record(task.step), &watch.child())
        };
        if tasks.len() <= 1 {
            return Ok(tasks.iter().map(ask).collect());
        }
        let threads = match threads {
            Some(threads) => threads,
            None => threads
                .insert(rayon::ThreadPoolBuilder::new().num_threads(MAX_LOOKUPS).build().map_err(io::Error::other)?),
        };
        Ok(threads.install(|| tasks.par_iter().with_max_len(1).map(ask).collect()))
    }

    fn record(&mut self, task: &Task, done: Result<Done>) {
        let report = match done {
            _ if !self.plan.is_current(task) => Report::Miss,
            Ok(done) => {
                if done.state == StepState::InCache {
                    let references =
                        self.plan.absent_references(task.step, |hash| self.realiser.store.has(hash).unwrap_or(true));
                    self.recorder.pulled_as_references(references, done.state);
                }
                self.recorder.done(task.step, done)
            }
            Err(error) => {
                self.recorder.failed(Failure { step: task.step, key: task.key, error, kept: None });
                Report::Failed
            }
        };
        self.plan.report(task, report);
    }
}

/// One line of `realise --dry-run`.
#[derive(Serialize)]
pub struct PlannedStep {
    pub name: String,
    pub action: PlannedAction,
    /// Early cutoff may spare a step that is not certain.
    pub certain: bool,
    pub size: Option<u64>,
    pub pin: Option<String>,
    pub urls: Vec<String>,
    /// This machine has the download, in a mirror or at a `file` URL.
    pub local: bool,
    /// The step is [intermediate](Graph::is_intermediate), and it is neither named by the user nor a lock.
    #[serde(skip)]
    pub is_intermediate: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PlannedAction {
    Lock,
    Download,
    Substitute,
    Build,
}

impl fmt::Display for PlannedAction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Lock => "lock",
            Self::Download => "download",
            Self::Substitute => "substitute",
            Self::Build => "build",
        })
    }
}

impl PlannedStep {
    fn new(name: &str, action: PlannedAction) -> Self {
        Self {
            name: name.into(),
            action,
            certain: true,
            size: None,
            pin: None,
            urls: Vec::new(),
            local: false,
            is_intermediate: false,
        }
    }
}

impl Session<'_> {
    /// Predicts what [`run`](Self::run) would do. Nothing is downloaded or built.
    pub fn dry_run(&self, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
        run(&self.realiser(), graph, steps, self.watch)
    }

    /// Returns a dry run in the form in which runs are saved and shown.
    pub fn predicted_run(&self, graph: &Graph, steps: &[Step]) -> Result<Run> {
        Ok(Run::of(self.store, graph, steps, &self.dry_run(graph, steps)?)?)
    }

    /// Lists the work that [`realise`](Self::realise) would do. A missing lock entry is part of that work, unless the
    /// options refuse it.
    pub fn planned_steps(&self, names: &[String]) -> Result<Vec<PlannedStep>> {
        let resolved = if self.options.locked { self.resolve_and_lock(names)? } else { self.resolve(names)? };
        let Resolved { graph, targets } = &resolved;
        let mut outcome = self.dry_run(graph, &resolved.steps())?;
        if let Some(Failure { step, error, .. }) = outcome.failures.pop() {
            return Err(Error::LookUp { name: graph[step].name.clone(), cause: error.into() });
        }
        let realiser = self.realiser();
        let mut planned = Vec::new();
        for target in targets {
            if let Target::Object(path) = target
                && path.find(self.store, self.watch)?.is_none()
            {
                let hash = self.caches.find(&path.hash);
                let size = hash.and_then(|hash| realiser.size_to_pull(hash, &mut HashSet::new()));
                let size = size.ok_or_else(|| Error::NotStored { path: path.text.clone(), has_caches: true })?;
                planned
                    .push(PlannedStep { size: Some(size), ..PlannedStep::new(&path.text, PlannedAction::Substitute) });
            }
        }
        let mut counted = HashSet::new();
        for step in graph.steps() {
            let name = &graph[step].name;
            let state = outcome[step].state;
            let planned_step = match (state, &graph[step].action) {
                (StepState::InCache, _) => {
                    let size = outcome.hash(step).and_then(|hash| realiser.size_to_pull(hash, &mut counted));
                    PlannedStep { size, ..PlannedStep::new(name, PlannedAction::Substitute) }
                }
                (StepState::Unlocked, Action::Unlocked { .. }) => PlannedStep::new(name, PlannedAction::Lock),
                (StepState::WillRun | StepState::MayRun, action) if action.is_download() => PlannedStep {
                    size: if let Action::Fetch { download, .. } = action { download.size } else { None },
                    pin: action.pin(),
                    urls: action.locations().iter().map(|url| redact(url)).collect(),
                    local: self.fetcher.is_available_offline(action, self.watch),
                    ..PlannedStep::new(name, PlannedAction::Download)
                },
                (StepState::WillRun | StepState::MayRun | StepState::Unlocked, _) => {
                    PlannedStep::new(name, PlannedAction::Build)
                }
                _ => continue,
            };
            let is_intermediate =
                graph.is_intermediate(step) && !names.contains(name) && planned_step.action != PlannedAction::Lock;
            planned.push(PlannedStep { certain: state != StepState::MayRun, is_intermediate, ..planned_step });
        }
        Ok(planned)
    }
}
