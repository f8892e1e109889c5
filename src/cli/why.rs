//! `drv why`: the causes of a rebuild, or the way by which one derivation needs another.

use std::slice;

use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Error, Result, output};
use crate::builder::command_cache::Report;
use crate::explain::History;
use crate::explain::render::commands;
use crate::realise::run::Outline;

/// Say why a derivation will run again, or why it last did
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv why rocm --set gpu_targets=gfx942\n  drv why rocm --needs libdrm")]
pub struct Args {
    /// The derivation
    name: String,
    /// Show how it depends on this derivation instead
    #[arg(long, value_name = "OTHER")]
    needs: Option<String>,
    /// Show the commands that ran in its last build instead, slowest first
    #[arg(long, conflicts_with = "needs")]
    commands: bool,
    /// Show so many causes or commands at most
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    if let Some(other) = &args.needs {
        return needs(&args, other, cx);
    }
    if args.commands {
        return commands(&args, cx);
    }
    let session = args.flags.session(cx)?;
    let (graph, steps) = session.locked_graph(slice::from_ref(&args.name))?;
    let history = History::of(session.store, &graph, steps[0], session.predicted_run(&graph, &steps)?)?;
    if cx.json { output::json(&history.json()) } else { out!("{}", history.text(args.limit)) }
}

fn commands(args: &Args, cx: &Context) -> Result<()> {
    let (graph, steps) = args.flags.recipes.graph(cx, slice::from_ref(&args.name))?;
    let name = &graph[steps[0]].name;
    let report = Report::load(cx.store()?, name).ok_or_else(|| {
        Error::new(format!("this store knows no cached command of `{name}`"))
            .hint("a build has some once it has run here and used `/drv/cached`, as the built-in templates do")
    })?;
    if cx.json {
        output::json(&commands::json(&report))
    } else {
        out!("{}", output::printable(&commands::text(name, &report, args.limit)))
    }
}

fn needs(args: &Args, other: &str, cx: &Context) -> Result<()> {
    let names = [args.name.clone(), other.into()];
    let (graph, steps) = args.flags.recipes.graph(cx, &names)?;
    let outline = Outline::of(&graph);
    let name = &graph[steps[0]].name;
    let other = &graph[steps[1]].name;
    let mut path = outline.paths_to(&[steps[0].index()]).from(steps[1].index());
    path.reverse();
    if path.is_empty() {
        let error = Error::new(format!("`{name}` does not need `{other}`"));
        let reversed = !outline.paths_to(&[steps[1].index()]).from(steps[0].index()).is_empty();
        return Err(if reversed { error.hint(format!("it is `{other}` that needs `{name}`")) } else { error });
    }
    let links = path.windows(2).map(|link| {
        let roles = outline.vertices[link[0]].inputs.iter().filter(|&&(_, input)| input == link[1]);
        (&outline.vertices[link[1]].name, roles.map(|(role, _)| role.as_str()).collect::<Vec<_>>())
    });
    if cx.json {
        let links = [(name, Vec::new())].into_iter().chain(links);
        return output::json(&links.map(|(name, roles)| json!({"name": name, "roles": roles})).collect::<Vec<_>>());
    }
    out!("{name}")?;
    links.into_iter().try_for_each(|(name, roles)| out!("  → {name} ({})", roles.join(", ")))
}
