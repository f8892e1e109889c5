//! Outputs that failed the check of references. They are kept, so that mending the recipe does not cost a second build.
//!
//! Such an output is recorded under the key of its script's run, which covers all that the script saw and leaves out what
//! only the check reads. No derivation has that key, so the record is never pushed, and `gc` may collect the object.

use fs_err as fs;

use super::{Job, Made, Result, linkage};
use crate::derivation::{Build, Role, SYSTEM};
use crate::store::{Object, Record, Store, if_present};
use crate::tree::Hash;
use crate::watch::Watch;

/// Returns the name under which a build's rejected outputs are recorded. No derivation's name has a space.
pub fn record_name(build: &str) -> String {
    format!("{build} (rejected)")
}

/// Hashes all that a build's script can see.
fn run_key(store: &Store, job: &Job, build: &Build) -> Result<Hash> {
    let build = Build { host_libraries: Default::default(), allow_absolute_runpaths: false, ..build.clone() };
    // The script sees `deps` and `runtime` only as one merged closure.
    let is_merged = |role: &Role| matches!(role, Role::Dep | Role::Runtime);
    let mut merged: Vec<_> = store.require_closure(&job.hashes(is_merged))?.iter().map(|object| object.hash).collect();
    merged.sort_unstable();
    let others = job.inputs.iter().filter(|(role, _)| !is_merged(role));
    let mut others: Vec<_> = others.map(|(role, hash)| (role.to_string(), *hash)).collect();
    others.sort_unstable();
    let run = (SYSTEM, job.action.version(), serde_json::json!(build).to_string(), merged, others);
    Ok(Hash::tagged("drv script run 1", &run))
}

/// Checks the output of a script that has just run. If the check fails, the output is kept for [`check_again`].
pub fn check_or_keep(store: &Store, job: &Job, build: &Build, output: &Hash, watch: &Watch) -> Result<()> {
    let output = store.require(output)?;
    let verdict = check(store, job, build, &output, watch);
    if verdict.is_err() {
        let key = run_key(store, job, build)?;
        store.forget(&store.records(&key)?)?;
        store.add_record_with_inputs(Record::built(key, output.hash, &record_name(job.name)), &job.hashes(|_| true))?;
        if_present(fs::copy(store.log_path(&job.key), store.log_path(&key)))?;
    }
    verdict
}

/// Checks the output that an equal run of this script left, if there is one. It becomes the job's result if it passes.
pub fn check_again(store: &Store, job: &Job, build: &Build, watch: &Watch) -> Result<Option<Made>> {
    // Most builds have no such record, and this look-up is cheaper than their key.
    let records = store.records_named(&record_name(job.name))?;
    if records.is_empty() {
        return Ok(None);
    }
    let key = run_key(store, job, build)?;
    store.find_tainted(&key, job.inputs.iter().map(|(_, hash)| *hash), watch)?;
    let is_usable = |record: &Record| record.key == key && record.built_here && !store.is_tainted(record);
    let Some(record) = records.into_iter().find(is_usable) else { return Ok(None) };
    let Some(kept) = store.object(&record.object)? else { return Ok(None) };
    if !store.check(std::slice::from_ref(&kept), watch)? {
        return Ok(None);
    }

    // References are part of an object, so a dependency that moved to `runtime` makes another one of the same files.
    let tree = store.listing(&kept.hash)?;
    let mut staging = store.staging(watch)?;
    staging.draw_on(&kept, &tree);
    let output = store.commit(staging.finish(tree)?, job.name, &job.references())?;
    if_present(fs::copy(store.log_path(&key), store.log_path(&job.key)))?;
    check(store, job, build, &output, watch)?;
    store.forget(&[record])?;
    Ok(Some(output.into()))
}

/// Checks an output, and keeps nothing if the check fails.
pub fn check(store: &Store, job: &Job, build: &Build, output: &Object, watch: &Watch) -> Result<()> {
    if let Some(warning) = linkage::check(store, job, build, output)? {
        watch.warn(warning);
    }
    Ok(())
}
