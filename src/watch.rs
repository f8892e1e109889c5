//! The handle through which slow work reports its progress and learns that it should stop.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Blocked work checks for a request to stop at least this often.
pub const TICK: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl From<Interrupted> for io::Error {
    // The kind is not `ErrorKind::Interrupted`, because the standard library retries that one.
    fn from(error: Interrupted) -> Self {
        Self::other(error)
    }
}

/// This is how far one piece of work has come. A `total` of zero means that it is unknown.
pub struct Progress {
    pub done: u64,
    pub total: u64,
    pub line: String,
    /// This says what the work has done so far, such as how many commands it has replayed.
    pub summary: String,
}

#[derive(Default)]
struct Counters {
    done: AtomicU64,
    total: AtomicU64,
    line: Mutex<String>,
    summary: Mutex<String>,
}

/// Clones of a watch share all their state. The work writes and the display polls, so a report costs an atomic add.
#[derive(Clone)]
pub struct Watch {
    stop: Arc<AtomicBool>,
    warn: Arc<dyn Fn(&str) + Send + Sync>,
    has_warned: Arc<AtomicBool>,
    counters: Arc<Counters>,
}

impl Default for Watch {
    fn default() -> Self {
        Self::new(Arc::default(), |_| {})
    }
}

impl Watch {
    pub fn new(stop: Arc<AtomicBool>, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { stop, warn: Arc::new(warn), has_warned: Arc::default(), counters: Arc::default() }
    }

    /// Returns a watch that has its own counters, and that stops when this one does.
    pub fn child(&self) -> Self {
        Self { counters: Arc::default(), ..self.clone() }
    }

    #[cfg(test)]
    pub fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    pub fn check(&self) -> Result<(), Interrupted> {
        if self.stop.load(Relaxed) { Err(Interrupted) } else { Ok(()) }
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Interrupted> {
        let start = Instant::now();
        while let Some(left) = duration.checked_sub(start.elapsed()) {
            self.check()?;
            thread::sleep(left.min(TICK));
        }
        self.check()
    }

    pub fn warn(&self, message: impl AsRef<str>) {
        self.has_warned.store(true, Relaxed);
        (self.warn)(message.as_ref());
    }

    /// Says whether this watch, its parent or any of their children has given a warning.
    pub fn has_warned(&self) -> bool {
        self.has_warned.load(Relaxed)
    }

    /// Resets the count of bytes.
    pub fn begin(&self, done: u64, total: u64) {
        self.counters.done.store(done, Relaxed);
        self.counters.total.store(total, Relaxed);
    }

    pub fn advance(&self, bytes: u64) {
        self.counters.done.fetch_add(bytes, Relaxed);
    }

    /// Sets the latest line: a build's output, or what the work is waiting for.
    pub fn say(&self, line: impl Into<String>) {
        *self.counters.line.lock() = line.into();
    }

    pub fn set_summary(&self, summary: String) {
        *self.counters.summary.lock() = summary;
    }

    pub fn progress(&self) -> Progress {
        let Counters { done, total, line, summary } = &*self.counters;
        Progress {
            done: done.load(Relaxed),
            total: total.load(Relaxed),
            line: line.lock().clone(),
            summary: summary.lock().clone(),
        }
    }

    /// Wraps a reader so that it counts its bytes as progress, and fails once the work should stop.
    pub fn reader<R: Read>(&self, inner: R) -> Watched<R> {
        Watched { inner, watch: self.clone(), counted: true }
    }

    /// Wraps a reader so that it fails once the work should stop. Use this for bytes that are counted elsewhere.
    pub fn stoppable<R: Read>(&self, inner: R) -> Watched<R> {
        Watched { counted: false, ..self.reader(inner) }
    }
}

pub struct Watched<R> {
    inner: R,
    watch: Watch,
    counted: bool,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.watch.check()?;
        let count = self.inner.read(buffer)?;
        if self.counted {
            self.watch.advance(count as u64);
        }
        Ok(count)
    }
}
