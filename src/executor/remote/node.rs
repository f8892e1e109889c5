//! The node's side of a remote build: pull the inputs from the cache, build, and push the result.

use std::path::Path;
use std::time::Instant;

use serde_json::Value;

use super::spool::{Folder, make_private};
use super::ticket::{Built, Fault, Report, Ticket};
use super::transfer::CacheTransfer;
use crate::builder::command_cache::{self, CommandCache};
use crate::builder::{self, Context, Job, Share};
use crate::cache::Caches;
use crate::derivation::Action;
use crate::executor::{Error, Result};
use crate::sandbox;
use crate::store::Store;
use crate::watch::Watch;

/// Builds the ticket in `folder` with the store at `store`, and writes the report. Returns whether the build succeeded.
pub fn work(folder: &Path, store: &Path, watch: &Watch) -> Result<bool> {
    let folder = Folder(folder.into());
    let report = build(&folder.ticket()?, &folder, store, watch);
    if report.is_err() {
        // A job that was signalled writes no report, because Slurm knows better why it ended.
        watch.check()?;
    }
    folder.write_report(&report)?;
    Ok(report.is_ok())
}

fn build(ticket: &Value, folder: &Folder, store: &Path, watch: &Watch) -> Report {
    let started = Instant::now();
    let ticket = Ticket::parse(ticket)?;
    let (store, transfer) = prepare(&ticket, store, watch)?;
    let job = Job {
        name: &ticket.name,
        action: &Action::Build(ticket.build.clone().into()),
        key: ticket.key,
        inputs: ticket.inputs.iter().map(|(role, hash, _)| (role.clone(), *hash)).collect(),
        share: Share { jobs: ticket.jobs, ..Share::default() },
    };
    let mut commands = CommandCache::new(ticket.command_cache, ticket.command_cache_size);
    commands.shared_dir = folder.spool().map(Into::into);
    // A node has no keys to trust, so it takes no commands from a cache.
    let caches = &Caches::new(&[], Default::default(), true, watch).map_err(Error::from)?;
    let context = Context { store: &store, caches, commands: &commands, keep_failed: ticket.keep_failed };
    let made = builder::build(context, &job, &ticket.build, &folder.log_path(), watch).map_err(|error| {
        let mut fault = Fault::from(Error::from(error));
        let kept = store.failed_path(job.name);
        if ticket.keep_failed && kept.exists() {
            fault.message += &format!("\n  its directory is kept on the node, at `{}`", kept.display());
        }
        fault
    })?;
    if commands.counts().contains_key(job.name)
        && let Some(report) = command_cache::Report::load(&store, job.name)
    {
        folder.write_command_report(&report).map_err(Error::from)?;
    }
    transfer.send(&store, &[made.object], watch)?;
    Ok(Built { object: made.object, peak_memory: made.peak_memory, took: started.elapsed() })
}

/// Opens the node's store and pulls the inputs. The checks come first, because the inputs may be large.
fn prepare(ticket: &Ticket, store: &Path, watch: &Watch) -> Result<(Store, CacheTransfer)> {
    // All users share a node's disk, and drv would trust a store that another user had put there.
    make_private(store)?;
    let store = Store::open(store)?;
    sandbox::probe(store.scratch()?.path()).map_err(builder::Error::from)?;
    builder::check_disk_space(&store, &ticket.build)?;
    let transfer = CacheTransfer::new(&ticket.cache, ticket.latency, watch)?;
    for (_, hash, name) in &ticket.inputs {
        transfer.receive(&store, hash, name, watch)?;
    }
    Ok((store, transfer))
}
