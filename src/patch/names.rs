//! File names as diff headers write them: behind a prefix, perhaps quoted, perhaps followed by a time.
//!
//! `strip` is the number of leading parts to drop, as in `patch -p`.

use bstr::{BString, ByteSlice};
use jiff::fmt::strtime;

pub fn is_dev_null(text: &[u8]) -> bool {
    text.strip_prefix(b"/dev/null").is_some_and(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
}

/// Reads the name on a `---` or `+++` line under `diff --git`. A tab also ends it.
pub fn marked(text: &[u8], strip: usize) -> Option<BString> {
    until(text, b"\t\r\n", strip)
}

/// Reads the name on a `rename` or `copy` line, which has no prefix.
pub fn moved(text: &[u8], strip: usize) -> Option<BString> {
    until(text, b"\t\r\n", strip.saturating_sub(1))
}

/// Reads the name on a `---` or `+++` line of a plain diff. The tab before its time may have become spaces.
pub fn plain(text: &[u8], strip: usize) -> Option<BString> {
    let line = text.strip_suffix(b"\n").unwrap_or(text);
    let shaped = |word: &[u8], separator| {
        word.contains(&separator) && word.iter().all(|&byte| byte.is_ascii_digit() || b"+-:.".contains(&byte))
    };
    // The date is the last word, or is followed by a time, or by a time and a zone.
    let spaces = line.iter().enumerate().rev().filter(|(_, byte)| b" \t".contains(byte)).take(3);
    let date = spaces.map(|(at, _)| at).find(|&at| {
        let mut words = line[at + 1..].split_str(" ");
        words.next().is_some_and(|date| shaped(date, b'-') && date.split_str("-").count() == 3 && date.len() >= 8)
            && words.all(|word| b":+-".iter().any(|&separator| shaped(word, separator)))
    });
    match date {
        Some(at) if line[at] == b'\t' => until(&line[..at], b"", strip),
        Some(at) => until(line[..at].trim_end_with(|c| c == ' '), b"", strip),
        None => marked(line, strip),
    }
}

/// `diff -N` gives an absent file the time 0, in the local zone.
pub fn has_epoch_time(text: &[u8]) -> bool {
    let Some((_, time)) = text.trim_ascii_end().rsplit_once_str("\t") else { return false };
    let mut parsed = ["%Y-%m-%d %H:%M:%S%.f %z", "%Y-%m-%d %H:%M:%S%.f %:z"].into_iter();
    parsed.any(|format| {
        strtime::parse(format, time).and_then(|time| time.to_timestamp()).is_ok_and(|time| time.is_zero())
    })
}

/// Reads the name on a `diff --git a/NAME b/NAME` line. Spaces make the line ambiguous unless both sides agree.
/// When they differ, other header lines have the names.
pub fn repeated(text: &[u8], strip: usize) -> Option<BString> {
    let text = text.trim_end_with(|c| c == '\n' || c == '\r');
    if text.len() > 64 << 10 {
        return None;
    }
    let mut gaps = text.iter().enumerate().filter(|(_, byte)| b" \t".contains(byte));
    gaps.find_map(|(at, _)| {
        let old = &text[..at];
        let new = &text[at + 1..];
        let name = old.last().filter(|&last| Some(last) == new.last()).and_then(|_| until(old, b"", strip))?;
        (until(new, b"", strip)? == name).then_some(name)
    })
}

fn until(text: &[u8], ends: &[u8], strip: usize) -> Option<BString> {
    let whole = unquote(text).unwrap_or_else(|| text[..text.find_byteset(ends).unwrap_or(text.len())].into());
    let mut name = whole.splitn_str(strip + 1, "/").nth(strip).filter(|name| !name.is_empty())?.to_vec();
    name.dedup_by(|a, b| (*a, *b) == (b'/', b'/'));
    // `diff -u ./old ./new` writes this prefix, and `-p0` keeps it.
    Some(name.strip_prefix(b"./").filter(|rest| !rest.is_empty()).unwrap_or(&name).into())
}

/// Decodes a C string literal at the start of `text`.
fn unquote(text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = text.strip_prefix(b"\"")?.iter().copied();
    let mut name = Vec::new();
    loop {
        name.push(match bytes.next()? {
            b'"' => return Some(name),
            b'\\' => match bytes.next()? {
                first @ b'0'..=b'3' => {
                    u8::from_str_radix([first, bytes.next()?, bytes.next()?].to_str().ok()?, 8).ok()?
                }
                letter => b"\x07\x08\t\n\x0b\x0c\r\"\\"[b"abtnvfr\"\\".find_byte(letter)?],
            },
            byte => byte,
        });
    }
}
