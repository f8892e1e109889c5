//! `drv verify`

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::flags::RealiseFlags;
use super::objects::attempt;
use super::output::{self, printable};
use super::{Context, Error, Result};
use crate::limit::show_size;
use crate::realise::{self, Realiser};
use crate::store::{Findings, Flaw, Store};
use crate::text::counted;
use crate::tree::Hash;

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
    broken.iter().for_each(|name| cx.watch.warn(format!("the root `{name}` lacks part of its closure")));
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
    let store = cx.store()?;
    let lacking = store.broken_roots()?.into_iter().flat_map(|(_, lacks)| lacks);
    let mut lost: BTreeMap<Hash, BTreeSet<String>> = lacking.map(|hash| (hash, BTreeSet::new())).collect();
    lost.extend(findings.set_aside.iter().map(|(hash, _)| (*hash, BTreeSet::new())));
    if !lost.is_empty() {
        for record in store.all_records()? {
            lost.get_mut(&record.object).map(|names| names.insert(record.name));
        }
        let mut realiser = flags.realiser(cx)?;
        realiser.options.keep_going = true;
        for (hash, names) in &lost {
            let name = names.first().map_or("object", String::as_str);
            if !store.has(hash)? && !realiser.caches.is_empty() {
                cx.progress(format!("pulling {name}"), |watch| realiser.caches.pull(store, hash, name, None, watch))?;
            }
        }
        if let Err(error) = remake(&lost, flags, &realiser, cx) {
            cx.watch.check()?;
            error.conclude(Some(store.dir()));
        }
    }
    // A link leads to a merge of its closure, or to a further name of an object. Both are made of what is here now.
    for (root, _) in store.broken_roots()? {
        if let Some((target, label)) = &root.target
            && store.closure(&root.objects)?.is_some()
        {
            let merged = store.object(target)?.map_or_else(|| realise::prefix(store, &root.objects, &cx.watch), Ok)?;
            store.labelled(&merged, label, &cx.watch)?;
        }
    }
    let mut still_lost = Vec::new();
    for (hash, path) in &findings.set_aside {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(object) = store.object(hash)? {
            store.labelled(&object, name.split_once('-').map_or(&name, |(_, label)| label), &cx.watch)?;
            note!("repaired {name}");
        } else {
            note!("set aside {name}, which will not be used again");
            still_lost.push(path.display().to_string());
        }
    }
    Ok(still_lost)
}

/// Runs the derivations that gave the lost objects, where the recipes still have them as they were.
fn remake(
    lost: &BTreeMap<Hash, BTreeSet<String>>,
    flags: &RealiseFlags,
    realiser: &Realiser,
    cx: &Context,
) -> Result<()> {
    let (store, mut names) = (realiser.store, Vec::new());
    for (hash, known_as) in lost {
        if !store.has(hash)? {
            names.extend(known_as.iter().cloned());
        }
    }
    if names.is_empty() {
        return Ok(());
    }
    let recipes = flags.recipes.load(cx)?;
    names.retain(|name| recipes.graph(std::slice::from_ref(name), store, &cx.watch).is_ok());
    if names.is_empty() {
        return Ok(());
    }
    let (graph, mut steps) = recipes.graph(&names, store, &cx.watch)?;
    let survey = realiser.survey(&graph, &steps, &cx.watch)?;
    steps.retain(|&step| survey.hash(step).is_some_and(|hash| lost.contains_key(&hash)));
    attempt(cx, realiser, &graph, &steps).map(drop)
}
