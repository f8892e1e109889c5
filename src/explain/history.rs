//! One derivation beside its saved runs: why it will run again or, once it is up to date, why it last did.

use super::{Cause, Kind, Side, causes};
use crate::derivation::{Graph, Step};
use crate::realise::run::{Past, Run, StepState};
use crate::store::{Result, Store};

pub struct History {
    /// This dry run says what realising the derivation would do now.
    pub predicted: Run,
    pub vertex: usize,
    /// These are the last two runs that made the derivation.
    pub last: Option<Past>,
    before_last: Option<Past>,
    /// The derivation has the id that it had in the last run.
    pub is_unchanged: bool,
    pub is_present: bool,
    pub causes: Vec<Cause>,
}

impl History {
    pub fn of(store: &Store, graph: &Graph, step: Step, predicted: Run) -> Result<Self> {
        let vertex = step.index();
        let [last, before_last] = Past::of(store, &graph.project, &graph[step].name)?;
        let is_unchanged =
            last.as_ref().is_some_and(|last| last.run.outline.vertices[last.vertex].id == graph.id(step));
        let is_present = matches!(predicted.results[vertex].state, StepState::Present | StepState::Unneeded);
        let mut history = Self { predicted, vertex, last, before_last, is_unchanged, is_present, causes: Vec::new() };
        if let Some(old) = history.compared_with() {
            let (run, vertex) = history.explained();
            let new = Side { run, graph: Some(graph).filter(|_| !history.is_up_to_date()) };
            history.causes = causes(store, [Side::past(&old.run), new], &[[old.vertex, vertex]])?;
        }
        if !history.is_up_to_date() {
            history.mark_changed_builds();
        }
        Ok(history)
    }

    pub fn is_up_to_date(&self) -> bool {
        self.is_unchanged && self.is_present
    }

    /// Returns the run that the causes explain, and the derivation's vertex in it.
    pub fn explained(&self) -> (&Run, usize) {
        match &self.last {
            Some(last) if self.is_up_to_date() => (&last.run, last.vertex),
            _ => (&self.predicted, self.vertex),
        }
    }

    /// Returns the run before the explained one.
    pub fn compared_with(&self) -> Option<&Past> {
        if self.is_up_to_date() { self.before_last.as_ref() } else { self.last.as_ref() }
    }

    /// A dry run leaves open whether a step will run if its inputs will. But early cutoff cannot spare a build whose
    /// own script, variables or parameters changed.
    fn mark_changed_builds(&mut self) {
        let own =
            self.causes.iter().filter(|cause| matches!(cause.change.kind, Kind::Parameter | Kind::Env | Kind::Script));
        for &vertex in own.flat_map(|cause| &cause.vertices) {
            let state = &mut self.predicted.results[vertex].state;
            if *state == StepState::MayRun {
                *state = StepState::WillRun;
            }
        }
    }
}
