//! A graph with the state of each step, as a tree, Graphviz, Mermaid or JSON.

use std::io::{self, Write};

use console::style;
use serde_json::json;

use crate::realise::run::{Run, StepState};
use crate::text::markup::{Dot, Mermaid};

pub struct Options {
    /// The steps that drv adds are shown too.
    pub internal: bool,
    /// A target is a root only if no other step needs it.
    pub outermost_roots: bool,
    pub depth: Option<usize>,
}

/// A view is the part of a run that is shown.
pub struct View {
    run: Run,
    roots: Vec<usize>,
    /// Each shown vertex comes after its inputs.
    shown: Vec<usize>,
    inputs: Vec<Vec<usize>>,
}

impl View {
    pub fn new(run: Run, options: &Options) -> Self {
        let vertices = &run.outline.vertices;
        let mut roots = run.targets.clone();
        let mut inputs = run.outline.edges(|index| options.internal || !vertices[index].internal);
        if options.outermost_roots {
            let mut needed = vec![false; vertices.len()];
            for &input in inputs.iter().flatten() {
                needed[input] = true;
            }
            roots.retain(|&root| !needed[root]);
        }
        let mut depths = vec![usize::MAX; vertices.len()];
        for &root in &roots {
            depths[root] = 0;
        }
        for user in (0..vertices.len()).rev() {
            if depths[user] >= options.depth.unwrap_or(usize::MAX) {
                inputs[user].clear();
            }
            for &input in &inputs[user] {
                depths[input] = depths[input].min(depths[user] + 1);
            }
        }
        let shown = (0..vertices.len()).filter(|&index| depths[index] != usize::MAX).collect();
        Self { run, roots, shown, inputs }
    }

    fn step(&self, index: usize) -> (&str, &str, StepState) {
        let vertex = &self.run.outline.vertices[index];
        (&vertex.name, &vertex.kind, self.run.results[index].state)
    }

    fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.shown.iter().flat_map(|&user| self.inputs[user].iter().map(move |&input| (input, user)))
    }

    pub fn json(&self) -> Vec<serde_json::Value> {
        let steps = self.shown.iter().map(|&index| {
            let (name, kind, state) = self.step(index);
            let id = self.run.outline.vertices[index].id;
            let inputs: Vec<_> = self.inputs[index].iter().map(|&input| self.step(input).0).collect();
            json!({"name": name, "kind": kind, "id": id, "state": state, "inputs": inputs})
        });
        steps.collect()
    }

    pub fn tree(&self, out: &mut impl Write) -> io::Result<()> {
        let mut opened = vec![false; self.inputs.len()];
        // Each pending step has its depth, and whether it is the last input of the step above it.
        let mut pending: Vec<_> = self.roots.iter().rev().map(|&root| (root, 0, true)).collect();
        let mut margin = Vec::new();
        while let Some((index, depth, last)) = pending.pop() {
            let (name, kind, state) = self.step(index);
            let inputs = &self.inputs[index];
            let (branch, below) = match (depth, last) {
                (0, _) => ("", ""),
                (_, true) => ("└── ", "    "),
                (_, false) => ("├── ", "│   "),
            };
            let words = match state {
                StepState::WillRun | StepState::Unlocked => style(state.words()).yellow(),
                StepState::MayRun | StepState::InCache => style(state.words()).cyan(),
                _ => style(state.words()).dim(),
            };
            let again = std::mem::replace(&mut opened[index], true) && !inputs.is_empty();
            margin.truncate(depth);
            writeln!(out, "{}{branch}{name} ({kind}, {words}){}", margin.concat(), if again { " …" } else { "" })?;
            margin.push(below);
            if !again {
                pending.extend(inputs.iter().rev().enumerate().map(|(nth, &input)| (input, depth + 1, nth == 0)));
            }
        }
        Ok(())
    }

    pub fn dot(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "digraph drv {{\n  rankdir=LR;\n  node [shape=box, style=\"rounded,filled\", fontname=sans];")?;
        for &index in &self.shown {
            let (name, kind, state) = self.step(index);
            let label = format!("{}\\n{kind}, {}", Dot(name), state.words());
            writeln!(out, "  n{index} [label=\"{label}\", fillcolor=\"{}\"];", colour(state))?;
        }
        self.edges().try_for_each(|(input, user)| writeln!(out, "  n{input} -> n{user};"))?;
        writeln!(out, "}}")
    }

    pub fn mermaid(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "flowchart LR")?;
        for &index in &self.shown {
            let (name, kind, state) = self.step(index);
            writeln!(out, "  n{index}(\"{}<br>{kind}, {}\")", Mermaid(name), state.words())?;
            writeln!(out, "  style n{index} fill:{},color:#000", colour(state))?;
        }
        self.edges().try_for_each(|(input, user)| writeln!(out, "  n{input} --> n{user}"))
    }
}

fn colour(state: StepState) -> &'static str {
    match state {
        StepState::Present | StepState::Built => "#d3f0d9",
        StepState::WillRun => "#ffd9a0",
        StepState::MayRun => "#fff4cc",
        StepState::InCache | StepState::Substituted => "#d6e6ff",
        StepState::Unlocked | StepState::Failed | StepState::Blocked => "#ffd6d6",
        StepState::Unneeded => "#eeeeee",
    }
}
