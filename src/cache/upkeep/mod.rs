//! Maintenance of a whole cache. Unlike reading and pushing, this needs a list of its files.

mod collect;
mod inventory;
mod plan;
mod verify;

pub use collect::collect;
pub use inventory::info;
pub use plan::Policy;
pub use verify::verify;

use super::backend::{self, Backend, Role};
use super::format;
use super::gc_lock::GcGuard;
use super::parallel::{REQUESTS, each};
use super::{Error, Result};
use crate::http::{self, Client};
use crate::tree::Hash;
use crate::watch::Watch;

/// Opens a cache that exists, so that a mistyped URL is not taken for an empty one.
fn open(url: &str, role: Role, watch: &Watch) -> Result<Box<dyn Backend>> {
    let cache = backend::open(url, role, &Client::new())?;
    if cache.stat(format::SIGNERS, watch)?.is_none() && cache.list(watch)?.is_empty() {
        return Err(Error::NoCache(http::redact(url)));
    }
    Ok(cache)
}

fn delete(guard: &GcGuard, keys: &[impl AsRef<str> + Sync]) -> Result<()> {
    each(REQUESTS, keys, |key| guard.delete(key.as_ref())).map(drop)
}

/// Deletes each object before its references, so that no closure is ever incomplete.
fn delete_objects<'a>(guard: &GcGuard, objects: impl Iterator<Item = &'a inventory::CachedObject>) -> Result<()> {
    let layers = format::layers(&objects.map(|object| (object.hash, object.references.as_slice())).collect());
    let keys = |layer: &[Hash]| Vec::from_iter(layer.iter().map(|hash| format::object_key(&hash.leading())));
    layers.iter().rev().try_for_each(|layer| delete(guard, &keys(layer)))
}
