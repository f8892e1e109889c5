//! A run as it is remembered, and the runs that a name is explained by.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::derivation::{Action, Graph, Step};
use crate::realise::run::Outline;
use crate::realise::{Fate, How, Outcome};
use crate::store::history::Journal;
use crate::store::{Result, Store};
use crate::tree::Hash;

/// What became of a step, or in a dry run what would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepState {
    Failed,
    Blocked,
    Built,
    Substituted,
    WillRun,
    MayRun,
    InCache,
    Unlocked,
    Present,
    #[default]
    Unneeded,
}

impl StepState {
    pub fn words(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Built => "ran",
            Self::Substituted => "from a cache",
            Self::WillRun => "will run",
            Self::MayRun => "may run",
            Self::InCache => "in a cache",
            Self::Unlocked => "not locked",
            Self::Present => "present",
            Self::Unneeded => "not needed",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub outline: Outline,
    pub targets: Vec<usize>,
    pub started: SystemTime,
    pub elapsed: Duration,
    /// By vertex.
    pub results: Vec<StepResult>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StepResult {
    pub state: StepState,
    pub key: Option<Hash>,
    pub object: Option<Hash>,
    /// The sum of its files' sizes, if the object was there.
    pub size: Option<u64>,
    pub span: Option<Range<Duration>>,
    pub peak_memory: u64,
    pub error: Option<String>,
}

impl StepResult {
    pub fn duration(&self) -> Duration {
        self.span.as_ref().map_or(Duration::ZERO, |span| span.end.saturating_sub(span.start))
    }
}

impl Run {
    pub fn of(store: &Store, graph: &Graph, targets: &[Step], outcome: &Outcome) -> Result<Self> {
        let mut errors: HashMap<_, _> =
            outcome.failures.iter().map(|failure| (failure.step, failure.error.to_string())).collect();
        let results = graph.steps().zip(&outcome.steps).map(|(step, fate)| {
            let object = outcome.hash(step);
            let size = object.map(|object| store.size(&object)).transpose()?.flatten();
            let state = match fate.how {
                _ if graph.id(step).is_none() => StepState::Unlocked,
                How::Unneeded if size.is_none() => StepState::Unneeded,
                How::Unneeded | How::Present => StepState::Present,
                How::Built => StepState::Built,
                How::Substituted => StepState::Substituted,
                How::Failed => StepState::Failed,
                How::Blocked => StepState::Blocked,
                How::WouldBuild => StepState::WillRun,
                How::WouldSubstitute => StepState::InCache,
                How::MayBuild => StepState::MayRun,
            };
            let (span, error) = (fate.span.clone(), errors.remove(&step));
            Ok(StepResult { state, key: fate.key, object, size, span, peak_memory: fate.peak_memory, error })
        });
        Ok(Self {
            results: results.collect::<Result<_>>()?,
            outline: Outline::of(graph),
            targets: targets.iter().map(|target| target.index()).collect(),
            started: outcome.started,
            elapsed: outcome.elapsed,
        })
    }

    /// A graph of which nothing is known but its recipes.
    pub fn unbegun(graph: &Graph) -> Self {
        let (outline, results) = (Outline::of(graph), graph.steps().map(|_| StepResult::default()).collect());
        Self { outline, targets: Vec::new(), started: SystemTime::now(), elapsed: Duration::ZERO, results }
    }

    pub fn ended(&self) -> SystemTime {
        self.started + self.elapsed
    }

    pub fn having(&self, state: StepState) -> usize {
        self.results.iter().filter(|result| result.state == state).count()
    }

    /// The project's latest earlier run that had made any of this one's targets, and those targets in both.
    pub fn predecessor(&self, store: &Store) -> Result<Option<(Self, Vec<[usize; 2]>)>> {
        let journal = store.journal(&self.outline.project)?;
        for entry in journal.runs.iter().rev().filter(|entry| entry.ended < self.ended()) {
            let Some(run) = store.past_run::<Self>(&journal.project, &entry.run)? else { continue };
            let made = run.outline.vertices.iter().zip(0..).filter(|&(_, index)| run.has_made(index));
            let made: HashMap<_, _> = made.map(|(vertex, index)| (&vertex.name, index)).collect();
            let pair = |&target: &usize| Some([*made.get(&self.outline.vertices[target].name)?, target]);
            let pairs: Vec<_> = self.targets.iter().filter_map(pair).collect();
            if !pairs.is_empty() {
                return Ok(Some((run, pairs)));
            }
        }
        Ok(None)
    }

    pub fn has_made(&self, index: usize) -> bool {
        self.results[index].object.is_some()
            && !matches!(self.results[index].state, StepState::Failed | StepState::Blocked)
    }

    /// The chain of steps that took longest, inputs first. No number of cores would have ended the run sooner.
    pub fn critical_path(&self) -> Vec<usize> {
        let mut longest: Vec<(Duration, Option<usize>)> = Vec::with_capacity(self.results.len());
        for (vertex, result) in self.outline.vertices.iter().zip(&self.results) {
            let slowest = vertex.inputs.iter().map(|&(_, input)| input).max_by_key(|&input| longest[input].0);
            longest.push((slowest.map_or(Duration::ZERO, |input| longest[input].0) + result.duration(), slowest));
        }
        let end = (0..longest.len()).max_by_key(|&index| longest[index].0);
        let mut path: Vec<_> = std::iter::successors(end, |&index| longest[index].1).collect();
        path.retain(|&index| self.results[index].span.is_some());
        path.reverse();
        path
    }
}

/// Notes a run, unless it did nothing and every name stands as it did.
pub fn remember(store: &Store, graph: &Graph, targets: &[Step], outcome: &Outcome) -> Result<()> {
    let known = store.journal(&graph.project)?.names;
    // A check's second build replaces nothing.
    let worked = |fate: &Fate| matches!(fate.how, How::Built | How::Substituted) && fate.again.is_none();
    let made = graph.steps().zip(&outcome.steps).filter_map(|(step, fate)| {
        let (name, id) = (graph[step].name.as_str(), graph.id(step)?);
        let realised = fate.record.is_some() && !matches!(fate.how, How::Failed | How::Blocked);
        (realised && (worked(fate) || known.get(name).is_none_or(|seen| seen.id != id))).then_some((name, id))
    });
    let made: Vec<_> = made.collect();
    if made.is_empty() && outcome.failures.is_empty() && outcome.steps.iter().all(|fate| fate.span.is_none()) {
        return Ok(());
    }
    let run = Run::of(store, graph, targets, outcome)?;
    let trees = graph.steps().zip(&run.outline.vertices).filter_map(|(step, vertex)| match &graph[step].action {
        Action::Local(local) => Some((vertex.tree_hash()?, &local.tree)),
        _ => None,
    });
    store.add_run(&graph.project, run.ended(), &run, &trees.collect::<Vec<_>>(), &made)
}

/// A name, in a run that made it.
pub struct Past {
    pub run: Run,
    pub vertex: usize,
}

impl Past {
    /// The last time that `name` was made, and the time before. A project that has never made it gets those of the
    /// latest that has, which may be a copy of it; the outline says which.
    pub fn of(store: &Store, project: &str, name: &str) -> Result<[Option<Self>; 2]> {
        let has_it = |journal: &Journal| journal.names.contains_key(name);
        let journal = match store.journal(project)? {
            own if has_it(&own) => Some(own),
            _ => store.journals()?.into_iter().find(has_it),
        };
        let Some(Journal { project, names, .. }) = journal else { return Ok([None, None]) };
        let load = |run: Option<Hash>| -> Result<_> {
            let run = run.map(|run| store.past_run::<Run>(&project, &run)).transpose()?.flatten();
            Ok(run.and_then(|run| Some(Self { vertex: run.outline.find(name)?, run })))
        };
        Ok([load(Some(names[name].run))?, load(names[name].before)?])
    }

    pub fn result(&self) -> &StepResult {
        &self.run.results[self.vertex]
    }
}
