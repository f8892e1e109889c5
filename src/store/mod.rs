//! The store: objects, records and roots in one directory, which processes share through file locks.
//!
//! | in the directory | what |
//! | --- | --- |
//! | `format` | the version of this layout, which is read before anything else is touched |
//! | `index.sqlite` | what is present; it can be rebuilt from the files |
//! | `objects/HASH-NAME` | the store paths |
//! | `listings/HASH` | the references and listing of each object but the tiny ones |
//! | `records/KEY-HASH` | each record |
//! | `inputs`, `borrowed/` | the objects that each record was made from, and the bundles of commands that it used |
//! | `files/` | a hard link to each distinct file, through which new objects share it |
//! | `attachments/` | hints about an object, which are removed with it |
//! | `commands/`, `commands-size` | the entries of the command cache, and their running total |
//! | `roots/` | result links and keeps |
//! | `logs/`, `history/`, `bisections/` | build logs, past runs of each project, and the verdicts of `drv bisect` |
//! | `downloads/`, `scans/` | the fetchers' working files; stat caches and memos |
//! | `failed/`, `damaged/` | the directories of failed builds, and objects that were set aside |
//! | `taints/` | each finding of damage, by which what was built from the damaged object is known |
//! | `runs/` | each running process's lease and scratch |
//! | `locks`, `reserve`, `size` | every lock; room for `gc` on a full disk; the size when it was last measured |

mod commands;
mod disk;
mod error;
mod failed;
mod format;
mod gc;
pub mod history;
mod index;
mod lock;
mod memo;
mod objects;
mod process_lease;
mod provenance;
mod record;
mod roots;
mod scan;
mod verify;

pub use commands::CommandEntry;
pub use disk::folder::remove_tree;
pub use disk::if_present;
pub use disk::mount::{full_disk_hint, release_reserve};
pub use disk::owner::ownership_hint;
pub use disk::xattr::remove_xattrs;
pub use error::{Error, Result};
pub use failed::FailedBuild;
pub use format::refuse_inside_store;
pub use gc::{Collected, Garbage, GarbageKind, Policy};
pub use lock::Lock;
pub use objects::contents::Contents;
pub use objects::staging::{Staged, Staging};
pub use objects::{Object, label, split_store_path};
pub use process_lease::Scratch;
pub use provenance::{Inputs, RecordId};
pub use record::{Cost, Record, Signature};
pub use roots::{Root, RootKind};
pub use scan::exactly;
pub use verify::{Findings, Flaw};

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use fs_err as fs;
use parking_lot::Mutex;

use crate::tree::Hash;
use crate::watch::Watch;
use index::Index;
use lock::Fixed;
use process_lease::ProcessLease;
use verify::reindex;
use verify::taint::Taints;

pub struct Store {
    dir: PathBuf,
    /// The kernel's id for this boot.
    boot: String,
    index: Index,
    /// The lease is taken on first need, so that a command which only reads or collects writes nothing.
    process_lease: Mutex<Option<ProcessLease>>,
    /// The objects that this process has leased and found intact. They cannot be collected while it lives.
    in_use: Mutex<HashMap<Hash, Object>>,
    /// All of the closure of each of these objects is in use, so a long chain of references is walked only once.
    whole_closures: Mutex<HashSet<Hash>>,
    /// This process has added this much to the command cache since it last trimmed it.
    added_command_bytes: AtomicU64,
    /// When this process last checked or wrote each object.
    checked: Mutex<HashMap<Hash, Instant>>,
    taints: Taints,
    /// This gets the warnings of the calls that take no watch, and can interrupt them.
    watch: Watch,
    _open_lock: Lock,
}

impl Store {
    /// Opens the store at `dir`, making it if there is none.
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = format::prepare(dir)?;
        let _open_lock = Lock::shared(&dir, Fixed::Open)?;
        let index = Index::open(&dir, || reindex::rows_from_files(&dir))?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into();
        Ok(Self {
            dir,
            boot,
            index,
            process_lease: Mutex::default(),
            in_use: Mutex::default(),
            whole_closures: Mutex::default(),
            added_command_bytes: AtomicU64::new(0),
            checked: Mutex::default(),
            taints: Taints::default(),
            watch: Watch::default(),
            _open_lock,
        })
    }

    /// Any use of an object may find damage. With this, the user hears of it.
    pub fn watched_by(mut self, watch: &Watch) -> Self {
        self.watch = watch.child();
        self
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn downloads_dir(&self) -> PathBuf {
        self.dir.join("downloads")
    }

    /// The path of the log of this search of `drv bisect`.
    pub fn bisection_path(&self, search: &Hash) -> Result<PathBuf> {
        fs::create_dir_all(self.dir.join("bisections"))?;
        Ok(self.dir.join("bisections").join(search.short()))
    }

    /// The path of the log of the build with this record key.
    pub fn log_path(&self, key: &Hash) -> PathBuf {
        self.dir.join("logs").join(key.short())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // If this write fails, the objects only look older to `gc`.
        _ = self.index.touch(self.in_use.get_mut().keys());
        _ = self.index.shorten_log();
    }
}
