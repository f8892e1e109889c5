//! What a batch job does: takes its inputs from the cache, builds, and sends the result back.

use std::path::Path;
use std::time::Instant;

use super::Error;
use super::ferry::Ferry;
use super::spool::{Built, Fault, Folder, Ticket, edition, make_private};
use crate::derivation::Action;
use crate::realise::kind::{self, Job, Share};
use crate::realise::{self, Result};
use crate::sandbox;
use crate::store::Store;
use crate::watch::Watch;

/// Builds the ticket in `folder` on the store at `store`, and reports there. Returns whether there is a result.
pub fn work(folder: &Path, store: &Path, watch: &Watch) -> Result<bool> {
    let folder = Folder(folder.into());
    let report = build(&folder.ticket()?, &folder, store, watch);
    if report.is_err() {
        // Slurm has ended the job, and knows why.
        watch.check()?;
    }
    folder.write_report(&report)?;
    Ok(report.is_ok())
}

fn build(ticket: &Ticket, folder: &Folder, store: &Path, watch: &Watch) -> Result<Built, Fault> {
    let started = Instant::now();
    let (store, ferry) = prepare(ticket, store, watch)?;
    let job = Job {
        name: &ticket.name,
        action: &Action::Build(ticket.build.clone().into()),
        key: ticket.key,
        inputs: ticket.inputs.iter().map(|(role, hash, _)| (role.clone(), *hash)).collect(),
        share: Share { jobs: ticket.jobs, ..Share::default() },
    };
    let made = kind::build::make(&store, &job, &ticket.build, &folder.log_path(), ticket.keep_failed, watch);
    let made = made.map_err(|error| {
        let (mut fault, kept) = (Fault::from(error), store.failed_path(job.name));
        if ticket.keep_failed && kept.exists() {
            fault.message += &format!("\n  its directory is kept on the node, at `{}`", kept.display());
        }
        fault
    })?;
    ferry.send(&store, &[made.object], watch)?;
    Ok(Built { object: made.object, peak_memory: made.peak_memory, took: started.elapsed() })
}

/// Whatever can be refused is refused before the inputs travel.
fn prepare(ticket: &Ticket, store: &Path, watch: &Watch) -> Result<(Store, Ferry)> {
    if ticket.edition != edition() {
        return Err(Error::OtherProgram { here: edition(), there: ticket.edition.clone() }.into());
    }
    // A node's disk is every user's, and a store that someone else had laid out there would be believed.
    make_private(store)?;
    let store = Store::open(store)?;
    sandbox::probe(store.scratch()?.path())?;
    kind::build::check_room(&store, &ticket.build)?;
    let ferry = Ferry::new(&ticket.cache, ticket.latency, watch)?;
    for (_, hash, name) in &ticket.inputs {
        ferry.receive(&store, hash, name, watch)?;
    }
    Ok((store, ferry))
}

impl From<realise::Error> for Fault {
    fn from(error: realise::Error) -> Self {
        let is_out_of_memory = matches!(error, realise::Error::Sandbox(sandbox::Error::OutOfMemory { .. }));
        Self { message: error.to_string(), hint: error.hint(), has_log: error.has_log(), is_out_of_memory }
    }
}
