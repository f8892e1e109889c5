//! The file system under a path: what it is, whether it is the one seen before, and what to do when it is full.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use fs_err as fs;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, statfs};
use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize};

use super::failed;
use crate::limit::show_size;
use crate::store::{Error, Result, Store};

/// The file `reserve` takes this many bytes. Removing it lets `gc` write to the index on a full disk.
const RESERVE: u64 = 1 << 20;

struct Mount {
    point: BString,
    kind: BString,
    source: BString,
}

impl Mount {
    /// `path` holds no symlink, and need not exist.
    fn of(path: &Path) -> io::Result<Self> {
        let table = fs::read("/proc/self/mountinfo")?;
        let mounts = table.lines().filter_map(|line| {
            let point = unescape(line.split_str(" ").nth(4)?);
            let mut tail = line.split_once_str(" - ")?.1.split_str(" ").map(unescape);
            Some(Self { point, kind: tail.next()?, source: tail.next()? })
        });
        let above = mounts.filter(|mount| path.starts_with(mount.point.to_path_lossy()));
        // The root of a `chroot` is in no table.
        let root = || Self { point: "/".into(), kind: "unknown".into(), source: "/".into() };
        Ok(above.max_by_key(|mount| mount.point.len()).unwrap_or_else(root))
    }
}

fn unescape(field: &[u8]) -> BString {
    field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\").into()
}

/// The identity of the mount above a path. Where two processes agree on it, the path means the same to both. A process
/// in a container seldom agrees with one outside it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    point: BString,
    file_system: u64,
    inode: u64,
    born: Option<u128>,
    /// This is set for a file system in memory, which ends with the boot.
    boot: Option<String>,
}

impl View {
    pub fn of(path: &Path, boot: &str) -> io::Result<Self> {
        let Mount { point, kind, .. } = Mount::of(path)?;
        let top = point.to_path_lossy().into_owned();
        let metadata = fs::metadata(&top)?;
        let born = metadata.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Ok(Self {
            point,
            file_system: statvfs(&top).map_err(failed("examine", &top))?.filesystem_id(),
            inode: metadata.ino(),
            born: born.map(|since| since.as_nanos()),
            boot: (kind == "tmpfs").then(|| boot.into()),
        })
    }

    pub fn ended_before(&self, boot: &str) -> bool {
        self.boot.as_ref().is_some_and(|own| own != boot)
    }
}

/// SQLite's write-ahead log needs memory shared between all its users, which no network file system gives.
pub fn refuse_network(dir: &Path) -> Result<()> {
    let networked = [
        (NFS_SUPER_MAGIC, "NFS"),
        (FsType(0xff53_4d42), "SMB"),
        (FsType(0xfe53_4d42), "SMB"),
        (FsType(0x0bd0_0bd0), "Lustre"),
        (FsType(0x4750_4653), "GPFS"),
        (FsType(0x00c3_6400), "CephFS"),
        (FsType(0x1983_0326), "BeeGFS"),
    ];
    let found = statfs(dir).map_err(failed("examine", dir))?.filesystem_type();
    match networked.into_iter().find(|(magic, _)| *magic == found) {
        Some((_, kind)) => Err(Error::Networked { dir: dir.into(), kind }),
        None => Ok(()),
    }
}

/// The space that this user may still fill.
struct FreeSpace {
    bytes: u64,
    /// `None` where the file system makes inodes as it needs them.
    inodes: Option<u64>,
}

impl FreeSpace {
    fn at(path: &Path) -> io::Result<Self> {
        let disk = statvfs(path).map_err(failed("examine", path))?;
        let bytes = disk.blocks_available().saturating_mul(disk.fragment_size());
        Ok(Self { bytes, inodes: (disk.files() > 0).then(|| disk.files_available()) })
    }

    fn is_full(&self) -> bool {
        self.bytes < RESERVE || self.inodes.is_some_and(|free| free < 4)
    }
}

/// A hint that names the store's file system, if a full disk may be behind an error with this text.
///
/// An error from a build, `git` or SQLite is known only by its text. The free space does not show that the disk was
/// full, since the partial data has been freed by now.
pub fn full_disk_hint(store: &Path, error: &str) -> Option<String> {
    let store: PathBuf = store.ancestors().find_map(|dir| dir.canonicalize().ok())?;
    let space = FreeSpace::at(&store).ok()?;
    let signs = ["No space left on device", "Disk quota exceeded", "database or disk is full"];
    if !(signs.iter().any(|sign| error.contains(sign)) || (space.is_full() && error.contains("the store's index"))) {
        return None;
    }
    let Mount { point, kind, source } = Mount::of(&store).ok()?;
    let inodes = space.inodes.map(|free| format!(" and {free} inodes")).unwrap_or_default();
    Some(format!(
        "the store is on `{source}` ({kind}, mounted at `{point}`), which has {}{inodes} free; \
         `drv gc` makes room there, and `--store` chooses another disk",
        show_size(space.bytes)
    ))
}

/// On a full disk, frees the room that opening and changing the index takes.
pub fn release_reserve(store: &Path) {
    if store.join("format").exists() && FreeSpace::at(store).is_ok_and(|space| space.is_full()) {
        _ = fs::remove_file(store.join("reserve"));
    }
}

/// Makes the file `reserve`. If there is no room for it, a later run tries again.
pub fn restore_reserve(store: &Path) {
    let path = store.join("reserve");
    if path.metadata().is_ok_and(|found| found.len() == RESERVE)
        || !FreeSpace::at(store).is_ok_and(|space| !space.is_full())
    {
        return;
    }
    if let Ok(file) = fs::File::create(path) {
        _ = fallocate(&file, FallocateFlags::empty(), 0, RESERVE as i64);
    }
}

impl Store {
    /// The bytes that this user may still write to the store's disk.
    pub fn free_space(&self) -> Result<u64> {
        Ok(FreeSpace::at(&self.dir)?.bytes)
    }
}
