//! The files in which two trees differ, in each format.

use std::fmt::Write;

use console::style;
use serde::Serialize;

use super::causes::{first_lines, write_diff};
use super::comment::{Comment, cell};
use crate::explain::{Detail, Inspection, LikelyCause, Parts, describe, inspect};
use crate::text::markup::Plain;
use crate::text::{counted, number, some_of};
use crate::tree::{self, Change, File, Node, Source, TreePath};
use crate::watch::Watch;
use std::io::Result;

const STATUSES: [&str; 3] = ["changed", "added", "removed"];

pub struct Files<'a> {
    changes: Vec<Change<'a>>,
    /// Only the first few changes have an inspection.
    inspections: Vec<Inspection>,
}

fn status(change: &Change) -> &'static str {
    match change {
        Change { old: None, .. } => "added",
        Change { new: None, .. } => "removed",
        _ => "changed",
    }
}

impl<'a> Files<'a> {
    /// Reads only the files among the first `inspected` changes.
    pub fn new(
        [(old, before), (new, after)]: [(&'a Node, &dyn Source); 2],
        inspected: usize,
        watch: &Watch,
    ) -> Result<Self> {
        let changes = tree::diff(old, new);
        let inspections = changes.iter().take(inspected).map(|change| {
            watch.check()?;
            let Some((old, new)) = change.old.and_then(Node::as_file).zip(change.new.and_then(Node::as_file)) else {
                return Ok(Inspection::default());
            };
            inspect([(old, before), (new, after)])
        });
        Ok(Self { inspections: inspections.collect::<std::io::Result<_>>()?, changes })
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    pub fn likely_causes(&self) -> impl Iterator<Item = LikelyCause> {
        self.inspections.iter().filter_map(|inspection| inspection.suspect)
    }

    fn first(&self, limit: usize) -> impl Iterator<Item = (&Change<'a>, Option<&Inspection>)> {
        self.changes.iter().take(limit).enumerate().map(|(nth, change)| (change, self.inspections.get(nth)))
    }

    fn counts(&self) -> [usize; 3] {
        STATUSES.map(|wanted| self.changes.iter().filter(|change| status(change) == wanted).count())
    }

    pub fn summary(&self) -> String {
        let counts = self.counts().into_iter().zip(STATUSES).filter(|(files, _)| *files > 0);
        let counts: Vec<_> = counts.map(|(files, status)| format!("{} {status}", number(files))).collect();
        match self.len() {
            0 => "No file differs.".into(),
            1 => format!("1 file differs: {}.", counts.join(", ")),
            files => format!("{} differ: {}.", counted(files, "file"), counts.join(", ")),
        }
    }

    pub fn text(&self, limit: usize) -> String {
        let mut text = String::new();
        for (change, inspection) in self.first(limit) {
            let sides: Vec<_> = [change.old, change.new].into_iter().flatten().map(describe).collect();
            let path = change.path.to_string();
            let sides = sides.join(" → ");
            _ = writeln!(text, "{:7} {}  {}", status(change), style(Plain(&path)).bold(), style(Plain(&sides)).dim());
            write_diff(&mut text, &inspection.map(findings).unwrap_or_default());
        }
        if let more @ 1.. = self.len().saturating_sub(limit) {
            _ = writeln!(text, "… and {} more", number(more));
        }
        text
    }

    pub fn markdown(&self, limit: usize) -> String {
        let mut comment = Comment::new(&self.summary());
        let rows = self.first(limit).map(|(change, _)| {
            let [old, new] = [change.old, change.new].map(|node| cell(node.map(describe).as_deref()));
            [status(change).into(), cell(Some(&change.path.to_string())), old, new]
        });
        comment.table(["", "file", "old", "new"], rows, self.len());
        for (change, inspection) in self.first(limit) {
            if let Some(findings) = inspection.map(findings).filter(|findings| !findings.is_empty()) {
                comment.fold(&change.path.to_string(), &findings);
            }
        }
        comment.finish()
    }

    pub fn json(&self, limit: usize) -> impl Serialize {
        #[derive(Serialize)]
        struct All<'a> {
            changed: usize,
            added: usize,
            removed: usize,
            files: Vec<One<'a>>,
        }
        #[derive(Serialize)]
        struct One<'a> {
            path: &'a TreePath,
            status: &'static str,
            old: Option<NodeJson>,
            new: Option<NodeJson>,
            #[serde(flatten)]
            inspection: Option<&'a Inspection>,
        }
        #[derive(Serialize)]
        #[serde(tag = "type", rename_all = "lowercase")]
        enum NodeJson {
            File(File),
            Symlink { target: String },
            Directory,
        }
        let entry = |node: &Node| match node {
            Node::File(file) => NodeJson::File(*file),
            Node::Symlink(target) => NodeJson::Symlink { target: target.as_path().display().to_string() },
            Node::Dir(_) => NodeJson::Directory,
        };
        let files = self.first(limit).map(|(change, inspection)| {
            let old = change.old.map(entry);
            let new = change.new.map(entry);
            One { path: &change.path, status: status(change), old, new, inspection }
        });
        let [changed, added, removed] = self.counts();
        All { changed, added, removed, files: files.collect() }
    }
}

/// Returns what the inspection of a file showed, a line for each finding.
fn findings(inspection: &Inspection) -> Vec<String> {
    let parts = |noun: &str, parts: &Parts| {
        let named = [&parts.changed, &parts.added, &parts.removed].into_iter().zip(STATUSES);
        let mut lines: Vec<_> = (named.filter(|(names, _)| !names.is_empty()))
            .map(|(names, status)| format!("{noun} {status}: {}", some_of(names.iter(), 20)))
            .chain(parts.reordered.then(|| format!("{noun} in another order")))
            .collect();
        if lines.is_empty() {
            lines.push(format!("the same {noun}, with other headers"));
        }
        lines
    };
    let mut lines = match &inspection.detail {
        None => Vec::new(),
        Some(Detail::Lines(hunks)) => first_lines(hunks),
        Some(Detail::Sections(sections)) => parts("sections", sections),
        Some(Detail::Members(members)) => parts("members", members),
        Some(Detail::FirstDifference(offset)) => vec![format!("first differs at byte {}", number(*offset))],
    };
    lines.extend(inspection.suspect.map(|suspect| format!("likely cause: {}", suspect.words())));
    lines
}
