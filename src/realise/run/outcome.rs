//! What became of each step in a run.

use std::collections::HashMap;
use std::ops::{Index, Range};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::derivation::{Graph, Step};
use crate::realise::{Error, Result};
use crate::store::{self, Object, Record, Store};
use crate::tree::Hash;
use crate::watch::Watch;

/// What became of a step, or in a dry run what would. The order is part of the history's format, and sorts reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepState {
    Failed,
    /// Another step's failure, or an interruption, kept it from running.
    Blocked,
    /// It ran, whatever its kind.
    Built,
    Substituted,
    WillRun,
    /// It runs unless early cutoff spares it, or spares the step that needs it.
    MayRun,
    InCache,
    /// A lock entry that it depends on is missing.
    Unlocked,
    Present,
    /// No target reached it, or its record was enough.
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

/// The fields and their order are part of the history's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepResult {
    pub state: StepState,
    /// The record key is known once the objects of all the inputs are.
    pub key: Option<Hash>,
    /// The step's record names this object, which may be absent.
    pub object: Option<Hash>,
    /// The object's size is read only when the run is saved or shown, so that idle runs stay fast.
    pub size: Option<u64>,
    /// The step ran or was pulled during this span, counted from the start of the run.
    pub span: Option<Range<Duration>>,
    pub peak_memory: u64,
    pub error: Option<String>,
}

impl StepResult {
    pub fn duration(&self) -> Duration {
        self.span.as_ref().map_or(Duration::ZERO, |span| span.end.saturating_sub(span.start))
    }

    /// Returns whether the step has a result that later runs can be compared with.
    pub fn is_realised(&self) -> bool {
        self.object.is_some() && !matches!(self.state, StepState::Failed | StepState::Blocked)
    }
}

pub struct Outcome {
    /// Both lists are indexed by [`Step::index`].
    pub results: Vec<StepResult>,
    pub(super) records: Vec<Option<Record>>,
    /// The second builds of `--check` gave these objects.
    pub rebuilt: HashMap<Step, Hash>,
    pub failures: Vec<Failure>,
    pub started: SystemTime,
    pub elapsed: Duration,
}

pub struct Failure {
    pub step: Step,
    /// A build's log lies under this record key.
    pub key: Hash,
    pub error: Error,
    /// The build's scratch directory was kept here.
    pub kept: Option<PathBuf>,
}

impl Index<Step> for Outcome {
    type Output = StepResult;

    fn index(&self, step: Step) -> &StepResult {
        &self.results[step.index()]
    }
}

impl Outcome {
    pub fn hash(&self, step: Step) -> Option<Hash> {
        self[step].object
    }

    /// Returns the object of a step that was made present, at the store path that has the step's name.
    pub fn object(&self, store: &Store, step: Step) -> Result<Object> {
        let record = self.records[step.index()].as_ref().ok_or_else(|| store::Error::Absent("of that step".into()))?;
        Ok(store.labelled(&store.require(&record.object)?, &record.name, &Watch::default())?)
    }

    pub fn record(&self, step: Step) -> Option<&Record> {
        self.records[step.index()].as_ref()
    }

    /// Returns the records of the whole graph, inputs first.
    pub fn records(&self) -> Vec<Record> {
        self.records.iter().flatten().cloned().collect()
    }

    /// Returns the pinned downloads that a step was made from, whether or not they are present.
    pub fn downloads(&self, graph: &Graph, step: Step) -> Vec<Hash> {
        let reached = graph.explore(step, |_| true, |_| true).into_iter();
        reached.filter(|&step| graph[step].action.is_download()).filter_map(|step| self.hash(step)).collect()
    }

    /// Fails if any step failed.
    pub fn into_success(self) -> Result<Self> {
        if self.failures.is_empty() {
            return Ok(self);
        }
        let blocked = self.results.iter().filter(|result| result.state == StepState::Blocked).count();
        Err(Error::StepsFailed { failed: self.failures.len(), blocked })
    }
}
