//! The one pool of job slots, and the GNU make jobservers through which builds borrow from it.
//!
//! With one pipe for all builds, nobody could tell how many tokens a killed one took with it. So each has a FIFO of its
//! own and an account of what it was lent. A FIFO does not show whether anyone waits on it, so the free slots are
//! offered to each build in turn, and taken back when they lie unused.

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

/// How long an offer stands while other builds wait for theirs.
pub const TURN: Duration = Duration::from_millis(4);

#[derive(Clone)]
pub struct Slots {
    pool: Arc<Mutex<Pool>>,
}

struct Pool {
    free: usize,
    /// The next to get an offer comes first.
    accounts: VecDeque<Account>,
    offered: Instant,
}

struct Account {
    fifo: File,
    /// In use by the build, or lying in its FIFO.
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

    /// This can rise at any time while a jobserver build runs.
    pub fn free(&self) -> usize {
        let mut pool = self.pool.lock();
        pool.collect_unused();
        pool.free
    }

    /// All of them, or none.
    pub fn try_take(&self, count: usize) -> Option<Held> {
        let mut pool = self.pool.lock();
        pool.collect_unused();
        pool.free = pool.free.checked_sub(count)?;
        Some(Held { slots: self.clone(), count })
    }

    /// Makes a jobserver at `fifo`.
    pub(super) fn lend<'a>(&'a self, fifo: &Path) -> io::Result<Loan<'a>> {
        mkfifo(fifo, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let file = File::options().read(true).write(true).custom_flags(O_NONBLOCK).open(fifo)?;
        self.pool.lock().accounts.push_front(Account { fifo: file, lent: 0 });
        Ok(Loan { slots: self, fifo: fifo.into() })
    }
}

/// Slots that go back to the pool when this is dropped.
pub struct Held {
    slots: Slots,
    count: usize,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.slots.pool.lock().free += self.count;
    }
}

/// A build's jobserver. Dropping it brings back all that the build borrowed, however it ended.
pub struct Loan<'a> {
    slots: &'a Slots,
    fifo: Box<Path>,
}

impl Loan<'_> {
    /// Offers the free slots to the next build, if the last has had its turn. To be called every `TURN`.
    pub fn rotate(&self) {
        let pool = &mut *self.slots.pool.lock();
        if pool.offered.elapsed() < TURN {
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

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut pool = self.slots.pool.lock();
        let position = pool.accounts.iter().position(|account| account.fifo.path() == &*self.fifo);
        pool.free += position.and_then(|position| pool.accounts.remove(position)).map_or(0, |account| account.lent);
    }
}

#[cfg(test)]
mod tests {
    use std::thread::sleep;

    use super::*;

    /// Lets the offer go round, while the build behind `fifo` takes all that it can.
    fn borrow(loan: &Loan, fifo: &Path) -> usize {
        let mut fifo = File::options().read(true).custom_flags(O_NONBLOCK).open(fifo).unwrap();
        let turn = |_| {
            sleep(TURN);
            loan.rotate();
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
        let (dir, slots) = (tempfile::tempdir().unwrap(), Slots::new(6));
        let [a, b] = ["a", "b"].map(|name| dir.path().join(name));
        let (_held, first, second) = (slots.try_take(2), slots.lend(&a).unwrap(), slots.lend(&b).unwrap());
        assert_eq!((borrow(&first, &a), borrow(&second, &b), slots.free()), (4, 0, 0));
        drop(first);
        assert_eq!(borrow(&second, &b), 4);
        fs_err::write(&b, "more than was lent").unwrap();
        assert_eq!(slots.free(), 4);
    }
}
