//! `drv graph`: what needs what, and the state of each step.

use std::io::{self, Write};

use console::style;
use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Result, output};
use crate::realise::run::{Run, StepState};
use crate::text::markup::{Dot, Mermaid};

/// Show what derivations need, and the state of each step
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv graph rocm --depth 2\n  drv graph rocm --format dot | dot -Tsvg > rocm.svg")]
pub struct Args {
    /// The derivations; by default all
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// How to write it
    #[arg(long, value_enum, default_value_t = Format::Tree)]
    format: Format,
    /// Go only so many inputs deep
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
    /// Also show the steps that drv adds, such as each package of a toolchain
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    flags: RealiseFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Tree,
    Dot,
    Mermaid,
    Json,
}

/// The part of a dry run that is shown.
struct View {
    run: Run,
    roots: Vec<usize>,
    /// Inputs first.
    shown: Vec<usize>,
    inputs: Vec<Vec<usize>>,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let store = cx.store()?;
    let (graph, steps) = args.flags.recipes.graph(cx, &args.names)?;
    let view = View::new(Run::of(store, &graph, &steps, &args.flags.survey(cx, &graph, &steps)?)?, &args);
    let mut out = output::stdout();
    match if cx.json { Format::Json } else { args.format } {
        Format::Json => return output::json(&view.json()),
        Format::Tree => view.tree(&mut out)?,
        Format::Dot => view.dot(&mut out)?,
        Format::Mermaid => view.mermaid(&mut out)?,
    }
    Ok(out.flush()?)
}

impl View {
    fn new(run: Run, args: &Args) -> Self {
        let (vertices, mut roots) = (&run.outline.vertices, run.targets.clone());
        let mut inputs = run.outline.edges(|index| args.all || !vertices[index].internal);
        if args.names.is_empty() {
            let mut needed = vec![false; vertices.len()];
            inputs.iter().flatten().for_each(|&input| needed[input] = true);
            roots.retain(|&root| !needed[root]);
        }
        let mut depths = vec![usize::MAX; vertices.len()];
        roots.iter().for_each(|&root| depths[root] = 0);
        for user in (0..vertices.len()).rev() {
            if depths[user] >= args.depth.unwrap_or(usize::MAX) {
                inputs[user].clear();
            }
            inputs[user].iter().for_each(|&input| depths[input] = depths[input].min(depths[user] + 1));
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

    fn json(&self) -> Vec<serde_json::Value> {
        let steps = self.shown.iter().map(|&index| {
            let ((name, kind, state), id) = (self.step(index), self.run.outline.vertices[index].id);
            let inputs: Vec<_> = self.inputs[index].iter().map(|&input| self.step(input).0).collect();
            json!({"name": name, "kind": kind, "id": id, "state": state, "inputs": inputs})
        });
        steps.collect()
    }

    fn tree(&self, out: &mut impl Write) -> io::Result<()> {
        let mut opened = vec![false; self.inputs.len()];
        // Each step to print, with its depth and whether it is its user's last input.
        let mut pending: Vec<_> = self.roots.iter().rev().map(|&root| (root, 0, true)).collect();
        let mut margin = Vec::new();
        while let Some((index, depth, last)) = pending.pop() {
            let ((name, kind, state), inputs) = (self.step(index), &self.inputs[index]);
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

    fn dot(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "digraph drv {{\n  rankdir=LR;\n  node [shape=box, style=\"rounded,filled\", fontname=sans];")?;
        for &index in &self.shown {
            let (name, kind, state) = self.step(index);
            let label = format!("{}\\n{kind}, {}", Dot(name), state.words());
            writeln!(out, "  n{index} [label=\"{label}\", fillcolor=\"{}\"];", colour(state))?;
        }
        self.edges().try_for_each(|(input, user)| writeln!(out, "  n{input} -> n{user};"))?;
        writeln!(out, "}}")
    }

    fn mermaid(&self, out: &mut impl Write) -> io::Result<()> {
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
