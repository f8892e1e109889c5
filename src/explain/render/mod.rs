//! Explanations as text, Markdown and JSON. Nothing here prints.

pub mod causes;
mod comment;
pub mod files;
pub mod graph;
mod history;
mod recipes;
