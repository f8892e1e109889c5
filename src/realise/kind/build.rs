//! A script in the sandbox.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::{Error, Job, Made, Result, commit, directory, linkage, object};
use crate::derivation::{Action, Build, Graph, Role, Step};
use crate::realise::{Outcome, prefix};
use crate::sandbox::{self, Mount, Slots, Spec, Usage};
use crate::store::{self, Staged, Store};
use crate::watch::Watch;

/// What a build is given of the machine.
#[derive(Clone, Default)]
pub struct Share {
    pub jobs: usize,
    /// The pool that it may borrow from.
    pub pool: Option<Slots>,
    pub shuffle: bool,
}

pub fn make(store: &Store, job: &Job, build: &Build, log: &Path, keep_failed: bool, watch: &Watch) -> Result<Made> {
    let scratch = store.scratch()?;
    let built = run(store, job, build, scratch.path(), log, watch);
    if built.is_err() && keep_failed && watch.check().is_ok() {
        let kept = store.failed_path(job.name);
        if let Err(cause) = store::remove_tree(&kept).and_then(|()| fs::rename(scratch.path(), kept)) {
            watch.warn(format!("the directory of `{}` could not be kept: {cause}", job.name));
        }
    }
    let (staged, Usage { peak_memory }) = built?;
    Ok(Made { peak_memory, ..commit(store, job, staged)? })
}

fn run(store: &Store, job: &Job, build: &Build, scratch: &Path, log: &Path, watch: &Watch) -> Result<(Staged, Usage)> {
    let mut log = Log { path: log.into(), file: None };
    store::remove_tree(&log.path)?;
    check_room(store, build)?;
    let mut spec = spec(store, job, build, scratch, watch)?;
    // Its script passes no `-j`, so outside the pool it needs a jobserver of its own. The first job takes no token.
    spec.jobserver.get_or_insert_with(|| (Slots::new(job.share.jobs.saturating_sub(1)), build.hints.jobserver));
    let usage = sandbox::run(&spec, &mut log, watch).map_err(|error| blame_toolchain(store, job, error))?;
    let staged = store.adopt(&spec.out(), watch)?;
    linkage::check(store, job, build, &staged)?;
    Ok((staged, usage))
}

pub fn check_room(store: &Store, build: &Build) -> Result<()> {
    let Some(needed) = build.hints.scratch else { return Ok(()) };
    let free = store.free_space()?;
    if needed > free { Err(Error::NoRoom { needed, free }) } else { Ok(()) }
}

/// A toolchain's listing is large, so it is read only once the shell has failed to start.
fn blame_toolchain(store: &Store, job: &Job, error: sandbox::Error) -> Error {
    let check = || {
        let toolchain = job.object(store, Role::Toolchain)?;
        directory(store, &toolchain)?.resolve(b"bin/sh").ok_or(Error::NoShell(toolchain.name))
    };
    match error {
        sandbox::Error::Refused(_) | sandbox::Error::Io(_) => check().err().unwrap_or(error.into()),
        _ => error.into(),
    }
}

/// The sandbox that a build would get, once its inputs are present. It has one job and no jobserver.
pub fn build_spec(
    store: &Store,
    graph: &Graph,
    step: Step,
    outcome: &Outcome,
    scratch: &Path,
    watch: &Watch,
) -> Result<Spec> {
    let derivation = &graph[step];
    let shape = derivation.shape(|input| outcome.hash(input));
    let (Action::Build(build), Some(shape)) = (&derivation.action, shape) else {
        return Err(io::Error::other(format!("`{}` is not a build", derivation.name)).into());
    };
    spec(store, &Job::new(derivation, shape.key(), |input| outcome.hash(input)), build, scratch, watch)
}

fn spec(store: &Store, job: &Job, build: &Build, scratch: &Path, watch: &Watch) -> Result<Spec> {
    let inputs = job.inputs.iter().filter_map(|(role, hash)| {
        let Role::Input(key) = role else { return None };
        let writable = build.writable.contains(key);
        Some(object(store, hash).map(|object| Mount { key: key.clone(), path: object.path, writable }))
    });
    let deps = match &job.hashes(|role| matches!(role, Role::Dep | Role::Runtime))[..] {
        [] => None,
        deps => Some(prefix(store, deps, watch)?),
    };
    if let Some(file) = deps.as_ref().filter(|deps| !deps.path.is_dir()) {
        return Err(Error::NotADirectory(file.name.clone()));
    }
    Ok(Spec {
        toolchain: job.object(store, Role::Toolchain)?.path,
        inputs: inputs.collect::<Result<_>>()?,
        prefix: build.prefix.clone(),
        deps: deps.map(|deps| deps.path),
        scratch: scratch.into(),
        script: build.script.clone(),
        env: build.params.clone().into_iter().chain(build.env.clone()).collect(),
        jobs: job.share.jobs.max(1),
        jobserver: job.share.pool.clone().map(|pool| (pool, build.hints.jobserver)),
        shuffle: job.share.shuffle,
    })
}

/// Made at the first write, since many small builds print nothing.
struct Log {
    path: PathBuf,
    file: Option<fs::File>,
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.file {
            Some(file) => file.write(bytes),
            none => none.insert(fs::File::create(&self.path)?).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
