//! `drv realise --check`

use std::collections::BTreeSet;

use super::{Error, Result};
use crate::explain::render::files::Files;
use crate::realise::{Checked, Mismatch, Session};
use crate::store::Contents;
use crate::text::counted;

const MAX_FILES: usize = 50;

/// Prints the outcome of a check, and fails if a build gave other bytes.
pub fn report(session: &Session, checked: &Checked) -> Result<()> {
    for mismatch in &checked.mismatches {
        report_mismatch(session, mismatch)?;
    }
    if !checked.mismatches.is_empty() {
        return Err(Error::exit(1));
    }
    note!("{} gave the same bytes again", counted(checked.builds, "build"));
    Ok(())
}

fn report_mismatch(session: &Session, Mismatch { name, first, second }: &Mismatch) -> Result<()> {
    let old = session.store.listing(&first.hash)?;
    let new = session.store.listing(&second.hash)?;
    let files = Files::new(
        [(&old, &Contents::of(first, &old)), (&new, &Contents::of(second, &new))],
        MAX_FILES,
        session.watch,
    )?;
    note!("`{name}` is not reproducible: its two builds differ in {}", counted(files.len(), "file"));
    note!("{}", console::strip_ansi_codes(files.text(MAX_FILES).trim_end()));
    for cause in files.likely_causes().collect::<BTreeSet<_>>() {
        note!("hint: for {}, {}", cause.words(), cause.remedy());
    }
    let [first, second] = [first, second].map(|object| object.path.to_string_lossy());
    let command = shlex::try_join(["drv", "diff", &first, &second]).unwrap_or_default();
    note!("hint: both results stay until the next `drv gc`: {command}");
    Ok(())
}
