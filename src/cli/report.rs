//! `drv report`: a run as one HTML page, with no script and nothing to load.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::flags::RecipeFlags;
use super::{Context, Error, Result, output};
use crate::limit::show_duration;
use crate::realise::run::Run;
use crate::report::{Filter, Page, details, summary, targets, verdict};
use crate::text::markup::Plain;
use crate::text::{moment, some_of};

/// Write a page about a run: its graph, timeline, times, memory, sizes and logs
///
/// With `-f`, only the runs of those recipes count. With `--set` or `--override`, only those whose derivations were as
/// these flags make them now.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv report -o report.html\n  drv report --list")]
pub struct Args {
    /// Consider only the runs that were asked for this derivation
    name: Option<String>,
    /// Where to write the page; `-` is standard output [default: report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which run, counting back from the latest that did any work
    #[arg(long, value_name = "N", default_value = "1")]
    run: NonZeroUsize,
    /// List the runs that the store remembers
    #[arg(long, conflicts_with_all = ["run", "output"])]
    list: bool,
    #[command(flatten)]
    recipes: RecipeFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    if cx.json && args.output.is_some() {
        return Err(Error::usage("`--json` prints the figures in place of the page").hint("leave out `-o`"));
    }
    let store = cx.store()?;
    let RecipeFlags { file, set, overrides } = &args.recipes;
    let same_ids = !set.is_empty() || !overrides.is_empty();
    let mut filter = Filter { name: args.name.as_deref(), graph: None, same_ids };
    if same_ids || file.is_some() {
        filter.graph = Some(args.recipes.graph(cx, args.name.as_slice())?.0);
    }
    let mut runs = filter.runs(store)?;
    if args.list {
        return list(runs.map(|run| Ok(run?)), cx);
    }
    let Some(run) = runs.nth(args.run.get() - 1).transpose()? else {
        let of = filter.name.map(|name| format!(" of `{name}`")).unwrap_or_default();
        return Err(match args.run.get() {
            1 => {
                Error::new(format!("this store remembers no run{of}")).hint("each `drv realise` that does work is one")
            }
            nth => Error::new(format!("this store remembers fewer than {nth} runs{of}"))
                .hint("`drv report --list` shows them"),
        });
    };
    if cx.json {
        return output::json(&details(&run));
    }
    let page = Page::new(store, &run)?.to_string();
    let file = args.output.unwrap_or("report.html".into());
    crate::store::refuse_inside_store(&file)?;
    if file.as_os_str() == "-" {
        let mut out = output::stdout();
        return Ok(out.write_all(page.as_bytes()).and_then(|()| out.flush())?);
    }
    fs_err::write(&file, page)?;
    out!("{}", file.display())
}

fn list(runs: impl Iterator<Item = Result<Run>>, cx: &Context) -> Result<()> {
    if cx.json {
        return output::json(&runs.map(|run| Ok(summary(&run?))).collect::<Result<Vec<_>>>()?);
    }
    for (run, nth) in runs.zip(1..) {
        let run = run?;
        let when = moment(run.started);
        let took = show_duration(run.elapsed);
        let verdict = verdict(&run);
        let names = some_of(targets(&run), 3);
        let project = Plain(&run.outline.project);
        out!("{nth:>3}  {when}  {took:>7}  {verdict:10}  {names}  ({project})")?;
    }
    Ok(())
}
