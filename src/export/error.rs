//! Why an export was refused, or failed.

use std::io;
use std::path::PathBuf;

use crate::{builder, fetch, realise, store, tree};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this format is a directory, so `-o` must name one")]
    NeedsDirectory,
    #[error("an archive is not written to a terminal")]
    Terminal,
    #[error("`{}` lies in the store", .0.display())]
    InStore(PathBuf),
    #[error("`{}` is a directory, and this format is one file", .0.display())]
    NeedsFile(PathBuf),
    #[error("`{}` holds the store, the working directory or your home, so it is not replaced", .0.display())]
    Protected(PathBuf),
    #[error("`{}` cannot be written: {}", .0.display(), .1)]
    Unwritable(PathBuf, io::ErrorKind),
    #[error("`{}` exists", .0.display())]
    Exists(PathBuf),
    #[error("`{0}` is not the name of a derivation")]
    BaseIsNoName(String),
    #[error("`{0}` is one file, not a root file system")]
    BaseIsAFile(String),
    #[error(transparent)]
    Realise(#[from] realise::Error),
    #[error(transparent)]
    Merge(#[from] builder::Error),
    #[error(transparent)]
    Fetch(Box<fetch::Error>),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Tree(#[from] tree::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Terminal => "redirect it, or name a file",
            Self::InStore(_) => "choose another place with `-o`",
            Self::NeedsFile(_) => "add a file name to `-o`",
            Self::Protected(_) => "name a directory inside it",
            Self::Exists(path) if path.is_dir() => {
                "choose another place with `-o`, or add `--force` to replace it and all that it holds"
            }
            Self::Exists(_) => "choose another place with `-o`, or add `--force` to replace it",
            Self::BaseIsNoName(_) | Self::BaseIsAFile(_) => {
                "`--base` takes the name of a `[toolchain]`, which may be just `image = \"REPOSITORY@sha256:…\"`"
            }
            Self::Realise(cause) => return cause.hint(),
            Self::Merge(cause) => return cause.hint(),
            Self::Fetch(cause) => return cause.hint(),
            Self::Store(cause) => return cause.hint(),
            Self::NeedsDirectory | Self::Unwritable(..) | Self::Tree(_) | Self::Io(_) => return None,
        };
        Some(hint.into())
    }
}
