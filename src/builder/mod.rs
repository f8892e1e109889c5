//! One build on this machine: merge its dependencies, run its script in the sandbox, store and check its output.

pub mod command_cache;
mod error;
mod job;
pub mod linkage;
mod need;
pub mod prefix;
mod read_only;
pub mod rejected;

pub use error::{Error, Result};
pub use job::{Job, Made, Share};
pub use need::Need;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;

use crate::cache::Caches;
use crate::derivation::{Build, Role};
use crate::sandbox::{self, Mount, Slots, Spec, Usage};
use crate::store::{self, Object, Staged, Store};
use crate::tree::Dir;
use crate::watch::Watch;
use command_cache::CommandCache;

/// A context holds what all the builds of a run share.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub store: &'a Store,
    pub caches: &'a Caches,
    pub commands: &'a CommandCache,
    /// The directory of a failed build is kept, for `drv shell --build`.
    pub keep_failed: bool,
}

/// Runs a build, and writes what it prints to the file `log`. The caller checks the output with
/// [`rejected::check_or_keep`], on the user's own machine, so that no warning or rejected output stays on a cluster's node.
pub fn build(context: Context, job: &Job, build: &Build, log: &Path, watch: &Watch) -> Result<Made> {
    let store = context.store;
    let scratch = store.scratch()?;
    let keep_directory = || {
        if let Err(cause) = store.keep_failed(job.name, scratch.path()) {
            watch.warn(format!("the directory of `{}` could not be kept: {cause}", job.name));
        }
    };
    let built = run_script(context, job, build, scratch.path(), log, watch);
    if built.is_err() && context.keep_failed && watch.check().is_ok() {
        keep_directory();
    }
    let (output, Usage { peak_memory }) = built?;
    let out = output.path().to_owned();
    let object = store.commit(output, job.name, &job.references())?;
    if context.keep_failed && linkage::check(store, job, build, &object).is_err() {
        // The output has moved into the store, and a shell in the kept directory should still find it at `$out`.
        sandbox::copy_writable(&object.path, &out, watch)?;
        keep_directory();
    }
    Ok(Made { peak_memory, ..object.into() })
}

fn run_script(
    context: Context,
    job: &Job,
    build: &Build,
    scratch: &Path,
    log: &Path,
    watch: &Watch,
) -> Result<(Staged, Usage)> {
    let store = context.store;
    let mut log = Log { path: log.into(), file: None };
    store::remove_tree(&log.path)?;
    check_disk_space(store, build)?;
    let (mut spec, mounted) = sandbox_spec(store, job, build, scratch, watch)?;
    let started = SystemTime::now();
    // The script passes no `-j`, so a build outside the pool needs its own jobserver. The first job takes no token.
    spec.jobserver.get_or_insert_with(|| (Slots::new(job.share.jobs.saturating_sub(1)), build.hints.jobserver));
    let usage = command_cache::run(context, job, build, &mut spec, &mut log, watch)
        .map_err(|error| explain(store, job, build, &log.path, error))?;
    store.require_unchanged(&mounted, started, watch)?;
    let output = if job.action.is_test() { test_output(store, watch)? } else { store.adopt(&spec.out(), watch)? };
    store::remove_xattrs(output.path(), output.tree())?;
    Ok((output, usage))
}

/// Returns the output of every test: the empty directory. What a test leaves in `$out` is dropped.
pub fn test_output(store: &Store, watch: &Watch) -> Result<Staged> {
    Ok(store.staging(watch)?.finish(Dir::default().into())?)
}

/// Fails if the store's disk lacks the scratch space that the build says it needs.
pub fn check_disk_space(store: &Store, build: &Build) -> Result<()> {
    let Some(needed) = build.hints.scratch else { return Ok(()) };
    let free = store.free_space()?;
    if needed > free { Err(Error::NoRoom { needed, free }) } else { Ok(()) }
}

/// Adds the likely cause to a sandbox's error. A toolchain's listing is large, so it is searched for a shell only after
/// the sandbox has failed to start.
fn explain(store: &Store, job: &Job, build: &Build, log: &Path, error: sandbox::Error) -> Error {
    let find_shell = || {
        let toolchain = job.object(store, Role::Toolchain)?;
        prefix::directory(store, &toolchain)?.resolve(b"bin/sh").ok_or(Error::NoShell(toolchain.name))
    };
    match error {
        sandbox::Error::Refused(_) | sandbox::Error::Io(_) => find_shell().err().unwrap_or(error.into()),
        sandbox::Error::Failed { .. } => match read_only::suspected_inputs(job, build, log) {
            inputs if inputs.is_empty() => error.into(),
            inputs => Error::ReadOnly { cause: error, inputs },
        },
        _ => error.into(),
    }
}

/// Describes the sandbox of a build whose inputs are present, and returns the objects that it mounts.
pub fn sandbox_spec(
    store: &Store,
    job: &Job,
    build: &Build,
    scratch: &Path,
    watch: &Watch,
) -> Result<(Spec, Vec<Object>)> {
    let deps = match &job.hashes(|role| matches!(role, Role::Dep | Role::Runtime | Role::Tested))[..] {
        [] => None,
        deps => Some(prefix::checked(store, deps, watch)?),
    };
    if let Some(file) = deps.as_ref().filter(|deps| !deps.path.is_dir()) {
        return Err(Error::NotADirectory(file.name.clone()));
    }
    let mut inputs = Vec::new();
    for (role, hash) in &job.inputs {
        if let Role::Input(key) = role {
            let path = store.require(hash)?.path;
            inputs.push(Mount { key: key.clone(), path, writable: build.writable.contains(key) });
        }
    }
    let mut mounted = job.objects(store, |role| matches!(role, Role::Toolchain | Role::Input(_)))?;
    store.require_intact(&mounted, watch)?;
    mounted.extend(deps.clone());
    let spec = Spec {
        toolchain: job.object(store, Role::Toolchain)?.path,
        inputs,
        prefix: build.prefix.clone(),
        deps: deps.map(|deps| deps.path),
        scratch: scratch.into(),
        script: build.script.clone(),
        env: build.params.clone().into_iter().chain(build.env.clone()).collect(),
        jobs: job.share.jobs.max(1),
        jobserver: job.share.pool.clone().map(|pool| (pool, build.hints.jobserver)),
        shuffle: job.share.shuffle,
        sysfs: job.action.is_test(),
        gpu: job.action.needs_gpu(),
        has_command_socket: false,
    };
    Ok((spec, mounted))
}

/// The log's file is created at the first write, because many small builds print nothing.
struct Log {
    path: PathBuf,
    file: Option<fs::File>,
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.file {
            Some(file) => file.write(bytes),
            None => self.file.insert(fs::File::create(&self.path)?).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
