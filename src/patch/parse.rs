//! Finds the diffs in a patch and passes over all else, such as a mail's headers and signature.
//!
//! A diff starts at `diff --git` and its header lines, or at a `---`, `+++` and `@@` in a row. Only a hunk's line counts
//! tell where it ends.

use std::mem::swap;

use bstr::{BString, ByteSlice};

use super::binary::Binary;
use super::hunk::Hunk;
use super::{Fault, Place, names};

/// What a patch does to one file.
#[derive(Default)]
pub struct Diff<'a> {
    pub old: Side<'a>,
    pub new: Side<'a>,
    pub change: Change,
    pub hunks: Vec<Hunk<'a>>,
    pub binary: Option<Binary>,
}

#[derive(Default)]
pub struct Side<'a> {
    /// `None` on the side where the file does not exist.
    pub name: Option<BString>,
    pub mode: Option<Mode>,
    /// The hash that git gives the contents, in hex and perhaps shortened.
    pub blob: &'a [u8],
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Change {
    #[default]
    Edit,
    /// A plain diff that adds to nothing, which does not say whether the file is empty or missing.
    EditOrCreate,
    Create,
    Delete,
    Rename,
    Copy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    File { executable: bool },
    Symlink,
    Submodule,
}

impl Diff<'_> {
    pub fn place(&self, hunk: usize) -> Place {
        Place { hunk: self.hunks.get(hunk).map(|found| (hunk + 1, found.ranges())), ..self.whole() }
    }

    pub fn whole(&self) -> Place {
        Place { file: self.old.name.as_ref().or(self.new.name.as_ref()).cloned().unwrap_or_default(), hunk: None }
    }

    /// The diff that undoes this one.
    pub fn reversed(mut self) -> Self {
        swap(&mut self.old, &mut self.new);
        self.change = match self.change {
            Change::Create => Change::Delete,
            Change::Delete => Change::Create,
            other => other,
        };
        if self.change == Change::Copy {
            (self.change, self.new.name) = (Change::Edit, self.old.name.clone());
        }
        self.hunks.iter_mut().for_each(Hunk::reverse);
        self.binary.iter_mut().for_each(Binary::reverse);
        self
    }
}

/// What is left of a patch. Lines keep their ends.
#[derive(Clone)]
pub struct Lines<'a> {
    rest: &'a [u8],
    /// Of the line last taken.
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
    /// Takes the next line if it starts with `prefix`, and gives the rest of it.
    pub fn after(&mut self, prefix: &str) -> Option<&'a [u8]> {
        self.rest.starts_with(prefix.as_bytes()).then(|| self.next())??.get(prefix.len()..)
    }

    pub fn malformed(&self, why: &'static str) -> Fault {
        Fault::Malformed { line: self.number, why }
    }
}

pub fn parse(patch: &[u8]) -> Result<Vec<Diff<'_>>, Fault> {
    let (mut lines, mut diffs, mut strip) = (Lines { rest: patch, number: 0 }, Vec::new(), 1);
    while let Some(line) = lines.next() {
        let mut ahead = lines.clone();
        if let Some(names) = line.strip_prefix(b"diff --git ") {
            diffs.extend(git_diff(names, &mut lines, strip)?);
        } else if let Some(old) = line.strip_prefix(b"--- ")
            && let Some(new) = ahead.after("+++ ")
            && ahead.rest.starts_with(b"@@ -")
        {
            lines = ahead;
            diffs.push(plain_diff(old, new, &mut lines, &mut strip)?);
        } else if line.strip_prefix(b"@@ -").and_then(Hunk::parse_ranges).is_some() {
            return Err(lines.malformed("this hunk follows no file header, or the one before has wrong line counts"));
        }
    }
    Ok(diffs)
}

const NO_NAME: &str = "no file name is left once the first part of the path is dropped";

fn plain_diff<'a>(old: &[u8], new: &[u8], lines: &mut Lines<'a>, strip: &mut usize) -> Result<Diff<'a>, Fault> {
    // A name with no directory has no prefix to drop, and git then drops none for the rest of the patch.
    if !names::is_dev_null(new) && names::plain(new, 0).is_some_and(|name| !name.contains(&b'/')) {
        *strip = 0;
    }
    let [old_name, new_name] = [old, new].map(|text| names::plain(text, *strip).filter(|_| !names::is_dev_null(text)));
    let name = match (old_name, new_name) {
        // Of `x` and `x.new`, the file is `x`.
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
    if change == Change::Edit && matches!(&diff.hunks[..], [only] if only.old.lines.is_empty()) {
        diff.change = Change::EditOrCreate;
    }
    Ok(diff)
}

/// `None` if no header line follows, as when a commit message quotes a `diff --git` line.
fn git_diff<'a>(both: &[u8], lines: &mut Lines<'a>, strip: usize) -> Result<Option<Diff<'a>>, Fault> {
    let (mut diff, start, repeated) = (Diff::default(), lines.number, names::repeated(both, strip));
    while git_header_line(&mut diff, lines, repeated.as_ref(), strip)? {}
    if lines.number == start {
        return Ok(None);
    }
    if diff.old.name.is_none() && diff.new.name.is_none() {
        (diff.old.name, diff.new.name) = (repeated.clone(), repeated);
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
        (diff.change, diff.old.name, diff.old.mode) = (Change::Delete, repeated.cloned(), mode(text)?);
    } else if let Some(text) = after("new file mode ") {
        (diff.change, diff.new.name, diff.new.mode) = (Change::Create, repeated.cloned(), mode(text)?);
    } else if let Some(text) = after("copy from ") {
        (diff.change, diff.old.name) = (Change::Copy, names::moved(text, strip));
    } else if let Some(text) = after("copy to ") {
        (diff.change, diff.new.name) = (Change::Copy, names::moved(text, strip));
    } else if let Some(text) = after("rename from ").or(after("rename old ")) {
        (diff.change, diff.old.name) = (Change::Rename, names::moved(text, strip));
    } else if let Some(text) = after("rename to ").or(after("rename new ")) {
        (diff.change, diff.new.name) = (Change::Rename, names::moved(text, strip));
    } else if let Some(text) = after("index ") {
        let mut words = text.trim_ascii_end().splitn_str(2, " ");
        if let Some(blobs) = words.next().and_then(|word| word.split_once_str("..")) {
            (diff.old.blob, diff.new.blob) = blobs;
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
        let (old, new, only_context) = (hunk.old.lines.len(), hunk.new.lines.len(), hunk.is_only_context());
        diff.hunks.push(hunk);
        match diff.change {
            _ if only_context => {
                return Err(Fault::NoChange(format!("{} has only context", diff.place(diff.hunks.len() - 1))));
            }
            Change::Create if old > 0 => return Err(lines.malformed("a new file's hunk has old lines")),
            Change::Delete if new > 0 => return Err(lines.malformed("a deleted file's hunk has new lines")),
            _ => {}
        }
    }
    Ok(())
}
