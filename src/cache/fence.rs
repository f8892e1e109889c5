//! How pushes and a collection share a cache that has no locks: one small file, used as a sequence lock.
//!
//! A collection raises the fence, only then looks at what there is, deletes, and lowers the fence with a new number. A
//! pusher reads the fence before it looks at the cache, and again after its last write. If it was down and is the same,
//! nothing was deleted meanwhile, and any later collection sees the whole push. Otherwise the pusher waits for it to
//! fall and pushes again, which sends only what has gone.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::backend::Backend;
use super::format::{FENCE, millis, seal, unseal};
use super::{Error, Result};
use crate::watch::Watch;

/// How often a collection shows that it lives, and after how long a silence it is taken for dead.
const BEAT: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    collection: u64,
    /// The time of the latest beat, in milliseconds since 1970.
    raised: Option<u64>,
}

impl Fence {
    pub fn read(cache: &dyn Backend, watch: &Watch) -> Result<Self> {
        Ok(cache.read(FENCE, watch)?.and_then(|file| unseal(FENCE, &file.value).ok()).unwrap_or_default())
    }

    fn is_up(&self) -> bool {
        self.raised.is_some_and(|beat| millis(SystemTime::now()).abs_diff(beat) < SILENCE.as_millis() as u64)
    }

    /// The fence as it is once no collection is deleting.
    pub fn when_down(cache: &dyn Backend, watch: &Watch) -> Result<Self> {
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
}

/// The raised fence, which falls when this is dropped.
pub struct Raised<'a> {
    cache: &'a dyn Backend,
    collection: u64,
    beaten: Mutex<Instant>,
}

impl<'a> Raised<'a> {
    pub fn new(cache: &'a dyn Backend, watch: &Watch) -> Result<Self> {
        if Fence::read(cache, watch)?.is_up() {
            return Err(Error::Collecting);
        }
        let random = ring::rand::generate(&ring::rand::SystemRandom::new());
        let collection = u64::from_le_bytes(random.map_err(|_| std::io::Error::other("no random bytes"))?.expose());
        cache.write(FENCE, seal(&Fence { collection, raised: Some(millis(SystemTime::now())) })?, watch)?;
        Ok(Self { cache, collection, beaten: Mutex::new(Instant::now()) })
    }

    /// Called before each step. Fails if another collection has taken the fence, or pushers may think this one dead.
    pub fn beat(&self, watch: &Watch) -> Result<()> {
        let mut beaten = self.beaten.lock();
        if beaten.elapsed() > BEAT {
            self.rewrite(Some(millis(SystemTime::now())), watch)?;
            *beaten = Instant::now();
        }
        Ok(())
    }

    /// Fails if another collection raised the fence at the same moment, and wrote last.
    pub fn confirm(&self, watch: &Watch) -> Result<()> {
        if Fence::read(self.cache, watch)?.collection == self.collection { Ok(()) } else { Err(Error::Collecting) }
    }

    fn rewrite(&self, raised: Option<u64>, watch: &Watch) -> Result<()> {
        self.confirm(watch)?;
        self.cache.write(FENCE, seal(&Fence { collection: self.collection, raised })?, watch)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        // With a watch of its own, so that an interrupted collection keeps nobody waiting.
        _ = self.rewrite(None, &Watch::default());
    }
}
