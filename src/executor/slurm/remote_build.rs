//! One build on the cluster. It is submitted again if its job is lost or runs out of memory.

use std::path::PathBuf;

use super::follow::Submission;
use super::request::Request;
use super::{Connection, Slurm, controller};
use crate::builder::{Context, Job};
use crate::derivation::Build;
use crate::executor::remote::spool::Folder;
use crate::executor::remote::ticket::{Built, Ticket, edition};
use crate::executor::{Error, Result};
use crate::limit::show_size;
use crate::watch::Watch;

pub struct RemoteBuild<'a> {
    pub slurm: &'a Slurm,
    pub connection: &'a Connection,
    pub context: Context<'a>,
    pub job: &'a Job<'a>,
    pub build: &'a Build,
    pub spool_dir: PathBuf,
    pub watch: &'a Watch,
}

impl<'a> RemoteBuild<'a> {
    pub fn run(&self) -> Result<(Built, Submission<'a>)> {
        let Slurm { settings, controller, .. } = self.slurm;
        let watch = self.watch;
        let name = self.job.name;
        let log = self.context.store.log_path(&self.job.key);
        let mut request = self.request();
        let mut losses = 0;
        let mut ran_out_of_memory = false;
        let mut leftover = Folder::find(&self.spool_dir);
        loop {
            let is_leftover = leftover.is_some();
            let folder = match leftover.take() {
                Some(folder) => folder,
                None => self.prepare(request)?,
            };
            let mut submission = Submission { name, folder, id: None, is_leftover };
            let submitted = if is_leftover { Ok(()) } else { self.submit(&mut submission, request) };
            let verdict = submitted.and_then(|()| submission.follow(controller, &log, settings.latency, watch));
            if verdict.is_err() && watch.check().is_err() {
                submission.cancel(controller, watch);
            }
            if let Some(id) = &submission.id {
                controller.untrack(id);
            }
            match verdict? {
                Ok(built) => return Ok((built, submission)),
                // The job failed before this run began, and running drv again means trying again.
                Err(_) if submission.is_leftover => {}
                Err(Error::Lost { how, .. }) if losses < settings.resubmissions => {
                    losses += 1;
                    let allowed = settings.resubmissions;
                    watch.warn(format!("{how}, so `{name}` is submitted again ({losses} of {allowed})"));
                }
                Err(Error::OutOfMemory(_)) if !ran_out_of_memory => {
                    ran_out_of_memory = true;
                    request = request.with_more_memory(self.connection.largest_node);
                    let jobs = request.cores;
                    watch.warn(format!("`{name}` ran out of memory, and is tried once more, with `$jobs` = {jobs}"));
                }
                Err(error) => {
                    submission.folder.remove();
                    return Err(error);
                }
            }
        }
    }

    fn request(&self) -> Request {
        let name = self.job.name;
        let node = self.connection.largest_node;
        if let Some(needed) = self.build.hints.memory
            && let Some(available) = node.memory
            && needed > available
        {
            self.watch.warn(format!(
                "`{name}` needs {} of memory and the largest node has {}, so it gets that",
                show_size(needed),
                show_size(available)
            ));
        }
        let last_peak = self.connection.costs.get(name).map(|cost| cost.peak_memory);
        Request::new(self.build.hints, last_peak, self.slurm.settings.cores.get(), node)
    }

    /// Puts the inputs into the cache, and the ticket into the spool.
    fn prepare(&self, request: Request) -> Result<Folder> {
        let Self { job, watch, .. } = self;
        let store = self.context.store;
        watch.say("sending its inputs");
        self.connection.transfer.send(store, &job.hashes(|_| true), watch)?;
        let mut inputs = Vec::new();
        for (role, hash) in &job.inputs {
            inputs.push((role.clone(), *hash, store.require(hash)?.name));
        }
        let ticket = Ticket {
            edition: edition(),
            name: job.name.into(),
            key: job.key,
            build: self.build.clone(),
            inputs,
            jobs: request.cores,
            keep_failed: self.context.keep_failed,
            command_cache: self.context.commands.is_enabled,
            command_cache_size: self.context.commands.max_size,
            cache: self.slurm.cache.clone(),
            latency: self.slurm.settings.latency,
        };
        Folder::create(&self.spool_dir, &ticket)
    }

    fn submit(&self, submission: &mut Submission, mut request: Request) -> Result<()> {
        let Slurm { settings, options, script, controller, .. } = self.slurm;
        if settings.states_memory() {
            request.memory = None;
        }
        let own = [
            "--parsable".into(),
            // Slurm requeues without a bound, and holds a job whose launch failed until somebody releases it.
            "--no-requeue".into(),
            format!("--job-name={}", submission.job_name()),
            format!("--chdir={}", submission.folder.0.display()),
            format!("--output={}", controller::file_pattern(&submission.folder.output_path())),
        ];
        // The user's options come last, because `sbatch` takes the last value of an option that is given twice.
        let options: Vec<_> = own.into_iter().chain(request.options()).chain(options.iter().cloned()).collect();
        submission.id = controller.submit(&options, script, self.watch).inspect_err(|_| submission.folder.remove())?;
        self.watch.say(format!("job {} submitted", submission.id.as_deref().unwrap_or("not yet")));
        Ok(())
    }
}
