//! What can go wrong in the store.

use std::io;
use std::path::PathBuf;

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
    #[error("the store `{}` is on {kind}, where its index cannot be shared safely", dir.display())]
    Networked { dir: PathBuf, kind: &'static str },
    #[error("`{}` is damaged", .0.display())]
    Damaged(PathBuf),
    #[error("the object {0} is not in the store")]
    Absent(String),
    #[error("`{}` is not a file, a directory or a symlink", .0.display())]
    Special(PathBuf),
    #[error("`{}` changed while it was being read", .0.display())]
    Changed(PathBuf),
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Index(_) | Self::Damaged(_) | Self::Absent(_) => "`drv verify --repair` mends the store",
            Self::Newer { .. } => "upgrade drv, or choose another store with `--store`; nothing was changed",
            Self::Networked { .. } => "put the store on a local disk with `--store`, and share a `file://` cache",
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
