//! Moving objects between this machine and the nodes, through a cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::cache::{Caches, Pusher};
use crate::executor::{Error, Result};
use crate::http::redact;
use crate::store::{Object, Store};
use crate::tree::Hash;
use crate::watch::Watch;

pub struct CacheTransfer {
    url: String,
    latency: Duration,
    pusher: Pusher,
    caches: Mutex<Arc<Caches>>,
}

fn reader(url: &str, watch: &Watch) -> Result<Arc<Caches>> {
    Ok(Arc::new(Caches::new(&[url.into()], Default::default(), false, watch)?))
}

impl CacheTransfer {
    /// Fails if the cache cannot be written to.
    pub fn new(url: &str, latency: Duration, watch: &Watch) -> Result<Self> {
        Ok(Self { url: url.into(), latency, pusher: Pusher::unsigned(url, watch)?, caches: reader(url, watch)?.into() })
    }

    pub fn send(&self, store: &Store, objects: &[Hash], watch: &Watch) -> Result<()> {
        self.pusher.push(store, objects, &[], watch)?;
        watch.begin(0, 0);
        Ok(())
    }

    /// Pulls an object that the other side has pushed. A miss is retried, because a network file system may lag.
    pub fn receive(&self, store: &Store, hash: &Hash, name: &str, watch: &Watch) -> Result<Object> {
        let mut first_miss = None;
        let mut pause = Duration::from_secs(1);
        loop {
            let caches = self.caches.lock().clone();
            if let Some(object) = caches.pull(store, hash, name, None, watch)? {
                return Ok(object);
            }
            // A reader remembers its misses, so the next try needs a new one.
            *self.caches.lock() = reader(&self.url, watch)?;
            let Some(left) = self.latency.checked_sub(first_miss.get_or_insert_with(Instant::now).elapsed()) else {
                return Err(Error::NotInCache { name: name.into(), cache: redact(&self.url) });
            };
            watch.sleep(pause.min(left))?;
            pause *= 2;
        }
    }
}
