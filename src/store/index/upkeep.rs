//! The queries of collection and repair.
