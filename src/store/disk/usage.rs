//! How much of the disk things take, as `du` counts it, and how much removing them would free.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::folder::{self, At, Kind, Stat};
use crate::watch::Watch;

/// A file that has further names, here or elsewhere.
#[derive(Clone, Copy)]
pub struct Shared {
    pub inode: u64,
    links: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Footprint {
    /// The bytes of directories, symlinks and files with one name.
    pub own: u64,
    /// A shared file is listed once for each of its names.
    pub shared: Vec<Shared>,
}

impl Footprint {
    /// What has vanished or cannot be listed counts as nothing, so the only error is an interruption.
    pub fn of(paths: &[PathBuf], watch: &Watch) -> io::Result<Self> {
        let footprint = Mutex::new(Self::default());
        let visit = |dir: &Path| {
            watch.check()?;
            let below = folder::listed(dir, |folder, entries| {
                let stats: Vec<_> = entries.iter().filter_map(|entry| folder.at(&entry.name).stat().ok()).collect();
                footprint.lock().add(&stats);
                let dirs = entries.iter().filter(|entry| entry.kind == Kind::Dir);
                io::Result::Ok(dirs.map(|entry| dir.join(&entry.name)).collect())
            });
            Ok(below.unwrap_or_default())
        };
        for path in paths {
            let Ok(stat) = At::whole(path).stat() else { continue };
            footprint.lock().add(&[stat]);
            if stat.kind == Kind::Dir {
                folder::descend(path, visit)?;
            }
        }
        Ok(footprint.into_inner())
    }

    fn add(&mut self, stats: &[Stat]) {
        for stat in stats {
            if stat.kind == Kind::Dir || stat.links == 1 {
                self.own += stat.on_disk;
            } else {
                self.shared.push(Shared { inode: stat.inode, links: stat.links, bytes: stat.on_disk });
            }
        }
    }

    /// The total, with each file counted once.
    pub fn bytes(mut self) -> u64 {
        self.shared.sort_unstable_by_key(|file| file.inode);
        self.shared.dedup_by_key(|file| file.inode);
        self.own + self.shared.iter().map(|file| file.bytes).sum::<u64>()
    }
}

/// Follows a series of removals. A shared file is freed by the one that takes its last name outside the pool.
pub struct Tally<'a> {
    pooled: &'a HashSet<u64>,
    names_gone: HashMap<u64, u64>,
}

impl<'a> Tally<'a> {
    pub fn new(pooled: &'a HashSet<u64>) -> Self {
        Self { pooled, names_gone: HashMap::new() }
    }

    /// The bytes that this removal frees, after all those before it.
    pub fn remove(&mut self, footprint: &Footprint) -> u64 {
        let mut freed = footprint.own;
        for file in &footprint.shared {
            let gone = self.names_gone.entry(file.inode).or_insert_with(|| self.pooled.contains(&file.inode).into());
            *gone += 1;
            if *gone == file.links {
                freed += file.bytes;
            }
        }
        freed
    }
}
