//! The clock as file systems see it, in nanoseconds since 1970.
//!
//! The kernel stamps files with a coarse clock that advances every few milliseconds, so a file's time may lag behind.

use std::thread;
use std::time::Duration;

use nix::libc;

pub const SECOND: i64 = 1_000_000_000;

pub fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(nanoseconds)
}

fn read(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`. It cannot fail for the two clocks that are read here.
    unsafe { libc::clock_gettime(clock, &mut time) };
    nanoseconds(time.tv_sec, time.tv_nsec)
}

/// No file that has been written so far has a later time than this.
pub fn now() -> i64 {
    read(libc::CLOCK_REALTIME)
}

/// No file that is written from now on gets an earlier time than this.
pub fn coarse_now() -> i64 {
    read(libc::CLOCK_REALTIME_COARSE)
}

/// Tells whether another write to a file would give it a later time than `time`.
pub fn has_passed(time: i64) -> bool {
    // A time with no fraction comes from a file system that keeps whole seconds.
    let resolution = if time % SECOND == 0 { SECOND } else { 0 };
    coarse_now() > time.saturating_add(resolution)
}

/// Waits until every file that has been written is older than any that will be.
pub fn await_tick() {
    let start = now();
    // The bound matters only if somebody sets the clock back.
    for _ in 0..50 {
        if coarse_now() > start {
            break;
        }
        thread::sleep(Duration::from_millis(1));
    }
}
