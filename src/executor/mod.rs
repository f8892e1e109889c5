//! The places where builds run: this machine, or a Slurm cluster.

mod error;
pub mod remote;
pub mod slurm;
mod warnings;

pub use error::{Error, Result};

use crate::builder::{self, Context, Job, Made};
use crate::derivation::Build;
use crate::sandbox;
use crate::store::Store;
use crate::watch::Watch;

pub trait Executor: Sync {
    /// Fails if builds could not run. The scheduler asks before it starts any long download.
    fn probe(&self, store: &Store, watch: &Watch) -> Result<()>;

    fn capacity(&self) -> Capacity;

    /// Runs one build. Its result and its log end up in the context's store.
    fn build(&self, context: Context, job: &Job, build: &Build, watch: &Watch) -> Result<Made>;
}

/// A capacity bounds the builds that run at once.
#[derive(Clone, Copy)]
pub enum Capacity {
    /// The builds share these job slots and this much memory.
    Budget { jobs: usize, memory: u64 },
    /// This many builds may run, each with resources of its own.
    Builds(usize),
}

/// The local executor runs builds in this machine's sandbox.
pub struct Local {
    pub jobs: usize,
    pub memory: u64,
}

impl Executor for Local {
    fn probe(&self, store: &Store, _: &Watch) -> Result<()> {
        Ok(sandbox::probe(store.scratch()?.path()).map_err(builder::Error::from)?)
    }

    fn capacity(&self) -> Capacity {
        Capacity::Budget { jobs: self.jobs, memory: self.memory }
    }

    fn build(&self, context: Context, job: &Job, build: &Build, watch: &Watch) -> Result<Made> {
        let log = context.store.log_path(&job.key);
        let made = builder::build(context, job, build, &log, watch)?;
        warnings::report(&log, job.name, watch);
        Ok(made)
    }
}
