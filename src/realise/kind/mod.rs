//! Running a derivation, whatever its kind.

mod debian_source;
mod merge;
pub mod patch;
mod pick;
mod toolchain;

use super::fallbacks::Realiser;
use super::{Error, Result};
use crate::archive;
use crate::builder::prefix::directory;
use crate::builder::{Context, Job, Made, rejected};
use crate::derivation::{Action, Role, Unpack};
use crate::store::{Staged, Store};
use crate::watch::Watch;

/// Makes the job's object and adds it to the store. The job's inputs are present.
pub fn make(realiser: &Realiser, job: &Job, watch: &Watch) -> Result<Made> {
    let store = realiser.store;
    let output = match job.action {
        Action::Build(build) => {
            let context = Context {
                store,
                caches: realiser.caches,
                commands: realiser.commands,
                keep_failed: realiser.keep_failed,
            };
            let made = realiser.executor.build(context, job, build, watch)?;
            if realiser.commands.borrowed_bundles(&job.key).is_empty() {
                rejected::check_or_keep(store, job, build, &made.object, watch)?;
            } else {
                // A later run would take a kept output for this store's own work.
                rejected::check(store, job, build, &store.require(&made.object)?, watch)?;
            }
            return Ok(made);
        }
        Action::Fetch { .. } | Action::FetchTree { .. } | Action::Git(_) | Action::Image(_) => {
            return download(realiser, job, watch);
        }
        Action::Select(path) if path.is_root() && is_same_object(store, job)? => {
            return Ok(job.object(store, Role::Base)?.into());
        }
        Action::Select(path) => pick::select(store, job, path, watch)?,
        Action::Local(local) => store.import(local, watch)?,
        Action::Unpack(how) => unpack(store, job, how, watch)?,
        Action::Files(paths) => pick::files(store, job, paths, watch)?,
        Action::Patches(files) => patch::gather(store, job, files, watch)?,
        Action::Patch => patch::apply(store, job, watch)?,
        Action::DebianSource(step) => debian_source::make(store, job, step, watch)?,
        Action::Toolchain => toolchain::install(store, job, watch)?,
        Action::Merge(merge) => merge::merge(store, job, merge, watch)?,
        Action::Unlocked { .. } => return Err(Error::Missing(vec![format!("\n  `{}`", job.name)])),
    };
    Ok(job.commit(store, output)?)
}

fn download(realiser: &Realiser, job: &Job, watch: &Watch) -> Result<Made> {
    let fetched = realiser.fetcher.fetch(job.action, watch);
    let fetched = fetched.map_err(|cause| Error::Download { cause: cause.into(), caches: realiser.caches.urls() })?;
    Ok(Made { url: fetched.url, ..job.commit(realiser.store, fetched.staged)? })
}

/// References are part of an object, so selecting a whole tree gives the same object only if neither side has any.
fn is_same_object(store: &Store, job: &Job) -> Result<bool> {
    Ok(job.references().is_empty() && job.object(store, Role::Base)?.references.is_empty())
}

fn unpack(store: &Store, job: &Job, how: &Unpack, watch: &Watch) -> Result<Staged> {
    let archive = job.object(store, Role::Archive)?;
    if !archive.path.is_file() {
        return Err(Error::NotAFile(archive.name));
    }
    let staging = store.staging(watch)?;
    let tree = archive::unpack(&archive.path, how, &staging, watch)?;
    Ok(staging.finish(tree.into())?)
}
