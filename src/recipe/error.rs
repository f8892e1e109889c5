//! The errors of reading recipes, with suggestions for misspelled names.

use std::io;

use crate::watch::Interrupted;
use crate::{fetch, http, store};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message ends with the line at fault, where there is one.
    #[error("{message}")]
    Invalid { message: String, hint: Option<String> },
    #[error("cannot read `{file}`: {cause}")]
    Read { file: String, cause: io::Error },
    #[error("cannot save `{file}`: {cause}")]
    Save { file: String, cause: io::Error },
    #[error("cannot read the files of `{name}`: {cause}\n  --> {origin}")]
    Scan { name: String, origin: String, cause: Box<store::Error> },
    #[error("cannot lock `{name}`: {cause}\n  --> {origin}")]
    Resolve { name: String, origin: String, cause: Box<fetch::Error> },
    #[error(transparent)]
    Fetch(Box<fetch::Error>),
    #[error(transparent)]
    Http(#[from] http::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
}

impl From<fetch::Error> for Error {
    fn from(cause: fetch::Error) -> Self {
        Self::Fetch(cause.into())
    }
}

impl Error {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self::Invalid { message: message.into(), hint: None }
    }

    /// Sets the hint, unless the error already has one. The first hint is the most specific.
    pub(super) fn with_hint(mut self, next_step: impl Into<String>) -> Self {
        if let Self::Invalid { hint: hint @ None, .. } = &mut self {
            *hint = Some(next_step.into());
        }
        self
    }

    /// Suggests the candidate with the smallest edit distance from `wrong`, if it is close enough to be a typo.
    pub(super) fn suggesting<'a>(self, wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let wrong = wrong.to_lowercase();
        let max_distance = wrong.rsplit('/').next().unwrap_or_default().len().div_ceil(3).min(8);
        let distance = |candidate: &str| {
            let lower = candidate.to_lowercase();
            // The intended name may be in an import, so its last part is compared too.
            let spellings = [lower.as_str(), lower.rsplit('/').next().unwrap_or_default()];
            let similar = spellings.into_iter().filter(|spelling| spelling.len().abs_diff(wrong.len()) <= max_distance);
            similar.filter(|spelling| spelling.len() < 256).map(|spelling| strsim::osa_distance(&wrong, spelling)).min()
        };
        match candidates.into_iter().filter_map(|candidate| Some((distance(candidate)?, candidate))).min() {
            Some((distance, right)) if distance <= max_distance => self.with_hint(format!("did you mean `{right}`?")),
            _ => self,
        }
    }

    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Invalid { hint, .. } => hint.clone(),
            Self::Read { cause, .. } if cause.kind() == io::ErrorKind::NotFound => {
                Some("`-f` takes a recipe, a manifest or a directory of recipes; `drv init` writes a first one".into())
            }
            Self::Save { .. } => Some("run `drv lock` where the recipes can be written, and commit `drv.lock`".into()),
            Self::Scan { cause, .. } => cause.hint(),
            Self::Resolve { cause, .. } | Self::Fetch(cause) => cause.hint(),
            Self::Http(cause) => cause.hint(),
            Self::Read { .. } | Self::Interrupted(_) => None,
        }
    }
}

/// Formats words for a message, as "`a`, `b`, `c`".
pub fn listed(words: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}
