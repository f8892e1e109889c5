//! The causes of a rebuild, as `why`, `diff` and `report` show them.

use std::fmt::Write;

use console::style;
use serde::{Serialize, Serializer};

use crate::explain::{Cause, Change, Kind};
use crate::realise::run::{Paths, Run, StepState};
use crate::text::markup::Plain;
use crate::text::{clipped, counted, number, some_of};

/// Text for people shows this many lines of one diff. JSON has them all.
const MAX_LINES: usize = 40;
const MAX_WIDTH: usize = 400;
const MAX_CHAIN: usize = 12;

pub fn kind_words(kind: Kind) -> &'static str {
    match kind {
        Kind::Pin => "pin",
        Kind::Patch => "patch",
        Kind::Parameter => "parameter",
        Kind::Env => "variable",
        Kind::Script => "script",
        Kind::Toolchain => "toolchain",
        Kind::Package => "package",
        Kind::Input => "input",
        Kind::Attribute => "attribute",
        Kind::Lock => "lock entry",
        Kind::Result => "result of",
        Kind::File => "file",
    }
}

pub fn verb(change: &Change) -> &'static str {
    match change {
        Change { kind: Kind::Result, .. } => "is not reproducible",
        Change { old: None, .. } => "added",
        Change { new: None, .. } => "removed",
        _ => "changed",
    }
}

/// Returns a line such as `variable CFLAGS changed`.
pub fn headline(change: &Change) -> String {
    let words = [kind_words(change.kind), &Plain(&change.what).to_string(), verb(change)].map(String::from);
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Returns the old and the new value, as lines of a diff.
pub fn evidence(change: &Change) -> Vec<String> {
    let value = |(sign, value): (char, &Option<String>)| {
        let value = value.as_ref().filter(|value| **value != change.what || verb(change) == "changed")?;
        Some(format!("{sign} {}", if value.is_empty() { "(empty)".into() } else { clipped(value, 10 * MAX_WIDTH) }))
    };
    match &change.lines {
        Some(hunks) => first_lines(hunks),
        None => [('-', &change.old), ('+', &change.new)].into_iter().filter_map(value).collect(),
    }
}

pub fn first_lines(hunks: &str) -> Vec<String> {
    let mut lines = hunks.split_terminator('\n');
    let mut first: Vec<_> = lines.by_ref().take(MAX_LINES).map(|line| clipped(line, MAX_WIDTH)).collect();
    if let more @ 1.. = lines.count() {
        first.push(format!("… {} more", counted(more, "line")));
    }
    first
}

/// Writes the lines of a diff indented, and in colour on a terminal.
pub fn write_diff(text: &mut String, lines: &[String]) {
    for line in lines {
        let shown = style(Plain(line));
        let shown = match line.chars().next() {
            Some('-') => shown.red(),
            Some('+') => shown.green(),
            Some('@' | '…') => shown.dim(),
            _ => shown,
        };
        _ = writeln!(text, "    {shown}");
    }
}

/// A list of causes comes with the run whose vertices they name.
pub struct CauseList<'a> {
    pub causes: &'a [Cause],
    pub run: &'a Run,
    /// These paths lead to the step that was asked about, if there is one.
    pub paths: Option<Paths>,
}

impl CauseList<'_> {
    fn name(&self, vertex: usize) -> &str {
        &self.run.outline.vertices[vertex].name
    }

    /// Returns a step's state after a change. A step that was already present has been spared by early cutoff.
    fn state(&self, vertex: usize) -> &'static str {
        match self.run.results[vertex].state {
            StepState::Present | StepState::Unneeded => "spared",
            StepState::MayRun => "may be spared",
            state => state.words(),
        }
    }

    fn chain(&self, vertex: usize) -> Vec<usize> {
        let mut chain = self.paths.as_ref().map_or_else(Vec::new, |paths| paths.from(vertex));
        chain.retain(|&link| !self.run.outline.vertices[link].internal);
        chain
    }

    /// Says where a cause lies: one step with its place in the recipes, or the names of several.
    pub fn places(&self, cause: &Cause) -> String {
        let vertex = &self.run.outline.vertices[cause.vertices[0]];
        match cause.vertices.len() {
            1 if vertex.internal || vertex.name == cause.change.what => format!("({})", vertex.origin),
            1 => format!("in {} ({})", vertex.name, vertex.origin),
            _ => format!("in {}", some_of(cause.vertices.iter().map(|&vertex| self.name(vertex)), 8)),
        }
    }

    pub fn text(&self, limit: usize) -> String {
        let mut text = String::new();
        let shown = &self.causes[..self.causes.len().min(limit)];
        let mut was_brief = false;
        for (position, cause) in shown.iter().enumerate() {
            let evidence = evidence(&cause.change);
            // No blank line separates causes of one line each.
            let gap =
                if std::mem::replace(&mut was_brief, evidence.is_empty()) && evidence.is_empty() { "" } else { "\n" };
            _ = writeln!(text, "{gap}{} {}", style(headline(&cause.change)).bold(), Plain(&self.places(cause)));
            write_diff(&mut text, &evidence);
            // Causes in a row that lie in one step share their chain.
            let chain = self.chain(cause.vertices[0]);
            if !chain.is_empty() && shown.get(position + 1).is_none_or(|next| self.chain(next.vertices[0]) != chain) {
                let mut links: Vec<_> = chain
                    .iter()
                    .map(|&link| format!("{} {}", self.name(link), style(format!("({})", self.state(link))).dim()))
                    .collect();
                if links.len() > MAX_CHAIN {
                    let between = MAX_CHAIN / 2..links.len() - MAX_CHAIN / 2 + 1;
                    links.splice(between.clone(), [format!("… {} …", counted(between.len(), "step"))]);
                }
                _ = writeln!(text, "  {}", links.join(" → "));
                was_brief = false;
            }
        }
        if let more @ 1.. = self.causes.len() - shown.len() {
            _ = writeln!(text, "\n… and {} more; `--limit` shows them", number(more));
        }
        text
    }

    /// Returns one cause as JSON.
    pub fn json<'c>(&'c self, cause: &'c Cause) -> impl Serialize {
        #[derive(Serialize)]
        struct Json<'c, T> {
            #[serde(flatten)]
            change: &'c Change,
            steps: T,
        }
        Json { change: &cause.change, steps: Steps { list: self, cause } }
    }
}

impl Serialize for CauseList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.causes.iter().map(|cause| self.json(cause)))
    }
}

/// The steps that have a cause. Each comes with its whole chain, so they are written one by one and never held together.
struct Steps<'a> {
    list: &'a CauseList<'a>,
    cause: &'a Cause,
}

impl Serialize for Steps<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Link<'a> {
            name: &'a str,
            state: StepState,
        }
        #[derive(Serialize)]
        struct Step<'a> {
            name: &'a str,
            origin: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            chain: Option<Vec<Link<'a>>>,
        }
        let list = self.list;
        let link = |link: usize| Link { name: list.name(link), state: list.run.results[link].state };
        serializer.collect_seq(self.cause.vertices.iter().map(|&vertex| Step {
            name: list.name(vertex),
            origin: &list.run.outline.vertices[vertex].origin,
            chain: list.paths.as_ref().map(|_| list.chain(vertex).into_iter().map(link).collect()),
        }))
    }
}
