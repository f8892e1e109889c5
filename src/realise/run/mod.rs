//! The model of a run: one [`StepResult`] for each step, while the run lasts and once it is saved.

mod outcome;
mod outline;
mod recorder;
mod saved;

pub use outcome::{Failure, Outcome, StepResult, StepState};
pub use outline::{Outline, Paths, Vertex};
pub(super) use recorder::Recorder;
pub use saved::{Past, Run, save};
