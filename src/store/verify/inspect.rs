//! Re-hashing one store path, and comparing it with its listing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use parking_lot::Mutex;
use serde::Serialize;

use crate::store::disk::folder::{At, DirEntry, Folder, Kind, Stat, remove_tree};
use crate::store::disk::{self, hashing};
use crate::store::{Error, Result, scan};
use crate::tree::{self, Hash, Node, TreePath};
use crate::watch::Watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Flaw {
    /// The file has other bytes, or cannot be read.
    Changed,
    Missing,
    /// The file is not in the listing.
    Stray,
    /// The entry has the right contents, with another mode or time.
    Touched,
    /// A listing, a record or a root is lost, or disagrees with the index.
    Bookkeeping,
}

pub type Flaws = Vec<(PathBuf, Flaw)>;

/// The hashes of the inodes that several objects share, so that each is read once.
#[derive(Default)]
pub struct InodeHashes(Mutex<HashMap<u64, Hash>>);

struct Rehashing<'a> {
    hashes: &'a InodeHashes,
    /// The flaws that a listing cannot show.
    unlisted_flaws: Mutex<Flaws>,
}

impl scan::Policy for Rehashing<'_> {
    type Scope = ();

    fn select(&self, dir: Folder, entries: &mut Vec<DirEntry>, (): &()) -> Result<()> {
        self.note_if_touched(dir.at(Path::new(".")), dir.path.into())?;
        let special = entries.extract_if(.., |entry| entry.kind == Kind::Special);
        self.unlisted_flaws.lock().extend(special.map(|entry| (dir.path.join(entry.name), Flaw::Stray)));
        Ok(())
    }

    fn hash(&self, file: At, stat: &Stat, watch: &Watch) -> Result<Hash> {
        if !disk::is_any_sealed(stat) {
            self.unlisted_flaws.lock().push((file.path(), Flaw::Touched));
        }
        // Two links are this path and the one in `files/`. More mean that another object shares the inode.
        let shared = stat.links > 2;
        let known = if shared { self.hashes.0.lock().get(&stat.inode).copied() } else { None };
        let hash = match known.map_or_else(|| hashing::hash_stored(file, stat.size, watch), Ok) {
            Err(error) if is_damage(&error) => Hash([0; 32]),
            hash => hash?,
        };
        if shared {
            self.hashes.0.lock().insert(stat.inode, hash);
        }
        watch.advance(stat.size);
        Ok(hash)
    }

    fn symlink(&self, link: At) -> Result<()> {
        self.note_if_touched(link, link.path())
    }
}

impl Rehashing<'_> {
    fn note_if_touched(&self, at: At, path: PathBuf) -> Result<()> {
        if !disk::is_any_sealed(&at.stat()?) {
            self.unlisted_flaws.lock().push((path, Flaw::Touched));
        }
        Ok(())
    }
}

/// Whether an error is the file's fault, and not this process's lack of memory, descriptors or time.
fn is_damage(error: &io::Error) -> bool {
    use nix::libc::{EBADMSG, EIO, EUCLEAN};
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::UnexpectedEof)
        || [EIO, EUCLEAN, EBADMSG].iter().any(|code| error.to_string().ends_with(&format!("(os error {code})")))
}

/// What was found at one store path.
pub struct PathContents {
    pub path: PathBuf,
    /// This is `None` if the path cannot be listed.
    pub tree: Option<Node>,
    unlisted_flaws: Flaws,
}

impl PathContents {
    pub fn read(path: PathBuf, hashes: &InodeHashes, watch: &Watch) -> Result<Self> {
        let rehashing = Rehashing { hashes, unlisted_flaws: Mutex::default() };
        let tree = match scan::scan(&path, &rehashing, watch) {
            Err(Error::Io(error)) if is_damage(&error) => None,
            Err(Error::Special(_)) => None,
            tree => Some(tree?),
        };
        Ok(Self { path, tree, unlisted_flaws: rehashing.unlisted_flaws.into_inner() })
    }

    pub fn flaws(&self, listed: Option<&Node>) -> Flaws {
        let Some((listed, found)) = listed.zip(self.tree.as_ref()) else {
            let flaw = if self.path.symlink_metadata().is_ok() { Flaw::Changed } else { Flaw::Missing };
            return vec![(self.path.clone(), flaw)];
        };
        let is_listed = |path| self.inner(path).is_some_and(|inner| listed.get(&inner).is_some());
        let unlisted_flaws =
            self.unlisted_flaws.iter().filter(|(path, flaw)| *flaw != Flaw::Touched || is_listed(path));
        let mut flaws: BTreeMap<_, _> = unlisted_flaws.cloned().collect();
        let changes = if listed == found { Vec::new() } else { tree::diff(listed, found) };
        for change in changes {
            let (path, flaw) = match (listed.get(&change.path), found.get(&change.path)) {
                (Some(Node::Dir(_)), Some(Node::Dir(_))) => continue,
                (Some(Node::File(old)), Some(Node::File(new))) if old.hash == new.hash => (change.path, Flaw::Touched),
                (Some(_), Some(_)) => (change.path, Flaw::Changed),
                (Some(_), None) => (first_absent(&change.path, found), Flaw::Missing),
                (None, _) => (first_absent(&change.path, listed), Flaw::Stray),
            };
            flaws.insert(path.under(&self.path), flaw);
        }
        // An entry that was added, removed or replaced explains its directory's time, which is then no further flaw.
        let changed = flaws.iter().filter(|(_, flaw)| **flaw != Flaw::Touched);
        let explained: HashSet<_> = changed.filter_map(|(path, _)| Some(path.parent()?.to_owned())).collect();
        flaws.into_iter().filter(|(path, flaw)| *flaw != Flaw::Touched || !explained.contains(path)).collect()
    }

    fn inner(&self, path: &Path) -> Option<TreePath> {
        TreePath::parse(path.strip_prefix(&self.path).ok()?.as_os_str().as_bytes()).ok()
    }

    /// Moves stray files to below `aside`, and resets modes and times. If bytes were lost, it does nothing and returns
    /// false.
    pub fn mend(&self, listed: Option<&Node>, aside: &Path) -> io::Result<bool> {
        let flaws = self.flaws(listed);
        if flaws.iter().any(|(_, flaw)| !matches!(flaw, Flaw::Stray | Flaw::Touched)) {
            return Ok(false);
        }
        if flaws.iter().any(|(_, flaw)| *flaw == Flaw::Stray) {
            remove_tree(aside)?;
        }
        for (path, _) in flaws {
            let inner = self.inner(&path);
            match inner.as_ref().and_then(|inner| listed?.get(inner)) {
                Some(Node::File(file)) => {
                    At::whole(&path).set_mode(disk::mode(file.executable))?;
                    At::whole(&path).set_time()?;
                }
                Some(Node::Dir(_)) => disk::seal_dir(&path)?,
                Some(Node::Symlink(_)) => At::whole(&path).set_time()?,
                None => {
                    let Some(parent) = path.parent().filter(|parent| parent.exists()) else { continue };
                    At::whole(parent).set_mode(0o755)?;
                    move_aside(&path, &inner.unwrap_or_default().under(aside))?;
                    disk::seal_dir(parent)?;
                }
            }
        }
        Ok(true)
    }
}

/// Moves `path` to `aside`, in place of what is there. On a full disk it is removed instead.
pub fn move_aside(path: &Path, aside: &Path) -> io::Result<()> {
    remove_tree(aside)?;
    if At::whole(path).stat().is_ok_and(|stat| stat.kind == Kind::Dir) {
        // Moving a directory to another parent needs write permission on it.
        At::whole(path).set_mode(0o755)?;
    }
    let moved = fs::create_dir_all(aside.parent().unwrap_or(aside)).and_then(|()| fs::rename(path, aside));
    moved.or_else(|_| remove_tree(path))
}

/// The shortest prefix of `path` that `tree` lacks, so that a whole directory is one flaw.
fn first_absent(path: &TreePath, tree: &Node) -> TreePath {
    let mut start = TreePath::default();
    for name in path.names() {
        start.push(&name);
        if tree.get(&start).is_none() {
            break;
        }
    }
    start
}
