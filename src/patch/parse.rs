//! Finds the mails in a patch, and the diffs in each mail.
//!
//! A diff starts at `diff --git` and its header lines, or at a `---`, `+++` and `@@` in a row. Only a hunk's line counts
//! tell where it ends. `foreign` examines every other line.

use bstr::{BString, ByteSlice};

use super::binary::Binary;
use super::diff::{Change, Diff, Mode, Side};
use super::error::Fault;
use super::foreign::{self, Remarks};
use super::hunk::Hunk;
use super::names;

pub struct Parsed<'a> {
    /// The diffs of each mail that has any. A patch with no mail headers counts as one mail.
    pub mails: Vec<Vec<Diff<'a>>>,
    pub warnings: Vec<String>,
}

/// The lines of a patch that are still unread, each with its line ending.
#[derive(Clone)]
pub struct Lines<'a> {
    rest: &'a [u8],
    /// The number of the line that was taken last.
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let line = self.rest.lines_with_terminator().next()?;
        self.rest = &self.rest[line.len()..];
        self.number += 1;
        Some(line)
    }
}

impl<'a> Lines<'a> {
    /// Takes the next line if it starts with `prefix`, and returns the rest of it.
    pub fn after(&mut self, prefix: &str) -> Option<&'a [u8]> {
        self.rest.starts_with(prefix.as_bytes()).then(|| self.next())??.get(prefix.len()..)
    }

    /// Returns the next line without taking it. At the end of the patch it is empty.
    pub fn peek(&self) -> &'a [u8] {
        self.clone().next().unwrap_or_default()
    }

    pub fn number(&self) -> usize {
        self.number
    }

    pub fn malformed(&self, why: &'static str) -> Fault {
        Fault::Malformed { line: self.number, why }
    }
}

pub fn parse(patch: &[u8], stated_strip: usize) -> Result<Parsed<'_>, Fault> {
    let mut lines = Lines { rest: patch, number: 0 };
    let mut strip = stated_strip;
    let mut remarks = Remarks::default();
    let mut mails = Vec::new();
    let mut diffs = Vec::new();
    loop {
        let start = lines.rest;
        let Some(line) = lines.next() else { break };
        if let Some(diff) = diff_at(line, &mut lines, &mut strip)? {
            remarks.check_encoding(&start[..start.len() - lines.rest.len()])?;
            remarks.check_after_hunk(&lines)?;
            diffs.push(diff);
            continue;
        }
        if foreign::starts_mail(line) && !diffs.is_empty() {
            mails.push(std::mem::take(&mut diffs));
            remarks.start_mail();
            strip = stated_strip;
        }
        remarks.read(line, &lines)?;
    }
    if !diffs.is_empty() {
        mails.push(diffs);
    }
    if mails.len() > 1 {
        for (number, diffs) in (1..).zip(&mut mails) {
            for diff in diffs {
                diff.mail = Some(number);
            }
        }
    }
    Ok(Parsed { mails, warnings: remarks.into_warnings() })
}

/// Reads the rest of a diff, if one starts at `line`.
fn diff_at<'a>(line: &[u8], lines: &mut Lines<'a>, strip: &mut usize) -> Result<Option<Diff<'a>>, Fault> {
    if let Some(names) = line.strip_prefix(b"diff --git ") {
        return git_diff(names, lines, *strip);
    }
    let mut ahead = lines.clone();
    if let Some(old) = line.strip_prefix(b"--- ")
        && let Some(new) = ahead.after("+++ ")
        && ahead.rest.starts_with(b"@@ -")
    {
        *lines = ahead;
        return plain_diff(old, new, lines, strip).map(Some);
    }
    Ok(None)
}

const NO_NAME: &str = "no file name is left once the first part of the path is dropped";

fn plain_diff<'a>(old: &[u8], new: &[u8], lines: &mut Lines<'a>, strip: &mut usize) -> Result<Diff<'a>, Fault> {
    // A name with no directory has no prefix to drop, and git then drops none for the rest of the mail.
    if !names::is_dev_null(new) && names::plain(new, 0).is_some_and(|name| !name.contains(&b'/')) {
        *strip = 0;
    }
    let name_in = |text| names::plain(text, *strip).filter(|_| !names::is_dev_null(text));
    let name = match (name_in(old), name_in(new)) {
        // A diff from `x` to `x.new` is meant for `x`.
        (Some(old), Some(new)) if new.starts_with(&old) => old,
        (old, new) => new.or(old).ok_or_else(|| lines.malformed(NO_NAME))?,
    };
    let change = match [old, new].map(|text| (names::is_dev_null(text), names::has_epoch_time(text))) {
        [(true, _), _] | [(_, true), (false, _)] => Change::Create,
        [_, (true, _) | (_, true)] => Change::Delete,
        _ => Change::Edit,
    };
    let side = |absent| Side { name: (change != absent).then(|| name.clone()), ..Side::default() };
    let mut diff = Diff { old: side(Change::Create), new: side(Change::Delete), change, ..Diff::default() };
    read_hunks(&mut diff, lines)?;
    if change == Change::Edit && matches!(&diff.hunks[..], [only] if only.old.lines.is_empty() && only.old.start == 0) {
        diff.change = Change::EditOrCreate;
    }
    Ok(diff)
}

/// Returns `None` if no header line follows, as when a commit message quotes a `diff --git` line.
fn git_diff<'a>(both: &[u8], lines: &mut Lines<'a>, strip: usize) -> Result<Option<Diff<'a>>, Fault> {
    let mut diff = Diff::default();
    let start = lines.number;
    let repeated = names::repeated(both, strip);
    while git_header_line(&mut diff, lines, repeated.as_ref(), strip)? {}
    if lines.number == start {
        return Ok(None);
    }
    if diff.old.name.is_none() && diff.new.name.is_none() {
        diff.old.name = repeated.clone();
        diff.new.name = repeated;
    }
    if diff.old.name.is_none() != (diff.change == Change::Create)
        || diff.new.name.is_none() != (diff.change == Change::Delete)
    {
        return Err(lines.malformed(NO_NAME));
    }

    read_hunks(&mut diff, lines)?;
    if diff.hunks.is_empty() {
        if lines.after("GIT binary patch").is_some() {
            diff.binary = Some(Binary::parse(lines)?);
        } else if lines.after("Binary files ").or_else(|| lines.after("Files ")).is_some() {
            diff.binary = Some(Binary::default());
        } else if diff.change == Change::Edit && diff.old.mode.zip(diff.new.mode).is_none_or(|(old, new)| old == new) {
            return Err(lines.malformed("this file header has no hunk"));
        }
    }
    Ok(Some(diff))
}

/// Takes the next line if it belongs to the header.
fn git_header_line<'a>(
    diff: &mut Diff<'a>,
    lines: &mut Lines<'a>,
    repeated: Option<&BString>,
    strip: usize,
) -> Result<bool, Fault> {
    let mut ahead = lines.clone();
    let Some(line) = ahead.next().filter(|line| line.ends_with(b"\n")) else { return Ok(false) };
    let after = |prefix: &str| line.strip_prefix(prefix.as_bytes());
    let mode = |text| parse_mode(text).map(Some).ok_or_else(|| ahead.malformed("this is not a file mode"));
    let contradiction = || ahead.malformed("this line contradicts the header lines before it");
    let marked = |side: &mut Side, absent: bool, text| match (&side.name, names::marked(text, strip)) {
        (None, _) if absent && names::is_dev_null(text) => Ok(()),
        (Some(known), Some(name)) if !absent && *known == name => Ok(()),
        (None, name) if !absent => {
            side.name = name;
            Ok(())
        }
        _ => Err(contradiction()),
    };

    let before = diff.change;
    if let Some(text) = after("--- ") {
        marked(&mut diff.old, before == Change::Create, text)?;
    } else if let Some(text) = after("+++ ") {
        marked(&mut diff.new, before == Change::Delete, text)?;
    } else if let Some(text) = after("old mode ") {
        diff.old.mode = mode(text)?;
    } else if let Some(text) = after("new mode ") {
        diff.new.mode = mode(text)?;
    } else if let Some(text) = after("deleted file mode ") {
        diff.change = Change::Delete;
        diff.old.name = repeated.cloned();
        diff.old.mode = mode(text)?;
    } else if let Some(text) = after("new file mode ") {
        diff.change = Change::Create;
        diff.new.name = repeated.cloned();
        diff.new.mode = mode(text)?;
    } else if let Some(text) = after("copy from ") {
        diff.change = Change::Copy;
        diff.old.name = names::moved(text, strip);
    } else if let Some(text) = after("copy to ") {
        diff.change = Change::Copy;
        diff.new.name = names::moved(text, strip);
    } else if let Some(text) = after("rename from ").or(after("rename old ")) {
        diff.change = Change::Rename;
        diff.old.name = names::moved(text, strip);
    } else if let Some(text) = after("rename to ").or(after("rename new ")) {
        diff.change = Change::Rename;
        diff.new.name = names::moved(text, strip);
    } else if let Some(text) = after("index ") {
        let mut words = text.trim_ascii_end().splitn_str(2, " ");
        if let Some((old, new)) = words.next().and_then(|word| word.split_once_str("..")) {
            diff.old.blob = old;
            diff.new.blob = new;
            diff.old.mode = words.next().map_or(Ok(diff.old.mode), mode)?;
        }
    } else if after("similarity index ").or(after("dissimilarity index ")).is_none() {
        return Ok(false);
    }
    if before != Change::Edit && before != diff.change {
        return Err(contradiction());
    }
    *lines = ahead;
    Ok(true)
}

fn parse_mode(text: &[u8]) -> Option<Mode> {
    let bits = u32::from_str_radix(text.trim_ascii().to_str().ok()?, 8).ok()?;
    match bits & 0o170000 {
        0o100000 => Some(Mode::File { executable: bits & 0o100 != 0 }),
        0o120000 => Some(Mode::Symlink),
        0o160000 => Some(Mode::Submodule),
        _ => None,
    }
}

fn read_hunks<'a>(diff: &mut Diff<'a>, lines: &mut Lines<'a>) -> Result<(), Fault> {
    while let Some(ranges) = lines.after("@@ -") {
        let hunk = Hunk::parse(ranges, lines)?;
        let old = hunk.old.lines.len();
        let new = hunk.new.lines.len();
        let only_context = hunk.is_only_context();
        diff.hunks.push(hunk);
        match diff.change {
            _ if only_context => {
                return Err(Fault::NoChange(format!("{} has only context", diff.hunk_place(diff.hunks.len() - 1))));
            }
            Change::Create if old > 0 => return Err(lines.malformed("a new file's hunk has old lines")),
            Change::Delete if new > 0 => return Err(lines.malformed("a deleted file's hunk has new lines")),
            _ => {}
        }
    }
    Ok(())
}
