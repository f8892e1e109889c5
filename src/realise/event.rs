//! What a session tells its caller while it works.

use std::time::Duration;

use super::Error;
use super::run::{Failure, StepState};
use crate::derivation::{Derivation, Step};
use crate::watch::Watch;

pub enum Event<'a> {
    /// The recipes were read. The text says which they are.
    Recipes(&'a str),
    /// The lock entry of this step was resolved.
    Locked(&'a str),
    /// The store path with this name came from a cache.
    Pulled(&'a str),
    /// Slow work starts outside a run. It reports its progress through `watch`.
    PhaseStarted {
        title: &'a str,
        watch: &'a Watch,
    },
    PhaseEnded,
    StepStarted {
        step: Step,
        derivation: &'a Derivation,
        activity: Activity,
        watch: &'a Watch,
    },
    /// `state` is `Unneeded` if the activity did not give the object, as when no cache had it.
    StepEnded {
        step: Step,
        derivation: &'a Derivation,
        state: StepState,
        took: Duration,
    },
    StepFailed {
        derivation: &'a Derivation,
        failure: &'a Failure,
    },
    /// A run sends this every [`TICK`](crate::watch::TICK) or so, and less often for a very large graph.
    Tick {
        settled: usize,
        total: usize,
        remaining: Option<Duration>,
    },
    RunEnded,
    /// An error occurred that belongs to no step, and the session has work to finish before it can return.
    Error(&'a Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// The derivation runs, whatever its kind.
    Running,
    Pulling,
    /// An object is hashed again at its first use after a reboot.
    Verifying,
}
