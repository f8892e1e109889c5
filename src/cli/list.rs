//! `drv list`: the derivations of the recipes.

use std::io::Write;

use serde::Serialize;

use super::flags::RecipeFlags;
use super::{Context, Result, output};
use crate::derivation::{Derivation, Graph, Step};
use crate::tree::Hash;

/// List the derivations, with no network and no build
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv list\n  drv list hrx --json")]
pub struct Args {
    /// List only these and what they need
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also list the steps that drv adds, such as a toolchain's packages
    #[arg(long, short)]
    all: bool,
    #[command(flatten)]
    recipes: RecipeFlags,
}

/// A summary is what both `list` and `show` say about a derivation.
#[derive(Serialize)]
pub struct Summary<'a> {
    name: &'a str,
    kind: &'static str,
    /// The id is `null` while a lock entry is missing.
    id: Option<Hash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
}

impl<'a> Summary<'a> {
    pub fn of(graph: &'a Graph, step: Step) -> Self {
        let Derivation { name, action, about, .. } = &graph[step];
        let version = about.version.as_deref();
        let description = about.description.as_deref();
        Self { name, kind: action.kind(), id: graph.id(step), pin: action.pin(), version, description }
    }
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let (graph, targets) = args.recipes.graph(cx, &args.names)?;
    let mut steps: Vec<_> = graph.steps().filter(|&step| args.all || !graph[step].internal).chain(targets).collect();
    steps.sort_by_key(|&step| &graph[step].name);
    steps.dedup();
    let rows: Vec<_> = steps.into_iter().map(|step| Summary::of(&graph, step)).collect();
    if cx.json {
        return output::json(&rows);
    }
    let width = |cell: for<'a> fn(&'a Summary) -> &'a str| {
        rows.iter().map(|row| cell(row).chars().count()).filter(|&width| width <= 48).max().unwrap_or(0)
    };
    let names = width(|row| row.name);
    let kinds = width(|row| row.kind);
    let mut out = output::stdout();
    for Summary { name, kind, pin, version, description, .. } in &rows {
        let pin = pin.as_ref().map(|pin| &pin[..12]);
        let remarks: Vec<_> =
            [*version, pin, description.and_then(|text| text.lines().next())].into_iter().flatten().collect();
        writeln!(out, "{}", format!("{name:names$}  {kind:kinds$}  {}", remarks.join("  ")).trim_end())?;
    }
    Ok(out.flush()?)
}
