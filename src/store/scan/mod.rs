//! Reading a directory into a listing, on all cores.

mod checkout;
mod ignored;
mod repository;
mod stamps;

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use super::disk::folder::{self, At, DirEntry, Folder, Kind, Stat};
use super::disk::{self, hashing};
use super::{Error, Result};
use crate::limit;
use crate::tree::{Dir, File, Hash, Name, Node, Target};
use crate::watch::Watch;

/// The rules that differ between reading a stored object, a build's output and a user's checkout.
pub(super) trait Policy: Sync {
    /// The state that a directory passes down to its entries.
    type Scope: Send + Sync + Default;

    /// If this is set, a directory is left out when all of its entries are.
    const PRUNES: bool = false;

    /// Runs before a directory is listed.
    fn open(&self, _dir: &Path) -> Result<()> {
        Ok(())
    }

    /// Leaves out the entries that are not part of the tree.
    fn select(&self, _dir: Folder, _entries: &mut Vec<DirEntry>, _above: &Self::Scope) -> Result<Self::Scope> {
        Ok(Self::Scope::default())
    }

    fn hash(&self, file: At, stat: &Stat, watch: &Watch) -> Result<Hash> {
        hash(file, stat, watch)
    }

    fn symlink(&self, _link: At) -> Result<()> {
        Ok(())
    }
}

fn hash(file: At, stat: &Stat, watch: &Watch) -> Result<Hash> {
    hashing::hash_file(file, stat.size, watch).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => Error::Changed(file.path()),
        _ => error.into(),
    })
}

fn is_executable(stat: &Stat) -> bool {
    stat.mode & 0o100 != 0
}

struct Scan<'a, P> {
    policy: &'a P,
    watch: &'a Watch,
    entries: AtomicU64,
}

/// A directory that has been listed.
struct Visited<Scope> {
    path: PathBuf,
    scope: Scope,
    was_empty: bool,
    leaves: Vec<(Name, Node)>,
    dirs: Vec<Name>,
}

/// Scans one level at a time. Recursion through a thread pool would overflow the stack on the deepest trees.
pub(super) fn scan<P: Policy>(path: &Path, policy: &P, watch: &Watch) -> Result<Node> {
    let scan = Scan { policy, watch, entries: AtomicU64::new(0) };
    if At::whole(path).stat()?.kind != Kind::Dir {
        return scan.leaf(At::whole(path));
    }
    let mut levels = Vec::new();
    let mut level = vec![scan.visit(path.into(), &P::Scope::default(), 1)?];
    while !level.is_empty() {
        let pending: Vec<_> = level.iter().flat_map(|above| above.dirs.iter().map(move |name| (above, name))).collect();
        let depth = levels.len() as u64 + 2;
        let below =
            pending.par_iter().map(|(above, name)| scan.visit(above.path.join(name.as_path()), &above.scope, depth));
        let below = below.collect::<Result<_>>()?;
        levels.push(std::mem::replace(&mut level, below));
    }
    // `trees` has one level's trees, in the order in which the level above named them. A pruned tree is `None`.
    let mut trees = Vec::<Option<Dir>>::new();
    for level in levels.into_iter().rev() {
        let mut below = std::mem::take(&mut trees).into_iter();
        for Visited { was_empty, mut leaves, dirs, .. } in level {
            leaves.extend(dirs.into_iter().zip(&mut below).filter_map(|(name, dir)| Some((name, dir?.into()))));
            trees.push((was_empty || !(P::PRUNES && leaves.is_empty())).then(|| leaves.into_iter().collect()));
        }
    }
    Ok(trees.pop().flatten().unwrap_or_default().into())
}

impl<P: Policy> Scan<'_, P> {
    fn leaf(&self, at: At) -> Result<Node> {
        self.watch.check()?;
        let stat = at.stat()?;
        match stat.kind {
            Kind::File => {
                let hash = self.policy.hash(at, &stat, self.watch)?;
                Ok(File { hash, size: stat.size, executable: is_executable(&stat) }.into())
            }
            Kind::Symlink => {
                self.policy.symlink(at)?;
                Ok(Node::Symlink(Target::new(at.read_link()?.as_os_str().as_bytes())?))
            }
            Kind::Dir => Err(Error::Changed(at.path())),
            Kind::Special => Err(Error::Special(at.path())),
        }
    }

    /// Lists one directory. `depth` is the depth of its entries.
    fn visit(&self, path: PathBuf, above: &P::Scope, depth: u64) -> Result<Visited<P::Scope>> {
        self.watch.check()?;
        self.policy.open(&path)?;
        let name = |entry: &DirEntry| Name::new(entry.name.as_os_str().as_bytes());
        folder::listed(&path, |folder, mut entries| {
            let was_empty = entries.is_empty();
            let scope = self.policy.select(folder, &mut entries, above)?;
            limit::PATH_DEPTH.check(if entries.is_empty() { 0 } else { depth })?;
            limit::ENTRIES.check(self.entries.fetch_add(entries.len() as u64, Relaxed) + entries.len() as u64)?;
            let (dirs, leaves): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.kind == Kind::Dir);
            let leaves = leaves.par_iter().map(|entry| Ok((name(entry)?, self.leaf(folder.at(&entry.name))?)));
            let mut leaves = leaves.collect::<Result<Vec<_>>>()?;
            // Sorting here spreads that work over all cores.
            leaves.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let dirs = dirs.iter().map(name).collect::<std::result::Result<_, _>>()?;
            Ok(Visited { path: path.clone(), scope, was_empty, leaves, dirs })
        })
    }
}

/// Lists everything at `path`, and reads every byte.
pub fn exactly(path: &Path, watch: &Watch) -> Result<Node> {
    struct Exactly;
    impl Policy for Exactly {
        type Scope = ();
    }
    scan(path, &Exactly, watch)
}

type Prepare<'a> = &'a (dyn Fn(At, &Stat) -> io::Result<()> + Sync);

/// Scans like [`exactly`], and gives each file a stored file's mode and time. `prepare` runs on each file once it is
/// readable.
pub fn sealing(path: &Path, watch: &Watch, prepare: Prepare) -> Result<Node> {
    struct Sealing<'a>(Prepare<'a>);
    impl Policy for Sealing<'_> {
        type Scope = ();

        fn open(&self, dir: &Path) -> Result<()> {
            Ok(At::whole(dir).set_mode(0o700)?)
        }

        fn hash(&self, file: At, stat: &Stat, watch: &Watch) -> Result<Hash> {
            file.set_mode(disk::mode(is_executable(stat)))?;
            self.0(file, stat)?;
            file.set_time()?;
            hash(file, stat, watch)
        }

        fn symlink(&self, link: At) -> Result<()> {
            Ok(link.set_time()?)
        }
    }
    scan(path, &Sealing(prepare), watch)
}
