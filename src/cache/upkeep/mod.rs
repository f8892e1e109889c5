//! Looking after a cache as a whole. Unlike reading and pushing, this needs a list of its files.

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

fn delete(fence: &GcGuard, keys: &[impl AsRef<str> + Sync]) -> Result<()> {
    each(REQUESTS, keys, |key| fence.delete(key.as_ref())).map(drop)
}

/// An object goes before its references, so that no closure is ever left with a hole.
fn delete_objects<'a>(fence: &GcGuard, objects: impl Iterator<Item = &'a inventory::Held>) -> Result<()> {
    let layers = format::layers(&objects.map(|object| (object.hash, object.references.as_slice())).collect());
    let keys = |layer: &[Hash]| Vec::from_iter(layer.iter().map(|hash| format::object_key(&hash.leading())));
    layers.iter().rev().try_for_each(|layer| delete(fence, &keys(layer)))
}
