//! Explanations as text, Markdown and JSON. Nothing here prints.

pub mod causes;
pub mod commands;
mod comment;
pub mod files;
pub mod graph;
mod history;
mod recipes;
