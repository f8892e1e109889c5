//! Roots: what keeps a closure from collection.
//!
//! Each result link and each keep is one file in `roots/`, and a running command is its lease. A link's file counts
//! until the link is seen to be gone. Not finding the link is not enough: it may lie in a container, or on a disk that
//! is not mounted, so the file also says through which mount the link was made.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::BString;
use fs_err as fs;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::disk::mount::View;
use super::disk::usage::Footprint;
use super::disk::{self, folder};
use super::lock::{Fixed, Lock};
use super::objects::is_store_path;
use super::objects::listing::Listing;
use super::{Error, Object, Result, Store, process_lease, remove_tree};
use crate::tree::Hash;
use crate::watch::Watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RootKind {
    Link,
    /// A link in a place that cannot be seen from here. It holds until it is unkept.
    Unseen,
    Keep,
    Running,
    /// A link that was removed or replaced. It holds nothing, and its file is garbage.
    Stale,
}

#[derive(Clone, Debug)]
pub struct Root {
    pub kind: RootKind,
    /// A link's path, a keep's name, or a process's id.
    pub name: String,
    pub since: SystemTime,
    /// Their closures are held.
    pub objects: Vec<Hash>,
    /// The pinned downloads that those were made from. They need not be present.
    pub downloads: Vec<Hash>,
    /// The object and the label that a link leads to.
    pub target: Option<(Hash, String)>,
    pub(super) file: PathBuf,
}

impl Root {
    /// What must be present for it to be of use.
    pub fn needs(&self) -> impl Iterator<Item = Hash> {
        self.objects.iter().copied().chain(self.target.as_ref().map(|(hash, _)| *hash))
    }

    pub(super) fn holds(&self, with_downloads: bool) -> impl Iterator<Item = Hash> {
        let downloads = self.downloads.iter().copied().filter(move |_| with_downloads);
        self.needs().chain(downloads).filter(|_| self.kind != RootKind::Stale)
    }
}

/// What tells one root's file from another's. A link's target is part of it, so that the old target stays held until
/// the link has really changed.
#[derive(Serialize, Deserialize)]
enum Anchor {
    Link { path: BString, view: View, target: String },
    Keep { name: String, object: Hash },
}

#[derive(Serialize, Deserialize)]
struct Saved {
    anchor: Anchor,
    target: Option<(Hash, String)>,
    objects: Vec<Hash>,
    downloads: Vec<Hash>,
}

fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Each object's references.
pub(super) type References = HashMap<Hash, Vec<Hash>>;

impl Store {
    /// Makes `link` lead to `target`, and hold that and `objects`. All must be leased.
    pub fn add_link(&self, link: &Path, target: &Object, objects: &[Hash], downloads: &[Hash]) -> Result<()> {
        let link = std::path::absolute(link).map_err(disk::failed("find", link))?;
        let (Some(dir), Some(name)) = (link.parent(), link.file_name()) else { return Err(Error::Occupied(link)) };
        fs::create_dir_all(dir)?;
        let link = fs::canonicalize(dir)?.join(name);
        let (path, view) = (BString::from(link.as_os_str().as_bytes()), View::of(&link, &self.boot)?);
        let anchor = |target: &Path| Anchor::Link { path: path.clone(), view: view.clone(), target: last_part(target) };

        let _turn = self.lock_entry(&Hash::of(&path))?;
        let old = match fs::read_link(&link) {
            Ok(old) if is_store_path(&old) => Some(old),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) if error.kind() != ErrorKind::InvalidInput => return Err(error.into()),
            _ => return Err(Error::Occupied(link)),
        };
        // Between its file and its link, a root would look stale.
        let _no_collection = Lock::shared(&self.dir, Fixed::Collection)?;
        let leads_to = Some((target.hash, target.name.clone()));
        self.save_root(Saved {
            anchor: anchor(&target.path),
            target: leads_to,
            objects: objects.into(),
            downloads: downloads.into(),
        })?;
        let Some(old) = old else { return Ok(fs::os::unix::fs::symlink(&target.path, &link)?) };
        if old != target.path {
            let beside = link.with_file_name(format!(".drv-link-{}", &Hash::of(&path).short()[..8]));
            disk::if_present(fs::remove_file(&beside))?;
            fs::os::unix::fs::symlink(&target.path, &beside)?;
            fs::rename(&beside, &link)?;
        }
        if last_part(&old) != last_part(&target.path) {
            remove_tree(&self.root_path(&anchor(&old)))?;
        }
        Ok(())
    }

    /// Holds an object under a name, beside whatever was kept under it before.
    pub fn keep(&self, name: &str, object: &Object, downloads: &[Hash]) -> Result<()> {
        let anchor = Anchor::Keep { name: name.into(), object: object.hash };
        self.save_root(Saved { anchor, target: None, objects: vec![object.hash], downloads: downloads.into() })?;
        Ok(fs::File::open(self.dir.join("roots"))?.sync_all()?)
    }

    /// The downloads that the roots hold for an object. A store path alone does not tell what it was made from.
    pub fn downloads_of(&self, object: &Hash) -> Result<Vec<Hash>> {
        let holders = self.read_roots()?.0.into_iter().filter(|root| root.needs().any(|hash| hash == *object));
        Ok(holders.flat_map(|root| root.downloads).collect())
    }

    /// A link that can be seen goes with its root.
    pub fn remove_root(&self, root: &Root) -> Result<()> {
        if let (RootKind::Link, Some(Saved { anchor: Anchor::Link { path, .. }, .. })) =
            (root.kind, disk::read_checksummed(&root.file)?)
        {
            disk::if_present(fs::remove_file(OsStr::from_bytes(&path)))?;
        }
        Ok(remove_tree(&root.file)?)
    }

    fn root_path(&self, anchor: &Anchor) -> PathBuf {
        self.dir.join("roots").join(Hash::tagged("drv root 1", anchor).short())
    }

    fn save_root(&self, mut saved: Saved) -> io::Result<()> {
        saved.downloads.sort_unstable();
        saved.downloads.dedup();
        let (path, bytes) = (self.root_path(&saved.anchor), disk::checksummed(&saved));
        if fs::read(&path).is_ok_and(|old| old == bytes) { Ok(()) } else { self.write_durably(&path, &bytes) }
    }

    /// Every root, stale ones too. A file that cannot be read is an error, since nobody knows what it held.
    pub fn roots(&self) -> Result<Vec<Root>> {
        let (roots, mut broken) = self.read_roots()?;
        broken.pop().map_or(Ok(roots), |path| Err(Error::Damaged(path)))
    }

    /// The roots, and the files that are damaged.
    pub(super) fn read_roots(&self) -> Result<(Vec<Root>, Vec<PathBuf>)> {
        // Leases first: a process saves its root before its lease ends, so one of the two is seen.
        let running =
            process_lease::leases(&self.dir)?.into_iter().map(|process_lease::Lease { path, since, objects }| {
                let name = last_part(&path).split('-').next().unwrap_or_default().into();
                Root { kind: RootKind::Running, name, since, objects, downloads: Vec::new(), target: None, file: path }
            });
        let (mut roots, mut broken): (Vec<_>, _) = (running.collect(), Vec::new());
        for file in folder::paths_in(&self.dir.join("roots"))? {
            let saved = disk::read_checksummed::<Saved>(&file)?;
            let Some(metadata) = disk::if_present(fs::metadata(&file))? else { continue };
            let Some(Saved { anchor, target, objects, downloads }) = saved else {
                broken.push(file);
                continue;
            };
            let (kind, name) = match anchor {
                Anchor::Keep { name, .. } => (RootKind::Keep, name),
                Anchor::Link { path, view, target } => {
                    (self.look_for(Path::new(OsStr::from_bytes(&path)), &view, &target), path.to_string())
                }
            };
            roots.push(Root { kind, name, since: metadata.modified()?, objects, downloads, target, file });
        }
        roots.sort_by(|a, b| (a.kind, &a.name, a.since).cmp(&(b.kind, &b.name, b.since)));
        Ok((roots, broken))
    }

    fn look_for(&self, link: &Path, view: &View, target: &str) -> RootKind {
        let is_gone = match fs::read_link(link) {
            // Only the last part, because a container may have the store at another path.
            Ok(found) if last_part(&found) == target => return RootKind::Link,
            Ok(_) => true,
            Err(error) => {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidInput)
            }
        };
        let in_sight = || View::of(link, &self.boot).is_ok_and(|here| here == *view);
        if view.ended_before(&self.boot) || (is_gone && in_sight()) { RootKind::Stale } else { RootKind::Unseen }
    }

    /// All that `start` references, present or not. Where the index has lost a row, the listing still tells.
    pub(super) fn reach(
        &self,
        start: impl IntoIterator<Item = Hash>,
        references: &References,
    ) -> Result<HashSet<Hash>> {
        let (mut pending, mut reached): (Vec<_>, _) = (start.into_iter().collect(), HashSet::new());
        while let Some(hash) = pending.pop() {
            if reached.insert(hash) {
                match references.get(&hash) {
                    Some(references) => pending.extend(references),
                    None => pending.extend(
                        Listing::read(&self.listing_path(&hash))?.into_iter().flat_map(|found| found.references),
                    ),
                }
            }
        }
        Ok(reached)
    }

    fn references(&self) -> Result<References> {
        Ok(self.index.all_objects()?.into_iter().map(|row| (row.hash, row.references)).collect())
    }

    /// The links and keeps that are not whole, each with the objects that it lacks.
    pub fn broken_roots(&self) -> Result<Vec<(Root, Vec<Hash>)>> {
        let (roots, references) = (self.read_roots()?.0, self.references()?);
        let mut broken = Vec::new();
        for root in roots.into_iter().filter(|root| !matches!(root.kind, RootKind::Running | RootKind::Stale)) {
            let mut lacks: Vec<_> = self.reach(root.needs(), &references)?.into_iter().collect();
            lacks.retain(|hash| !references.contains_key(hash));
            if !lacks.is_empty()
                || root
                    .target
                    .as_ref()
                    .is_some_and(|(hash, label)| self.object_path(hash, label).symlink_metadata().is_err())
            {
                broken.push((root, lacks));
            }
        }
        Ok(broken)
    }

    /// For each of these roots, the bytes on disk that none of the others holds.
    pub fn held_alone(&self, roots: &[Root], watch: &Watch) -> Result<Vec<u64>> {
        /// `None` once two roots have claimed it.
        fn claim<K: Eq + std::hash::Hash>(owners: &mut HashMap<K, Option<usize>>, key: K, by: Option<usize>) {
            owners.entry(key).and_modify(|owner| *owner = owner.filter(|_| *owner == by)).or_insert(by);
        }
        let (references, mut objects) = (self.references()?, HashMap::new());
        for (nth, root) in roots.iter().enumerate() {
            self.reach(root.holds(true), &references)?
                .into_iter()
                .for_each(|hash| claim(&mut objects, hash, Some(nth)));
        }
        let measure = |(hash, owner): (Hash, Option<usize>)| {
            let names = self.index.names(&hash.leading())?;
            let paths: Vec<_> =
                names.iter().map(|name| self.object_path(&hash, name)).chain([self.listing_path(&hash)]).collect();
            Ok((owner, Footprint::of(&paths, watch)?))
        };
        let footprints: Vec<_> = objects.into_par_iter().map(measure).collect::<Result<_>>()?;
        let (mut alone, mut files) = (vec![0; roots.len()], HashMap::new());
        for (owner, footprint) in footprints {
            footprint.shared.iter().for_each(|file| claim(&mut files, (file.inode, file.bytes), owner));
            owner.inspect(|&nth| alone[nth] += footprint.own);
        }
        files
            .into_iter()
            .filter_map(|((_, bytes), owner)| Some((owner?, bytes)))
            .for_each(|(nth, bytes)| alone[nth] += bytes);
        Ok(alone)
    }
}
