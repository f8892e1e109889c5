//! A sandbox's files as its commands see them, reached from outside.
//!
//! Every path here is absolute and has no symlink. It is opened below the sandbox's own root, with the kernel told to
//! refuse symlinks. So a build cannot lead drv out of the sandbox, and what is read-only inside is read-only here.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::{BString, ByteSlice};
use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use nix::libc;
use nix::sys::stat::{Mode, fstat};
use parking_lot::RwLock;

use super::clock;
use super::entry::{Details, Facts, Kind};
use crate::sandbox::{self, Spec};
use crate::store::{self, Store};
use crate::tree::{EPOCH, Hash, Node, TreePath};

const STORED_TIME: i64 = EPOCH as i64 * clock::SECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    /// The key fixes these files, so they are not observed.
    Toolchain,
    /// These files are observed, and cannot change during a build.
    ReadOnly,
    Writable,
}

/// A status is what `lstat` and `readlink` say. Times are in nanoseconds.
#[derive(Clone, PartialEq)]
pub struct Status {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub has_hard_links: bool,
    pub modified: i64,
    changed: i64,
}

impl Status {
    const ABSENT: Self =
        Self { kind: Kind::Absent, mode: 0, size: 0, inode: 0, has_hard_links: false, modified: 0, changed: 0 };

    pub fn exists(&self) -> bool {
        self.kind != Kind::Absent
    }

    /// Tells whether a file of the store still has the time that it was stored with.
    pub fn has_stored_time(&self) -> bool {
        self.modified == STORED_TIME
    }
}

/// A listing maps each name in a directory to its `d_type`.
pub type Listing = BTreeMap<BString, u8>;

pub fn hash_listing(listing: &Listing) -> Hash {
    Hash::tagged("drv command listing 1", listing)
}

pub fn entry_type(kind: &Kind) -> u8 {
    match kind {
        Kind::File => libc::DT_REG,
        Kind::Directory => libc::DT_DIR,
        Kind::Symlink(_) => libc::DT_LNK,
        Kind::Absent | Kind::Device | Kind::Channel => libc::DT_UNKNOWN,
    }
}

/// Returns what follows `directory` in `path`, if `path` is that directory or lies in it.
pub fn below<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(directory)? {
        [] => Some(&[]),
        [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

pub fn join(directory: &[u8], name: &[u8]) -> BString {
    [directory.strip_suffix(b"/").unwrap_or(directory), b"/", name].concat().into()
}

/// Splits a path into its directory and its last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.rsplit_once_str("/") {
        Some((b"", name)) => (b"/", name),
        Some(parts) => parts,
        None => (b"/", path),
    }
}

/// An object of the store that is mounted read-only. Its listing holds the hash of every file.
struct StoredTree {
    place: BString,
    object: PathBuf,
    listing: OnceLock<Option<Node>>,
}

pub struct View<'a> {
    root: OwnedFd,
    store: &'a Store,
    trees: Vec<StoredTree>,
    /// The first of these places that holds a path gives its area.
    areas: Vec<(BString, Area)>,
    other_area: Area,
    /// No file has a time from the clock that is earlier than this.
    build_started: i64,
    read_only_statuses: RwLock<HashMap<BString, Status>>,
    hashes: RwLock<HashMap<BString, (Status, Hash)>>,
}

impl<'a> View<'a> {
    pub fn new(root: OwnedFd, store: &'a Store, spec: &Spec, build_started: i64) -> io::Result<Self> {
        let tree = |place: &[u8], object: &Path| StoredTree {
            place: place.into(),
            object: object.into(),
            listing: OnceLock::new(),
        };
        let inputs = spec.inputs.iter().filter(|input| !input.writable);
        let mut trees: Vec<_> = inputs.map(|input| tree(input.inside().as_bytes(), &input.path)).collect();
        let mut areas: Vec<_> = trees.iter().map(|tree| (tree.place.clone(), Area::ReadOnly)).collect();
        areas.extend(spec.writable_places().into_iter().map(|place| (place.into(), Area::Writable)));
        areas.extend(["/in", sandbox::SCRIPT].map(|place| (place.into(), Area::ReadOnly)));
        areas.extend(["/dev", "/drv"].map(|place| (place.into(), Area::Toolchain)));
        // A prefix such as `/usr` mixes the dependencies with the toolchain, so then every file is observed.
        let mut other_area = Area::ReadOnly;
        if let Some(prefix) = spec.prefix_mount_point()? {
            let prefix = prefix.as_os_str().as_bytes();
            trees.extend(spec.deps.as_deref().map(|deps| tree(prefix, deps)));
            areas.push((prefix.into(), Area::ReadOnly));
            other_area = Area::Toolchain;
        }
        Ok(Self {
            root,
            store,
            trees,
            areas,
            other_area,
            build_started,
            read_only_statuses: RwLock::default(),
            hashes: RwLock::default(),
        })
    }

    pub fn area(&self, path: &[u8]) -> Area {
        self.areas.iter().find(|(place, _)| below(path, place).is_some()).map_or(self.other_area, |(_, area)| *area)
    }

    pub fn open(&self, path: &[u8], flags: OFlag) -> nix::Result<OwnedFd> {
        let mode = if flags.contains(OFlag::O_CREAT) { Mode::S_IRUSR | Mode::S_IWUSR } else { Mode::empty() };
        let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS;
        openat2(&self.root, path, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(mode).resolve(resolve))
    }

    /// Opens a regular file. A FIFO that has taken the file's place is an error, and does not block.
    pub fn open_file(&self, path: &[u8], flags: OFlag) -> io::Result<File> {
        let file = File::from(self.open(path, flags | OFlag::O_NONBLOCK)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(Errno::EINVAL.into()) }
    }

    pub fn status(&self, path: &[u8]) -> io::Result<Status> {
        if self.area(path) == Area::Writable {
            return self.read_status(path);
        }
        if let Some(status) = self.read_only_statuses.read().get(path.as_bstr()) {
            return Ok(status.clone());
        }
        // Files of the store share inodes, which no build can tell from copies by writing to them.
        let status = Status { has_hard_links: false, ..self.read_status(path)? };
        self.read_only_statuses.write().insert(path.into(), status.clone());
        Ok(status)
    }

    /// Returns a status that is not remembered from earlier in the build.
    pub fn read_status(&self, path: &[u8]) -> io::Result<Status> {
        let fd = match self.open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(Status::ABSENT),
            fd => fd?,
        };
        let stat = fstat(&fd)?;
        let kind = match stat.st_mode & libc::S_IFMT {
            libc::S_IFREG => Kind::File,
            libc::S_IFDIR => Kind::Directory,
            libc::S_IFLNK => Kind::Symlink(readlinkat(&fd, "")?.into_vec().into()),
            libc::S_IFIFO | libc::S_IFSOCK => Kind::Channel,
            _ => Kind::Device,
        };
        Ok(Status {
            has_hard_links: kind != Kind::Directory && stat.st_nlink > 1,
            kind,
            mode: stat.st_mode & 0o7777,
            size: stat.st_size.cast_unsigned(),
            inode: stat.st_ino,
            modified: clock::nanoseconds(stat.st_mtime, stat.st_mtime_nsec),
            changed: clock::nanoseconds(stat.st_ctime, stat.st_ctime_nsec),
        })
    }

    /// Returns the parts of a status that are the same in every run of a build.
    pub fn facts(&self, status: &Status, with_details: bool) -> Facts {
        let details = (with_details && status.kind == Kind::File).then(|| Details {
            size: status.size,
            fixed_time: self.fixed_time(status),
            has_hard_links: status.has_hard_links,
        });
        Facts { kind: status.kind.clone(), mode: status.mode, details }
    }

    /// Returns the modification time, if it was set on purpose and did not come from the clock.
    pub fn fixed_time(&self, status: &Status) -> Option<i64> {
        let is_from_clock = status.modified >= self.build_started && status.modified <= clock::now();
        (!is_from_clock).then_some(status.modified)
    }

    /// Hashes the bytes of a file or the names of a directory, which has just been found to have `status`.
    pub fn hash(&self, path: &[u8], status: &Status) -> io::Result<Hash> {
        if let Some(hash) = self.stored_hash(path, status) {
            return Ok(hash);
        }
        if let Some((_, hash)) = self.hashes.read().get(path.as_bstr()).filter(|(known, _)| known == status) {
            return Ok(*hash);
        }
        let can_remember = self.area(path) != Area::Writable || clock::has_passed(status.changed);
        let hash = match status.kind {
            Kind::Directory => hash_listing(&self.list(path)?),
            _ => blake3::Hasher::new().update_reader(self.open_file(path, OFlag::O_RDONLY)?)?.finalize().into(),
        };
        if can_remember {
            self.hashes.write().insert(path.into(), (status.clone(), hash));
        }
        Ok(hash)
    }

    /// Takes a file's hash from its object's listing, unless the file has been edited in the store.
    fn stored_hash(&self, path: &[u8], status: &Status) -> Option<Hash> {
        let (tree, rest) = self.trees.iter().find_map(|tree| Some((tree, below(path, &tree.place)?)))?;
        let listing = tree.listing.get_or_init(|| {
            let (short, _) = store::split_store_path(&tree.object)?;
            self.store.listing(&self.store.find(&short).ok()??).ok()
        });
        let file = listing.as_ref()?.get(&TreePath::parse(rest).ok()?)?.as_file()?;
        (status.has_stored_time() && status.size == file.size).then_some(file.hash)
    }

    /// Lists a directory. Where there is no directory, the listing is empty.
    pub fn list(&self, path: &[u8]) -> io::Result<Listing> {
        let mut listing = Listing::new();
        let mut directory = match self.open(path, OFlag::O_DIRECTORY) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(listing),
            fd => Dir::from_fd(fd?)?,
        };
        for entry in directory.iter() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let kind = match entry.file_type() {
                _ if name == b"." || name == b".." => continue,
                Some(Type::File) => libc::DT_REG,
                Some(Type::Directory) => libc::DT_DIR,
                Some(Type::Symlink) => libc::DT_LNK,
                _ => entry_type(&self.status(&join(path, name))?.kind),
            };
            listing.insert(name.into(), kind);
        }
        Ok(listing)
    }
}
