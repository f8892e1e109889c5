//! `drv list`: the derivations of the recipes.

use std::io::Write;

use serde::Serialize;

use super::flags::RecipeFlags;
use super::{Context, Result, output};
use crate::derivation::{Derivation, Graph, Step};
use crate::text::counted;
use crate::tree::Hash;

/// List the derivations, with no network and no build
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv list\n  drv list hrx --json")]
pub struct Args {
    /// List only these and what they need
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also list the steps that drv adds, such as a source's archive, a manifest's pins and a toolchain's packages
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
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    prebuilt: bool,
}

impl<'a> Summary<'a> {
    pub fn of(graph: &'a Graph, step: Step) -> Self {
        let Derivation { name, action, about, .. } = &graph[step];
        let version = about.version.as_deref();
        let description = about.description.as_deref();
        Self {
            name,
            kind: action.kind(),
            id: graph.id(step),
            pin: action.pin(),
            version,
            description,
            prebuilt: about.prebuilt,
        }
    }
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let (graph, targets) = args.recipes.graph(cx, &args.names)?;
    // Scripts read the JSON, which has every declared step.
    let is_left_out = |step: Step| if cx.json { graph[step].internal } else { graph.is_intermediate(step) };
    let named = if args.names.is_empty() && !cx.json { Vec::new() } else { targets };
    let mut steps: Vec<_> = graph.steps().filter(|&step| args.all || !is_left_out(step)).chain(named).collect();
    steps.sort_by_key(|&step| &graph[step].name);
    steps.dedup();
    let rows: Vec<_> = steps.into_iter().map(|step| Summary::of(&graph, step)).collect();
    if cx.json {
        return output::json(&rows);
    }
    print_table(&rows)?;
    let left_out = graph.steps().len() - rows.len();
    if left_out > 0 {
        note!("`--all` adds {}", counted(left_out, "intermediate step"));
    }
    Ok(())
}

/// Prints the name, the kind, the version or else the pin, and the description, in aligned columns.
fn print_table(rows: &[Summary]) -> Result<()> {
    let cells: Vec<_> = rows
        .iter()
        .map(|row| {
            let pin = row.pin.as_ref().map(|pin| &pin[..12]);
            let description = row.description.and_then(|text| text.lines().next());
            [
                row.name,
                if row.prebuilt { "prebuilt" } else { row.kind },
                row.version.or(pin).unwrap_or_default(),
                description.unwrap_or_default(),
            ]
        })
        .collect();
    let width = |column: usize| cells.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let names = width(0);
    let kinds = width(1);
    let versions = width(2);
    let mut out = output::stdout();
    for [name, kind, version, description] in &cells {
        let line = format!("{name:names$}  {kind:kinds$}  {version:versions$}  {description}");
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(out.flush()?)
}
