//! Removing what was chosen, beside running commands and on a full disk.
//!
//! An object is first unregistered, while nobody can add a lease or a root. Its files then go under its own lock
//! alone, so other commands wait for one transaction and not for the deletion. Nothing else here writes.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::PathBuf;

use fs_err as fs;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::survey::{Guard, Item};
use super::{GarbageKind, Policy};
use crate::store::lock::{Fixed, Lock};
use crate::store::roots::References;
use crate::store::{Result, RootKind, Store, commands, process_lease, remove_tree, split_store_path};
use crate::tree::{Hash, Short};
use crate::watch::Watch;

pub struct Removal {
    /// For each item, whether it was removed.
    pub removed: Vec<bool>,
    pub failures: Vec<String>,
}

impl Store {
    /// Removes the items. A failure to remove one does not stop the others.
    pub(super) fn remove(&self, items: &[&Item], policy: &Policy, watch: &Watch) -> Result<Removal> {
        let removed = Mutex::new(vec![false; items.len()]);
        let failures = Mutex::new(Vec::new());
        let remove_all = |these: &[usize]| {
            these.par_iter().try_for_each(|&nth| {
                watch.check()?;
                match self.remove_item(items[nth]) {
                    Ok(was_removed) => removed.lock()[nth] = was_removed,
                    Err(error) => failures.lock().push(error.to_string()),
                }
                Result::Ok(())
            })
        };
        let those =
            |wanted: fn(&Guard) -> bool| (0..items.len()).filter(|&nth| wanted(&items[nth].guard)).collect::<Vec<_>>();

        // These come first, because they make room for the index.
        remove_all(&those(|guard| matches!(guard, Guard::None | Guard::Claim(_) | Guard::Unregistered(_))))?;
        let objects = those(|guard| matches!(guard, Guard::Object(_)));
        let mut left = &objects[..];
        let mut batch = objects.len();
        loop {
            let (now, later) = left.split_at(batch.min(left.len()));
            match self.unregister(now.iter().map(|&nth| items[nth]), policy) {
                Ok(()) => {
                    remove_all(now)?;
                    left = later;
                }
                Err(error) if error.is_index_full() && batch > 1 => batch /= 2,
                Err(error) => return Err(error),
            }
            self.sweep_pool()?;
            if left.is_empty() {
                break;
            }
        }
        remove_all(&those(|guard| matches!(guard, Guard::Log(_))))?;

        let _no_new_roots = Lock::exclusive(&self.dir, Fixed::Collection)?;
        let stale: HashSet<_> =
            self.roots()?.into_iter().filter(|root| root.kind == RootKind::Stale).map(|root| root.file).collect();
        let mut roots = those(|guard| matches!(guard, Guard::Root));
        roots.retain(|&nth| stale.contains(&items[nth].shown));
        remove_all(&roots)?;
        Ok(Removal { removed: removed.into_inner(), failures: failures.into_inner() })
    }

    /// Drops the rows of those of the objects that are still garbage.
    fn unregister<'a>(&self, items: impl Iterator<Item = &'a Item>, policy: &Policy) -> Result<()> {
        let last_use = |item: &Item| if let Guard::Object(hash) = item.guard { Some((hash, item.used)) } else { None };
        let chosen: HashMap<Hash, i64> = items.filter_map(last_use).collect();
        if chosen.is_empty() {
            return Ok(());
        }
        let _no_new_roots = Lock::exclusive(&self.dir, Fixed::Collection)?;
        let roots = self.roots()?;
        let rows = self.index.all_objects()?;
        let survivors: Vec<_> =
            rows.iter().filter(|row| chosen.get(&row.hash) != Some(&row.used)).map(|row| row.hash).collect();
        let references: References = rows.into_iter().map(|row| (row.hash, row.references)).collect();
        let held =
            self.reach(roots.iter().flat_map(|root| root.holds(!policy.downloads)).chain(survivors), &references)?;
        let mut garbage: Vec<_> = chosen.into_keys().filter(|hash| !held.contains(hash)).collect();
        garbage.sort_unstable();
        self.index.remove_objects(&garbage)
    }

    /// Returns false if the item has come into use.
    fn remove_item(&self, item: &Item) -> Result<bool> {
        let remove = |paths: &[PathBuf]| Ok(paths.iter().try_for_each(|path| remove_tree(path)).map(|()| true)?);
        match &item.guard {
            Guard::None if item.kind == GarbageKind::Command => Ok(commands::remove_entry(&item.shown).map(|()| true)?),
            Guard::None | Guard::Root => remove(&item.paths),
            Guard::Object(hash) => self.remove_unregistered(&hash.leading(), &item.paths),
            Guard::Unregistered(hash) => self.remove_unregistered(hash, &item.paths),
            Guard::Log(key) => match self.try_lock_short_key(key)? {
                Some(_idle) if !self.index.has_output(key)? => remove(&item.paths),
                _ => Ok(false),
            },
            Guard::Claim(path) => match process_lease::claim(path)? {
                None => Ok(false),
                // A half-removed git repository would break a fetcher, so it is first moved out of `downloads/`.
                Some(_claim) if item.kind == GarbageKind::Download => {
                    let name = Hash::of(path.as_os_str().as_encoded_bytes()).short();
                    let aside = self.dir.join("runs").join(name);
                    remove_tree(&aside)?;
                    match fs::rename(path, &aside) {
                        Ok(()) => remove(&[aside]),
                        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                            remove(&item.paths)
                        }
                        Err(error) => Err(error.into()),
                    }
                }
                Some(_claim) => remove(&item.paths),
            },
        }
    }

    /// Removes those of an object's files that the index does not know. Returns false if it knows some.
    fn remove_unregistered(&self, hash: &Short, paths: &[PathBuf]) -> Result<bool> {
        let _lock = self.lock_short(hash)?;
        let names = self.index.names(hash)?;
        let mut all = true;
        for path in paths {
            let label = split_store_path(path).map(|(_, label)| label);
            if names.is_empty() || label.is_some_and(|label| names.iter().all(|name| name != label)) {
                remove_tree(path)?;
            } else {
                all = false;
            }
        }
        Ok(all)
    }
}
