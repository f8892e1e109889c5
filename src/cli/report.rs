//! `drv report`: a run as one HTML page, with no script and nothing to load.

use std::cmp::Reverse;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::flags::RecipeFlags;
use super::{Context, Error, Result, output};
use crate::derivation::Graph;
use crate::limit::show_duration;
use crate::realise::run::{Run, Vertex};
use crate::report::{Page, summary, targets, verdict, whole};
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
    let (store, wanted) = (cx.store()?, Wanted::new(&args, cx)?);
    let journals = store.journals()?;
    let mut entries: Vec<_> =
        journals.iter().flat_map(|journal| journal.runs.iter().map(move |entry| (&journal.project, entry))).collect();
    entries.sort_by_key(|(_, entry)| Reverse(entry.ended));
    let runs = entries.iter().filter_map(|(project, entry)| store.past_run(project, &entry.run).transpose());
    let mut runs = runs.filter(|run| run.as_ref().map_or(true, |run| wanted.takes(run)));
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
    let file = args.output.unwrap_or("report.html".into());
    if file.as_os_str() == "-" {
        let mut out = output::stdout();
        return Ok(out.write_all(page.as_bytes()).and_then(|()| out.flush())?);
    }
    fs_err::write(&file, page)?;
    out!("{}", file.display())
}

/// The runs that the command line is about.
struct Wanted<'a> {
    name: Option<&'a str>,
    /// Of the recipes, if a flag speaks of them.
    graph: Option<Graph>,
    same_ids: bool,
}

impl<'a> Wanted<'a> {
    fn new(Args { name, recipes, .. }: &'a Args, cx: &Context) -> Result<Self> {
        let same_ids = !recipes.set.is_empty() || !recipes.overrides.is_empty();
        let graph = (same_ids || recipes.file.is_some()).then(|| recipes.graph(cx, name.as_slice())).transpose()?;
        Ok(Self { name: name.as_deref(), graph: graph.map(|(graph, _)| graph), same_ids })
    }

    fn takes(&self, run: &Run) -> bool {
        // A run that only found its names present is remembered for `why`, and has nothing to report.
        let did_work = run.results.iter().any(|result| result.span.is_some() || result.error.is_some());
        let is_asked_for = |name| targets(run).any(|target| target == name || target.ends_with(&format!("/{name}")));
        let is_of = |graph: &Graph| {
            let mut targets = run.targets.iter().map(|&target| &run.outline.vertices[target]);
            let has_its_id =
                |it: &Vertex| graph.steps().all(|step| graph[step].name != it.name || graph.id(step) == it.id);
            run.outline.project == graph.project && (!self.same_ids || targets.all(has_its_id))
        };
        did_work && self.name.is_none_or(is_asked_for) && self.graph.as_ref().is_none_or(is_of)
    }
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
