//! Mending a store.
