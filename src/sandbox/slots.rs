//! The one pool of job slots, and the GNU make jobservers through which builds borrow from it.
//!
//! If all builds shared one pipe, drv could not tell how many tokens a killed build held. So each build has its own
//! FIFO, and drv counts the tokens that it lent. A FIFO does not show whether a process waits on it, so drv offers the
//! free slots to each build in turn, and takes back the tokens that stay unused.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fs_err::File;
use fs_err::os::unix::fs::OpenOptionsExt;
use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use parking_lot::Mutex;

/// The free slots stay on offer to one build for this long before the next build gets them.
pub const OFFER_INTERVAL: Duration = Duration::from_millis(4);

#[derive(Clone)]
pub struct Slots {
    pool: Arc<Mutex<Pool>>,
}

struct Pool {
    free: usize,
    /// The build that gets the next offer comes first.
    accounts: VecDeque<Account>,
    offered: Instant,
}

struct Account {
    fifo: File,
    /// This many tokens are in use by the build, or waiting in its FIFO.
    lent: usize,
}

impl Pool {
    fn collect_unused(&mut self) {
        for account in self.accounts.iter_mut().filter(|account| account.lent > 0) {
            // Reading no more than was lent means that a build cannot enlarge the pool.
            let returned = account.fifo.read(&mut vec![0; account.lent]).unwrap_or(0);
            account.lent -= returned;
            self.free += returned;
        }
    }
}

impl Slots {
    pub fn new(total: usize) -> Self {
        let pool = Pool { free: total, accounts: VecDeque::new(), offered: Instant::now() };
        Self { pool: Arc::new(Mutex::new(pool)) }
    }

    /// Counts the free slots, after withdrawing idle tokens. The count can rise at any time while a jobserver build
    /// runs.
    pub fn free(&self) -> usize {
        let mut pool = self.pool.lock();
        pool.collect_unused();
        pool.free
    }

    /// Takes `count` slots, or none if fewer are free.
    pub fn try_take(&self, count: usize) -> Option<Held> {
        let mut pool = self.pool.lock();
        pool.collect_unused();
        pool.free = pool.free.checked_sub(count)?;
        Some(Held { slots: self.clone(), count })
    }

    /// Makes a jobserver at `fifo`.
    pub(super) fn start_jobserver<'a>(&'a self, fifo: &Path) -> io::Result<BuildJobserver<'a>> {
        mkfifo(fifo, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let file = File::options().read(true).write(true).custom_flags(O_NONBLOCK).open(fifo)?;
        self.pool.lock().accounts.push_front(Account { fifo: file, lent: 0 });
        Ok(BuildJobserver { slots: self, fifo: fifo.into() })
    }
}

/// These slots go back to the pool when this value is dropped.
pub struct Held {
    slots: Slots,
    count: usize,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.slots.pool.lock().free += self.count;
    }
}

/// This is one build's jobserver. Dropping it returns all the build's tokens to the pool, however the build ended.
pub struct BuildJobserver<'a> {
    slots: &'a Slots,
    fifo: Box<Path>,
}

impl BuildJobserver<'_> {
    /// Offers the free slots to the next build, once the last offer has expired. Call this every `OFFER_INTERVAL`.
    pub fn offer_free_slots(&self) {
        let pool = &mut *self.slots.pool.lock();
        if pool.offered.elapsed() < OFFER_INTERVAL {
            return;
        }
        pool.offered = Instant::now();
        if pool.accounts.len() > 1 {
            pool.collect_unused();
        }
        if pool.free > 0
            && let Some(mut account) = pool.accounts.pop_front()
        {
            let lent = account.fifo.write(&vec![b'+'; pool.free]).unwrap_or(0);
            account.lent += lent;
            pool.free -= lent;
            pool.accounts.push_back(account);
        }
    }
}

impl Drop for BuildJobserver<'_> {
    fn drop(&mut self) {
        let mut pool = self.slots.pool.lock();
        let position = pool.accounts.iter().position(|account| account.fifo.path() == &*self.fifo);
        if let Some(account) = position.and_then(|position| pool.accounts.remove(position)) {
            pool.free += account.lent;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread::sleep;

    use super::*;

    /// Makes several offers, and counts the tokens that the build behind `fifo` can take.
    fn borrow(jobserver: &BuildJobserver, fifo: &Path) -> usize {
        let mut fifo = File::options().read(true).custom_flags(O_NONBLOCK).open(fifo).unwrap();
        let turn = |_| {
            sleep(OFFER_INTERVAL);
            jobserver.offer_free_slots();
            fifo.read(&mut [0; 16]).unwrap_or(0)
        };
        (0..4).map(turn).sum()
    }

    #[test]
    fn slots_are_taken_all_or_none_and_come_back() {
        let slots = Slots::new(4);
        let held = slots.try_take(3).unwrap();
        assert!(slots.try_take(2).is_none());
        assert_eq!(slots.free(), 1);
        drop(held);
        assert_eq!(slots.free(), 4);
    }

    #[test]
    fn what_a_killed_build_borrowed_comes_back_while_another_runs() {
        let dir = tempfile::tempdir().unwrap();
        let slots = Slots::new(6);
        let [a, b] = ["a", "b"].map(|name| dir.path().join(name));
        let _held = slots.try_take(2);
        let first = slots.start_jobserver(&a).unwrap();
        let second = slots.start_jobserver(&b).unwrap();
        assert_eq!((borrow(&first, &a), borrow(&second, &b), slots.free()), (4, 0, 0));
        drop(first);
        assert_eq!(borrow(&second, &b), 4);
        fs_err::write(&b, "more than was lent").unwrap();
        assert_eq!(slots.free(), 4);
    }
}
