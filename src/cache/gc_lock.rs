//! How pushes and a collection share a cache that has no locks: one small file, used as a sequence lock.
//!
//! A collection raises the fence, only then looks at what there is, deletes, and lowers the fence with a new number. A
//! pusher reads the fence before it looks at the cache, and again after its last write. If it was down and is the same,
//! nothing was deleted meanwhile, and any later collection sees the whole push. Otherwise the pusher waits for it to
//! fall and pushes again, which sends only what has gone.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::backend::Backend;
use super::format::{FENCE, millis, seal, unseal};
use super::key::random;
use super::{Error, Result};
use crate::watch::Watch;

/// How often a collection shows that it lives, and after how long a silence it is taken for dead.
const BEAT: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GcLock {
    collection: u64,
    /// The time of the latest beat, in milliseconds since 1970.
    raised: Option<u64>,
}

fn is_within(span: Duration, time: u64) -> bool {
    millis(SystemTime::now()).abs_diff(time) < span.as_millis() as u64
}

impl GcLock {
    pub fn read(cache: &dyn Backend, watch: &Watch) -> Result<Self> {
        Ok(cache.read(FENCE, watch)?.and_then(|file| unseal(FENCE, &file.value).ok()).unwrap_or_default())
    }

    fn is_up(&self) -> bool {
        self.raised.is_some_and(|beat| is_within(SILENCE, beat))
    }

    /// The fence as it is once no collection is deleting.
    pub fn when_free(cache: &dyn Backend, watch: &Watch) -> Result<Self> {
        let mut pause = Duration::from_millis(50);
        loop {
            let fence = Self::read(cache, watch)?;
            if !fence.is_up() {
                return Ok(fence);
            }
            watch.say("waiting for `drv cache gc` to end");
            watch.sleep(pause)?;
            pause = (2 * pause).min(Duration::from_secs(2));
        }
    }

    /// Keeps the fence up for as long as `work` runs.
    pub fn while_held<T>(cache: &dyn Backend, watch: &Watch, work: impl FnOnce(&GcGuard) -> Result<T>) -> Result<T> {
        if Self::read(cache, watch)?.is_up() {
            return Err(Error::Collecting);
        }
        let (collection, now) = (u64::from_le_bytes(random()?), millis(SystemTime::now()));
        cache.write(FENCE, seal(&Self { collection, raised: Some(now) })?, watch)?;
        let raised = &GcGuard { cache, watch, collection, beaten: Mutex::new(now) };
        let outcome =
            thread::scope(|scope| {
                let (_working, ended) = mpsc::channel::<()>();
                scope.spawn(move || {
                    while ended.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) && raised.beat().is_ok() {}
                });
                work(raised)
            });
        // With a watch of its own, so that an interrupted collection keeps nobody waiting.
        let lowered = raised.rewrite(None, &Watch::default());
        outcome.and_then(|value| lowered.map(|()| value))
    }
}

/// The right to delete, which only a raised fence gives.
pub struct GcGuard<'a> {
    cache: &'a dyn Backend,
    watch: &'a Watch,
    collection: u64,
    beaten: Mutex<u64>,
}

impl GcGuard<'_> {
    /// Fails if another collection raised the fence at the same moment, and wrote last.
    pub fn confirm(&self, watch: &Watch) -> Result<()> {
        if GcLock::read(self.cache, watch)?.collection == self.collection { Ok(()) } else { Err(Error::Collecting) }
    }

    /// Fails well before pushers may take this collection for dead, as after a laptop's sleep.
    pub fn check(&self) -> Result<()> {
        if is_within(SILENCE / 4, *self.beaten.lock()) { Ok(()) } else { Err(Error::FenceLost) }
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        self.check()?;
        self.cache.delete(key, self.watch)
    }

    fn beat(&self) -> Result<()> {
        let now = millis(SystemTime::now());
        self.check()?;
        self.rewrite(Some(now), self.watch)?;
        *self.beaten.lock() = now;
        Ok(())
    }

    fn rewrite(&self, raised: Option<u64>, watch: &Watch) -> Result<()> {
        self.confirm(watch)?;
        self.cache.write(FENCE, seal(&GcLock { collection: self.collection, raised })?, watch)
    }
}
