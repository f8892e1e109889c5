//! Patches, applied to a listing with the result that `git apply` gives in a checkout.

mod binary;
mod files;
mod hunk;
mod names;
mod parse;
#[cfg(test)]
mod tests;

use std::io;

use bstr::{BString, ByteSlice};

use crate::limit::{self, Exceeded};
use crate::text::without_bom;
use crate::tree::{Dir, Sink, Source};

/// Why a patch gave no tree.
#[derive(Debug, thiserror::Error)]
#[error("the patch `{patch}` {fault}")]
pub struct Error {
    patch: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("does not apply to {place}: {why}")]
    Rejected { place: Place, why: String },
    #[error("is already applied: the source has all of its changes, starting with {0}")]
    AlreadyApplied(Place),
    #[error("changes nothing: {0}")]
    NoChange(String),
    #[error("is malformed at line {line}: {why}")]
    Malformed { line: usize, why: &'static str },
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

/// A file, and perhaps one of its hunks: its number and its `@@` line.
#[derive(Debug)]
struct Place {
    file: BString,
    hunk: Option<(usize, String)>,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "`{}`", self.file)?;
        self.hunk.iter().try_for_each(|(number, ranges)| write!(f, ", hunk {number} (`{ranges}`)"))
    }
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        let hint = match self.fault {
            Fault::Rejected { .. } => "rebase it on this source; as in `git apply`, paths lose their first part (`a/`)",
            Fault::AlreadyApplied(_) => "upstream or an earlier patch has it, so take it off the list of patches",
            Fault::NoChange(_) => "check that this is the file you meant, or take it off the list of patches",
            Fault::Malformed { .. } => "make it again with `git diff --binary`, `git format-patch` or `diff -u`",
            Fault::Utf16 => "save it as UTF-8; `git diff --output=FILE` avoids the shell's conversion",
            Fault::Coloured => "make it again with `--color=never`",
            Fault::WebPage => "save the raw file instead; on a forge, add `.patch` to the commit's URL",
            Fault::Limit(_) | Fault::Io(_) => return None,
        };
        Some(hint.into())
    }
}

/// Applies all of `patch` or none of it. `source` must also give whatever is written to `sink`.
pub fn apply(tree: &mut Dir, name: &str, patch: &[u8], source: &dyn Source, sink: &dyn Sink) -> Result<(), Error> {
    *tree = as_saved(patch, |patch| patched(tree, patch, source, sink))
        .map_err(|fault| Error { patch: name.into(), fault })?;
    Ok(())
}

/// Tries the patch as it is, and then with what editors and checkouts do to one undone.
fn as_saved(patch: &[u8], attempt: impl Fn(&[u8]) -> Result<Dir, Fault>) -> Result<Dir, Fault> {
    limit::PATCH_SIZE.check(patch.len() as u64)?;
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = patch {
        return Err(Fault::Utf16);
    }
    let patch = without_bom(patch);
    // No diff program ends its own lines with CRLF, so such a patch was converted as a whole. The files that it changes
    // may have had CRLF all along, and then it applies as it is.
    let is_own = |line: &&[u8]| line.starts_with(b"@@ -") || line.starts_with(b"diff --git ");
    let mut own_lines = patch.lines_with_terminator().filter(is_own).peekable();
    if own_lines.peek().is_some() && own_lines.all(|line| line.ends_with(b"\r\n")) {
        return attempt(&mended(&patch.replace("\r\n", "\n"))).or_else(|fault| attempt(patch).map_err(|_| fault));
    }
    attempt(patch).or_else(|fault| match mended(patch) {
        mended if mended == patch => Err(fault),
        mended if matches!(fault, Fault::Malformed { .. }) => attempt(&mended),
        mended => attempt(&mended).map_err(|_| fault),
    })
}

/// With a newline at its end, and no spaces after the names in its headers.
fn mended(patch: &[u8]) -> Vec<u8> {
    let mut lines: Vec<_> = patch.strip_suffix(b"\n").unwrap_or(patch).split_str("\n").collect();
    for at in 2..lines.len() {
        if let [old, new, ranges] = &mut lines[at - 2..=at]
            && old.starts_with(b"--- ")
            && new.starts_with(b"+++ ")
            && ranges.starts_with(b"@@ -")
        {
            (*old, *new) = (old.trim_ascii_end(), new.trim_ascii_end());
        }
    }
    // An added line may have been cut short, and nothing would show it.
    if patch.ends_with(b"\n") || lines.last().is_some_and(|last| !last.starts_with(b"+")) {
        lines.push(b"");
    }
    lines.join(&b'\n')
}

/// Why a file in which no diff was found has none.
fn no_diff(patch: &[u8]) -> Fault {
    match patch.trim_ascii_start() {
        [b'<', ..] => Fault::WebPage,
        text if text.contains_str("\x1b[") => Fault::Coloured,
        _ => Fault::NoChange("it holds no unified diff".into()),
    }
}

fn patched(tree: &Dir, patch: &[u8], source: &dyn Source, sink: &dyn Sink) -> Result<Dir, Fault> {
    let diffs = parse::parse(patch)?;
    let Some(first) = diffs.first() else { return Err(no_diff(patch)) };
    let first = first.place(0);
    match files::apply(tree, &diffs, source, sink) {
        Ok(result) if result == *tree => Err(Fault::NoChange(format!("it puts back what it takes from {first}"))),
        Err(rejected @ Fault::Rejected { .. }) => {
            let undone: Vec<_> = diffs.into_iter().rev().map(parse::Diff::reversed).collect();
            Err(if files::apply(tree, &undone, source, sink).is_ok() { Fault::AlreadyApplied(first) } else { rejected })
        }
        other => other,
    }
}
