//! Text hunks, as a patch writes them.

use std::mem::swap;

use bstr::ByteSlice;

use super::error::Fault;
use super::parse::Lines;

pub struct Hunk<'a> {
    pub old: Range<'a>,
    pub new: Range<'a>,
    /// The number of context lines after the last change.
    pub trailing: usize,
    /// The number of context lines in all.
    context: usize,
}

pub struct Range<'a> {
    pub start: usize,
    pub lines: Vec<&'a [u8]>,
}

impl<'a> Hunk<'a> {
    /// Reads the start and length of each side from the text that follows `@@ -`.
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
        let old = Range { start: old_start, lines: Vec::new() };
        let new = Range { start: new_start, lines: Vec::new() };
        let mut hunk = Self { old, new, trailing: 0, context: 0 };
        while (hunk.old.lines.len(), hunk.new.lines.len()) != (old_length, new_length) {
            let (mark, mut text) = match lines.next().ok_or_else(|| lines.malformed("the patch ends inside a hunk"))? {
                line if !line.ends_with(b"\n") => {
                    return Err(lines.malformed("it has no newline, so it may be cut short"));
                }
                // An editor may have trimmed the space of an empty context line.
                line @ b"\n" => (b' ', line),
                [mark @ (b' ' | b'-' | b'+'), text @ ..] => (*mark, text),
                _ => return Err(lines.malformed("the hunk has fewer lines than its `@@` line counts")),
            };
            // The note "\ No newline at end of file" may be in any language.
            if lines.after("\\ ").is_some() {
                text = &text[..text.len() - 1];
            }
            hunk.old.lines.extend((mark != b'+').then_some(text));
            hunk.new.lines.extend((mark != b'-').then_some(text));
            hunk.trailing = if mark == b' ' { hunk.trailing + 1 } else { 0 };
            hunk.context += usize::from(mark == b' ');
            if hunk.old.lines.len() > old_length || hunk.new.lines.len() > new_length {
                return Err(lines.malformed("the hunk's lines do not match the counts on its `@@` line"));
            }
        }
        Ok(hunk)
    }

    pub fn is_only_context(&self) -> bool {
        self.trailing == self.old.lines.len() && self.trailing == self.new.lines.len()
    }

    pub fn has_context(&self) -> bool {
        self.context > 0
    }

    /// Returns the number of lines before the hunk in the old file. An empty range states the line that it follows.
    pub fn old_index(&self) -> usize {
        if self.old.lines.is_empty() { self.old.start } else { self.old.start.saturating_sub(1) }
    }

    pub fn ranges(&self) -> String {
        format!("@@ -{},{} +{},{} @@", self.old.start, self.old.lines.len(), self.new.start, self.new.lines.len())
    }

    pub fn reverse(&mut self) {
        swap(&mut self.old, &mut self.new);
    }
}
