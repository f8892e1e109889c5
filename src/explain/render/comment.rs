//! Markdown that fits in one comment on GitHub.

use crate::text::markup::{self, Code, Fenced, Html, Plain};
use crate::text::{clipped, number};

/// GitHub takes 65,536 characters. The rest is for closing lines, and for what a workflow puts around the text.
const ROOM: usize = 60_000;

pub struct Comment(String);

impl Comment {
    pub fn new(headline: &str) -> Self {
        Self(format!("**{headline}**\n"))
    }

    /// Adds a block if there is room for it.
    pub fn add(&mut self, block: &str) -> bool {
        let fits = self.0.len() + block.len() <= ROOM;
        if fits {
            self.0.push_str(block);
        }
        fits
    }

    /// Adds as many of `rows` as fit, and says how many of `total` are left out.
    pub fn table<const N: usize>(&mut self, heads: [&str; N], rows: impl Iterator<Item = [String; N]>, total: usize) {
        let mut head =
            format!("\n{}{}", markup::row(&heads.map(String::from)), markup::row(&heads.map(|_| "---".into())));
        let shown = rows.take_while(|row| self.add(&(std::mem::take(&mut head) + &markup::row(row)))).count();
        if shown < total {
            self.0.push_str(&format!("\n… and {} more.\n", number(total - shown)));
        }
    }

    /// Adds a diff, folded away under its title.
    pub fn fold(&mut self, title: &str, lines: &[String]) {
        let title = Plain(title).to_string();
        let text = &lines.join("\n");
        let title = Html(&title);
        let block = Fenced { language: "diff", text };
        self.add(&format!("\n<details><summary><code>{title}</code></summary>\n\n{block}\n</details>\n"));
    }

    pub fn finish(self) -> String {
        self.0.trim_end().into()
    }
}

/// Returns a table cell that holds a user's text.
pub fn cell(text: Option<&str>) -> String {
    text.map_or_else(String::new, |text| Code(&clipped(text, 300)).to_string())
}
