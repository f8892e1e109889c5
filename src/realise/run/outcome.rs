//! What became of each step in a run.

use std::ops::{Index, Range};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::derivation::{Graph, Step};
use crate::realise::{Error, Result};
use crate::store::{self, Object, Record, Store};
use crate::tree::Hash;
use crate::watch::Watch;

pub struct Outcome {
    /// By [`Step::index`].
    pub steps: Vec<Fate>,
    pub started: SystemTime,
    pub elapsed: Duration,
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, Default)]
pub struct Fate {
    /// Its record key, once its inputs were known.
    pub key: Option<Hash>,
    /// The chosen one, under the derivation's present name. Its object may be absent.
    pub record: Option<Record>,
    pub how: How,
    /// When it ran or was pulled, from the start of the run.
    pub span: Option<Range<Duration>>,
    pub peak_memory: u64,
    /// What a second run gave.
    pub again: Option<Hash>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum How {
    /// Not reached, or known by its record alone.
    #[default]
    Unneeded,
    Present,
    /// It ran, whatever its kind.
    Built,
    Substituted,
    Failed,
    /// By another's failure, or by an interruption.
    Blocked,
    WouldBuild,
    WouldSubstitute,
    /// It runs unless early cutoff spares it, or what it is needed for.
    MayBuild,
}

pub struct Failure {
    pub step: Step,
    /// Its record key, under which a build's log lies.
    pub key: Hash,
    pub error: Error,
    /// Where its scratch directory was kept.
    pub kept: Option<PathBuf>,
}

impl Index<Step> for Outcome {
    type Output = Fate;

    fn index(&self, step: Step) -> &Fate {
        &self.steps[step.index()]
    }
}

impl Outcome {
    pub fn hash(&self, step: Step) -> Option<Hash> {
        self[step].record.as_ref().map(|record| record.object)
    }

    /// The object of a step that was made present, at the store path that has the step's name.
    pub fn object(&self, store: &Store, step: Step) -> Result<Object> {
        let record = self[step].record.as_ref().ok_or_else(|| store::Error::Absent("of that step".into()))?;
        let object = store.object(&record.object)?.ok_or_else(|| store::Error::Absent(record.object.short()))?;
        Ok(store.labelled(&object, &record.name, &Watch::default())?)
    }

    /// The records of the whole graph, inputs first.
    pub fn records(&self) -> Vec<Record> {
        self.steps.iter().filter_map(|fate| fate.record.clone()).collect()
    }

    /// The pinned downloads that a step was made from, present or not.
    pub fn downloads(&self, graph: &Graph, step: Step) -> Vec<Hash> {
        let reached = graph.explore(step, |_| true, |_| true).into_iter();
        reached.filter(|&step| graph[step].action.is_download()).filter_map(|step| self.hash(step)).collect()
    }
}
