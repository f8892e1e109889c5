//! Text hunks, and where they fit.
//!
//! The rules are git's. Context must match exactly, with no fuzz. The nearest fit to the stated line wins, the later one
//! on a tie. A hunk that starts at line 1 must fit at the top, and one with no context after it at the bottom. No hunk
//! fits on lines that an earlier one has covered.

use std::mem::swap;

use bstr::ByteSlice;

use super::Fault;
use super::parse::Lines;

pub struct Hunk<'a> {
    pub old: Range<'a>,
    pub new: Range<'a>,
    /// The lines of context after the last change.
    trailing: usize,
}

pub struct Range<'a> {
    start: usize,
    pub lines: Vec<&'a [u8]>,
}

impl<'a> Hunk<'a> {
    /// The start and length of each side, from what follows `@@ -`.
    pub fn parse_ranges(text: &[u8]) -> Option<[(usize, usize); 2]> {
        let number = |digits: &[u8]| digits.to_str().ok().filter(|text| !text.starts_with('+'))?.parse().ok();
        let range = |text: &[u8]| match text.split_once_str(",") {
            Some((start, length)) => Some((number(start)?, number(length)?)),
            None => Some((number(text)?, 1)),
        };
        let (old, new) = text.split_once_str(" @@")?.0.split_once_str(" +")?;
        Some([range(old)?, range(new)?])
    }

    pub fn parse(ranges: &[u8], lines: &mut Lines<'a>) -> Result<Self, Fault> {
        let [(old_start, old_length), (new_start, new_length)] =
            Self::parse_ranges(ranges).ok_or_else(|| lines.malformed("this is not a hunk's `@@` line"))?;
        let [old, new] = [old_start, new_start].map(|start| Range { start, lines: Vec::new() });
        let mut hunk = Self { old, new, trailing: 0 };
        while (hunk.old.lines.len(), hunk.new.lines.len()) != (old_length, new_length) {
            let (mark, mut text) = match lines.next().ok_or_else(|| lines.malformed("the patch ends inside a hunk"))? {
                line if !line.ends_with(b"\n") => {
                    return Err(lines.malformed("it has no newline, so it may be cut short"));
                }
                // Empty context, whose space an editor has trimmed.
                line @ b"\n" => (b' ', line),
                [mark @ (b' ' | b'-' | b'+'), text @ ..] => (*mark, text),
                _ => return Err(lines.malformed("the hunk has fewer lines than its `@@` line counts")),
            };
            // "\ No newline at end of file", in any language.
            if lines.after("\\ ").is_some() {
                text = &text[..text.len() - 1];
            }
            hunk.old.lines.extend((mark != b'+').then_some(text));
            hunk.new.lines.extend((mark != b'-').then_some(text));
            hunk.trailing = if mark == b' ' { hunk.trailing + 1 } else { 0 };
            if hunk.old.lines.len() > old_length || hunk.new.lines.len() > new_length {
                return Err(lines.malformed("the hunk's lines do not match the counts on its `@@` line"));
            }
        }
        Ok(hunk)
    }

    pub fn is_only_context(&self) -> bool {
        self.trailing == self.old.lines.len() && self.trailing == self.new.lines.len()
    }

    pub fn ranges(&self) -> String {
        format!("@@ -{},{} +{},{} @@", self.old.start, self.old.lines.len(), self.new.start, self.new.lines.len())
    }

    pub fn reverse(&mut self) {
        swap(&mut self.old, &mut self.new);
    }
}

#[derive(Clone, Copy)]
struct Line<'a> {
    text: &'a [u8],
    covered: bool,
}

/// A file's lines, split at the last edit, so that hunks in order cost one pass between them.
pub struct Text<'a> {
    before: Vec<Line<'a>>,
    /// Last line first.
    after: Vec<Line<'a>>,
}

impl<'a> Text<'a> {
    pub fn new(contents: &'a [u8]) -> Self {
        let after = contents.lines_with_terminator().rev().map(|text| Line { text, covered: false }).collect();
        Self { before: Vec::new(), after }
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

    /// Fails with the reason, in words.
    pub fn apply(&mut self, hunk: &Hunk<'a>) -> Result<(), String> {
        let same = |found: &[u8], wanted: &[u8]| {
            // Git lets closing context that had no newline match a line that has gained one.
            found == wanted
                || hunk.trailing > 0
                    && !wanted.ends_with(b"\n")
                    && found.strip_prefix(wanted).is_some_and(|rest| rest.trim_ascii().is_empty())
        };
        let at = self.find(hunk, &hunk.old, same).ok_or_else(|| self.explain(hunk))?;
        if at < self.before.len() {
            self.after.extend(self.before.drain(at..).rev());
        } else {
            self.before.extend(self.after.drain(self.len() - at..).rev());
        }
        self.after.truncate(self.after.len() - hunk.old.lines.len());
        self.before.extend(hunk.new.lines.iter().map(|&text| Line { text, covered: true }));
        Ok(())
    }

    fn find(&self, hunk: &Hunk, side: &Range, same: impl Fn(&[u8], &[u8]) -> bool) -> Option<usize> {
        let last = self.len().checked_sub(side.lines.len())?;
        let fits = |&at: &usize| self.agreeing(at, side, &same) == side.lines.len();
        match (side.start <= 1, hunk.trailing == 0) {
            (true, true) => Some(0).filter(|_| last == 0).filter(fits),
            (true, false) => Some(0).filter(fits),
            (false, true) => Some(last).filter(fits),
            (false, false) => outwards(hunk.new.start.saturating_sub(1), last).find(fits),
        }
    }

    /// How many of `side`'s first lines the text has at `at`.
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
            return format!("count {edge} of the file, where it does not fit");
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

/// Every position up to `last`, by distance from `start`.
fn outwards(start: usize, last: usize) -> impl Iterator<Item = usize> {
    let start = start.min(last);
    let around = move |distance| [Some(start + distance).filter(|&at| at <= last), start.checked_sub(distance)];
    (0..=start.max(last - start)).flat_map(around).skip(1).flatten()
}
