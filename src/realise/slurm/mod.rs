//! Builds as batch jobs. See `docs/clusters.md`.
//!
//! The plan and the store stay here. A build's inputs go out on the `ferry` and its ticket into the `spool`; the
//! `controller` has a `node` work on it; and one thread for each job `follow`s it until the result can come back.

mod controller;
mod error;
mod ferry;
mod follow;
mod node;
mod request;
mod settings;
#[cfg(test)]
mod simulation;
mod spool;

pub use error::Error;
pub use node::work;
pub use settings::Settings;

use std::collections::{HashMap, HashSet};
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::kind::{Job, Made};
use super::{Realiser, Result};
use crate::cache::full_url;
use crate::derivation::Build;
use crate::limit::show_size;
use crate::store::{self, Cost, Store};
use crate::tree::Hash;
use crate::watch::Watch;
use controller::Controller;
use ferry::Ferry;
use follow::Submission;
use request::{Node, Request};
use spool::{Built, Folder, Ticket};

pub struct Cluster {
    settings: Settings,
    cache: String,
    options: Vec<String>,
    /// The same for every job, which finds its ticket in its working directory.
    script: String,
    controller: Controller,
    /// Made for the first build, so that a run with nothing to build asks nobody.
    link: Mutex<Option<Arc<Link>>>,
}

struct Link {
    ferry: Ferry,
    node: Node,
    costs: HashMap<String, Cost>,
}

impl Cluster {
    pub fn new(settings: &Settings) -> Result<Self> {
        let is_unset = settings.program.as_os_str().is_empty();
        let program = if is_unset { std::env::current_exe()? } else { path::absolute(&settings.program)? };
        let (program, store) = (settings::quoted(&program.to_string_lossy()), settings.store_word()?);
        Ok(Self {
            cache: full_url(settings.cache.as_deref().ok_or(Error::NoCache)?)?,
            options: settings.options()?,
            script: format!("#!/bin/sh\nUSER=${{USER:-$(id -un)}}\nexec {program} job --store {store}\n"),
            controller: Controller::new(settings.poll),
            link: Mutex::default(),
            settings: Settings { spool: path::absolute(&settings.spool)?, ..settings.clone() },
        })
    }

    /// How many jobs may be submitted at once.
    pub fn capacity(&self) -> usize {
        self.settings.max_jobs.get()
    }

    /// Fails if Slurm, the spool or the cache cannot be used.
    pub(super) fn probe(&self, store: &Store, watch: &Watch) -> Result<()> {
        self.link(store, watch).map(drop)
    }

    fn link(&self, store: &Store, watch: &Watch) -> Result<Arc<Link>> {
        let mut link = self.link.lock();
        if let Some(link) = &*link {
            return Ok(link.clone());
        }
        let node = controller::largest_node(self.settings.partition.as_deref(), watch)?;
        spool::make_private(&self.settings.spool)?;
        spool::sweep(&self.settings.spool)?;
        let ferry = Ferry::new(&self.cache, self.settings.latency, watch)?;
        Ok(link.insert(Arc::new(Link { ferry, node, costs: store.costs()? })).clone())
    }

    pub(super) fn build(&self, realiser: &Realiser, job: &Job, build: &Build, watch: &Watch) -> Result<Made> {
        let (store, started) = (realiser.store, Instant::now());
        let link = self.link(store, watch)?;
        // The store's lock on the key makes this run the only one to use that directory. Another store has another.
        let host = nix::unistd::gethostname().unwrap_or_default();
        let place = Hash::tagged("drv batch job 1", &(job.key, host, store.dir().as_os_str(), &self.cache));
        let place = self.settings.spool.join(place.short());
        let errand = Errand { cluster: self, link: &link, realiser, job, build, place, watch };

        let (built, submission) = errand.run()?;
        let received = link.ferry.receive(store, &built.object, job.name, watch);
        if received.is_ok() || watch.check().is_ok() {
            submission.folder.remove();
        }
        if HashSet::<Hash>::from_iter(received?.references) != HashSet::from_iter(job.references()) {
            return Err(Error::WrongResult(submission.job_name()).into());
        }
        let waited = started.elapsed().saturating_sub(built.took);
        Ok(Made { object: built.object, peak_memory: built.peak_memory, url: None, waited })
    }
}

/// One build, through as many jobs as it takes.
struct Errand<'a> {
    cluster: &'a Cluster,
    link: &'a Link,
    realiser: &'a Realiser<'a>,
    job: &'a Job<'a>,
    build: &'a Build,
    /// Its directory in the spool.
    place: PathBuf,
    watch: &'a Watch,
}

impl<'a> Errand<'a> {
    fn run(&self) -> Result<(Built, Submission<'a>)> {
        let (Self { watch, .. }, Cluster { settings, controller, .. }, name) = (self, self.cluster, self.job.name);
        let log = self.realiser.store.log_path(&self.job.key);
        let (mut request, mut losses, mut has_run_out) = (self.request(), 0, false);
        let mut leftover = Folder::find(&self.place);
        loop {
            let is_leftover = leftover.is_some();
            let folder = leftover.take().map_or_else(|| self.prepare(request), Ok)?;
            let mut submission = Submission { name, folder, id: None, is_leftover };
            let submitted = if is_leftover { Ok(()) } else { self.submit(&mut submission, request) };
            let verdict = submitted.and_then(|()| submission.follow(controller, &log, settings.latency, watch));
            if verdict.is_err() && watch.check().is_err() {
                submission.cancel(controller, watch);
            }
            submission.id.iter().for_each(|id| controller.let_go(id));
            match verdict? {
                Ok(built) => return Ok((built, submission)),
                // It failed before this run began, and running drv again means trying again.
                Err(_) if submission.is_leftover => {}
                Err(Error::Lost { how, .. }) if losses < settings.resubmissions => {
                    losses += 1;
                    watch.warn(format!(
                        "{how}, so `{name}` is submitted again ({losses} of {})",
                        settings.resubmissions
                    ));
                }
                Err(Error::OutOfMemory(_)) if !has_run_out => {
                    (request, has_run_out) = (request.roomier(self.link.node), true);
                    let jobs = request.cores;
                    watch.warn(format!("`{name}` ran out of memory, and is tried once more, with `$jobs` = {jobs}"));
                }
                Err(error) => {
                    submission.folder.remove();
                    return Err(error.into());
                }
            }
        }
    }

    fn request(&self) -> Request {
        let (name, hints, node) = (self.job.name, self.build.hints, self.link.node);
        if let Some((needed, most)) = hints.memory.zip(node.memory).filter(|(needed, most)| needed > most) {
            let (needed, most) = (show_size(needed), show_size(most));
            self.watch
                .warn(format!("`{name}` needs {needed} of memory and the largest node has {most}, so it gets that"));
        }
        let last_peak = self.link.costs.get(name).map(|cost| cost.peak_memory);
        Request::new(hints, last_peak, self.cluster.settings.cores.get(), node)
    }

    /// Puts the inputs into the cache, and the ticket into the spool.
    fn prepare(&self, request: Request) -> Result<Folder> {
        let (Self { job, watch, .. }, store) = (self, self.realiser.store);
        watch.say("sending its inputs");
        self.link.ferry.send(store, &job.hashes(|_| true), watch)?;
        let named = job.inputs.iter().map(|(role, hash)| {
            let object = store.object(hash)?.ok_or_else(|| store::Error::Absent(hash.short()))?;
            Ok((role.clone(), *hash, object.name))
        });
        let ticket = Ticket {
            edition: spool::edition(),
            name: job.name.into(),
            key: job.key,
            build: self.build.clone(),
            inputs: named.collect::<Result<_>>()?,
            jobs: request.cores,
            keep_failed: self.realiser.options.keep_failed,
            cache: self.cluster.cache.clone(),
            latency: self.cluster.settings.latency,
        };
        Folder::create(&self.place, &ticket)
    }

    fn submit(&self, submission: &mut Submission, mut request: Request) -> Result<()> {
        let Cluster { settings, options, script, controller, .. } = self.cluster;
        request.memory.take_if(|_| settings.states_memory());
        let own = [
            "--parsable".into(),
            // Slurm's requeueing has no bound, and holds a job whose launch failed until somebody releases it.
            "--no-requeue".into(),
            format!("--job-name={}", submission.job_name()),
            format!("--chdir={}", submission.folder.0.display()),
            format!("--output={}", controller::file_pattern(&submission.folder.output_path())),
        ];
        // Of an option that is given twice the last counts, so the user's come last.
        let options: Vec<_> = own.into_iter().chain(request.options()).chain(options.iter().cloned()).collect();
        submission.id = controller.submit(&options, script, self.watch).inspect_err(|_| submission.folder.remove())?;
        self.watch.say(format!("job {} submitted", submission.id.as_deref().unwrap_or("not yet")));
        Ok(())
    }
}
