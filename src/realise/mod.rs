//! Making derivations present.
//!
//! The `plan` says what is to be done next and does no I/O. The `schedule`r gives that work to threads as the `budget`
//! allows, and tells the plan what ended. `supply` holds the order of fallbacks, and `kind` has a file for each way of
//! making an object.

mod budget;
mod crew;
mod error;
mod estimate;
mod kind;
mod plan;
mod prefix;
mod queue;
pub mod run;
mod schedule;
pub mod slurm;
mod supply;

pub use error::{Error, Result};
pub use kind::build_spec;
pub use prefix::{prefix, prefix_tree};
pub use run::{Failure, Fate, How, Outcome};
pub use schedule::Event;

use std::collections::HashSet;

use crate::cache::{Caches, PublicKey, Pusher};
use crate::derivation::{Action, Graph, Step};
use crate::fetch::Fetcher;
use crate::sandbox;
use crate::store::Store;
use crate::watch::Watch;

/// Where objects come from and go to, and what a run may use.
pub struct Realiser<'a> {
    pub store: &'a Store,
    pub fetcher: Fetcher<'a>,
    pub caches: Caches,
    pub trusted: Vec<PublicKey>,
    /// Gets each build's result as soon as it is there.
    pub pusher: Option<&'a Pusher>,
    /// Runs the builds, in place of this machine.
    pub cluster: Option<slurm::Cluster>,
    pub options: Options,
}

#[derive(Clone, Default)]
pub struct Options {
    pub jobs: usize,
    pub memory: u64,
    pub offline: bool,
    pub keep_going: bool,
    pub keep_failed: bool,
    /// Present builds to run a second time, for comparison.
    pub again: HashSet<Step>,
    /// Second runs get another job count and another order in directories.
    pub vary: bool,
}

impl Realiser<'_> {
    /// Makes the closures of `targets` present. A step that fails is in the outcome; an error here is the run's own.
    pub fn run(&self, graph: &Graph, targets: &[Step], watch: &Watch, tell: &mut dyn FnMut(Event)) -> Result<Outcome> {
        if self.options.offline {
            // Hours of building must not come before the news that a download is missing.
            let survey = self.survey(graph, targets, watch)?;
            let missing = self.missing(graph, &survey, watch);
            if missing.iter().any(|&step| survey[step].how != How::MayBuild || graph.id(step).is_none()) {
                return Err(Error::missing(graph, &missing));
            }
        }
        schedule::run(self, graph, targets, schedule::Mode::Real, watch, tell)
    }

    /// What `run` would do. Nothing is downloaded or built.
    pub fn survey(&self, graph: &Graph, targets: &[Step], watch: &Watch) -> Result<Outcome> {
        schedule::run(self, graph, targets, schedule::Mode::Dry, watch, &mut |_| {})
    }

    /// The downloads and lock entries that a surveyed run may need, and that only a network could give.
    pub fn missing(&self, graph: &Graph, survey: &Outcome, watch: &Watch) -> Vec<Step> {
        let is_missing = |&step: &Step| match &graph[step].action {
            Action::Unlocked { .. } => survey[step].how != How::Unneeded,
            action => {
                let is_needed = matches!(survey[step].how, How::WouldBuild | How::MayBuild);
                action.is_download() && is_needed && !self.fetcher.is_available_offline(action, watch)
            }
        };
        graph.steps().filter(is_missing).collect()
    }

    /// Fails if builds could not run.
    pub fn probe(&self, watch: &Watch) -> Result<()> {
        match &self.cluster {
            Some(cluster) => cluster.probe(self.store, watch),
            None => Ok(sandbox::probe(self.store.scratch()?.path())?),
        }
    }
}
