//! Undoing what editors, checkouts and shells do to a patch when it is saved.

use bstr::ByteSlice;

use super::error::Fault;
use crate::limit;
use crate::text::without_bom;

/// Runs `attempt` on the patch as it is, and then on a repaired copy if that fails.
pub fn try_repairs<T>(patch: &[u8], attempt: impl Fn(&[u8]) -> Result<T, Fault>) -> Result<T, Fault> {
    limit::PATCH_SIZE.check(patch.len() as u64)?;
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = patch {
        return Err(Fault::Utf16);
    }
    let patch = without_bom(patch);
    if was_converted_to_crlf(patch) {
        // The files that it changes may have had CRLF all along, and then the patch applies as it is.
        return attempt(&repaired(&patch.replace("\r\n", "\n"))).or_else(|fault| attempt(patch).map_err(|_| fault));
    }
    attempt(patch).or_else(|fault| match repaired(patch) {
        repaired if repaired == patch => Err(fault),
        repaired if matches!(fault, Fault::Malformed { .. }) => attempt(&repaired),
        repaired => attempt(&repaired).map_err(|_| fault),
    })
}

/// Checks that [`try_repairs`] would find nothing to repair.
pub fn is_intact(patch: &[u8]) -> bool {
    without_bom(patch) == patch && !was_converted_to_crlf(patch) && repaired(patch) == patch
}

/// No diff program ends its header lines with CRLF, so a patch in which they all do was converted as a whole.
fn was_converted_to_crlf(patch: &[u8]) -> bool {
    let is_header = |line: &&[u8]| line.starts_with(b"@@ -") || line.starts_with(b"diff --git ");
    let mut headers = patch.lines_with_terminator().filter(is_header).peekable();
    headers.peek().is_some() && headers.all(|line| line.ends_with(b"\r\n"))
}

/// Returns the patch with a newline at its end, and with no spaces after the names in its headers.
fn repaired(patch: &[u8]) -> Vec<u8> {
    let mut lines: Vec<_> = patch.strip_suffix(b"\n").unwrap_or(patch).split_str("\n").collect();
    for at in 2..lines.len() {
        if let [old, new, ranges] = &mut lines[at - 2..=at]
            && old.starts_with(b"--- ")
            && new.starts_with(b"+++ ")
            && ranges.starts_with(b"@@ -")
        {
            *old = old.trim_ascii_end();
            *new = new.trim_ascii_end();
        }
    }
    // A last line that is added gets no newline. It may have been cut short, and nothing else would show that.
    if patch.ends_with(b"\n") || lines.last().is_some_and(|last| !last.starts_with(b"+")) {
        lines.push(b"");
    }
    lines.join(&b'\n')
}

/// Explains a file in which no diff was found.
pub fn why_no_diff(patch: &[u8]) -> Fault {
    match patch.trim_ascii_start() {
        [b'<', ..] => Fault::WebPage,
        text if text.contains_str("\x1b[") => Fault::Coloured,
        _ => Fault::NoChange("it holds no unified diff".into()),
    }
}
