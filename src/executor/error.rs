//! Why an executor could not give the result of a build.

use std::io;
use std::path::PathBuf;

use super::remote::ticket::Fault;
use crate::watch::Interrupted;
use crate::{builder, cache, store};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`--executor slurm` needs a cache through which inputs and results travel")]
    NoCache,
    #[error("`{value}` cannot be used in `slurm.{key}`")]
    Setting { key: &'static str, value: String, remedy: &'static str },
    #[error("`{0}` is not installed, or not on `PATH`")]
    NoProgram(&'static str),
    #[error("`{program}` failed: {said}")]
    Refused { program: &'static str, said: String },
    #[error("Slurm has no {}", .0.as_ref().map_or("default partition".into(), |name| format!("partition `{name}`")))]
    NoPartition(Option<String>),
    #[error("Slurm has long stopped answering: {0}")]
    Silent(String),
    #[error("`{}` belongs to another user, or others may write to it", .0.display())]
    NotPrivate(PathBuf),
    #[error("the cache `{cache}` does not give `{name}`, which was pushed to it")]
    NotInCache { name: String, cache: String },
    #[error("this node has {here}, and the build was submitted by {there}")]
    OtherProgram { here: String, there: String },
    #[error("what Slurm job {0} sent back has other references than the build declares")]
    WrongResult(String),
    #[error("{}\n  in Slurm job {job}", .fault.message)]
    OnNode { job: String, fault: Fault },
    #[error("Slurm job {0} was cancelled")]
    Cancelled(String),
    #[error("Slurm job {0} reached its time limit")]
    TimedOut(String),
    #[error("out of memory: Slurm job {0} needed more than it had asked for")]
    OutOfMemory(String),
    #[error("{how}{}", .output.lines().map(|line| format!("\n  {line}")).collect::<String>())]
    Lost { how: String, output: String },
    #[error(transparent)]
    Build(#[from] builder::Error),
    #[error(transparent)]
    Cache(#[from] cache::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Returns whether the end of the build's log may explain the error.
    pub fn has_log(&self) -> bool {
        match self {
            Self::Build(cause) => cause.has_log(),
            Self::OnNode { fault, .. } => fault.has_log,
            _ => true,
        }
    }

    /// Returns whether the build's script or its output is at fault. A node says no more than that its build failed.
    pub fn is_fault_of_build(&self) -> bool {
        match self {
            Self::Build(cause) => cause.is_fault_of_build(),
            Self::OnNode { .. } => true,
            _ => false,
        }
    }

    /// Returns whether a build on this machine ran out of memory.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Build(cause) if cause.is_out_of_memory())
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::NoCache => {
                "set `cache` under `[slurm]` in the settings, or `DRV_SLURM_CACHE`, to a shared directory or an S3 bucket"
            }
            Self::Setting { remedy, .. } => remedy,
            Self::NoProgram(_) => "run drv on a machine that can submit jobs, such as a login node",
            Self::Refused { program: "sbatch", .. } => {
                "look at `partition`, `account`, `time_limit`, `args` and `max_jobs` under `[slurm]` in the settings"
            }
            Self::Refused { .. } => "`scontrol ping` tells whether Slurm's controller can be reached",
            Self::NoPartition(_) => "`sinfo` lists them; name one as `partition` under `[slurm]` in the settings",
            Self::Silent(_) => "the job was left running, and the next run picks it up",
            Self::NotPrivate(_) => "`chmod go-w` it, or choose another as `slurm.spool` or `slurm.store`",
            Self::NotInCache { .. } => "`slurm.cache` must lead to the same files on every node as on this machine",
            Self::OtherProgram { .. } => "`slurm.program` must name the same drv, on nodes of the same architecture",
            Self::WrongResult(_) => "run `drv verify` on that node's store",
            Self::OnNode { fault, .. } => return fault.hint.clone(),
            Self::Cancelled(_) => "a job that someone cancels is not submitted again; the next run builds it",
            Self::TimedOut(_) => "raise `time_limit` or `cores` under `[slurm]` in the settings",
            Self::OutOfMemory(_) => "state the build's `memory` or `memory_per_job` in its recipe",
            Self::Lost { .. } => {
                "every node must see `slurm.spool` and `slurm.program`; `slurm.resubmissions` allows more tries"
            }
            Self::Build(cause) => return cause.hint(),
            Self::Cache(cause) => return cause.hint(),
            Self::Store(cause) => return cause.hint(),
            Self::Interrupted(_) | Self::Io(_) => return None,
        };
        Some(hint.into())
    }
}
