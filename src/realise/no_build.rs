//! `--no-build`: refusing a run that needs a build, before that build's toolchain and sources are fetched.

use super::fallbacks::Realiser;
use super::run::{Outcome, StepState};
use super::{Error, Result, Session, damage, dry_run};
use crate::derivation::{Graph, Step};

impl Session<'_> {
    /// Works like `schedule_and_save`, but fails if a build would run.
    ///
    /// A build cannot be looked up until its inputs' objects are known. So the other steps that must run go first.
    pub(super) fn attempt_without_builds(&self, realiser: &Realiser, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
        let mut earlier = Vec::new();
        let mut last_tried = Vec::new();
        loop {
            let predicted = dry_run::run(realiser, graph, steps, self.watch)?;
            let in_state = |state| Vec::from_iter(graph.steps().filter(|&step| predicted[step].state == state));
            let builds = |state| {
                let builds = in_state(state).into_iter().filter(|&step| graph[step].action.is_build());
                Vec::from_iter(builds.map(|step| graph[step].name.clone()))
            };
            let certain = builds(StepState::WillRun);
            let possible = builds(StepState::MayRun);
            if !certain.is_empty() {
                return Err(Error::WouldBuild { certain, possible });
            }
            let next = in_state(StepState::WillRun);
            if possible.is_empty() || next == last_tried {
                let outcome = self.schedule_and_save(realiser, graph, steps)?;
                return Ok(earlier.into_iter().fold(outcome, damage::with_earlier_work));
            }
            earlier.push(self.schedule_and_save(realiser, graph, &next)?.into_success()?);
            last_tried = next;
        }
    }
}
