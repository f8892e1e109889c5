//! `drv verify`

use serde_json::json;

use super::flags::RealiseFlags;
use super::output::{self, printable};
use super::{Context, Error, Result};
use crate::limit::show_size;
use crate::realise::{Session, Tainted};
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
    let mut lost = Vec::new();
    let mut tainted = Tainted::default();
    if repair {
        let session = flags.session(cx)?;
        lost = restore(&findings, &session)?;
        tainted = session.tainted()?;
    }
    for name in &tainted.names {
        cx.watch.warn(format!("the earlier result of `{name}` is dropped; realise again whatever was built from it"));
    }
    for name in &tainted.roots {
        cx.watch.warn(format!("the root `{name}` holds a result that was made from damaged files"));
    }
    let broken: Vec<_> = store.broken_roots()?.into_iter().map(|(root, _)| root.name).collect();
    for name in &broken {
        cx.watch.warn(format!("the root `{name}` lacks part of its closure"));
    }
    if cx.json {
        let Findings { objects, bytes, damage, .. } = &findings;
        output::json(&json!({
            "objects": objects,
            "bytes": bytes,
            "damage": damage,
            "set_aside": lost,
            "broken_roots": broken,
            "tainted": tainted.names,
        }))?;
    }
    if repair && !broken.is_empty() {
        let error = Error::new(format!("{} could not be made whole", counted(broken.len(), "root")));
        return Err(error.hint("realise or keep each again, or repair with the `-f` and `--set` that it was made with"));
    }
    if !tainted.roots.is_empty() {
        let error = Error::new(format!("{} must be replaced", counted(tainted.roots.len(), "root")));
        return Err(error.hint("realise each link again; unkeep each keep, and then keep it again"));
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
fn restore(findings: &Findings, session: &Session) -> Result<Vec<String>> {
    let mut lost = Vec::new();
    for repair in session.restore(findings)? {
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
