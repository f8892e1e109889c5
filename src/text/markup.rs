//! Users' text, made to stay text in each format that drv writes.

use std::fmt::{self, Display, Write};

/// Text for a terminal has its control characters and newlines escaped.
pub struct Plain<'a>(pub &'a str);

/// Text for HTML or SVG is safe in an element and in a quoted attribute.
pub struct Html<'a>(pub &'a str);

/// A Markdown code span, in which nothing is markup, a link or a mention.
pub struct Code<'a>(pub &'a str);

/// A fenced Markdown block that its text cannot close.
pub struct Fenced<'a> {
    pub language: &'a str,
    pub text: &'a str,
}

/// Text for Graphviz is safe inside a quoted label.
pub struct Dot<'a>(pub &'a str);

/// Text for Mermaid is safe inside a quoted label.
pub struct Mermaid<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hidden = |c: char| c.is_control() && c != '\t';
        self.0.chars().try_for_each(|c| if hidden(c) { c.escape_default().fmt(f) } else { f.write_char(c) })
    }
}

impl Display for Html<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", c as u32),
            c if c.is_control() && !matches!(c, '\n' | '\t') => f.write_char(char::REPLACEMENT_CHARACTER),
            c => f.write_char(c),
        })
    }
}

fn most_backticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

impl Display for Code<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fence = "`".repeat(most_backticks(self.0) + 1);
        // A Markdown reader drops one space at each end.
        let pad = if fence.len() > 1 || self.0.is_empty() || self.0.starts_with(' ') { " " } else { "" };
        write!(f, "{fence}{pad}{}{pad}{fence}", Plain(self.0))
    }
}

/// Writes a row of a Markdown table, where a bar ends its cell even inside a code span.
pub fn row(cells: &[String]) -> String {
    cells.iter().map(|cell| format!("| {} ", cell.replace('|', "\\|"))).chain(["|\n".into()]).collect()
}

impl Display for Fenced<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fence = "`".repeat(most_backticks(self.text).max(2) + 1);
        writeln!(f, "{fence}{}", self.language)?;
        self.text.split_terminator('\n').try_for_each(|line| writeln!(f, "{}", Plain(line)))?;
        writeln!(f, "{fence}")
    }
}

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Plain(self.0).to_string().chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            // Graphviz reads entities in ordinary labels too.
            '&' => f.write_str("&amp;"),
            c => f.write_char(c),
        })
    }
}

impl Display for Mermaid<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let safe = |c: char| c.is_alphanumeric() || " /.-".contains(c);
        self.0.chars().try_for_each(|c| if safe(c) { f.write_char(c) } else { write!(f, "#{};", c as u32) })
    }
}
