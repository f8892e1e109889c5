//! The `archive` layer.
