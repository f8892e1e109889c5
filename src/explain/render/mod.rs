//! Causes and changed files as text, Markdown and JSON. Nothing here prints.

pub mod causes;
pub mod comment;
pub mod files;
