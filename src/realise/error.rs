//! Why a step, or a whole run, failed.

use std::io;

use crate::derivation::{Action, Derivation, Graph, Step};
use crate::text::{counted, some_of};
use crate::tree::TreePath;
use crate::watch::Interrupted;
use crate::{archive, builder, cache, executor, fetch, http, patch, recipe, store, tree};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is neither a store path nor a result link")]
    NotAStorePath(String),
    #[error("`{path}` is not in the store{}", if *.has_caches { " or in a cache" } else { "" })]
    NotStored { path: String, has_caches: bool },
    #[error("`drv.lock` has no entry for {}, and `--locked` is given", .0.join(", "))]
    NotLocked(Vec<String>),
    #[error("`{name}` cannot be looked up: {cause}")]
    LookUp { name: String, cause: Box<Self> },
    /// Each failure has been sent as an event.
    #[error("{} failed, and {blocked} did not run", counted(*.failed, "step"))]
    StepsFailed { failed: usize, blocked: usize },
    /// The cause has been sent as an event.
    #[error("the run was stopped")]
    Reported,
    #[error("`--no-build` is given, but {} would be built{}", quoted(.certain), and_perhaps(.possible))]
    WouldBuild { certain: Vec<String>, possible: Vec<String> },
    #[error("a cache could not be read, so the comparison is incomplete")]
    CompareFailed,
    #[error("there is no build to check")]
    NothingToCheck,
    #[error("`{0}` is not a build")]
    NotABuild(String),
    #[error("`{name}` is of the kind `{kind}`, and only builds have logs")]
    KindHasNoLog { name: String, kind: &'static str },
    #[error("`{0}` has no log here")]
    NoLog(String),
    #[error("`{0}` has no toolchain that drv knows of")]
    NoToolchain(String),
    #[error("`{0}` is a single file, and not a tree")]
    NotATree(String),
    #[error("these were built for both `{0}` and `{1}`")]
    TwoPrefixes(String, String),

    #[error("{cause}{}", .caches.iter().map(|url| format!("\n  the cache `{url}` does not have it")).collect::<String>())]
    Download { cause: Box<fetch::Error>, caches: Vec<String> },
    #[error("its URLs have changed and its pin has not: {0}")]
    StalePin(Box<fetch::Error>),
    #[error("{} input{} cannot be had offline:{}", .0.len(), if .0.len() == 1 { "" } else { "s" }, .0.concat())]
    Missing(Vec<String>),
    #[error("`{0}` is a directory, where a single file is needed")]
    NotAFile(String),
    #[error("`{object}` has no `{path}`")]
    NoSuchPath { object: String, path: TreePath },
    #[error("`{0}` of `needed_by` matches no file")]
    NothingNeeded(String),
    #[error("line {line} of the series `{series}` is not a patch's name alone, or with `-pN`")]
    Series { series: String, line: usize },
    #[error(transparent)]
    Glob(#[from] globset::Error),
    #[error(transparent)]
    Archive(#[from] archive::Error),
    #[error(transparent)]
    Patch(Box<patch::Error>),
    #[error(transparent)]
    Recipe(#[from] recipe::Error),
    #[error(transparent)]
    Executor(Box<executor::Error>),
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

fn quoted(names: &[String]) -> String {
    some_of(names.iter().map(|name| format!("`{name}`")), 50)
}

fn and_perhaps(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!(", and perhaps {}", quoted(names)) }
}

impl From<executor::Error> for Error {
    fn from(error: executor::Error) -> Self {
        Self::Executor(error.into())
    }
}

impl From<builder::Error> for Error {
    fn from(error: builder::Error) -> Self {
        executor::Error::from(error).into()
    }
}

impl Error {
    pub(super) fn missing(graph: &Graph, steps: &[Step]) -> Self {
        let describe = |&step: &Step| {
            let Derivation { name, action, .. } = &graph[step];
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

    /// Returns whether the end of a build's log may explain the error.
    pub fn has_log(&self) -> bool {
        if let Self::Executor(cause) = self { cause.has_log() } else { true }
    }

    /// Returns whether a step failed because of what it is, and not because of the network or this machine.
    pub fn is_fault_of_step(&self) -> bool {
        match self {
            Self::Executor(cause) => cause.is_fault_of_build(),
            Self::Patch(_) | Self::Archive(_) | Self::Tree(_) | Self::Series { .. } => true,
            Self::NoSuchPath { .. } | Self::NotAFile(_) | Self::NothingNeeded(_) => true,
            _ => false,
        }
    }

    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Executor(cause) if cause.is_out_of_memory())
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::NotAStorePath(_) => "a derivation goes by its name, and `-f` names its recipe",
            Self::NotStored { .. } => {
                "name a cache that has it with `--cache URL`, or realise the derivation that made it"
            }
            Self::NotLocked(_) => "run `drv lock`, and commit the result",
            Self::LookUp { cause, .. } => return cause.hint(),
            Self::WouldBuild { certain, .. } => {
                let name = certain.last().map_or("NAME", String::as_str);
                return Some(format!("no cache has a result that counts; `drv why {name}` says what has changed"));
            }
            Self::CompareFailed => "the warning above names the cache; try again when it answers",
            Self::NothingToCheck => "name a `[build]`, or a merge of some",
            Self::NotABuild(_) => "`drv list` shows each derivation's kind",
            Self::NoLog(name) => return Some(format!("`drv realise {name}` builds it")),
            Self::NoToolchain(_) => "name one, as in `--toolchain=NAME`",
            Self::TwoPrefixes(..) => "choose where they appear with `--prefix`",
            Self::StepsFailed { .. } | Self::Reported | Self::KindHasNoLog { .. } | Self::NotATree(_) => return None,
            Self::Download { cause, .. } => return cause.hint(),
            Self::StalePin(_) => {
                "for a new version, `drv update NAME` writes its pin, and `drv hash URL` prints it; otherwise mend the URL"
            }
            Self::Missing(_) => {
                "put the downloads in a folder, under any names, and pass it as `--mirror DIR`; \
                 a lock entry needs one `drv lock` with a network"
            }
            Self::NotAFile(_) => "name one file of it, as `NAME:path/to/file`",
            Self::NoSuchPath { .. } => "paths start below what `strip` removes; `drv realise` it to look inside",
            Self::NothingNeeded(_) => {
                "give a path from the top of the merged tree, as in `bin/app`, that `exclude` leaves in"
            }
            Self::Series { .. } => {
                "make that patch again so that it needs no other option, and keep it below the series"
            }
            Self::Archive(cause) => return cause.hint(),
            Self::Patch(cause) => return cause.hint(),
            Self::Recipe(cause) => return cause.hint(),
            Self::Executor(cause) => return cause.hint(),
            Self::Cache(cause) => return cause.hint(),
            Self::Store(cause) => return cause.hint(),
            Self::Glob(_) | Self::Tree(_) | Self::Interrupted(_) | Self::Io(_) => return None,
        };
        Some(hint.into())
    }
}
