//! Why a step, or a whole run, failed.

use std::io;

use super::slurm;
use crate::derivation::{Action, Graph, Step};
use crate::limit::show_size;
use crate::tree::TreePath;
use crate::watch::Interrupted;
use crate::{archive, cache, fetch, http, patch, sandbox, store, tree};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{cause}{}", .caches.iter().map(|url| format!("\n  the cache `{url}` does not have it")).collect::<String>())]
    Download { cause: Box<fetch::Error>, caches: Vec<String> },
    #[error("its URLs have changed and its pin has not: {0}")]
    StalePin(Box<fetch::Error>),
    #[error("{} input{} cannot be had offline:{}", .0.len(), if .0.len() == 1 { "" } else { "s" }, .0.concat())]
    Missing(Vec<String>),
    #[error("`{0}` is a single file, where a directory is needed")]
    NotADirectory(String),
    #[error("`{0}` is a directory, where a single file is needed")]
    NotAFile(String),
    #[error("`{object}` has no `{path}`")]
    NoSuchPath { object: String, path: TreePath },
    #[error("line {line} of the series `{series}` is not a patch's name alone, or with `-p1`")]
    Series { series: String, line: usize },
    #[error("`{}` and `{}` have different entries at `{path}`", .between[0], .between[1])]
    Conflict { path: TreePath, between: [String; 2] },
    #[error(transparent)]
    Glob(#[from] globset::Error),
    #[error("the toolchain `{0}` has no `/bin/sh`")]
    NoShell(String),
    #[error("it needs {} of scratch, and the store's disk has {} free", show_size(*.needed), show_size(*.free))]
    NoRoom { needed: u64, free: u64 },
    #[error("the output needs libraries that it does not declare:{}", .needs.concat())]
    Undeclared { needs: Vec<String>, remedy: String },
    #[error("`{file}` has the absolute RUNPATH `{runpath}`, so it would not work once moved")]
    Runpath { file: TreePath, runpath: String },
    #[error(transparent)]
    Archive(#[from] archive::Error),
    #[error(transparent)]
    Patch(Box<patch::Error>),
    #[error(transparent)]
    Sandbox(#[from] sandbox::Error),
    #[error(transparent)]
    Cluster(Box<slurm::Error>),
    #[error(transparent)]
    Cache(#[from] cache::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Tree(#[from] tree::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<slurm::Error> for Error {
    fn from(error: slurm::Error) -> Self {
        Self::Cluster(error.into())
    }
}

impl Error {
    pub(super) fn missing(graph: &Graph, steps: &[Step]) -> Self {
        let describe = |&step: &Step| {
            let (name, action) = (&graph[step].name, &graph[step].action);
            let pin = match action {
                Action::Fetch { pin, .. } => pin.to_string(),
                Action::Git(git) => format!("commit {}", git.rev),
                Action::FetchTree { tree_hash, .. } => format!("tree_hash {tree_hash}"),
                Action::Image(image) => image.digest.to_string(),
                _ => "has no entry in `drv.lock`".into(),
            };
            let places: String = action.locations().iter().map(|url| format!("\n    {}", http::redact(url))).collect();
            format!("\n  `{name}` {pin}{places}")
        };
        Self::Missing(steps.iter().map(describe).collect())
    }

    /// Whether the end of a build's log may explain it.
    pub fn has_log(&self) -> bool {
        if let Self::Cluster(cause) = self {
            return cause.has_log();
        }
        !matches!(self, Self::Undeclared { .. } | Self::Runpath { .. } | Self::Conflict { .. } | Self::NoRoom { .. })
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Download { cause, .. } => return cause.hint(),
            Self::StalePin(_) => "for a new version, take its pin from `drv hash URL`; otherwise mend the URL",
            Self::Missing(_) => {
                "put the downloads in a folder, under any names, and pass it as `--mirror DIR`; \
                 a lock entry needs one `drv lock` with a network"
            }
            Self::NotADirectory(_) => "`[source]` unpacks an archive, and a build's `inputs` take a file as it is",
            Self::NotAFile(_) => "name one file of it, as `NAME:path/to/file`",
            Self::NoSuchPath { .. } => "paths start below what `strip` removes; `drv realise` it to look inside",
            Self::Series { .. } => "patches apply as with `git apply`; rewrite that one with `a/` and `b/` paths",
            Self::Conflict { .. } => "a `[merge]` can pick one with `prefer`, or leave the path out with `exclude`",
            Self::NoShell(_) => "a toolchain is a whole root file system; among Debian's packages, `dash` is the shell",
            Self::NoRoom { .. } => "free some with `drv gc`, or choose a larger disk with `--store`",
            Self::Undeclared { remedy, .. } => remedy,
            Self::Runpath { .. } => "link with `-Wl,-rpath,'$ORIGIN/../lib'`, or add `allow_absolute_runpaths = true`",
            Self::Archive(cause) => return cause.hint(),
            Self::Patch(cause) => return cause.hint(),
            Self::Sandbox(cause) => return cause.hint(),
            Self::Cluster(cause) => return cause.hint(),
            Self::Cache(cause) => return cause.hint(),
            Self::Store(cause) => return cause.hint(),
            Self::Glob(_) | Self::Tree(_) | Self::Interrupted(_) | Self::Io(_) => return None,
        };
        Some(hint.into())
    }
}
