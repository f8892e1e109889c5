//! `drv log`

use std::io::{self, ErrorKind, Read, Write};

use serde_json::json;

use super::flags::{RealiseFlags, RecipeFlags};
use super::{Context, Error, Result, output};
use crate::derivation::Action;

/// Print a build's log, whether it succeeded, failed or is still running
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv log libdrm | less")]
pub struct Args {
    /// The build
    name: String,

    /// A public key that the run believed, if its inputs came from a cache
    #[arg(long, value_name = "KEY")]
    trust: Vec<String>,

    #[command(flatten)]
    recipes: RecipeFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let store = cx.store()?;
    let (graph, steps) = args.recipes.graph(cx, &[args.name])?;
    let (derivation, flags) =
        (&graph[steps[0]], RealiseFlags { offline: true, trust: args.trust, ..RealiseFlags::default() });
    let name = &derivation.name;
    if !matches!(derivation.action, Action::Build(_)) {
        let kind = derivation.action.kind();
        return Err(Error::new(format!("`{name}` is of the kind `{kind}`, and only builds have logs")));
    }
    let fate = flags.survey(cx, &graph, &steps)?.steps.swap_remove(steps[0].index());
    let current = fate.key.map(|key| store.log_path(&key)).filter(|log| log.exists() || fate.record.is_some());
    let earlier = || {
        let mut logs = store.records_named(name).ok()?.into_iter().rev().map(|record| store.log_path(&record.key));
        let log = logs.find(|log| log.exists())?;
        cx.watch.warn(format!("`{name}` has changed since this log was written"));
        Some(log)
    };
    let Some(path) = current.or_else(earlier) else {
        return Err(Error::new(format!("`{name}` has no log here")).hint(format!("`drv realise {name}` builds it")));
    };
    let mut log: Box<dyn Read> = match fs_err::File::open(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            note!("`{name}` printed nothing, was built elsewhere, or had its log collected");
            Box::new(io::empty())
        }
        log => Box::new(log?),
    };
    if cx.json {
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        return output::json(&json!({ "name": name, "log": String::from_utf8_lossy(&bytes) }));
    }
    let mut stdout = output::stdout();
    io::copy(&mut log, &mut stdout)?;
    Ok(stdout.flush()?)
}
