//! Patches, applied to a listing with the result that `git am` gives.
//!
//! Every line of a patch that describes a change is applied, refused by name, or named in a warning.

mod binary;
mod commits;
mod diff;
mod error;
mod files;
mod foreign;
mod generated;
mod hunk;
mod names;
mod parse;
mod saved;
mod simple;
#[cfg(test)]
mod tests;
mod text;

pub use error::Error;
pub use generated::stale_files;
pub use simple::is_simple;

use diff::Diff;
use error::Fault;
use files::Patcher;

use crate::tree::{Dir, Sink, Source};

/// One file of diffs, and how to read the paths in it.
pub struct Patch<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
    /// Paths lose this many leading parts, as with `patch -p`.
    pub strip: usize,
}

/// The tree after a patch, and what the user should know about it.
#[derive(Debug)]
pub struct Applied {
    pub tree: Dir,
    pub warnings: Vec<String>,
}

impl Patch<'_> {
    pub const DEFAULT_STRIP: usize = 1;

    /// Applies the whole patch, or fails. `source` must also give whatever is written to `sink`.
    pub fn apply(&self, tree: &Dir, source: &dyn Source, sink: &dyn Sink) -> Result<Applied, Error> {
        let name = self.name;
        let attempt = |bytes: &[u8]| apply(tree, bytes, self.strip, source, sink);
        let mut applied = saved::try_repairs(self.bytes, attempt).map_err(|fault| Error::new(name, fault))?;
        for warning in &mut applied.warnings {
            *warning = format!("the patch `{name}` {warning}");
        }
        Ok(applied)
    }
}

fn apply(tree: &Dir, patch: &[u8], strip: usize, source: &dyn Source, sink: &dyn Sink) -> Result<Applied, Fault> {
    let parse::Parsed { mails, mut warnings } = parse::parse(patch, strip)?;
    let Some(first) = mails.iter().flatten().next() else { return Err(saved::why_no_diff(patch)) };
    let first = first.hunk_place(0);
    match Patcher::new(tree, source, sink).apply(&mails) {
        Ok(applied) if applied.tree == *tree => {
            Err(Fault::NoChange(format!("it puts back what it takes from {first}")))
        }
        Ok(applied) => {
            warnings.extend(applied.warnings);
            Ok(Applied { tree: applied.tree, warnings })
        }
        Err(Fault::Rejected { .. }) if can_be_undone(mails, Patcher::new(tree, source, sink)) => {
            Err(Fault::AlreadyApplied(first))
        }
        Err(fault) => Err(fault),
    }
}

/// Checks whether the patch applies in reverse, which shows that the tree has its changes already.
fn can_be_undone(mails: Vec<Vec<Diff>>, patcher: Patcher) -> bool {
    let reversed = mails.into_iter().rev().map(|diffs| diffs.into_iter().rev().map(Diff::reversed).collect());
    let reversed: Vec<Vec<Diff>> = reversed.collect();
    // An insertion with no context fits any file, so it would show nothing.
    !reversed.iter().flatten().any(Diff::inserts_without_context) && patcher.apply(&reversed).is_ok()
}
