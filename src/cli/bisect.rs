//! `drv bisect`

use std::ffi::OsString;

use serde_json::json;

use super::flags::RealiseFlags;
use super::output::{self, printable};
use super::run::ViewFlags;
use super::{Context, Error, Result, gc};
use crate::bisect::{self, Commits, Culprit, Found, Request, Trial, Verdict};
use crate::explain::render::causes::CauseList;
use crate::text::{counted, some_of};

/// Find the change that broke a derivation: first the pin, patch, package or script, and then the commit
///
/// With no command, the build and its tests decide. A command runs as under `drv run`. It exits with 0 for good, 125 to
/// skip, and any other code below 128 for bad. A search that was stopped goes on when it is run again.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  drv bisect hip --good HEAD~10 --bad .\n  drv bisect rocm --good v1 --bad v2 -- ./check.sh"
)]
pub struct Args {
    /// The derivation that broke
    name: String,
    /// Where it works: recipes, a manifest, a git revision of the recipes, a store path or a derivation
    #[arg(long, value_name = "OLD")]
    good: String,
    /// Where it fails
    #[arg(long, value_name = "NEW")]
    bad: String,
    /// Drop the verdicts of a search that was stopped
    #[arg(long)]
    restart: bool,
    /// The program that judges, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(Args { name, good, bad, restart, command, view, flags }: Args, cx: &Context) -> Result<()> {
    let request = Request { name: &name, good: &good, bad: &bad, command: &command, view: &view.into(), restart };
    let found = bisect::run(&flags.session(cx)?, &request, &print_trial)?;
    if cx.json {
        output::json(&as_json(&found))?
    } else {
        print(&found)?
    }
    if found.has_other_faults {
        cx.watch.warn(
            "the bad end fails without this change too, so it has another fault, or this change needs the others",
        );
    }
    note!("{}; the verdicts are in `{}`", counted(found.steps, "step"), found.log.display());
    gc::keep_within_limit(cx)?;
    match &found.commits.candidates[..] {
        [] => Ok(()),
        hidden => {
            let hashes = some_of(hidden.iter().map(|hash| format!("{hash:.12}")), 20);
            Err(Error::new(format!("skipped commits hide the first bad one, which is one of {hashes}"))
                .hint("make them build, or let the command judge them, and search again"))
        }
    }
}

fn print_trial(Trial { verdict, what, failed, is_repeat, .. }: &Trial) {
    let word = match verdict {
        Verdict::Good => "good",
        Verdict::Bad => "bad",
        Verdict::Skip => "skip",
    };
    let detail = match (&failed[..], is_repeat) {
        (_, true) => " (the same result as before)".into(),
        ([], _) => String::new(),
        (failed, _) => format!(" ({} failed)", some_of(failed.iter(), 3)),
    };
    note!("{word}: {}{detail}", printable(what));
}

fn cause_list(found: &Found) -> CauseList<'_> {
    CauseList { causes: &found.causes, run: &found.run, paths: None }
}

fn print(found: &Found) -> Result<()> {
    match found.causes.len() {
        1 => out!("This change broke it:")?,
        count => out!("It takes these {count} changes together:")?,
    }
    out!("{}", cause_list(found).text(usize::MAX).trim_end())?;
    for Culprit { path, hash, subject } in &found.commits.culprits {
        let place = if path.is_root() { String::new() } else { format!(" of the submodule `{path}`") };
        out!("\nThe first bad commit{place} is {hash} {}", printable(subject))?;
    }
    match &found.commits.bad_base {
        Some(base) => {
            out!("\nThe commit {base} is bad, and the good pin has it too. So the bad pin lacks a later fix.")
        }
        None => Ok(()),
    }
}

fn as_json(found: &Found) -> serde_json::Value {
    let Commits { culprits, candidates, bad_base } = &found.commits;
    let list = cause_list(found);
    let causes: Vec<_> = found.causes.iter().map(|cause| list.json(cause)).collect();
    let innermost = culprits.last();
    json!({
        "cause": causes.first(),
        "together_with": causes.get(1..),
        "commit": innermost.map(|culprit| &culprit.hash),
        "submodule": innermost.filter(|culprit| !culprit.path.is_root()).map(|culprit| culprit.path.to_string()),
        "commits": Vec::from_iter(culprits.iter().map(|culprit| &culprit.hash)),
        "candidates": candidates,
        "bad_merge_base": bad_base,
        "steps": found.steps,
        "log": found.log.to_string_lossy(),
    })
}
