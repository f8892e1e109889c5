//! The store: objects, records and roots in one directory, which processes share through file locks.
//!
//! | in the directory | what |
//! | --- | --- |
//! | `format` | the version of all this, read before anything else is touched |
//! | `index.sqlite` | what is present; all of it can be rebuilt from the files |
//! | `objects/HASH-NAME` | the store paths |
//! | `listings/HASH` | the references and listing of each object but the tiny ones |
//! | `records/KEY-HASH` | each record |
//! | `files/` | a hard link to each distinct file, through which new objects share it |
//! | `attachments/` | what other layers remember about an object; it goes when the object does |
//! | `roots/` | result links and keeps |
//! | `logs/`, `history/` | build logs, and past runs of each project |
//! | `downloads/`, `scans/` | the fetchers' work, and stat caches |
//! | `failed/`, `damaged/` | kept failures, and objects that were set aside |
//! | `runs/` | each running process's lease and scratch |
//! | `locks`, `reserve`, `size` | every lock; room for `gc` on a full disk; the size when it was last measured |

mod disk;
mod error;
mod gc;
pub mod history;
mod index;
mod lock;
mod objects;
mod process_lease;
mod record;
mod roots;
mod scan;
mod verify;

pub use disk::folder::remove_tree;
pub use disk::if_present;
pub use disk::mount::{full_disk_hint, release_reserve};
pub use error::{Error, Result};
pub use gc::{Collected, Garbage, GarbageKind, Policy};
pub use lock::Lock;
pub use objects::contents::Contents;
pub use objects::staging::{Staged, Staging};
pub use objects::{Object, label, split_store_path};
pub use process_lease::Scratch;
pub use record::{Cost, Record, Signature};
pub use roots::{Root, RootKind};
pub use scan::exactly;
pub use verify::Findings;
pub use verify::check::Flaw;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use fs_err as fs;
use parking_lot::Mutex;

use crate::tree::Hash;
use disk::{folder, mount};
use index::Index;
use lock::Fixed;
use verify::reindex;

/// Raised with every migration and every change of layout.
const FORMAT: u32 = 1;
const DIRECTORIES: [&str; 12] = [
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
    "damaged",
    "runs",
];

pub struct Store {
    dir: PathBuf,
    boot: String,
    index: Index,
    /// Begun on first need, so that a command which only reads or collects writes nothing.
    run: Mutex<Option<process_lease::ProcessLease>>,
    /// The objects that this process has leased and found whole. They cannot go away while it lives.
    in_use: Mutex<HashMap<Hash, Object>>,
    _presence: Lock,
}

impl Store {
    /// Opens the store at `dir`, making it if there is none.
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = prepare(dir)?;
        let _presence = Lock::shared(&dir, Fixed::Presence)?;
        let index = Index::open(&dir, || reindex::survivors(&dir))?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into();
        Ok(Self { dir, boot, index, run: Mutex::default(), in_use: Mutex::default(), _presence })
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
}

impl Drop for Store {
    fn drop(&mut self) {
        // Losing this only makes the objects look older to `gc`.
        _ = self.index.touch(self.in_use.get_mut().keys());
        _ = self.index.shorten_log();
    }
}

/// Checks that `dir` may be used as a store, makes what it lacks, and returns its real path.
fn prepare(dir: &Path) -> Result<PathBuf> {
    fs::create_dir_all(dir)?;
    let dir = fs::canonicalize(dir)?;
    mount::refuse_network(&dir)?;
    let present = folder::paths_in(&dir)?;
    let has = |name| present.iter().any(|path| path.ends_with(name));
    let text = disk::if_present(fs::read(dir.join("format")))?;
    let format = text.as_deref().and_then(|text| str::from_utf8(text).ok()?.trim().parse::<u32>().ok());
    match format {
        Some(found) if found > FORMAT => return Err(Error::Newer { dir, found, known: FORMAT }),
        Some(_) => {}
        None => {
            // `gc` must never meet a user's own `logs` or `downloads`. A store in the making is known by its `format`,
            // which comes first, and one that lost that file by its listings.
            let is_new =
                present.iter().all(|path| path.ends_with("lost+found")) || text.is_some_and(|text| text.is_empty());
            if !(is_new || (has("listings") && has("objects") && has("locks"))) {
                return Err(Error::Foreign(dir));
            }
            fs::write(dir.join("format"), format!("{FORMAT}\n"))?;
        }
    }
    for name in DIRECTORIES.into_iter().filter(|name| !has(name)) {
        fs::create_dir_all(dir.join(name))?;
    }
    Ok(dir)
}
