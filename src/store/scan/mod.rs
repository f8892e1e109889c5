//! Reading a directory into a listing, on all cores.

mod checkout;
mod stamps;

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use super::folder::{self, At, Entry, Folder, Kind, Stat};
use super::{Error, Result, disk};
use crate::limit;
use crate::tree::{Dir, File, Hash, Name, Node, Target};
use crate::watch::Watch;

/// What differs between reading a stored object, a build's output and a user's checkout.
pub(super) trait Policy: Sync {
    /// What a directory passes down to its entries.
    type Scope: Sync + Default;

    /// Whether a directory goes too when all its entries are left out.
    const PRUNES: bool = false;

    /// Called before a directory is listed.
    fn open(&self, _dir: &Path) -> Result<()> {
        Ok(())
    }

    /// Leaves out the entries that are not part of the tree.
    fn select(&self, _dir: Folder, _entries: &mut Vec<Entry>, _above: &Self::Scope) -> Result<Self::Scope> {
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
    disk::hash_file(file, stat.size, watch).map_err(|error| match error.kind() {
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

pub(super) fn scan<P: Policy>(path: &Path, policy: &P, watch: &Watch) -> Result<Node> {
    let scan = Scan { policy, watch, entries: AtomicU64::new(0) };
    match At::whole(path).stat()?.kind {
        Kind::Dir => Ok(scan.dir(path, &P::Scope::default(), 1)?.unwrap_or_default().into()),
        _ => scan.leaf(At::whole(path)),
    }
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

    /// `None` if it is pruned. `depth` is that of its entries.
    fn dir(&self, path: &Path, above: &P::Scope, depth: u64) -> Result<Option<Dir>> {
        let name = |entry: &Entry| Name::new(entry.name.as_os_str().as_bytes());
        self.policy.open(path)?;
        let found = folder::listed(path, |folder, mut entries| -> Result<_> {
            if entries.is_empty() {
                return Ok(None);
            }
            let scope = self.policy.select(folder, &mut entries, above)?;
            limit::PATH_DEPTH.check(depth)?;
            limit::ENTRIES.check(self.entries.fetch_add(entries.len() as u64, Relaxed) + entries.len() as u64)?;
            let (dirs, leaves): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.kind == Kind::Dir);
            let leaves = leaves.par_iter().map(|entry| Ok((name(entry)?, self.leaf(folder.at(&entry.name))?)));
            Ok(Some((scope, dirs, leaves.collect::<Result<Vec<_>>>()?)))
        })?;
        let Some((scope, dirs, mut children)) = found else { return Ok(Some(Dir::default())) };
        let below = |entry: &Entry| self.dir(&path.join(&entry.name), &scope, depth + 1);
        let below = match &dirs[..] {
            // The parallel iterator's frames would make a long chain of directories cost much stack.
            [only] => vec![below(only)?],
            many => many.par_iter().map(below).collect::<Result<_>>()?,
        };
        for (entry, dir) in dirs.iter().zip(below) {
            if let Some(dir) = dir {
                children.push((name(entry)?, dir.into()));
            }
        }
        Ok((!(P::PRUNES && children.is_empty())).then(|| children.into_iter().collect()))
    }
}

/// All that is at `path`, with every byte read.
pub fn exactly(path: &Path, watch: &Watch) -> Result<Node> {
    struct Exactly;
    impl Policy for Exactly {
        type Scope = ();
    }
    scan(path, &Exactly, watch)
}

type Prepare<'a> = &'a (dyn Fn(At, &Stat) -> io::Result<()> + Sync);

/// The same, while giving each file a stored file's mode and time. `prepare` sees each file once it is readable.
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
