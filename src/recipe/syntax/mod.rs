//! TOML and JSON documents, read into values that know their position for error messages.

pub mod document;
pub mod json;
pub mod table;
