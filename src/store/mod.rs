//! The store: objects, records and roots in one directory, which processes share through file locks.
//!
//! | in the directory | what |
//! | --- | --- |
//! | `format` | the version of all this, read before anything else is touched |
//! | `index.sqlite` | what is present; all of it can be rebuilt from the files |
//! | `objects/HASH-NAME` | the store paths |
//! | `listings/HASH` | each object's references and listing |
//! | `records/KEY-HASH` | each record |
//! | `files/` | a hard link to each distinct file, through which new objects share it |
//! | `attachments/` | what other layers remember about an object; it goes when the object does |
//! | `roots/`, `logs/`, `downloads/`, `scans/`, `failed/` | roots, build logs, the fetchers' work, stat caches, kept failures |
//! | `runs/` | each running process's lease and scratch |

mod check;
mod contents;
mod disk;
mod error;
mod gc;
pub mod history;
mod index;
mod lay_out;
mod lock;
mod object;
mod pool;
mod record;
mod roots;
mod run;
mod scan;
mod staging;
mod verify;

pub use contents::Contents;
pub use disk::remove_tree;
pub use error::{Error, Result};
pub use lock::Lock;
pub use object::{Object, label};
pub use record::{Cost, Record, Signature};
pub use run::Scratch;
pub use scan::exactly;
pub use staging::{Staged, Staging};

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fs_err as fs;
use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, statfs};
use parking_lot::Mutex;

use crate::tree::Hash;
use index::Index;

const FORMAT: u32 = 1;
const DIRECTORIES: [&str; 11] = [
    "objects",
    "listings",
    "records",
    "files",
    "attachments",
    "roots",
    "logs",
    "downloads",
    "scans",
    "failed",
    "runs",
];

pub struct Store {
    dir: PathBuf,
    boot: String,
    index: Index,
    /// Begun on first need, so that a command which only reads or collects writes nothing.
    run: Mutex<Option<run::Run>>,
    /// The objects that this process has leased and found whole. They cannot go away while it lives.
    in_use: Mutex<HashMap<Hash, Object>>,
}

impl Store {
    /// Opens the store at `dir`, making it if there is none.
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = Self::prepare(dir)?;
        let index = Index::open(&dir)?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into();
        Ok(Self { dir, boot, index, run: Mutex::default(), in_use: Mutex::default() })
    }

    fn prepare(dir: &Path) -> Result<PathBuf> {
        fs::create_dir_all(dir)?;
        let dir = fs::canonicalize(dir)?;
        refuse_network(&dir)?;
        let format = match fs::read_to_string(dir.join("format")) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            text => text?.trim().parse::<u32>().ok(),
        };
        match format {
            Some(found) if found > FORMAT => return Err(Error::Newer { dir, found, known: FORMAT }),
            Some(_) => {}
            None => {
                for name in DIRECTORIES {
                    fs::create_dir_all(dir.join(name))?;
                }
                fs::write(dir.join("format"), format!("{FORMAT}\n"))?;
            }
        }
        Ok(dir)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn downloads_dir(&self) -> PathBuf {
        self.dir.join("downloads")
    }

    /// Where the log of the build with this record key lies.
    pub fn log_path(&self, key: &Hash) -> PathBuf {
        self.dir.join("logs").join(key.short())
    }

    /// Where the scratch directory of a derivation's failed build is kept, when that is asked for.
    pub fn failed_path(&self, name: &str) -> PathBuf {
        self.dir.join("failed").join(label(name))
    }

    /// The bytes that this user may still write to the store's disk.
    pub fn free_space(&self) -> Result<u64> {
        let disk = statfs(&self.dir).map_err(disk::failed("examine", &self.dir))?;
        Ok(disk.blocks_available().saturating_mul(disk.block_size() as u64))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Losing this only makes the objects look older to `gc`.
        _ = self.index.touch(self.in_use.get_mut().keys());
    }
}

/// SQLite's write-ahead log needs memory shared between all its users, which no network file system gives.
fn refuse_network(dir: &Path) -> Result<()> {
    let networked = [
        (NFS_SUPER_MAGIC, "NFS"),
        (FsType(0xff53_4d42), "SMB"),
        (FsType(0xfe53_4d42), "SMB"),
        (FsType(0x0bd0_0bd0), "Lustre"),
        (FsType(0x4750_4653), "GPFS"),
        (FsType(0x00c3_6400), "CephFS"),
        (FsType(0x1983_0326), "BeeGFS"),
    ];
    let found = statfs(dir).map_err(disk::failed("examine", dir))?.filesystem_type();
    match networked.into_iter().find(|(magic, _)| *magic == found) {
        Some((_, kind)) => Err(Error::Networked { dir: dir.into(), kind }),
        None => Ok(()),
    }
}
