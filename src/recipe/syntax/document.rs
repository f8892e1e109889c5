//! The text of a recipe, manifest or lock, and positions in it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::recipe::place::Place;
use crate::recipe::{Error, Result};
use crate::text::without_bom;
use crate::tree::Hash;

#[derive(Debug)]
pub struct Document {
    pub place: Place,
    pub text: String,
    shown: String,
    line_starts: Vec<usize>,
}

impl Document {
    /// Reads a document without its byte-order mark and the CR of each CRLF, so that no id depends on the editor.
    pub fn read(place: &Place) -> Result<Arc<Self>> {
        let bytes = place.read().map_err(|cause| Error::Read { file: place.to_string(), cause })?;
        Self::parse(place, &bytes)
    }

    pub fn parse(place: &Place, bytes: &[u8]) -> Result<Arc<Self>> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = 1 + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
            Error::new(format!("line {line} of `{place}` is not UTF-8")).with_hint("save the file as UTF-8")
        })?;
        Ok(Self::new(place, without_bom(text).replace("\r\n", "\n")))
    }

    fn new(place: &Place, text: String) -> Arc<Self> {
        let line_starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|end| end + 1));
        Arc::new(Self { place: place.clone(), shown: place.to_string(), line_starts: line_starts.collect(), text })
    }

    /// Makes a document with no text, so that an error can name the file but no line of it.
    pub fn unread(place: &Place) -> Arc<Self> {
        Self::new(place, String::new())
    }

    pub fn hash(&self) -> Hash {
        Hash::of(self.text.as_bytes())
    }

    pub fn at(self: &Arc<Self>, span: Range<usize>) -> At {
        At { document: self.clone(), position: Position::Span(span) }
    }

    /// Returns the position of a manifest's entry, such as `downloads.zlib`.
    pub fn entry(self: &Arc<Self>, entry: impl Into<Arc<str>>) -> At {
        At { document: self.clone(), position: Position::Entry(entry.into()) }
    }

    /// Returns the position of a line and a column. Both count from one, and the column is in bytes.
    pub fn at_line(self: &Arc<Self>, line: usize, column: usize) -> At {
        let start = self.line_starts.get(line.saturating_sub(1)).map_or(self.text.len(), |start| *start);
        self.at(start + column.saturating_sub(1)..start + column)
    }

    pub fn syntax_error(self: &Arc<Self>, error: &toml::de::Error) -> Error {
        self.at(error.span().unwrap_or_default()).error(error.message())
    }

    fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }
}

#[derive(Clone, Debug)]
pub struct At {
    pub document: Arc<Document>,
    position: Position,
}

#[derive(Clone, Debug)]
enum Position {
    Span(Range<usize>),
    Entry(Arc<str>),
}

impl At {
    /// Returns the path of a manifest's entry, such as `downloads.zlib`.
    pub fn entry(&self) -> Option<&str> {
        if let Position::Entry(entry) = &self.position { Some(entry) } else { None }
    }

    pub fn span(&self) -> Option<&Range<usize>> {
        if let Position::Span(span) = &self.position { Some(span) } else { None }
    }

    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error::new(format!("{message}\n{}", self.snippet()))
    }

    /// Renders the `-->` line, and under it the line of the document with the span marked.
    pub fn snippet(&self) -> String {
        let Position::Span(span) = &self.position else { return format!("  --> {self}") };
        let Document { text, shown, line_starts, .. } = &*self.document;
        let number = self.document.line_of(span.start.min(text.trim_end().len()));
        let start = line_starts[number - 1];
        let line = text[start..].lines().next().unwrap_or_default();
        let [from, to] = [span.start, span.end].map(|offset| line.floor_char_boundary(offset.saturating_sub(start)));
        let line = without_passwords(line);
        let mark = AnnotationKind::Primary.span(from..to);
        let snippet = Snippet::source(&line).path(shown).line_start(number).annotation(mark);
        let rendered = Renderer::plain().render(&[Level::ERROR.primary_title("").element(snippet)]);
        rendered.split_once('\n').map_or_else(|| format!("  --> {self}"), |(_title, rest)| rest.into())
    }
}

/// Replaces each byte of a URL's user and password with `*`, so that positions in the line stay valid.
fn without_passwords(line: &str) -> String {
    let mut shown = line.to_owned();
    for (start, _) in line.match_indices("://") {
        let authority = line[start + 3..].split(['/', '"', '\'', ' ']).next().unwrap_or_default();
        if let Some(length) = authority.rfind('@') {
            shown.replace_range(start + 3..start + 3 + length, &"*".repeat(length));
        }
    }
    shown
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.position {
            Position::Span(span) => write!(f, "{}:{}", self.document.shown, self.document.line_of(span.start)),
            Position::Entry(entry) if entry.is_empty() => f.write_str(&self.document.shown),
            Position::Entry(entry) => write!(f, "{}: {entry}", self.document.shown),
        }
    }
}

/// A string, with where it was written.
#[derive(Clone, Debug)]
pub struct Text {
    pub text: String,
    pub at: At,
}

impl Text {
    /// Returns another text with the same position.
    pub fn with(&self, text: impl Into<String>) -> Self {
        Self { text: text.into(), at: self.at.clone() }
    }

    /// Runs a parser, and reports its error at this position.
    pub fn parse<T, E: fmt::Display>(&self, parser: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        parser(&self.text).map_err(|error| self.at.error(error))
    }
}
