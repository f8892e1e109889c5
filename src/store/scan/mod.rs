//! Reading a directory into a listing, on all cores.

mod checkout;

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fs_err as fs;
use rayon::prelude::*;

use super::{Error, Result, disk};
use crate::limit;
use crate::tree::{File, Hash, Name, Node, Target};
use crate::watch::Watch;

/// What differs between reading a stored object, a build's output and a user's checkout.
trait Policy: Sync {
    /// What a directory passes down to its entries.
    type Scope: Sync + Default;

    /// Called before a directory is listed.
    fn open(&self, _dir: &Path) -> Result<()> {
        Ok(())
    }

    /// Leaves out the entries that are not part of the tree.
    fn select(&self, _dir: &Path, _entries: &mut Vec<std::fs::DirEntry>, _above: &Self::Scope) -> Result<Self::Scope> {
        Ok(Self::Scope::default())
    }

    fn hash(&self, path: &Path, metadata: &Metadata) -> Result<Hash> {
        hash(path, metadata)
    }

    fn symlink(&self, _path: &Path) -> Result<()> {
        Ok(())
    }
}

fn hash(path: &Path, metadata: &Metadata) -> Result<Hash> {
    disk::hash_file(path, metadata.len()).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => Error::Changed(path.into()),
        _ => error.into(),
    })
}

fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

struct Scan<'a, P> {
    policy: &'a P,
    watch: &'a Watch,
    entries: AtomicU64,
}

fn scan<P: Policy>(path: &Path, policy: &P, watch: &Watch) -> Result<Node> {
    let scan = Scan { policy, watch, entries: AtomicU64::new(0) };
    scan.node(path, &fs::symlink_metadata(path)?, &P::Scope::default(), 0)
}

impl<P: Policy> Scan<'_, P> {
    fn node(&self, path: &Path, metadata: &Metadata, scope: &P::Scope, depth: u64) -> Result<Node> {
        self.watch.check()?;
        limit::PATH_DEPTH.check(depth)?;
        if metadata.is_file() {
            let hash = self.policy.hash(path, metadata)?;
            Ok(File { hash, size: metadata.len(), executable: is_executable(metadata) }.into())
        } else if metadata.is_symlink() {
            self.policy.symlink(path)?;
            Ok(Node::Symlink(Target::new(fs::read_link(path)?.as_os_str().as_bytes())?))
        } else if metadata.is_dir() {
            self.dir(path, scope, depth)
        } else {
            Err(Error::Special(path.into()))
        }
    }

    fn dir(&self, path: &Path, above: &P::Scope, depth: u64) -> Result<Node> {
        self.policy.open(path)?;
        let entries = std::fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(disk::failed("list", path))?;
        let scope = self.policy.select(path, &mut entries, above)?;
        limit::ENTRIES.check(self.entries.fetch_add(entries.len() as u64, Relaxed) + entries.len() as u64)?;
        let children = entries.par_iter().map(|entry| {
            let path = entry.path();
            let metadata = entry.metadata().map_err(disk::failed("examine", &path))?;
            Ok((Name::new(entry.file_name().as_bytes())?, self.node(&path, &metadata, &scope, depth + 1)?))
        });
        Ok(Node::Dir(children.collect::<Result<Vec<_>>>()?.into_iter().collect()))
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

type Prepare<'a> = &'a (dyn Fn(&Path, &Metadata) -> io::Result<()> + Sync);

/// The same, while giving each file a stored file's mode and time. `prepare` sees each file once it is readable.
pub fn sealing(path: &Path, watch: &Watch, prepare: Prepare) -> Result<Node> {
    struct Sealing<'a>(Prepare<'a>);
    impl Policy for Sealing<'_> {
        type Scope = ();

        fn open(&self, dir: &Path) -> Result<()> {
            Ok(disk::set_mode(dir, 0o700)?)
        }

        fn hash(&self, path: &Path, metadata: &Metadata) -> Result<Hash> {
            disk::set_mode(path, disk::mode(is_executable(metadata)))?;
            self.0(path, metadata)?;
            disk::set_time(path)?;
            hash(path, metadata)
        }

        fn symlink(&self, path: &Path) -> Result<()> {
            Ok(disk::set_time(path)?)
        }
    }
    scan(path, &Sealing(prepare), watch)
}
