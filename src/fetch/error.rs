//! Why a download failed: at one place, or at every place that was tried.

use std::fmt::{self, Write};
use std::io;
use std::time::Duration;

use crate::limit::Exceeded;
use crate::text::number;
use crate::watch::Interrupted;
use crate::{archive, http, store, tree};

pub const NO_SUCH_FILE: &str = "no such file";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Http(http::Error),
    /// The server answered, but asked for a later try or broke off. `retry_after` is zero unless it named a time.
    #[error("{error}")]
    Busy { error: http::Error, retry_after: Duration },
    #[error(transparent)]
    Mismatch(Box<Mismatch>),
    #[error("{0}: not tried, because drv is offline")]
    Offline(String),
    /// One place failed. `why` comes from the server, or from the program that contacted it.
    #[error("{place}: {why}")]
    Miss { place: String, why: String, hint: Option<String> },
    #[error("{}", list(misses))]
    Nowhere { misses: Vec<Error>, hint: Option<String> },
    /// The request itself is wrong, so no other place is tried.
    #[error("{why}")]
    Refused { why: String, hint: String },
    #[error("{part}: {cause}")]
    Within { part: String, cause: Box<Error> },
    #[error("a `{0}` derivation is not a download")]
    NoDownload(&'static str),
    #[error(transparent)]
    Archive(archive::Error),
    #[error(transparent)]
    Tree(#[from] tree::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Limit(#[from] Exceeded),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub struct Mismatch {
    pub place: String,
    /// Each item holds an algorithm's name, the expected digest and the actual digest.
    pub digests: Vec<(&'static str, String, String)>,
    pub size: u64,
    pub media_type: Option<String>,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: does not match the pin", self.place)?;
        for (algorithm, expected, got) in &self.digests {
            write!(f, "\n  expected {algorithm} {expected}\n  got      {algorithm} {got}")?;
        }
        let of = self.media_type.as_ref().map(|media_type| format!(" of {media_type}"));
        write!(f, "  ({} bytes{})", number(self.size as usize), of.unwrap_or_default())
    }
}

impl Mismatch {
    fn hint(&self) -> &'static str {
        match (self.media_type.as_deref(), &self.digests[..]) {
            (Some("text/html"), _) => "the server sent a web page, not the file; nothing was stored",
            (_, [("tree_hash", ..)]) => "if the new contents are meant, pin the `tree_hash` above; nothing was stored",
            _ => {
                "if the new file is meant, pin the hash above; if a forge only recompressed it, `tree_hash` pins what \
                 is inside; nothing was stored"
            }
        }
    }
}

fn list(misses: &[Error]) -> String {
    match misses {
        [] => "there is no place to get it from".into(),
        [only] => only.to_string(),
        _ => {
            let mut text = String::from("every place failed");
            for miss in misses {
                _ = write!(text, "\n  {}", miss.to_string().replace('\n', "\n  "));
            }
            text
        }
    }
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Http(error) => error.hint().or_else(|| {
                let gone =
                    matches!(error.cause, http::Cause::Status(status) if matches!(status.as_u16(), 403 | 404 | 410));
                gone.then(|| {
                    "the file may have moved or expired; give it another URL, or a copy with `--mirror DIR`".into()
                })
            }),
            Self::Busy { error, .. } => error.hint().or_else(|| {
                Some("the server is busy; try again later, or let drv wait longer with `DRV_RETRY_TIMEOUT`".into())
            }),
            Self::Mismatch(mismatch) => Some(mismatch.hint().into()),
            Self::Offline(_) => Some("put a copy in a folder and name that with `--mirror DIR`, or go online".into()),
            Self::Miss { hint, .. } => hint.clone(),
            Self::Nowhere { misses, hint } => hint.clone().or_else(|| {
                // A mismatch explains the most. Otherwise prefer the last failure, since upstream follows the mirrors.
                let mismatch = misses.iter().rfind(|miss| miss.is_mismatch());
                mismatch.and_then(Self::hint).or_else(|| misses.iter().rev().find_map(Self::hint))
            }),
            Self::Refused { hint, .. } => Some(hint.clone()),
            Self::Within { cause, .. } => cause.hint(),
            Self::Archive(error) => error.hint(),
            Self::Store(error) => error.hint(),
            Self::NoDownload(_) | Self::Tree(_) | Self::Limit(_) | Self::Interrupted(_) | Self::Io(_) => None,
        }
    }

    /// Whether some place sent bytes that do not match the pin.
    pub fn is_mismatch(&self) -> bool {
        match self {
            Self::Nowhere { misses, .. } => misses.iter().any(Self::is_mismatch),
            other => matches!(other, Self::Mismatch(_)),
        }
    }

    /// Whether every place answered that it lacks the file, or sent another.
    pub(super) fn is_not_found(&self) -> bool {
        match self {
            Self::Nowhere { misses, .. } => !misses.is_empty() && misses.iter().all(Self::is_not_found),
            Self::Http(error) => {
                matches!(error.cause, http::Cause::Status(status) if matches!(status.as_u16(), 404 | 410))
            }
            Self::Miss { why, .. } => why == NO_SUCH_FILE || why.contains(" 404 "),
            other => other.is_mismatch(),
        }
    }

    /// Of the places that were busy, returns the one that asked for the shortest wait.
    pub(super) fn least_busy(&self) -> Option<(&http::Error, Duration)> {
        match self {
            Self::Busy { error, retry_after } => Some((error, *retry_after)),
            Self::Nowhere { misses, .. } => misses.iter().filter_map(Self::least_busy).min_by_key(|(_, wait)| *wait),
            Self::Within { cause, .. } => cause.least_busy(),
            _ => None,
        }
    }

    pub(super) fn miss(place: impl ToString, why: impl ToString) -> Self {
        Self::Miss { place: place.to_string(), why: why.to_string(), hint: None }
    }

    pub(super) fn refused(why: impl ToString, hint: impl ToString) -> Self {
        Self::Refused { why: why.to_string(), hint: hint.to_string() }
    }

    /// Adds the name of the part that failed, unless the error already names an inner part.
    pub(super) fn within(self, part: String) -> Self {
        if matches!(self, Self::Within { .. } | Self::Interrupted(_)) {
            self
        } else {
            Self::Within { part, cause: self.into() }
        }
    }

    /// Replaces the hint of a `Miss` or a `Nowhere`. Other errors keep their own hints.
    pub(super) fn with_hint(mut self, better: impl ToString) -> Self {
        if let Self::Miss { hint, .. } | Self::Nowhere { hint, .. } = &mut self {
            *hint = Some(better.to_string());
        }
        self
    }
}

/// The failures of the places tried so far.
#[derive(Default)]
pub struct Misses(Vec<Error>);

impl Misses {
    /// Records a failure and returns `None` if another place may succeed. A fatal error, such as a full disk or an
    /// interruption, is returned and ends the search.
    pub fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(found) => return Ok(Some(found)),
            Err(Error::Nowhere { misses, .. }) => self.0.extend(misses),
            Err(
                miss @ (Error::Http(_)
                | Error::Busy { .. }
                | Error::Mismatch(_)
                | Error::Offline(_)
                | Error::Miss { .. }),
            ) => self.0.push(miss),
            Err(fatal) => return Err(fatal),
        }
        Ok(None)
    }

    /// The places that sent wrong bytes. The user is warned of them even when another place succeeds.
    pub fn mismatches(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|miss| if let Error::Mismatch(it) = miss { Some(&*it.place) } else { None })
    }
}

impl From<Misses> for Error {
    fn from(Misses(misses): Misses) -> Self {
        Self::Nowhere { misses, hint: None }
    }
}

impl From<http::Error> for Error {
    fn from(error: http::Error) -> Self {
        if let http::Cause::Interrupted(stop) = error.cause { stop.into() } else { Self::Http(error) }
    }
}

impl From<archive::Error> for Error {
    fn from(error: archive::Error) -> Self {
        match error {
            archive::Error::Interrupted(stop) => stop.into(),
            archive::Error::Limit(limit) => limit.into(),
            archive::Error::Io(error) => error.into(),
            other => Self::Archive(other),
        }
    }
}
