//! Locks on hashes, shared by all threads and processes of a store.
//!
//! Each is one byte of a single empty file, so none needs cleaning up. They are open file description locks: unlike
//! POSIX record locks they exclude the threads of one process from each other, and they end with their holder.

use std::io;
use std::path::Path;

use fs_err as fs;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::{Result, Store, disk};
use crate::tree::Hash;
use crate::watch::{TICK, Watch};

/// The bytes that stand for no hash.
#[derive(Clone, Copy)]
pub(super) enum Fixed {
    /// Shared while a lease is added; exclusive while objects are chosen and unregistered.
    Collection,
    /// Held while the index is made or migrated.
    Schema,
}

pub struct Lock(fs::File);

impl Lock {
    pub(super) fn open(store: &Path) -> io::Result<Self> {
        fs::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(store.join("locks")).map(Self)
    }

    /// False if it is taken and `wait` is not set.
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

    pub(super) fn exclusive(store: &Path, which: Fixed) -> io::Result<Self> {
        let lock = Self::open(store)?;
        lock.set(which as i64, libc::F_WRLCK, true)?;
        Ok(lock)
    }

    pub(super) fn while_shared<T>(&self, which: Fixed, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.set(which as i64, libc::F_RDLCK, true)?;
        let result = work();
        self.set(which as i64, libc::F_UNLCK, true)?;
        result
    }
}

fn byte_of(hash: &Hash) -> i64 {
    let leading = hash.0[..7].iter().fold(0, |sum, &byte| sum << 8 | i64::from(byte));
    leading | 1 << 56
}

impl Store {
    /// Waits until nobody else is running the derivation with this record key.
    pub fn lock_key(&self, key: &Hash, watch: &Watch) -> Result<Lock> {
        let lock = Lock::open(&self.dir)?;
        while !lock.set(byte_of(key), libc::F_WRLCK, false)? {
            watch.say("waiting for another run of the same derivation");
            watch.sleep(TICK)?;
        }
        Ok(lock)
    }

    /// Held briefly, while an object or a record is added, checked or set aside.
    pub(super) fn lock_entry(&self, hash: &Hash) -> Result<Lock> {
        let lock = Lock::open(&self.dir)?;
        lock.set(byte_of(hash), libc::F_WRLCK, true)?;
        Ok(lock)
    }
}
