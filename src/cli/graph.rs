//! `drv graph`: what needs what, and the state of each step.

use std::io::Write;

use super::flags::RealiseFlags;
use super::{Context, Result, output};
use crate::explain::render::graph::{Options, View};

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

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let session = args.flags.session(cx)?;
    let (graph, steps) = session.graph(&args.names)?;
    let options = Options { internal: args.all, outermost_roots: args.names.is_empty(), depth: args.depth };
    let view = View::new(session.predicted_run(&graph, &steps)?, &options);
    let mut out = output::stdout();
    match if cx.json { Format::Json } else { args.format } {
        Format::Json => return output::json(&view.json()),
        Format::Tree => view.tree(&mut out)?,
        Format::Dot => view.dot(&mut out)?,
        Format::Mermaid => view.mermaid(&mut out)?,
    }
    Ok(out.flush()?)
}
