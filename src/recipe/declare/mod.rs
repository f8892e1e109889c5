//! The tables of a recipe. Each module checks one kind of table and adds its declarations to the catalog.

pub mod build;
pub mod choices;
pub mod merge;
pub mod params;
pub mod scope;
pub mod source;
mod test;
pub mod toolchain;
pub mod upstream;
