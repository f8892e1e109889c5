//! `drv report`: a run as one HTML page, with no script and nothing to load.

mod drawing;
mod layout;
mod page;
mod steps;
mod timeline;

use std::cmp::Reverse;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::markup::{Plain, moment, some_of};
use super::{Context, Error, Result, output};
use crate::limit::show_duration;
use crate::realise::explain::{Run, State};
use page::Page;

/// Write a page about a run: its graph, timeline, times, memory, sizes and logs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv report -o report.html\n  drv report --list")]
pub struct Args {
    /// Consider only the runs that were asked for this derivation
    name: Option<String>,
    /// Where to write the page; `-` is standard output
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Which run, counting back from the latest that did any work
    #[arg(long, value_name = "N", default_value = "1")]
    run: NonZeroUsize,
    /// List the runs that the store remembers
    #[arg(long, conflicts_with_all = ["run", "output"])]
    list: bool,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let store = cx.store()?;
    let journals = store.journals()?;
    let mut entries: Vec<_> =
        journals.iter().flat_map(|journal| journal.runs.iter().map(move |entry| (&journal.project, entry))).collect();
    entries.sort_by_key(|(_, entry)| Reverse(entry.ended));
    let runs = entries.iter().filter_map(|(project, entry)| store.past_run(project, &entry.run).transpose());
    let mut runs = runs.filter(|run| run.as_ref().map_or(true, |run| is_wanted(run, args.name.as_deref())));
    if args.list {
        return list(runs.map(|run| Ok(run?)), cx);
    }
    let Some(run) = runs.nth(args.run.get() - 1).transpose()? else {
        let of = args.name.map(|name| format!(" of `{name}`")).unwrap_or_default();
        return Err(match args.run.get() {
            1 => {
                Error::new(format!("this store remembers no run{of}")).hint("each `drv realise` that does work is one")
            }
            nth => Error::new(format!("this store remembers fewer than {nth} runs{of}"))
                .hint("`drv report --list` shows them"),
        });
    };
    if cx.json {
        return output::json(&whole(&run));
    }
    let page = Page::new(store, &run)?.to_string();
    if args.output.as_os_str() == "-" {
        let mut out = output::stdout();
        return Ok(out.write_all(page.as_bytes()).and_then(|()| out.flush())?);
    }
    fs_err::write(&args.output, page)?;
    out!("{}", args.output.display())
}

/// A run that only found its names present is remembered for `why`, and has nothing to report.
fn is_wanted(run: &Run, name: Option<&str>) -> bool {
    let is_asked_for = |name| targets(run).any(|target| target == name || target.ends_with(&format!("/{name}")));
    run.traces.iter().any(|trace| trace.span.is_some() || trace.error.is_some()) && name.is_none_or(is_asked_for)
}

fn targets(run: &Run) -> impl ExactSizeIterator<Item = &str> {
    run.targets.iter().map(|&target| run.outline.vertices[target].name.as_str())
}

fn list(runs: impl Iterator<Item = Result<Run>>, cx: &Context) -> Result<()> {
    if cx.json {
        return output::json(&runs.map(|run| Ok(summary(&run?))).collect::<Result<Vec<_>>>()?);
    }
    for (run, nth) in runs.zip(1..) {
        let run = run?;
        let (when, took, verdict) = (moment(run.started), show_duration(run.elapsed), verdict(&run));
        let (names, project) = (some_of(targets(&run), 3), Plain(&run.outline.project));
        out!("{nth:>3}  {when}  {took:>7}  {verdict:10}  {names}  ({project})")?;
    }
    Ok(())
}

fn verdict(run: &Run) -> &'static str {
    match (run.having(State::Failed), run.targets.iter().all(|&target| run.has_made(target))) {
        (1.., _) => "failed",
        (0, true) => "succeeded",
        (0, false) => "stopped",
    }
}

fn summary(run: &Run) -> Value {
    json!({
        "targets": targets(run).collect::<Vec<_>>(),
        "recipes": run.outline.project,
        "started": jiff::Timestamp::try_from(run.started).ok().map(|time| time.to_string()),
        "seconds": run.elapsed.as_secs_f64(),
        "verdict": verdict(run),
    })
}

fn whole(run: &Run) -> Value {
    let steps = run.outline.vertices.iter().zip(&run.traces).map(|(vertex, trace)| {
        json!({
            "name": vertex.name,
            "kind": vertex.kind,
            "state": trace.state,
            "start": trace.span.as_ref().map(|span| span.start.as_secs_f64()),
            "seconds": trace.span.as_ref().map(|_| trace.duration().as_secs_f64()),
            "peak_memory": Some(trace.peak_memory).filter(|&bytes| bytes > 0),
            "size": trace.size,
            "error": trace.error,
        })
    });
    let mut whole = summary(run);
    whole["critical_path"] = run.critical_path().into_iter().map(|index| &*run.outline.vertices[index].name).collect();
    whole["steps"] = steps.collect();
    whole
}
