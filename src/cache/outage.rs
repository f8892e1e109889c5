//! When to ask a cache again after it has failed: a circuit breaker with exponential backoff. It reads no clock.
//!
//! Asking a dead cache costs seconds, and not asking a live one may cost hours of building.

use std::time::{Duration, Instant};

/// A failure that came faster than this was an answer. A slower one was a timeout, which is dearer to repeat.
const QUICK_FAILURE: Duration = Duration::from_secs(4);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// A build that took less than this the last time is not worth waiting for a cache.
const SHORT_BUILD: Duration = Duration::from_secs(10);
/// A cache is always asked before a build that took this long the last time.
const LONG_BUILD: Duration = Duration::from_secs(60);

pub struct Outage {
    failed_at: Instant,
    /// The cache is left alone for this long after its latest failure, or for ever if there is no pause.
    pause: Option<Duration>,
    is_first_failure: bool,
}

impl Outage {
    /// Returns the outage as it stands after a request that ran from `started` until `now` has failed.
    pub fn after_failure(earlier: Option<Self>, started: Instant, now: Instant, may_pass: bool) -> Self {
        let took = now - started;
        let first_pause = if took < QUICK_FAILURE { FIRST_PAUSE } else { 4 * took };
        // At the longest pause, a dead cache delays a run by a thirtieth.
        let longest_pause = 30 * took.max(Duration::from_secs(1));
        match earlier {
            // Requests that were under way together count as one failure.
            Some(earlier) if !earlier.began_before(started) => earlier,
            Some(earlier) => {
                let pause = earlier.pause.map(|pause| (2 * pause).clamp(first_pause, longest_pause));
                Self { failed_at: now, pause: pause.filter(|_| may_pass), is_first_failure: false }
            }
            None => Self { failed_at: now, pause: may_pass.then_some(first_pause), is_first_failure: true },
        }
    }

    /// Returns whether a request that started at this time says something new about the outage.
    pub fn began_before(&self, started: Instant) -> bool {
        self.failed_at <= started
    }

    pub fn lasts_at(&self, now: Instant) -> bool {
        self.pause.is_none_or(|pause| now < self.failed_at + pause)
    }

    /// Decides what to do before a build that took `expected` the last time, if it has run here at all. Returns how
    /// long to wait until the cache may be asked, or `None` if the build should not wait.
    pub fn before_build(&mut self, expected: Option<Duration>, now: Instant) -> Option<Duration> {
        let pause = self.pause?;
        let since = now.saturating_duration_since(self.failed_at);
        let is_long = expected.is_some_and(|expected| expected >= LONG_BUILD);
        let may_be_long = expected.is_none_or(|expected| expected >= SHORT_BUILD);
        if is_long {
            self.pause = Some(pause.min(since.max(FIRST_PAUSE)));
        } else if !(may_be_long && self.is_first_failure && pause == FIRST_PAUSE) {
            return None;
        }
        Some(FIRST_PAUSE.saturating_sub(since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// Fails `count` times, each as soon as it is allowed, with requests that take `took`.
    fn failing(count: usize, took: Duration) -> (Outage, Vec<u64>) {
        let mut started = Instant::now();
        let mut outage = None;
        let mut pauses = Vec::new();
        for _ in 0..count {
            let next = Outage::after_failure(outage, started, started + took, true);
            pauses.push(next.pause.unwrap().as_secs());
            started += took + next.pause.unwrap();
            outage = Some(next);
        }
        (outage.unwrap(), pauses)
    }

    #[test]
    fn pauses_double_up_to_thirty_times_the_cost_of_a_failure() {
        assert_eq!(failing(6, seconds(1)).1, [2, 4, 8, 16, 30, 30]);
        assert_eq!(failing(5, seconds(8)).1, [32, 64, 128, 240, 240]);
    }

    #[test]
    fn a_build_waits_for_a_cache_only_if_it_may_be_long() {
        let wait = |failures, expected: Option<u64>| {
            let (mut outage, _) = failing(failures, seconds(1));
            let now = outage.failed_at + seconds(1);
            let wait = outage.before_build(expected.map(seconds), now);
            assert_eq!(outage.lasts_at(now + wait.unwrap_or_default()), wait.is_none());
            wait
        };
        assert_eq!([wait(1, None), wait(1, Some(20)), wait(5, Some(600))], [Some(seconds(1)); 3]);
        assert_eq!([wait(1, Some(1)), wait(2, None), wait(5, Some(20))], [None; 3]);
    }

    #[test]
    fn a_refusal_lasts_for_the_whole_run() {
        let now = Instant::now();
        let mut outage = Outage::after_failure(None, now, now, false);
        assert!(outage.lasts_at(now + seconds(100_000)));
        assert_eq!(outage.before_build(Some(seconds(600)), now), None);
    }
}
