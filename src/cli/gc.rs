//! `drv gc`

use std::io::Write;
use std::time::Duration;

use serde_json::json;

use super::output;
use super::{Context, Error, Result};
use crate::limit::{parse_duration, parse_size, show_size};
use crate::store::{self, Collected, GarbageKind, Policy};
use crate::text::counted;

/// Delete what no root holds
///
/// Result links, keeps and running commands are roots. Logs, partial downloads, git objects and the leftovers of killed
/// runs go too. Records stay, so what is rooted is never built again.
///
/// To delete the whole store, whose directories are read-only, run `chmod -R u+w STORE && rm -rf STORE`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv gc --older-than 30d --keep 2 --dry-run")]
pub struct Args {
    /// List what would go and the bytes that would be freed, and delete nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Spare what was used more recently than this, such as `30d`
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,

    /// Spare the N most recently used objects of each derivation name
    #[arg(long, value_name = "N")]
    keep: Option<u32>,

    /// Delete the least recently used only until the store fits, such as `200G`
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,

    /// Also delete the pinned downloads that rooted closures were built from
    #[arg(long)]
    downloads: bool,
}

pub fn run(Args { dry_run, older_than, keep, max_size, downloads }: Args, cx: &Context) -> Result<()> {
    store::release_reserve(&cx.settings.store);
    let store = cx.store()?;
    let policy = Policy { older_than, keep, max_size, downloads, dry_run };
    let collected = cx.progress("collecting", |watch| store.collect(&policy, watch))?;
    let Collected { garbage, freed, size, failures } = &collected;

    if let Some((size, max_size)) = size.zip(max_size).filter(|(size, max_size)| size > max_size) {
        warn_too_large(cx, size, max_size, older_than.is_some() || keep.is_some());
    }
    if cx.json {
        let row =
            |it: &store::Garbage| json!({ "kind": it.kind, "path": it.path.to_string_lossy(), "bytes": it.bytes });
        let garbage: Vec<_> = garbage.iter().map(row).collect();
        output::json(&json!({ "dry_run": dry_run, "freed": freed, "size": size, "garbage": garbage }))?;
    } else if dry_run {
        let mut out = output::stdout();
        garbage.iter().try_for_each(|it| writeln!(out, "{:>10}  {}", show_size(it.bytes), it.path.display()))?;
        out.flush()?;
        out!("would delete {}, and free {} ({freed} bytes)", summary(&collected), show_size(*freed))?;
    } else {
        out!("deleted {}, and freed {}", summary(&collected), show_size(*freed))?;
    }
    match &failures[..] {
        [] => Ok(()),
        [first, ..] => Err(Error::new(format!("{} could not be deleted: {first}", counted(failures.len(), "item")))
            .hint("what another user stored, such as a container's root, must be collected by that user")),
    }
}

/// Holds the store to `max_size` of the settings. The caller's own work is done, so a failure only warns.
pub fn keep_within_limit(cx: &Context) -> Result<()> {
    let Some(limit) = cx.settings.max_size else { return Ok(()) };
    let store = cx.store()?;
    match cx.progress("checking the store's size", |watch| store.keep_within(limit, watch)) {
        Ok(None) => {}
        Ok(Some(collected)) => {
            if collected.freed > 0 {
                let freed = show_size(collected.freed);
                let limit = show_size(limit);
                note!("deleted {}, and freed {freed}, to keep the store within {limit}", summary(&collected));
            }
            if let Some(size) = collected.size.filter(|&size| size > limit) {
                warn_too_large(cx, size, limit, false);
            }
        }
        Err(cause) => {
            cx.watch.check()?;
            cx.watch.warn(format!("the store was not kept within {}: {cause}", show_size(limit)));
        }
    }
    Ok(())
}

fn warn_too_large(cx: &Context, size: u64, limit: u64, spared: bool) {
    let holders = if spared { "the roots and what the flags spare" } else { "the roots alone" };
    let size = show_size(size);
    let limit = show_size(limit);
    cx.watch.warn(format!("{holders} take {size}, which is more than {limit}; `drv roots` shows what each holds"));
}

fn summary(Collected { garbage, .. }: &Collected) -> String {
    let objects = garbage.iter().filter(|it| it.kind == GarbageKind::Object).count();
    match garbage.len() - objects {
        0 => counted(objects, "object"),
        others => format!("{} and {}", counted(objects, "object"), counted(others, "other item")),
    }
}
