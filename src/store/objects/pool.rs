//! The pool, through which equal files of different objects share one inode.
//!
//! `files/` holds a hard link to each distinct file, under its hash. It is only a hint: a file is re-hashed before it
//! is shared, so neither a power cut nor an edit can spread, and an entry may vanish at any moment.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fs_err as fs;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::store::disk::folder::{self, At, Stat};
use crate::store::disk::{self, hashing};
use crate::store::{Staged, Store};
use crate::tree::File;
use crate::watch::Watch;

/// What the pool holds.
#[derive(Default)]
pub struct PoolUsage {
    /// The inodes that have a name elsewhere too.
    pub shared: HashSet<u64>,
    pub unshared_bytes: u64,
}

impl Store {
    pub(super) fn pool_path(&self, file: &File) -> PathBuf {
        let name = file.hash.short();
        self.dir.join(format!("files/{}/{}{}", &name[..1], &name[1..], if file.executable { "x" } else { "" }))
    }

    /// Makes `target` a link to the store's copy of `file`, and fails if that copy is damaged.
    pub(super) fn link_from_pool(&self, file: &File, target: &Path, watch: &Watch) -> io::Result<()> {
        // Linking first pins the inode, so that the one checked is the one used.
        let at = At::whole(target);
        at.link_to(&self.pool_path(file))?;
        if disk::looks_stored(&at.stat()?, file)
            && hashing::hash_stored(at, file.size, watch).is_ok_and(|it| it == file.hash)
        {
            return Ok(());
        }
        at.unlink()?;
        Err(ErrorKind::InvalidData.into())
    }

    /// Each new file is added to the pool, or replaced by a link to its equal there.
    /// The large files that the tree has several times then become one inode.
    pub(super) fn share(&self, staged: &Staged) -> io::Result<()> {
        staged.fresh.par_iter().try_for_each(|(path, file)| self.share_file(path, file))?;
        for (path, first) in staged.tree().hard_links() {
            self.replace_with_link(&path.under(staged.path()), &first.under(staged.path()))?;
        }
        Ok(())
    }

    fn replace_with_link(&self, path: &Path, first: &Path) -> io::Result<()> {
        if At::whole(path).stat()?.inode == At::whole(first).stat()?.inode {
            return Ok(());
        }
        let scratch = self.scratch_path()?;
        match fs::hard_link(first, scratch.path()) {
            Ok(()) => fs::rename(scratch.path(), path),
            // The file system allows the inode no more names, so this path keeps its own copy.
            Err(error) if error.kind() == ErrorKind::TooManyLinks => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn share_file(&self, path: &Path, file: &File) -> io::Result<()> {
        let pooled = self.pool_path(file);
        let mut linked = fs::hard_link(path, &pooled);
        if let Err(error) = &linked
            && error.kind() == ErrorKind::NotFound
            && let Some(parent) = pooled.parent()
        {
            fs::create_dir_all(parent)?;
            linked = fs::hard_link(path, &pooled);
        }
        match linked {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let scratch = self.scratch_path()?;
                if self.link_from_pool(file, scratch.path(), &Watch::default()).is_ok() {
                    return fs::rename(scratch.path(), path);
                }
                fs::hard_link(path, scratch.path())?;
                fs::rename(scratch.path(), pooled)
            }
            linked => linked,
        }
    }

    /// Takes a failed commit's files out again, so that their room is freed with its scratch.
    pub(super) fn unshare(&self, files: &[(PathBuf, File)]) {
        for (_, file) in files {
            let pooled = self.pool_path(file);
            if At::whole(&pooled).stat().is_ok_and(|stat| stat.links <= 2) {
                _ = At::whole(&pooled).unlink();
            }
        }
    }

    fn each_pooled(&self, visit: impl Fn(At, Stat) -> io::Result<()> + Sync) -> io::Result<()> {
        folder::paths_in(&self.dir.join("files"))?.par_iter().filter(|dir| dir.is_dir()).try_for_each(|dir| {
            folder::listed(dir, |folder, entries| {
                for entry in &entries {
                    let file = folder.at(&entry.name);
                    if let Some(stat) = disk::if_present(file.stat())? {
                        visit(file, stat)?;
                    }
                }
                Ok(())
            })
        })
    }

    pub(in crate::store) fn pool_usage(&self) -> io::Result<PoolUsage> {
        let usage = Mutex::new(PoolUsage::default());
        self.each_pooled(|_, stat| {
            match stat.links {
                1 => usage.lock().unshared_bytes += stat.on_disk,
                _ => _ = usage.lock().shared.insert(stat.inode),
            }
            Ok(())
        })?;
        Ok(usage.into_inner())
    }

    /// Removes the files that no object has any more.
    pub(in crate::store) fn sweep_pool(&self) -> io::Result<()> {
        self.each_pooled(|file, stat| if stat.links == 1 { file.unlink() } else { Ok(()) })
    }
}
