//! Locks on hashes, shared by all threads and processes of a store.
//!
//! Each lock is one byte of a single empty file, so none needs cleaning up. They are open file description locks: unlike
//! POSIX record locks they exclude the threads of one process from each other, and they end with their holder.

use std::io;
use std::path::Path;

use fs_err as fs;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::{Result, Store, disk};
use crate::tree::{Hash, Short};
use crate::watch::{TICK, Watch};

/// The locks that belong to no hash. Each variant's number is its byte, so the order must not change.
#[derive(Clone, Copy)]
pub(super) enum Fixed {
    /// This is shared while a lease or a root is added, and exclusive while objects are unregistered.
    Collection,
    /// This is held while the index is opened, which may make, migrate or rebuild it.
    Schema,
    /// This is shared by all who have the index open, and exclusive while a broken index is removed.
    Open,
    /// This is held by the one `gc` that runs.
    Collector,
}

pub struct Lock(fs::File);

impl Lock {
    pub(super) fn open(store: &Path) -> io::Result<Self> {
        fs::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(store.join("locks")).map(Self)
    }

    /// Returns false if another holds the lock and `wait` is not set.
    fn set(&self, byte: i64, kind: i32, wait: bool) -> io::Result<bool> {
        let range = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: byte, l_len: 1, l_pid: 0 };
        loop {
            match fcntl(&self.0, if wait { FcntlArg::F_OFD_SETLKW(&range) } else { FcntlArg::F_OFD_SETLK(&range) }) {
                Ok(_) => return Ok(true),
                Err(Errno::EAGAIN | Errno::EACCES) => return Ok(false),
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(disk::failed("lock", self.0.path())(errno)),
            }
        }
    }

    fn take(store: &Path, byte: i64, kind: i32) -> io::Result<Self> {
        let lock = Self::open(store)?;
        lock.set(byte, kind, true)?;
        Ok(lock)
    }

    fn try_take(store: &Path, byte: i64) -> io::Result<Option<Self>> {
        let lock = Self::open(store)?;
        Ok(lock.set(byte, libc::F_WRLCK, false)?.then_some(lock))
    }

    /// Waits for a lock that may be held for long. It says why it waits, and can be interrupted.
    fn wait_for(store: &Path, byte: i64, why: &str, watch: &Watch) -> Result<Self> {
        let lock = Self::open(store)?;
        while !lock.set(byte, libc::F_WRLCK, false)? {
            watch.say(why);
            watch.sleep(TICK)?;
        }
        Ok(lock)
    }

    pub(super) fn exclusive(store: &Path, which: Fixed) -> io::Result<Self> {
        Self::take(store, which as i64, libc::F_WRLCK)
    }

    pub(super) fn try_exclusive(store: &Path, which: Fixed) -> io::Result<Option<Self>> {
        Self::try_take(store, which as i64)
    }

    pub(super) fn shared(store: &Path, which: Fixed) -> io::Result<Self> {
        Self::take(store, which as i64, libc::F_RDLCK)
    }

    pub(super) fn while_shared<T>(&self, which: Fixed, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.set(which as i64, libc::F_RDLCK, true)?;
        let result = work();
        self.set(which as i64, libc::F_UNLCK, true)?;
        result
    }
}

/// Keys and entries have separate ranges, because a pull locks an object's hash as its key and then commits that object.
const KEYS: i64 = 1 << 56;
const ENTRIES: i64 = 1 << 57;

fn byte_of(range: i64, hash: &[u8]) -> i64 {
    let leading = hash.iter().take(7).fold(0, |sum, &byte| sum << 8 | i64::from(byte));
    range | leading
}

impl Store {
    /// Waits until nobody else is running the derivation with this record key.
    pub fn lock_key(&self, key: &Hash, watch: &Watch) -> Result<Lock> {
        Lock::wait_for(&self.dir, byte_of(KEYS, &key.0), "waiting for another run of the same derivation", watch)
    }

    /// Like [`Self::lock_key`], but returns `None` at once if the derivation is running.
    pub fn try_lock_key(&self, key: &Hash) -> Result<Option<Lock>> {
        self.try_lock_short_key(&key.leading())
    }

    pub(super) fn try_lock_short_key(&self, key: &Short) -> Result<Option<Lock>> {
        Ok(Lock::try_take(&self.dir, byte_of(KEYS, &key.0))?)
    }

    pub(super) fn lock_collector(&self, watch: &Watch) -> Result<Lock> {
        Lock::wait_for(&self.dir, Fixed::Collector as i64, "waiting for another collection", watch)
    }

    /// This lock is held while an object or a record is added, checked or removed.
    pub(super) fn lock_entry(&self, hash: &Hash) -> Result<Lock> {
        self.lock_short(&hash.leading())
    }

    pub(super) fn lock_short(&self, hash: &Short) -> Result<Lock> {
        Ok(Lock::take(&self.dir, byte_of(ENTRIES, &hash.0), libc::F_WRLCK)?)
    }
}
