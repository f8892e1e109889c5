//! The lines in which two small texts differ.

use std::fmt::Write;

use diffy::{DiffOptions, Line};

/// Each side is bounded, because the time of a comparison grows with the square of its lines.
pub const MAX_BYTES: u64 = 256 << 10;
const MAX_LINES: usize = 8000;

pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let small = bytes.len() as u64 <= MAX_BYTES && memchr::memchr_iter(b'\n', bytes).count() <= MAX_LINES;
    str::from_utf8(bytes).ok().filter(|text| small && !text.contains('\0'))
}

/// Returns the hunks of a unified diff, or `None` unless both are small texts.
pub fn hunks(old: &[u8], new: &[u8], context: usize) -> Option<String> {
    let patch = DiffOptions::new().set_context_len(context).create_patch(as_text(old)?, as_text(new)?);
    let mut hunks = String::new();
    for hunk in patch.hunks() {
        _ = writeln!(hunks, "@@ -{} +{} @@", hunk.old_range(), hunk.new_range());
        for line in hunk.lines() {
            let (sign, text) = match line {
                Line::Context(text) => (' ', text),
                Line::Delete(text) => ('-', text),
                Line::Insert(text) => ('+', text),
            };
            let unended = if text.ends_with('\n') { "" } else { "\n" };
            _ = write!(hunks, "{sign}{text}{unended}");
        }
    }
    // A missing final newline is mentioned only when it is a difference, because variables seldom have one.
    if !old.is_empty() && !new.is_empty() && old.ends_with(b"\n") != new.ends_with(b"\n") {
        hunks.push_str("\\ only one of them ends in a newline\n");
    }
    Some(hunks)
}
