//! A file's lines, and where a hunk fits among them.
//!
//! For a hunk with context, the rules are git's. The context must match exactly, with no fuzz. The fit that is nearest to
//! the stated line wins, and the later one on a tie. A hunk that starts at line 1 must fit at the top, and one with no
//! context after it must fit at the bottom. No hunk fits on lines that an earlier hunk has covered.
//!
//! A hunk with no context, as from `diff -U0`, goes where GNU patch puts it: at its stated line, moved as far as the hunk
//! before it moved. If the lines that it removes are not there, they must occur exactly once in the file.

use bstr::ByteSlice;

use super::hunk::{Hunk, Range};

/// The line at which a hunk was applied, and the line at which GNU patch would have applied it.
pub struct Fit {
    pub line: usize,
    pub gnu_line: usize,
}

#[derive(Clone, Copy)]
struct Line<'a> {
    text: &'a [u8],
    covered: bool,
}

/// A file's lines, split at the last edit, so that hunks that come in order take one pass over the file.
pub struct Text<'a> {
    before: Vec<Line<'a>>,
    /// These lines are in reverse order.
    after: Vec<Line<'a>>,
    /// The end of the last hunk had this index in the file that the patch was made from.
    old_end: usize,
}

impl<'a> Text<'a> {
    pub fn new(contents: &'a [u8]) -> Self {
        let after = contents.lines_with_terminator().rev().map(|text| Line { text, covered: false }).collect();
        Self { before: Vec::new(), after, old_end: 0 }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        bstr::concat(self.before.iter().chain(self.after.iter().rev()).map(|line| line.text))
    }

    fn len(&self) -> usize {
        self.before.len() + self.after.len()
    }

    fn line(&self, index: usize) -> Line<'a> {
        self.before.get(index).copied().unwrap_or_else(|| self.after[self.len() - 1 - index])
    }

    /// Applies a hunk, or returns the reason why it does not fit.
    pub fn apply(&mut self, hunk: &Hunk<'a>) -> Result<Fit, String> {
        let same = |found: &[u8], wanted: &[u8]| {
            // Git lets closing context that had no newline match a line that has gained one.
            found == wanted
                || hunk.trailing > 0
                    && !wanted.ends_with(b"\n")
                    && found.strip_prefix(wanted).is_some_and(|rest| rest.trim_ascii().is_empty())
        };
        let (at, gnu_at) = if hunk.has_context() {
            let at = self.find(hunk, &hunk.old, same).ok_or_else(|| self.explain(hunk))?;
            (at, self.find_near(self.expected_index(hunk), hunk, &hunk.old, same).unwrap_or(at))
        } else {
            let at = self.find_without_context(hunk)?;
            (at, at)
        };
        if at < self.before.len() {
            self.after.extend(self.before.drain(at..).rev());
        } else {
            self.before.extend(self.after.drain(self.len() - at..).rev());
        }
        self.after.truncate(self.after.len() - hunk.old.lines.len());
        self.before.extend(hunk.new.lines.iter().map(|&text| Line { text, covered: true }));
        self.old_end = hunk.old_index().saturating_add(hunk.old.lines.len());
        Ok(Fit { line: at + 1, gnu_line: gnu_at + 1 })
    }

    /// Returns where `hunk` is if it has moved as far as the hunk before it.
    fn expected_index(&self, hunk: &Hunk) -> usize {
        self.before.len().saturating_add(hunk.old_index()).saturating_sub(self.old_end)
    }

    fn find_without_context(&self, hunk: &Hunk) -> Result<usize, String> {
        let length = hunk.old.lines.len();
        let fits = |&at: &usize| at <= self.len() && self.agreeing(at, &hunk.old, <[u8]>::eq) == length;
        let mut at = self.expected_index(hunk);
        if !fits(&at) {
            if length == 0 {
                return Err("it inserts lines past the end of the file".into());
            }
            let mut places = (0..self.len()).filter(fits);
            at = places.next().ok_or_else(|| self.explain(hunk))?;
            if places.next().is_some() {
                return Err("it has no context, and its lines are not at the stated place but at several others".into());
            }
        }
        if at < self.before.len() {
            return Err("it has no context, and it would come before the hunk that it follows".into());
        }
        let is_unended = |line: &[u8]| !line.ends_with(b"\n");
        let follows_unended = at > 0 && is_unended(self.line(at - 1).text);
        let ends_early = at + length < self.len() && hunk.new.lines.last().is_some_and(|last| is_unended(last));
        if follows_unended || ends_early {
            return Err("it would join two lines, because one of them has no newline".into());
        }
        Ok(at)
    }

    fn find(&self, hunk: &Hunk, side: &Range, same: impl Fn(&[u8], &[u8]) -> bool) -> Option<usize> {
        self.find_near(hunk.new.start.saturating_sub(1), hunk, side, same)
    }

    fn find_near(&self, start: usize, hunk: &Hunk, side: &Range, same: impl Fn(&[u8], &[u8]) -> bool) -> Option<usize> {
        let last = self.len().checked_sub(side.lines.len())?;
        let fits = |&at: &usize| self.agreeing(at, side, &same) == side.lines.len();
        match (side.start <= 1, hunk.trailing == 0) {
            _ if !hunk.has_context() => outwards(start, last).find(fits),
            (true, true) => Some(0).filter(|_| last == 0).filter(fits),
            (true, false) => Some(0).filter(fits),
            (false, true) => Some(last).filter(fits),
            (false, false) => outwards(start, last).find(fits),
        }
    }

    /// Counts how many of the first lines of `side` the text has at `at`.
    fn agreeing(&self, at: usize, side: &Range, same: impl Fn(&[u8], &[u8]) -> bool) -> usize {
        let lines = (at..self.len()).map(|index| self.line(index));
        lines.zip(&side.lines).take_while(|(line, wanted)| !line.covered && same(line.text, wanted)).count()
    }

    fn explain(&self, hunk: &Hunk) -> String {
        let exact = |found: &[u8], wanted: &[u8]| found == wanted;
        if !hunk.new.lines.is_empty() && self.find(hunk, &hunk.new, exact).is_some() {
            return "the file has this hunk's change already, though the source lacks others of the patch".into();
        }
        if self.find(hunk, &hunk.old, |found, wanted| found.lines().eq(wanted.lines())).is_some() {
            return "its lines end differently from the file's (CRLF, LF or no newline)".into();
        }
        if self.find(hunk, &hunk.old, |found, wanted| found.fields().eq(wanted.fields())).is_some() {
            return "its lines differ from the file's only in spaces and tabs, as after copying from a screen".into();
        }
        // `min_by_key` keeps the first of equals, which is the nearest.
        let places = outwards(hunk.new.start.saturating_sub(1), self.len());
        let best = places.map(|at| (at, self.agreeing(at, &hunk.old, exact))).min_by_key(|&(_, count)| !count);
        let (at, count) = best.unwrap_or_default();
        let shown = |text: &[u8]| format!("`{:.200}`", text.trim_end_with(|c| c == '\n').to_str_lossy());
        let Some(wanted) = hunk.old.lines.get(count) else {
            let edge =
                if hunk.trailing == 0 { "no context after it ties it to the end" } else { "line 1 ties it to the top" };
            return format!("having {edge} of the file, where it does not fit");
        };
        let found =
            if at + count < self.len() { shown(self.line(at + count).text) } else { "the end of the file".into() };
        format!(
            "the nearest match differs at line {}\n  expected {}\n  found    {found}",
            at + count + 1,
            shown(wanted)
        )
    }
}

/// Returns every position up to `last`, ordered by its distance from `start`.
fn outwards(start: usize, last: usize) -> impl Iterator<Item = usize> {
    let start = start.min(last);
    let around = move |distance| [Some(start + distance).filter(|&at| at <= last), start.checked_sub(distance)];
    (0..=start.max(last - start)).flat_map(around).skip(1).flatten()
}
