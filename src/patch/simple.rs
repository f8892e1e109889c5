//! Recognising the patches that version 1 of the `patch` kind could not get wrong.
//!
//! Version 1 applied all the diffs of a file at once, moved hunks with no context to the end of their file, and ignored
//! what it did not understand. A simple patch meets none of that, so its old records stay in use, and a store that has
//! one needs no source to confirm it. Any rule that is changed for simple patches needs a new version for them too.

use std::collections::HashSet;

use super::diff::{Change, Diff, Mode};
use super::{Patch, parse, saved};

/// Checks that the patch is one unified diff, in which each file appears once and is edited, created or deleted.
pub fn is_simple(patch: &[u8]) -> bool {
    let Ok(parsed) = parse::parse(patch, Patch::DEFAULT_STRIP) else { return false };
    let [diffs] = &parsed.mails[..] else { return false };
    let mut names = HashSet::new();
    saved::is_intact(patch)
        && parsed.warnings.is_empty()
        && diffs.iter().all(|diff| is_simple_diff(diff) && names.insert(diff.old.name().or(diff.new.name())))
}

fn is_simple_diff(diff: &Diff) -> bool {
    let is_placed_alike = match &diff.hunks[..] {
        // Version 1 applied this hunk only if it covered the whole file.
        [only] if only.old_index() == 0 => true,
        hunks => hunks.iter().all(|hunk| hunk.has_context()),
    };
    is_placed_alike
        && !matches!(diff.change, Change::Rename | Change::Copy)
        && diff.binary.is_none()
        && ![diff.old.mode, diff.new.mode].contains(&Some(Mode::Submodule))
}
