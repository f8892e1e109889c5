//! Why a search could not start, or could not go on.

use std::io;

use crate::{fetch, realise, recipe, sandbox, store};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a recipe, a manifest, a store path, a git revision or a derivation")]
    UnknownEnd(String),
    #[error("`{0}` is both a git revision and a derivation")]
    Ambiguous(String),
    #[error("the history of this store has no run that made `{0}`")]
    NoRun(String),
    #[error("the local files that `{0}` was made from are no longer in the store")]
    FilesGone(String),
    #[error("`{0}` has no entry in its `drv.lock`")]
    Unlocked(String),
    #[error("`{0}` is the same derivation at both ends")]
    NoDifference(String),
    #[error("the {end} end is not {end}: {why}")]
    WrongEnd { end: &'static str, why: String },
    #[error("the changes between the two ends cannot be taken apart")]
    Inseparable,
    #[error("`{0}` failed for a reason that is no verdict on it")]
    NoVerdict(String),
    #[error("the command ended with status {0}, which stops the search")]
    Aborted(i32),
    #[error(transparent)]
    Realise(#[from] realise::Error),
    #[error(transparent)]
    Recipe(#[from] recipe::Error),
    #[error(transparent)]
    Fetch(#[from] fetch::Error),
    #[error(transparent)]
    Sandbox(#[from] sandbox::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::UnknownEnd(_) => "name the recipes as they were, as in `--good HEAD~5 --bad .`",
            Self::Ambiguous(name) => return Some(format!("write `{name}^0` for the revision")),
            Self::NoRun(_) | Self::FilesGone(_) => "name the recipes that made it, or their git revision",
            Self::Unlocked(_) => "run this with a network, or run `drv lock` on those recipes",
            Self::NoDifference(_) => "`drv realise NAME --check` finds out whether its build is reproducible",
            Self::WrongEnd { .. } => {
                "check that `--good` and `--bad` are the right way round, and that a test or the command shows the fault"
            }
            Self::Inseparable => "`drv diff OLD NEW` lists them; choose two ends that are closer together",
            Self::NoVerdict(_) => "mend that, and the same command goes on where this one stopped",
            Self::Aborted(_) => {
                "for a crash to count as bad, write `sh -c 'COMMAND || exit 1'`; the verdicts so far are kept"
            }
            Self::Realise(cause) => return cause.hint(),
            Self::Recipe(cause) => return cause.hint(),
            Self::Fetch(cause) => return cause.hint(),
            Self::Sandbox(cause) => return cause.hint(),
            Self::Store(cause) => return cause.hint(),
            Self::Io(_) => return None,
        };
        Some(hint.into())
    }
}
