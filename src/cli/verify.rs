//! `drv verify`

use serde_json::json;

use super::flags::RealiseFlags;
use super::output::{self, printable};
use super::{Context, Error, Result};
use crate::limit::show_size;
use crate::store::{Findings, Flaw, Store};
use crate::text::counted;

/// Re-hash everything in the store, and name what is damaged
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv verify --repair --cache https://cache.example.org")]
pub struct Args {
    /// Rebuild the index if it is broken; fetch, substitute or rebuild what is damaged; set the rest aside
    #[arg(long)]
    repair: bool,

    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(Args { repair, flags }: Args, cx: &Context) -> Result<()> {
    if repair && Store::discard_broken_index(&cx.settings.store)? {
        note!("the index is broken; rebuilding it from the files");
    }
    let store = cx.store()?;
    let findings = cx.progress("verifying", |watch| if repair { store.repair(watch) } else { store.verify(watch) })?;
    if !cx.json {
        show(&findings)?;
    }
    let lost = if repair { restore(&findings, &flags, cx)? } else { Vec::new() };
    let broken: Vec<_> = store.broken_roots()?.into_iter().map(|(root, _)| root.name).collect();
    for name in &broken {
        cx.watch.warn(format!("the root `{name}` lacks part of its closure"));
    }
    if cx.json {
        let Findings { objects, bytes, damage, .. } = &findings;
        output::json(
            &json!({ "objects": objects, "bytes": bytes, "damage": damage, "set_aside": lost, "broken_roots": broken }),
        )?;
    }
    if repair && !broken.is_empty() {
        let error = Error::new(format!("{} could not be made whole", counted(broken.len(), "root")));
        return Err(error.hint("realise or keep each again, or repair with the `-f` and `--set` that it was made with"));
    }
    match findings.damage.len() {
        count @ 1.. if !repair => Err(Error::new(format!("found {}", counted(count, "damaged file")))
            .hint("`drv verify --repair` mends the store")),
        _ => Ok(()),
    }
}

fn show(Findings { objects, bytes, damage, reindexed, .. }: &Findings) -> Result<()> {
    for file in damage {
        let what = match file.flaw {
            Flaw::Changed => "changed",
            Flaw::Missing => "missing",
            Flaw::Stray => "stray",
            Flaw::Touched => "mode or time",
            Flaw::Bookkeeping => "unreadable",
        };
        for (nth, path) in file.paths.iter().enumerate() {
            out!("{:<12}  {}", if nth == 0 { what } else { "  shared by" }, printable(path))?;
        }
    }
    if *reindexed > 0 {
        note!("corrected {} of the index", counted(*reindexed, "row"));
    }
    let verdict = if damage.is_empty() { ", and found no damage" } else { "" };
    note!("read {} of {}{verdict}", counted(*objects, "object"), show_size(*bytes));
    Ok(())
}

/// Brings back what was set aside or what a root lacks. Returns the store paths that stay lost.
fn restore(findings: &Findings, flags: &RealiseFlags, cx: &Context) -> Result<Vec<String>> {
    let mut lost = Vec::new();
    for repair in flags.session(cx)?.restore(findings)? {
        let name = repair.path.file_name().unwrap_or_default().display();
        if repair.is_restored {
            note!("repaired {name}");
        } else {
            note!("set aside {name}, which will not be used again");
            lost.push(repair.path.display().to_string());
        }
    }
    Ok(lost)
}
