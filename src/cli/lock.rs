//! `drv lock`: resolves lock entries, and tells each version that changed.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::flags::RealiseFlags;
use super::{Context, Result, output};
use crate::recipe::Lockable;
use crate::text::counted;

/// Choose again the packages of toolchains and Debian sources, and save them in `drv.lock`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv lock gcc\n  drv lock --missing")]
pub struct Args {
    /// Resolve only what these need
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Resolve only what the lock lacks
    #[arg(long)]
    missing: bool,
    #[command(flatten)]
    flags: RealiseFlags,
}

#[derive(Default, Serialize)]
struct Report {
    entries: BTreeMap<String, Vec<Change>>,
    dropped: Vec<String>,
}

/// A change is a package that was added, was removed, or has another version.
#[derive(Serialize)]
struct Change {
    name: String,
    old: Option<String>,
    new: Option<String>,
}

pub fn run(Args { names, missing, flags }: Args, cx: &Context) -> Result<()> {
    let session = flags.session(cx)?;
    let mut recipes = session.recipes()?;
    let mut report = Report::default();
    if flags.locked {
        // With `--locked` this changes nothing, and fails if an entry is missing.
        session.lock_and_lower(&mut recipes, &names)?;
        return if cx.json { output::json(&report) } else { Ok(()) };
    }
    for Lockable { entry, step, image, locked } in recipes.lockable(&names)? {
        if missing && locked {
            continue;
        }
        let old = recipes.locked_versions(&step)?;
        let image = image.map(|image| recipes.graph(&[image], session.store, &cx.watch)).transpose()?;
        session.lock_entry(&mut recipes, &step, image.as_ref().map(|(graph, steps)| (graph, steps[0])))?;
        let changed = compare(old, recipes.locked_versions(&step)?);
        if !cx.json {
            print(&entry, &changed, locked)?;
        }
        report.entries.insert(entry, changed);
    }
    if names.is_empty() {
        report.dropped = recipes.prune_lock()?;
        for entry in &report.dropped {
            note!("dropped {entry}, which nothing asks for");
        }
    }
    if report.entries.values().all(Vec::is_empty) {
        note!("no version changed");
    }
    if cx.json { output::json(&report) } else { Ok(()) }
}

fn compare(mut old: HashMap<String, String>, new: HashMap<String, String>) -> Vec<Change> {
    let mut changes =
        Vec::from_iter(new.into_iter().map(|(name, new)| Change { old: old.remove(&name), name, new: Some(new) }));
    changes.extend(old.into_iter().map(|(name, old)| Change { name, old: Some(old), new: None }));
    changes.retain(|change| change.old != change.new);
    changes.sort_by(|a, b| a.name.cmp(&b.name));
    changes
}

fn print(entry: &str, changes: &[Change], was_locked: bool) -> Result<()> {
    if !was_locked && changes.len() > 1 {
        return out!("{entry}: {}", counted(changes.len(), "package"));
    }
    for Change { name, old, new } in changes {
        let [old, new] = [old, new].map(|version| version.as_deref().unwrap_or("none"));
        out!("{entry}: {name} {old} -> {new}")?;
    }
    Ok(())
}
