//! Whether an object on disk is what its hash says, and what becomes of one that is not.
//!
//! Nothing waits for the disk when an object is written, so a power cut may leave a registered object with wrong
//! bytes. Each row therefore names the boot that wrote it, and the first use under another boot reads it all back.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use nix::sys::sysinfo::sysinfo;
use parking_lot::Mutex;
use serde::Serialize;

use crate::store::disk::folder::{At, DirEntry, Folder, Kind, Stat, remove_tree};
use crate::store::disk::{self, hashing};
use crate::store::index::Row;
use crate::store::{Error, Object, Result, Store, scan};
use crate::tree::{self, Hash, Node, TreePath};
use crate::watch::Watch;

/// In place of a boot: the object must be read back before its next use.
pub(in crate::store) const IN_DOUBT: &str = "";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Flaw {
    /// Other bytes, or none that can be read.
    Changed,
    Missing,
    /// Not in the listing.
    Stray,
    /// The right bytes, with another mode or time.
    Touched,
    /// A listing, a record or a root that is lost, or that the index disagrees with.
    Bookkeeping,
}

pub(in crate::store) type Flaws = Vec<(PathBuf, Flaw)>;

/// The hashes of the inodes that several objects share, so that each is read once.
#[derive(Default)]
pub(in crate::store) struct Seen(Mutex<HashMap<u64, Hash>>);

struct Reading<'a> {
    seen: &'a Seen,
    /// What a listing cannot show.
    odd: Mutex<Flaws>,
}

impl scan::Policy for Reading<'_> {
    type Scope = ();

    fn select(&self, dir: Folder, entries: &mut Vec<DirEntry>, (): &()) -> Result<()> {
        let special = entries.extract_if(.., |entry| entry.kind == Kind::Special);
        special.for_each(|entry| self.odd.lock().push((dir.path.join(entry.name), Flaw::Stray)));
        Ok(())
    }

    fn hash(&self, file: At, stat: &Stat, watch: &Watch) -> Result<Hash> {
        if !disk::is_sealed(stat, false) && !disk::is_sealed(stat, true) {
            self.odd.lock().push((file.path(), Flaw::Touched));
        }
        // One further name is the pool's.
        let shared = stat.links > 2;
        let known = if shared { self.seen.0.lock().get(&stat.inode).copied() } else { None };
        let hash = match known.map_or_else(|| hashing::hash_stored(file, stat.size, watch), Ok) {
            Err(error) if is_damage(&error) => Hash([0; 32]),
            hash => hash?,
        };
        if shared {
            self.seen.0.lock().insert(stat.inode, hash);
        }
        watch.advance(stat.size);
        Ok(hash)
    }
}

/// Whether an error speaks of the file, and not of this process's lack of memory, descriptors or time.
fn is_damage(error: &io::Error) -> bool {
    use nix::libc::{EBADMSG, EIO, EUCLEAN};
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::UnexpectedEof)
        || [EIO, EUCLEAN, EBADMSG].iter().any(|code| error.to_string().ends_with(&format!("(os error {code})")))
}

/// One store path, read back.
struct Copy {
    path: PathBuf,
    /// `None` if it cannot be listed.
    tree: Option<Node>,
    odd: Flaws,
}

impl Copy {
    fn read(path: PathBuf, seen: &Seen, watch: &Watch) -> Result<Self> {
        let reading = Reading { seen, odd: Mutex::default() };
        let tree = match scan::scan(&path, &reading, watch) {
            Err(Error::Io(error)) if is_damage(&error) => None,
            Err(Error::Special(_)) => None,
            tree => Some(tree?),
        };
        Ok(Self { path, tree, odd: reading.odd.into_inner() })
    }

    fn flaws(&self, listed: Option<&Node>) -> Flaws {
        let (Some(listed), Some(found)) = (listed, &self.tree) else {
            let flaw = if self.path.symlink_metadata().is_ok() { Flaw::Changed } else { Flaw::Missing };
            return vec![(self.path.clone(), flaw)];
        };
        let is_listed = |path| self.inner(path).is_some_and(|inner| listed.get(&inner).is_some());
        let odd = self.odd.iter().filter(|(path, flaw)| *flaw != Flaw::Touched || is_listed(path));
        let mut flaws: BTreeMap<_, _> = odd.cloned().collect();
        for change in if listed == found { Vec::new() } else { tree::diff(listed, found) } {
            let (path, flaw) = match (listed.get(&change.path), found.get(&change.path)) {
                (Some(Node::Dir(_)), Some(Node::Dir(_))) => continue,
                (Some(Node::File(old)), Some(Node::File(new))) if old.hash == new.hash => (change.path, Flaw::Touched),
                (Some(_), Some(_)) => (change.path, Flaw::Changed),
                (Some(_), None) => (first_absent(&change.path, found), Flaw::Missing),
                (None, _) => (first_absent(&change.path, listed), Flaw::Stray),
            };
            flaws.insert(path.under(&self.path), flaw);
        }
        flaws.into_iter().collect()
    }

    fn inner(&self, path: &Path) -> Option<TreePath> {
        TreePath::parse(path.strip_prefix(&self.path).ok()?.as_os_str().as_bytes()).ok()
    }

    /// False, with nothing done, if bytes were lost.
    fn mend(&self, listed: Option<&Node>) -> io::Result<bool> {
        let flaws = self.flaws(listed);
        if flaws.iter().any(|(_, flaw)| !matches!(flaw, Flaw::Stray | Flaw::Touched)) {
            return Ok(false);
        }
        for (path, _) in flaws {
            if let Some(file) = self.inner(&path).and_then(|inner| listed?.get(&inner)?.as_file()) {
                At::whole(&path).set_mode(disk::mode(file.executable))?;
                At::whole(&path).set_time()?;
            } else if let Some(parent) = path.parent().filter(|parent| parent.exists()) {
                At::whole(parent).set_mode(0o755)?;
                remove_tree(&path)?;
                disk::seal_dir(parent)?;
            }
        }
        Ok(true)
    }
}

/// The shortest start of `path` that `tree` lacks, so that a whole directory is one flaw.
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

/// All of an object, read back.
struct Inspection {
    /// What it should be: by its listing, or failing that by a copy with the right hash.
    tree: Option<Node>,
    listing_agrees: bool,
    /// By label, its own first.
    copies: Vec<(String, Copy)>,
}

impl Store {
    fn inspect(&self, row: &Row, seen: &Seen, watch: &Watch) -> Result<Inspection> {
        let read = |name: String| Ok((name.clone(), Copy::read(self.object_path(&row.hash, &name), seen, watch)?));
        let copies = self.index.names(&row.hash.leading())?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let is_right = |tree: &Node| Object::hash_of(tree, &row.references) == row.hash;
        let listed = self.listed(row)?.filter(is_right);
        let listing_agrees = listed.as_ref().is_some_and(|tree| tree.totals() == row.totals);
        let tree = listed.or_else(|| copies.iter().find_map(|(_, copy)| copy.tree.clone().filter(is_right)));
        Ok(Inspection { tree, listing_agrees, copies })
    }

    pub(in crate::store) fn flaws(&self, row: &Row, seen: &Seen, watch: &Watch) -> Result<Flaws> {
        let Inspection { tree, listing_agrees, copies } = self.inspect(row, seen, watch)?;
        let listing = (!listing_agrees).then(|| (self.listing_path(&row.hash), Flaw::Bookkeeping));
        Ok(copies.iter().flat_map(|(_, copy)| copy.flaws(tree.as_ref())).chain(listing).collect())
    }

    pub(in crate::store) fn is_beyond_doubt(&self, row: &Row) -> bool {
        row.boot.as_ref().is_none_or(|boot| *boot == self.boot)
            && self.object_path(&row.hash, &row.name).symlink_metadata().is_ok()
    }

    /// The object's row, once any doubt is settled. The caller holds its lock.
    pub(in crate::store) fn verify_if_needed(&self, hash: &Hash, watch: &Watch) -> Result<Option<Row>> {
        match self.index.object(hash)? {
            Some(row) if !self.is_beyond_doubt(&row) => {
                watch.say(format!("verifying `{}`", row.name));
                watch.begin(0, row.totals.bytes);
                Ok(self.mend(&row, watch)?.then_some(row))
            }
            row => Ok(row),
        }
    }

    /// Reads an object back and puts right what takes no new bytes. False if that was not enough, and it was set aside.
    /// The caller holds its lock.
    pub(in crate::store) fn mend(&self, row: &Row, watch: &Watch) -> Result<bool> {
        let Inspection { tree, listing_agrees, copies } = self.inspect(row, &Seen::default(), watch)?;
        for (name, copy) in &copies {
            if copy.mend(tree.as_ref())? {
                continue;
            }
            if *name == row.name {
                self.set_aside(row, &copies)?;
                return Ok(false);
            }
            self.index.remove_label(&row.hash, name)?;
            remove_tree(&copy.path)?;
        }
        if let Some(tree) = tree.filter(|_| !listing_agrees) {
            let sound = Row::new(row.hash, row.name.clone(), row.references.clone(), &tree, row.used, &self.boot);
            self.write_listing(&sound, &tree)?;
            self.index.set_listing(&sound)?;
        }
        // Some containers make up a boot id, so only the clock shows that what was read came from the disk.
        let booted = disk::now_millis() - sysinfo().map_err(io::Error::from)?.uptime().as_millis() as i64;
        let is_durable = row.used < booted && row.boot.as_deref() != Some(IN_DOUBT) && listing_agrees;
        self.index.set_boot(&row.hash, (!is_durable).then_some(&self.boot))?;
        Ok(true)
    }

    /// Moves it to `damaged/`, where it can be looked at until the next collection.
    fn set_aside(&self, row: &Row, copies: &[(String, Copy)]) -> Result<()> {
        self.index.remove_objects(&[row.hash])?;
        self.in_use.lock().remove(&row.hash);
        remove_tree(&self.listing_path(&row.hash))?;
        for (_, Copy { path, .. }) in copies {
            let aside = self.dir.join("damaged").join(path.file_name().unwrap_or_default());
            remove_tree(&aside)?;
            if At::whole(path).stat().is_ok_and(|stat| stat.kind == Kind::Dir) {
                // Moving a directory to another parent takes the right to write in it.
                At::whole(path).set_mode(0o755)?;
            }
            fs::rename(path, aside).or_else(|_| remove_tree(path))?;
        }
        Ok(())
    }
}
