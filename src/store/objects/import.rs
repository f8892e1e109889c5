//! Copying a user's files into the store.

use std::cmp::Reverse;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;

use fs_err as fs;
use rayon::prelude::*;

use crate::derivation::Local;
use crate::limit;
use crate::store::disk::fill::fill;
use crate::store::disk::folder::At;
use crate::store::disk::{self, hashing};
use crate::store::{Error, Object, Result, Staged, Store};
use crate::tree::{File, Hash, TreePath};
use crate::watch::Watch;

/// A tree with this many entries is linked from its last import, so that one edit does not re-hash every pooled file.
const LARGE: u64 = 1000;

impl Store {
    /// Stages a local tree. Its files must still be what was scanned.
    pub fn import(&self, local: &Local, watch: &Watch) -> Result<Staged> {
        let totals = local.tree.totals();
        limit::UNPACKED_SIZE.check(totals.bytes)?;
        if totals.entries < LARGE {
            return self.copy_in(local, None, watch);
        }
        let note = self.dir.join(format!("scans/{}.last", Hash::of(local.path.as_os_str().as_bytes()).short()));
        let last = match disk::read_checksummed(&note)? {
            Some(hash) => self.object(&hash)?,
            None => None,
        };
        // Damage to the last import must not stop this one, which can copy every file instead.
        let staged = match last.and_then(|last| self.copy_in(local, Some(&last), watch).ok()) {
            Some(linked) => linked,
            None => self.copy_in(local, None, watch)?,
        };
        self.write_file(&note, &disk::checksummed(&Object::hash_of(&local.tree, &[])))?;
        Ok(staged)
    }

    fn copy_in(&self, local: &Local, last: Option<&Object>, watch: &Watch) -> Result<Staged> {
        let mut staging = self.staging(watch)?;
        if let Some(last) = last {
            staging.draw_on(last, &self.listing(&last.hash)?);
        }
        // The user may name a single file through a symlink.
        let root = if local.embedded.is_none() { fs::canonicalize(&local.path)? } else { local.path.clone() };
        watch.begin(0, local.tree.totals().bytes);
        let files = local.tree.files();
        let take = |(nth, (path, file)): (usize, &(TreePath, File))| {
            if staging.bases.has(file) || staging.reuse(path, file)? {
                watch.advance(file.size);
                return Ok(());
            }
            let origin = path.under(&root);
            let copy = staging.create(path, |target| match &local.embedded {
                Some(contents) => fill(target, file.executable, &mut &contents[nth][..]),
                None => hashing::copy(target, file.executable, At::whole(&origin), file.size, watch),
            });
            match copy {
                Ok(copy) if copy == *file => Ok(()),
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error.into()),
                _ => Err(Error::Changed(origin)),
            }
        };
        // Only one thread can write to a file, so the largest start first, each on its own.
        let (mut large, small): (Vec<_>, Vec<_>) =
            files.iter().enumerate().partition(|(_, (_, file))| file.size >= hashing::LARGE_FILE);
        large.sort_by_key(|(_, (_, file))| Reverse(file.size));
        large.into_iter().par_bridge().try_for_each(take)?;
        small.into_par_iter().try_for_each(take)?;
        staging.finish(local.tree.clone())
    }
}
