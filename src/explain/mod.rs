//! Why a step runs, and what a change did to its files.
//!
//! An outline is a graph cut down to its shapes, the data that ids are hashes of. Each run is saved with its outline,
//! and the causes of a rebuild are the differences between two outlines.

mod causes;
mod history;
mod inputs;
mod inspect;
mod likely_cause;
mod lines;
mod local;
mod mixture;
mod recipes;
pub mod render;
#[cfg(test)]
mod tests;

pub use causes::{Cause, Change, Kind, causes};
pub use history::History;
pub use inspect::{Detail, Inspection, Parts, describe, inspect};
pub use likely_cause::LikelyCause;
pub use local::Side;
pub use mixture::{Difference, Mixture, replace_paths};
pub use recipes::RecipeDiff;
