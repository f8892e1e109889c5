//! Builds as Slurm batch jobs. See `docs/clusters.md`.
//!
//! The plan and the store stay on this machine. Each `remote_build` has one thread, which submits a job through the
//! `controller` and waits for it to end (`follow`).

mod controller;
mod follow;
mod remote_build;
mod request;
mod settings;

pub use settings::Settings;

use std::collections::{HashMap, HashSet};
use std::path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::remote::spool;
use super::remote::transfer::CacheTransfer;
use super::{Capacity, Error, Executor, Result};
use crate::builder::{Context, Job, Made, command_cache};
use crate::cache::full_url;
use crate::derivation::Build;
use crate::store::{Cost, Store};
use crate::tree::Hash;
use crate::watch::Watch;
use controller::Controller;
use remote_build::RemoteBuild;
use request::Node;

pub struct Slurm {
    settings: Settings,
    cache: String,
    options: Vec<String>,
    /// Every job runs the same script, which finds its ticket in its working directory.
    script: String,
    controller: Controller,
    /// The first build makes the connection, so a run with nothing to build contacts nobody.
    connection: Mutex<Option<Arc<Connection>>>,
}

struct Connection {
    transfer: CacheTransfer,
    largest_node: Node,
    costs: HashMap<String, Cost>,
}

impl Slurm {
    pub fn new(settings: &Settings) -> Result<Self> {
        let is_unset = settings.program.as_os_str().is_empty();
        let program = if is_unset { std::env::current_exe()? } else { path::absolute(&settings.program)? };
        let program = settings::quoted(&program.to_string_lossy());
        let store = settings.store_word()?;
        Ok(Self {
            cache: full_url(settings.cache.as_deref().ok_or(Error::NoCache)?)?,
            options: settings.options()?,
            script: format!("#!/bin/sh\nUSER=${{USER:-$(id -un)}}\nexec {program} job --store {store}\n"),
            controller: Controller::new(settings.poll),
            connection: Mutex::default(),
            settings: Settings { spool: path::absolute(&settings.spool)?, ..settings.clone() },
        })
    }

    /// Fails if Slurm, the spool or the cache cannot be used.
    fn connect(&self, store: &Store, watch: &Watch) -> Result<Arc<Connection>> {
        let mut connection = self.connection.lock();
        if let Some(connection) = &*connection {
            return Ok(connection.clone());
        }
        let largest_node = controller::largest_node(self.settings.partition.as_deref(), watch)?;
        spool::make_private(&self.settings.spool)?;
        spool::sweep(&self.settings.spool)?;
        let transfer = CacheTransfer::new(&self.cache, self.settings.latency, watch)?;
        Ok(connection.insert(Arc::new(Connection { transfer, largest_node, costs: store.costs()? })).clone())
    }
}

impl Executor for Slurm {
    fn probe(&self, store: &Store, watch: &Watch) -> Result<()> {
        self.connect(store, watch).map(drop)
    }

    fn capacity(&self) -> Capacity {
        Capacity::Builds(self.settings.max_jobs.get())
    }

    fn build(&self, context: Context, job: &Job, build: &Build, watch: &Watch) -> Result<Made> {
        let store = context.store;
        let started = Instant::now();
        let connection = self.connect(store, watch)?;
        // The store's lock on the key keeps its other runs out of this directory, and another store gets another one.
        let host = nix::unistd::gethostname().unwrap_or_default();
        let name = Hash::tagged("drv batch job 1", &(job.key, host, store.dir().as_os_str(), &self.cache));
        let spool_dir = self.settings.spool.join(name.short());
        let remote = RemoteBuild { slurm: self, connection: &connection, context, job, build, spool_dir, watch };

        let (built, submission) = remote.run()?;
        let received = connection.transfer.receive(store, &built.object, job.name, watch);
        if let Some(report) = submission.folder.command_report() {
            command_cache::adopt(context, job, &report, &self.settings.spool, watch);
        }
        if received.is_ok() || watch.check().is_ok() {
            submission.folder.remove();
        }
        if HashSet::<Hash>::from_iter(received?.references) != HashSet::from_iter(job.references()) {
            return Err(Error::WrongResult(submission.job_name()));
        }
        super::warnings::report(&store.log_path(&job.key), job.name, watch);
        let waited = started.elapsed().saturating_sub(built.took);
        Ok(Made { object: built.object, peak_memory: built.peak_memory, url: None, waited })
    }
}
