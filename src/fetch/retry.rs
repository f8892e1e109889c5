//! Waiting for a busy server. Each place first gets a few quick tries, and this applies only when all have failed.

use std::time::{Duration, Instant};

use super::{Fetcher, Result};
use crate::limit::show_duration;
use crate::watch::Watch;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);

impl Fetcher<'_> {
    /// Repeats `attempt` while one of its places is busy, until the retry timeout would be passed.
    pub(super) fn retry_while_busy<T>(&self, watch: &Watch, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let timeout = self.options.retry_timeout.unwrap_or(DEFAULT_TIMEOUT);
        let mut first_failure = None;
        let mut backoff = FIRST_PAUSE;
        loop {
            let error = match attempt() {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            let Some((busy, retry_after)) = error.least_busy() else { return Err(error) };
            let pause = backoff.max(retry_after);
            if first_failure.get_or_insert_with(Instant::now).elapsed().saturating_add(pause) > timeout {
                return Err(error);
            }
            watch.warn(format!("{busy}; no other place has it, so drv tries again in {}", show_duration(pause)));
            watch.say(format!("waiting {} for a busy server", show_duration(pause)));
            watch.sleep(pause)?;
            watch.say("");
            backoff = MAX_PAUSE.min(backoff * 2);
        }
    }
}
