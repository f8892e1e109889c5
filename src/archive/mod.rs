//! Archive formats, in and out. None of them knows the store: contents go to a `Sink` and come from a `Source`.

mod assembly;
mod compress;
mod copy;
mod deb;
mod decompress;
pub mod digest;
pub mod elf;
mod intake;
mod layer;
pub mod nar;
pub mod oci;
pub mod pack;
pub mod slackware;
mod sniff;
mod tar;
#[cfg(test)]
mod tests;
mod unpack;
mod zip;

pub use copy::copy;
pub use deb::postinst;
pub use decompress::Codec;
pub use intake::LFS_POINTER;
pub use layer::apply_layer;
pub use unpack::unpack;

use std::io;

use bstr::BString;

use crate::derivation::About;
use crate::limit::Exceeded;
use crate::tree::{self, Dir, Hash};
use crate::watch::Interrupted;

type Result<T, E = Error> = std::result::Result<T, E>;

/// The part of an export that comes from one object, which becomes a layer or a package.
pub struct Component {
    pub name: String,
    pub about: About,
    pub hash: Hash,
    /// The tree's root is `/`.
    pub tree: Dir,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is not a tar, zip or deb archive: it looks like {0}")]
    NotAnArchive(String),
    #[error("the archive is cut short")]
    Cut,
    #[error("the archive is damaged: {0}")]
    Damaged(String),
    #[error("the archive's entry `{entry}` is refused: {why}")]
    Refused { entry: BString, why: String },
    #[error("`strip = {0}` leaves nothing of the archive")]
    NothingAfterStrip(usize),
    #[error("this is not a TheRock artifact: its first entry is not `{}`", unpack::THEROCK_MANIFEST)]
    NotAnArtifact,
    #[error(transparent)]
    Limit(#[from] Exceeded),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error(transparent)]
    Io(io::Error),
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::NotAnArchive(_) => "check that the URL leads to the archive itself; `[fetch]` takes a file as it is",
            Self::Cut | Self::Damaged(_) => "the pin was taken from a bad copy; download it afresh with `drv hash URL`",
            Self::Refused { .. } => "take the archive with `[fetch]`, and unpack the parts that you need in a build",
            Self::NothingAfterStrip(_) => "lower `strip`; an archive with no top directory needs none",
            Self::NotAnArtifact => "leave out `format` to unpack it as it is",
            Self::Limit(_) | Self::Interrupted(_) | Self::Io(_) => return None,
        };
        Some(hint.into())
    }

    fn refused(entry: &[u8], why: impl ToString) -> Self {
        Self::Refused { entry: entry[..entry.len().min(300)].into(), why: why.to_string() }
    }

    /// Refuses an entry whose name, target or position no tree can have.
    fn invalid_entry(entry: &[u8], error: tree::Error) -> Self {
        match error {
            tree::Error::Limit(limit) => limit.into(),
            tree::Error::Outside(_) => Self::refused(entry, "it leads outside the tree"),
            other => Self::refused(entry, other),
        }
    }

    /// Reports a decoder's error as damage to the archive. Disk errors and interruptions are passed on unchanged.
    fn decoding(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof};
        match Self::from(error) {
            Self::Io(error) if error.kind() == UnexpectedEof => Self::Cut,
            Self::Io(error) if matches!(error.kind(), InvalidData | InvalidInput | Other) => {
                Self::Damaged(error.to_string())
            }
            other => other,
        }
    }
}

/// Readers and sinks wrap our errors in an `io::Error`. This conversion unwraps them again.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().or_else(|error| error.downcast().map(Self::Interrupted)).unwrap_or_else(Self::Io)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        if let Error::Io(error) = error { error } else { Self::other(error) }
    }
}
