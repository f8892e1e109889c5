//! Equal files of different objects as one inode.
//!
//! `files/` holds a hard link to each distinct file, under its hash. It is only a hint: a file is read back before it
//! is shared, so neither a power cut nor an edit can spread, and an entry may vanish at any moment.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fs_err as fs;
use rayon::prelude::*;

use super::{Staged, Store, disk};
use crate::tree::File;

impl Store {
    pub(super) fn pool_path(&self, file: &File) -> PathBuf {
        let name = file.hash.short();
        self.dir.join(format!("files/{}/{}{}", &name[..1], &name[1..], if file.executable { "x" } else { "" }))
    }

    /// Makes `target` a link to the store's copy of `file`. False if there is no sound one, or it is at the link limit.
    pub(super) fn link_from_pool(&self, file: &File, target: &Path) -> io::Result<bool> {
        // Linking first pins the inode, so that the one checked is the one used.
        if std::fs::hard_link(self.pool_path(file), target).is_err() {
            return Ok(false);
        }
        let sound = disk::looks_stored(&fs::symlink_metadata(target)?, file)
            && disk::hash_file(target, file.size).is_ok_and(|hash| hash == file.hash);
        if !sound {
            fs::remove_file(target)?;
        }
        Ok(sound)
    }

    /// Each new file either joins the pool or gives way to its equal there.
    pub(super) fn share(&self, staged: &Staged) -> io::Result<()> {
        let share = |(path, file): &(PathBuf, File)| self.share_file(path, file);
        match &staged.fresh[..] {
            [only] => share(only),
            many => many.par_iter().try_for_each(share),
        }
    }

    fn share_file(&self, path: &Path, file: &File) -> io::Result<()> {
        let pooled = self.pool_path(file);
        let mut linked = fs::hard_link(path, &pooled);
        if let (Err(ErrorKind::NotFound), Some(parent)) = (linked.as_ref().map_err(io::Error::kind), pooled.parent()) {
            fs::create_dir_all(parent)?;
            linked = fs::hard_link(path, &pooled);
        }
        match linked {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let scratch = self.scratch_path()?;
                if self.link_from_pool(file, scratch.path())? {
                    return fs::rename(scratch.path(), path);
                }
                fs::hard_link(path, scratch.path())?;
                fs::rename(scratch.path(), pooled)
            }
            linked => linked,
        }
    }
}
