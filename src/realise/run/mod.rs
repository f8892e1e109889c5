//! The model of a run: what became of each step, while the run lasts and once it is saved.

mod outcome;
mod outline;
pub(super) mod recorder;
mod saved;

pub use outcome::{Failure, Fate, How, Outcome};
pub use outline::{Outline, Paths, Vertex};
pub use saved::{Past, Run, StepResult, StepState, remember};
