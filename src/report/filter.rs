//! Choosing among the runs that a store has saved.

use std::cmp::Reverse;

use super::targets;
use crate::derivation::Graph;
use crate::realise::run::{Run, Vertex};
use crate::store::{Result, Store};
use crate::text::ends_with_part;

pub struct Filter<'a> {
    /// A run counts only if it was asked for this derivation.
    pub name: Option<&'a str>,
    /// A run counts only if it was a run of these recipes.
    pub graph: Option<Graph>,
    /// A run counts only if its targets had the ids that they have in `graph`.
    pub same_ids: bool,
}

impl Filter<'_> {
    /// Yields the runs that count, newest first. Each is read only when it is reached.
    pub fn runs(&self, store: &Store) -> Result<impl Iterator<Item = Result<Run>>> {
        let mut entries = Vec::new();
        for journal in store.journals()? {
            entries.extend(journal.runs.iter().map(|entry| (entry.ended, journal.project.clone(), entry.run)));
        }
        entries.sort_by_key(|(ended, ..)| Reverse(*ended));
        let runs = entries.into_iter().filter_map(|(_, project, run)| store.past_run(&project, &run).transpose());
        Ok(runs.filter(|run| run.as_ref().map_or(true, |run| self.accepts(run))))
    }

    fn accepts(&self, run: &Run) -> bool {
        // A run that only found its names present is saved for `why`, and has nothing to report.
        let did_work = run.results.iter().any(|result| result.span.is_some() || result.error.is_some());
        let is_asked_for = |name| targets(run).any(|target| ends_with_part(target, name));
        let is_of = |graph: &Graph| {
            let mut targets = run.targets.iter().map(|&target| &run.outline.vertices[target]);
            let has_its_id =
                |it: &Vertex| graph.steps().all(|step| graph[step].name != it.name || graph.id(step) == it.id);
            run.outline.project == graph.project && (!self.same_ids || targets.all(has_its_id))
        };
        did_work && self.name.is_none_or(is_asked_for) && self.graph.as_ref().is_none_or(is_of)
    }
}
