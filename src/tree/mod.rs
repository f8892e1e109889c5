//! Trees: Merkle listings of files, symlinks and directories, with no owners and no times.

mod contents;
mod diff;
pub mod encoding;
mod hash;
mod listing;
mod merge;
mod node;
mod path;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub use contents::Memory;
pub use contents::{Sink, Source, read_full};
pub use diff::{Change, diff};
pub use hash::{Hash, Short};
pub use merge::{Conflict, merge};
pub use node::{Dir, File, Node, Target, Totals};
pub use path::{Name, TreePath};

use bstr::BString;

use crate::limit::Exceeded;

/// The time of every stored file, and the value of `SOURCE_DATE_EPOCH`. It is 1980, the earliest that a zip can hold.
pub const EPOCH: u64 = 315_532_800;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a file name")]
    Name(BString),
    #[error("`{0}` leads outside the tree")]
    Outside(BString),
    #[error("`{0}` is not a symlink's target")]
    Target(BString),
    #[error("`{path}` lies under `{blocker}`, which is not a directory")]
    NotADirectory { path: TreePath, blocker: TreePath },
    #[error("`{0}` is not a BLAKE3 hash of 64 hex digits")]
    Hash(String),
    #[error("malformed data: {0}")]
    Malformed(String),
    #[error(transparent)]
    Limit(#[from] Exceeded),
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
