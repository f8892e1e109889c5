//! Blocks a thread on the network until the work completes, stalls or is interrupted.
//!
//! reqwest's own blocking client cannot be interrupted, so this waits on the asynchronous one, a tick at a time.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::Cause;
use crate::watch::{TICK, Watch};

/// Records when a transfer last made progress. The time-out depends on nothing else.
#[derive(Clone)]
pub struct StallTimer {
    last: Arc<Mutex<Instant>>,
    stall: Duration,
}

impl StallTimer {
    pub fn new(stall: Duration) -> Self {
        Self { last: Arc::new(Mutex::new(Instant::now())), stall }
    }

    pub fn reset(&self) {
        *self.last.lock() = Instant::now();
    }

    pub fn wait<T>(&self, work: impl Future<Output = reqwest::Result<T>>, watch: &Watch) -> Result<T, Cause> {
        self.reset();
        runtime()?.block_on(async {
            let mut work = pin!(work);
            loop {
                watch.check()?;
                match tokio::time::timeout(TICK, &mut work).await {
                    Ok(outcome) => return Ok(outcome?),
                    Err(_) if self.last.lock().elapsed() > self.stall => return Err(Cause::Stalled(self.stall)),
                    Err(_) => {}
                }
            }
        })
    }
}

/// The runtime is never dropped, because dropping it would wait for any DNS look-up that hangs.
fn runtime() -> Result<&'static Runtime, Cause> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map_err(|error| Cause::Connection(error.to_string()))
}
