//! The reasons for which a patch is refused.

use std::{fmt, io};

use bstr::BString;

use crate::limit::Exceeded;

/// Why a patch gave no tree.
#[derive(Debug, thiserror::Error)]
#[error("the patch `{patch}` {fault}")]
pub struct Error {
    patch: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("does not apply to {place}: {why}")]
    Rejected { place: Place, why: String },
    #[error("is already applied: the source has all of its changes, starting with {0}")]
    AlreadyApplied(Place),
    #[error("changes nothing: {0}")]
    NoChange(String),
    #[error("is malformed at line {line}: {why}")]
    Malformed { line: usize, why: &'static str },
    #[error("has {what} at line {line}, and drv applies only unified diffs")]
    OtherFormat { line: usize, what: &'static str },
    #[error("is a mail whose text is encoded as {0}")]
    Encoded(&'static str),
    #[error("changes {0}, which is a submodule or a directory with files in it")]
    Submodule(Place),
    #[error("joins several diffs, and it is unclear which version of {0} one of them copies")]
    AmbiguousCopy(Place),
    #[error("is saved as UTF-16")]
    Utf16,
    #[error("has a terminal's colour codes in it")]
    Coloured,
    #[error("is a web page")]
    WebPage,
    #[error("is refused: {0}")]
    Limit(#[from] Exceeded),
    #[error("could not be applied: {0}")]
    Io(#[from] io::Error),
}

/// The part of a patch that a message is about.
#[derive(Debug)]
pub(super) struct Place {
    pub file: BString,
    /// The mail's number is given only if the patch has several.
    pub mail: Option<usize>,
    /// A hunk is given by its number and its `@@` line.
    pub hunk: Option<(usize, String)>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}`", self.file)?;
        if let Some(mail) = self.mail {
            write!(f, " in mail {mail}")?;
        }
        if let Some((number, ranges)) = &self.hunk {
            write!(f, ", hunk {number} (`{ranges}`)")?;
        }
        Ok(())
    }
}

impl Error {
    pub(super) fn new(patch: &str, fault: Fault) -> Self {
        Self { patch: patch.into(), fault }
    }

    pub fn is_already_applied(&self) -> bool {
        matches!(self.fault, Fault::AlreadyApplied(_))
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self.fault {
            Fault::Rejected { .. } => "rebase it on this source; as in `git apply`, paths lose their first part (`a/`)",
            Fault::AlreadyApplied(_) => "upstream or an earlier patch has it, so take it off the list of patches",
            Fault::NoChange(_) => "check that this is the file you meant, or take it off the list of patches",
            Fault::Malformed { .. } | Fault::OtherFormat { .. } => {
                "make it again with `git diff --binary`, `git format-patch` or `diff -u`"
            }
            Fault::Encoded(_) => "apply it with `git am`, and save the commit with `git format-patch`",
            Fault::Submodule(_) => {
                "pin a commit that has the submodule you want, or patch its files with `git diff --submodule=diff`"
            }
            Fault::AmbiguousCopy(_) => "save each diff as a patch of its own, or use `git format-patch`",
            Fault::Utf16 => "save it as UTF-8; `git diff --output=FILE` avoids the shell's conversion",
            Fault::Coloured => "make it again with `--color=never`",
            Fault::WebPage => "save the raw file instead; on a forge, add `.patch` to the commit's URL",
            Fault::Limit(_) | Fault::Io(_) => return None,
        };
        Some(hint.into())
    }
}
