//! Why a build, or the merge of its dependencies, failed.

use std::io;

use crate::limit::show_size;
use crate::tree::TreePath;
use crate::watch::Interrupted;
use crate::{archive, sandbox, store};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is a single file, where a directory is needed")]
    NotADirectory(String),
    #[error("`{}` and `{}` have different entries at `{path}`", .between[0], .between[1])]
    Conflict { path: TreePath, between: [String; 2] },
    #[error("the toolchain `{0}` has no `/bin/sh`")]
    NoShell(String),
    #[error("it needs {} of scratch, and the store's disk has {} free", show_size(*.needed), show_size(*.free))]
    NoRoom { needed: u64, free: u64 },
    #[error("the output needs libraries that it does not declare:{}", .needs.concat())]
    Undeclared { needs: Vec<String>, remedy: String },
    #[error("`{file}` has the absolute RUNPATH `{runpath}`, so it would not work once moved")]
    Runpath { file: TreePath, runpath: String },
    #[error("{cause}")]
    ReadOnly { cause: sandbox::Error, inputs: Vec<String> },
    #[error(transparent)]
    Archive(#[from] archive::Error),
    #[error(transparent)]
    Sandbox(#[from] sandbox::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Returns whether the end of the build's log may explain the error.
    pub fn has_log(&self) -> bool {
        !matches!(self, Self::Undeclared { .. } | Self::Runpath { .. } | Self::Conflict { .. } | Self::NoRoom { .. })
    }

    pub fn is_fault_of_build(&self) -> bool {
        use sandbox::Error::{Failed, OutReplaced, Strays};
        matches!(self, Self::Sandbox(Failed { .. } | Strays { .. } | OutReplaced(_)))
            || matches!(
                self,
                Self::Undeclared { .. } | Self::Runpath { .. } | Self::Conflict { .. } | Self::NotADirectory(_)
            )
    }

    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Sandbox(sandbox::Error::OutOfMemory { .. }))
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::NotADirectory(_) => "`[source]` unpacks an archive, and a build's `inputs` take a file as it is",
            Self::Conflict { .. } => "a `[merge]` can pick one with `prefer`, or leave the path out with `exclude`",
            Self::NoShell(_) => "a toolchain is a whole root file system; among Debian's packages, `dash` is the shell",
            Self::NoRoom { .. } => "free some with `drv gc`, or choose a larger disk with `--store`",
            Self::Undeclared { remedy, .. } => remedy,
            Self::Runpath { .. } => "link with `-Wl,-rpath,'$ORIGIN/../lib'`, or add `allow_absolute_runpaths = true`",
            Self::ReadOnly { inputs, .. } => {
                return Some(format!(
                    "inputs are read-only, and so are copies of them; to write there, add `writable = {inputs:?}`, or \
                     run `chmod -R u+w` on the copy"
                ));
            }
            Self::Archive(cause) => return cause.hint(),
            Self::Sandbox(cause) => return cause.hint(),
            Self::Store(cause) => return cause.hint(),
            Self::Interrupted(_) | Self::Io(_) => return None,
        };
        Some(hint.into())
    }
}
