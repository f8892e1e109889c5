//! A sequence lock in one small file, through which pushes and a collection share a cache that has no locks.
//!
//! A collection takes the lock, then lists the cache, deletes, and releases the lock with a new number. A pusher reads
//! the lock before it looks at the cache, and again after its last write. If the lock was free and is unchanged,
//! nothing was deleted meanwhile, and any later collection sees the whole push. Otherwise the pusher waits until the
//! lock is free and pushes again, which sends only what was deleted.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::backend::Backend;
use super::format::{GC_LOCK, millis, seal, unseal};
use super::key::random;
use super::{Error, Result};
use crate::watch::Watch;

/// A collection writes a heartbeat this often.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A collection counts as dead when its latest heartbeat is this old.
const EXPIRY: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GcLock {
    collection: u64,
    /// While the lock is held, this is the time of the latest heartbeat, in milliseconds since 1970.
    heartbeat: Option<u64>,
}

fn is_within(span: Duration, time: u64) -> bool {
    millis(SystemTime::now()).abs_diff(time) < span.as_millis() as u64
}

impl GcLock {
    pub fn read(cache: &dyn Backend, watch: &Watch) -> Result<Self> {
        Ok(cache.read(GC_LOCK, watch)?.and_then(|file| unseal(GC_LOCK, &file.value).ok()).unwrap_or_default())
    }

    fn is_held(&self) -> bool {
        self.heartbeat.is_some_and(|beat| is_within(EXPIRY, beat))
    }

    /// Waits until no collection is deleting, and returns the lock's state.
    pub fn when_free(cache: &dyn Backend, watch: &Watch) -> Result<Self> {
        let mut pause = Duration::from_millis(50);
        loop {
            let lock = Self::read(cache, watch)?;
            if !lock.is_held() {
                return Ok(lock);
            }
            watch.say("waiting for `drv cache gc` to end");
            watch.sleep(pause)?;
            pause = (2 * pause).min(Duration::from_secs(2));
        }
    }

    /// Holds the lock for as long as `work` runs.
    pub fn while_held<T>(cache: &dyn Backend, watch: &Watch, work: impl FnOnce(&GcGuard) -> Result<T>) -> Result<T> {
        if Self::read(cache, watch)?.is_held() {
            return Err(Error::Collecting);
        }
        let collection = u64::from_le_bytes(random()?);
        let now = millis(SystemTime::now());
        cache.write(GC_LOCK, seal(&Self { collection, heartbeat: Some(now) })?, watch)?;
        let guard = &GcGuard { cache, watch, collection, last_heartbeat: Mutex::new(now) };
        let outcome = thread::scope(|scope| {
            let (_working, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    if guard.send_heartbeat().is_err() {
                        break;
                    }
                }
            });
            work(guard)
        });
        // The release has a watch of its own, so that an interrupted collection keeps nobody waiting.
        let released = guard.rewrite(None, &Watch::default());
        outcome.and_then(|value| released.map(|()| value))
    }
}

/// A held [`GcLock`]. Files are deleted only through it.
pub struct GcGuard<'a> {
    cache: &'a dyn Backend,
    watch: &'a Watch,
    collection: u64,
    last_heartbeat: Mutex<u64>,
}

impl GcGuard<'_> {
    /// Fails if another collection took the lock at the same moment, and wrote last.
    pub fn confirm(&self, watch: &Watch) -> Result<()> {
        if GcLock::read(self.cache, watch)?.collection == self.collection { Ok(()) } else { Err(Error::Collecting) }
    }

    /// Fails well before pushers may take this collection for dead, as after a laptop's sleep.
    pub fn check(&self) -> Result<()> {
        if is_within(EXPIRY / 4, *self.last_heartbeat.lock()) { Ok(()) } else { Err(Error::GcLockLost) }
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        self.check()?;
        self.cache.delete(key, self.watch)
    }

    fn send_heartbeat(&self) -> Result<()> {
        let now = millis(SystemTime::now());
        self.check()?;
        self.rewrite(Some(now), self.watch)?;
        *self.last_heartbeat.lock() = now;
        Ok(())
    }

    fn rewrite(&self, heartbeat: Option<u64>, watch: &Watch) -> Result<()> {
        self.confirm(watch)?;
        self.cache.write(GC_LOCK, seal(&GcLock { collection: self.collection, heartbeat })?, watch)
    }
}
