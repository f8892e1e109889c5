//! A run as the history keeps it, and the earlier runs that explain a name.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Outcome, Outline, StepResult, StepState};
use crate::derivation::{Action, Graph, Step};
use crate::store::history::Journal;
use crate::store::{Result, Store};
use crate::tree::Hash;

/// The fields and their order are part of the history's format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub outline: Outline,
    pub targets: Vec<usize>,
    pub started: SystemTime,
    pub elapsed: Duration,
    /// Each vertex of the outline has its result at the same index.
    pub results: Vec<StepResult>,
}

impl Run {
    /// Adds to an outcome what only saving or showing it needs: the outline, and which objects the store has.
    pub fn of(store: &Store, graph: &Graph, targets: &[Step], outcome: &Outcome) -> Result<Self> {
        let mut results = outcome.results.clone();
        for (step, result) in graph.steps().zip(&mut results) {
            if let Some(object) = &result.object {
                result.size = store.size(object)?;
            }
            if graph.id(step).is_none() {
                result.state = StepState::Unlocked;
            } else if result.state == StepState::Unneeded && result.size.is_some() {
                result.state = StepState::Present;
            }
        }
        Ok(Self {
            results,
            outline: Outline::of(graph),
            targets: targets.iter().map(|target| target.index()).collect(),
            started: outcome.started,
            elapsed: outcome.elapsed,
        })
    }

    /// Returns a run in which nothing has happened, for comparing recipes alone.
    pub fn not_started(graph: &Graph) -> Self {
        let outline = Outline::of(graph);
        let results = vec![StepResult::default(); graph.steps().len()];
        Self { outline, targets: Vec::new(), started: SystemTime::now(), elapsed: Duration::ZERO, results }
    }

    pub fn ended(&self) -> SystemTime {
        self.started + self.elapsed
    }

    pub fn count(&self, state: StepState) -> usize {
        self.results.iter().filter(|result| result.state == state).count()
    }

    /// Returns the project's latest earlier run that made any of this one's targets, and those targets' indices in both.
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
        self.results[index].is_realised()
    }

    /// Returns the chain of steps that took longest, inputs first. No number of cores would have ended the run sooner.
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

/// Saves a run in the store's history, unless it did nothing and every name has the id that it had.
pub fn save(store: &Store, graph: &Graph, targets: &[Step], outcome: &Outcome) -> Result<()> {
    let known = store.journal(&graph.project)?.names;
    let mut made = Vec::new();
    for step in graph.steps().filter(|&step| outcome[step].is_realised()) {
        let Some(id) = graph.id(step) else { continue };
        let name = graph[step].name.as_str();
        // The second build of a check replaces nothing, so it is not the run that made the name.
        let is_new = matches!(outcome[step].state, StepState::Built | StepState::Substituted)
            && !outcome.rebuilt.contains_key(&step);
        if is_new || known.get(name).is_none_or(|seen| seen.id != id) {
            made.push((name, id));
        }
    }
    if made.is_empty() && outcome.failures.is_empty() && outcome.results.iter().all(|result| result.span.is_none()) {
        return Ok(());
    }
    let run = Run::of(store, graph, targets, outcome)?;
    let trees = graph.steps().zip(&run.outline.vertices).filter_map(|(step, vertex)| match &graph[step].action {
        Action::Local(local) => Some((vertex.tree_hash()?, &local.tree)),
        _ => None,
    });
    store.add_run(&graph.project, run.ended(), &run, &trees.collect::<Vec<_>>(), &made)
}

/// A saved run that made some name, with that name's vertex.
pub struct Past {
    pub run: Run,
    pub vertex: usize,
}

impl Past {
    /// Returns the last two runs that made `name`, newest first. If this project never made it, the runs are those of
    /// the project that made it last, which may be a copy of this one. The outline names the project.
    pub fn of(store: &Store, project: &str, name: &str) -> Result<[Option<Self>; 2]> {
        let has_it = |journal: &Journal| journal.names.contains_key(name);
        let journal = match store.journal(project)? {
            own if has_it(&own) => Some(own),
            _ => store.journals()?.into_iter().find(has_it),
        };
        let Some(Journal { project, names, .. }) = journal else { return Ok([None, None]) };
        let load = |run: Option<Hash>| -> Result<_> {
            let Some(run) = run else { return Ok(None) };
            let run = store.past_run::<Run>(&project, &run)?;
            Ok(run.and_then(|run| Some(Self { vertex: run.outline.find(name)?, run })))
        };
        Ok([load(Some(names[name].run))?, load(names[name].before)?])
    }

    pub fn result(&self) -> &StepResult {
        &self.run.results[self.vertex]
    }
}
