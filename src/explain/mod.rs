//! Why a step runs, and what a change did to its files.
//!
//! An [`Outline`] is a graph cut down to its shapes, the data that ids are hashes of. Each [`Run`] is remembered with
//! one, and the causes of a rebuild are the differences between two.

mod causes;
mod inputs;
mod inspect;
mod likely_cause;
mod lines;
mod local;
pub mod render;
#[cfg(test)]
mod tests;

pub use causes::{Cause, Change, Kind, causes};
pub use inspect::{Detail, Inspection, Parts, describe, inspect};
pub use likely_cause::LikelyCause;
pub use local::Side;
