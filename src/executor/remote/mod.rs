//! A build on another machine, whatever starts it there.
//!
//! The submitter puts a `ticket` into the `spool`, a shared directory. The `node` builds it and leaves a report there.
//! Inputs and results travel through a cache (`transfer`).

mod node;
pub(super) mod spool;
pub(super) mod ticket;
pub(super) mod transfer;

pub use node::work;
