//! What `drv diff` says of two sets of recipes.

use serde_json::{Value, json};

use super::causes::{CauseList, first_lines, headline, kind_words, verb};
use super::comment::{Comment, cell};
use crate::explain::{Cause, RecipeDiff};
use crate::text::markup::Code;
use crate::text::{counted, number, some_of};

/// A list of names in a comment is cut at this many, whatever the limit.
const MAX_NAMES: usize = 200;

impl RecipeDiff {
    fn cause_list(&self) -> CauseList<'_> {
        CauseList { causes: &self.causes, run: &self.new, paths: None }
    }

    fn lists(&self) -> impl Iterator<Item = (&str, &Vec<String>)> {
        let lists = [("added", &self.added), ("removed", &self.removed), ("would rebuild", &self.rebuilt)];
        lists.into_iter().filter(|(_, names)| !names.is_empty())
    }

    fn summary(&self) -> String {
        if self.is_empty() {
            return "Nothing differs that would be built.".into();
        }
        format!(
            "{}; {} would rebuild, {} added, {} removed.",
            counted(self.causes.len(), "change"),
            counted(self.rebuilt.len(), "derivation"),
            number(self.added.len()),
            number(self.removed.len())
        )
    }

    pub fn json(&self) -> Value {
        let derivations = json!({"added": self.added, "removed": self.removed, "rebuild": self.rebuilt});
        json!({"causes": self.cause_list(), "derivations": derivations})
    }

    pub fn text(&self, limit: usize) -> String {
        let lists: String =
            self.lists().map(|(what, names)| format!("\n{what}: {}", some_of(names.iter(), limit))).collect();
        format!("{}\n{}{lists}", self.summary(), self.cause_list().text(limit)).trim_end().into()
    }

    pub fn markdown(&self, limit: usize) -> String {
        let mut comment = Comment::new(&self.summary());
        let shown = &self.causes[..self.causes.len().min(limit)];
        let rows = shown.iter().map(|Cause { change, vertices, .. }| {
            let [old, new] =
                [&change.old, &change.new].map(|value| value.as_deref().filter(|_| change.lines.is_none()));
            let what = cell(Some(&*change.what).filter(|what| !what.is_empty()));
            let steps = some_of(vertices.iter().map(|&vertex| cell(Some(&self.new.outline.vertices[vertex].name))), 3);
            [format!("{} {}", kind_words(change.kind), verb(change)), what, cell(old), cell(new), steps]
        });
        comment.table(["", "what", "old", "new", "in"], rows, self.causes.len());
        for (what, names) in self.lists() {
            let names = some_of(names.iter().map(|name| Code(name)), limit.min(MAX_NAMES));
            comment.add(&format!("\n**{what}:** {names}\n"));
        }
        for Cause { change, .. } in shown {
            if let Some(hunks) = &change.lines {
                comment.fold(&headline(change), &first_lines(hunks));
            }
        }
        comment.finish()
    }
}
