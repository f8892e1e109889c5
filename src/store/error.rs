//! What can go wrong in the store.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

use crate::watch::Interrupted;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the store's index failed: {0}")]
    Index(#[from] rusqlite::Error),
    #[error(transparent)]
    Tree(#[from] crate::tree::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error("the store `{}` has format {found}, and this drv knows formats up to {known}", dir.display())]
    Newer { dir: PathBuf, found: u32, known: u32 },
    #[error("`{}` has version {found}, and this drv knows versions up to {known}", path.display())]
    NewerFile { path: PathBuf, found: u32, known: u32 },
    #[error("the store `{}` is on {kind}, where its index cannot be shared safely", dir.display())]
    Networked { dir: PathBuf, kind: &'static str },
    #[error("`{}` holds other files, and is not a store", .0.display())]
    Foreign(PathBuf),
    #[error("the store's index must be rebuilt, and another drv is using it")]
    InUse,
    #[error("`{}` exists, and is not a result link", .0.display())]
    Occupied(PathBuf),
    #[error("`{}` is damaged", .0.display())]
    Damaged(PathBuf),
    #[error("`{0}` was edited in the store, so it cannot be used")]
    Edited(String),
    #[error("`{}` lies inside a store, whose files must not change", .0.display())]
    InsideStore(PathBuf),
    #[error("the object {0} is not in the store")]
    Absent(String),
    #[error("`{}` is not a file, a directory or a symlink", .0.display())]
    Special(PathBuf),
    #[error("`{}` changed while it was being read", .0.display())]
    Changed(PathBuf),
}

impl Error {
    /// Whether the index could not be written, as on a full disk.
    pub(super) fn is_index_full(&self) -> bool {
        matches!(self.index_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
    }

    /// Whether the index is corrupt, as opposed to busy or unavailable for now.
    pub fn is_index_broken(&self) -> bool {
        use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, ReadOnly, Unknown};
        matches!(self, Self::Index(_))
            && matches!(
                self.index_code(),
                None | Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | ReadOnly | Unknown)
            )
    }

    fn index_code(&self) -> Option<ErrorCode> {
        if let Self::Index(error) = self { error.sqlite_error_code() } else { None }
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Index(_) | Self::Damaged(_) | Self::Absent(_) => "`drv verify --repair` mends the store",
            Self::Newer { .. } | Self::NewerFile { .. } => {
                "upgrade drv, or choose another store with `--store`; nothing was changed"
            }
            Self::Networked { .. } => "put the store on a local disk with `--store`, and share a `file://` cache",
            Self::Foreign(_) => "`--store` takes a store, or a new or empty directory; nothing was changed",
            Self::Edited(_) => "run the command again, which restores it; edit a copy, and never a file below `result`",
            Self::InsideStore(_) => "choose a path that does not lead through `result` or into the store",
            Self::InUse => "run the command again once the other has ended",
            Self::Occupied(_) => "move it away, or choose another link with `-o`, or pass `--no-link`",
            Self::Special(_) => "a tree cannot hold devices, sockets or pipes; remove it",
            Self::Changed(_) => "run the command again once nothing is writing there",
            Self::Io(_) | Self::Tree(_) | Self::Interrupted(_) => return None,
        };
        Some(hint.into())
    }
}

impl From<crate::limit::Exceeded> for Error {
    fn from(error: crate::limit::Exceeded) -> Self {
        Self::Tree(error.into())
    }
}
