//! Roots: what keeps a closure from collection.
//!
//! Each result link and each keep is one file in `roots/`, and a running command is its lease. A link's file counts
//! until the link is seen to be gone. Not finding the link is not enough: it may lie in a container, or on a disk that
//! is not mounted, so the file also says through which mount the link was made.

mod usage;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::BString;
use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::disk::mount::View;
use super::disk::{self, folder};
use super::lock::{Fixed, Lock};
use super::objects::is_store_path;
use super::objects::listing::Listing;
use super::process_lease::{self, Lease};
use super::{Error, Object, Result, Store, format, remove_tree};
use crate::tree::Hash;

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
    /// The root holds the closures of these objects.
    pub objects: Vec<Hash>,
    /// The pinned downloads that the objects were made from. They need not be present.
    pub downloads: Vec<Hash>,
    /// The object and the label that a link leads to.
    pub target: Option<(Hash, String)>,
    pub(super) file: PathBuf,
}

impl Root {
    /// The objects whose closures must be present for the root to be complete.
    pub fn needs(&self) -> impl Iterator<Item = Hash> {
        self.objects.iter().copied().chain(self.target.as_ref().map(|(hash, _)| *hash))
    }

    pub(super) fn holds(&self, with_downloads: bool) -> impl Iterator<Item = Hash> {
        let downloads = self.downloads.iter().copied().filter(move |_| with_downloads);
        self.needs().chain(downloads).filter(|_| self.kind != RootKind::Stale)
    }
}

/// A root's identity, whose hash names its file. A link's target is part of it, so that the old target stays held until
/// the link has really changed.
#[derive(Serialize, Deserialize)]
enum Anchor {
    Link { path: BString, view: View, target: String },
    Keep { name: String, object: Hash },
}

/// Version 1 of a root's file. A change to it, or to a type in it, needs a new version.
#[derive(Serialize, Deserialize)]
struct RootV1 {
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
        format::refuse_inside_store(link)?;
        let link = std::path::absolute(link).map_err(disk::failed("find", link))?;
        let Some((dir, name)) = link.parent().zip(link.file_name()) else { return Err(Error::Occupied(link)) };
        fs::create_dir_all(dir)?;
        let link = fs::canonicalize(dir)?.join(name);
        let path = BString::from(link.as_os_str().as_bytes());
        let view = View::of(&link, &self.boot)?;
        let anchor = |target: &Path| Anchor::Link { path: path.clone(), view: view.clone(), target: last_part(target) };

        let _lock = self.lock_entry(&Hash::of(&path))?;
        let old = match fs::read_link(&link) {
            Ok(old) if is_store_path(&old) => Some(old),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) if error.kind() != ErrorKind::InvalidInput => return Err(error.into()),
            _ => return Err(Error::Occupied(link)),
        };
        // A root looks stale from when its file is written until its link is made.
        let _no_collection = Lock::shared(&self.dir, Fixed::Collection)?;
        self.save_root(RootV1 {
            anchor: anchor(&target.path),
            target: Some((target.hash, target.name.clone())),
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
        Ok(self.save_root(RootV1 { anchor, target: None, objects: vec![object.hash], downloads: downloads.into() })?)
    }

    /// The downloads that the roots hold for an object. A store path alone does not tell what it was made from.
    pub fn downloads_of(&self, object: &Hash) -> Result<Vec<Hash>> {
        let holders = self.read_roots()?.0.into_iter().filter(|root| root.needs().any(|hash| hash == *object));
        Ok(holders.flat_map(|root| root.downloads).collect())
    }

    /// Removes a root, and its link if that can be seen from here.
    pub fn remove_root(&self, root: &Root) -> Result<()> {
        if root.kind == RootKind::Link
            && let Some(RootV1 { anchor: Anchor::Link { path, .. }, .. }) = format::read_versioned(&root.file)?
        {
            disk::if_present(fs::remove_file(OsStr::from_bytes(&path)))?;
        }
        Ok(remove_tree(&root.file)?)
    }

    fn root_path(&self, anchor: &Anchor) -> PathBuf {
        self.dir.join("roots").join(Hash::tagged("drv root 1", anchor).short())
    }

    fn save_root(&self, mut saved: RootV1) -> io::Result<()> {
        saved.downloads.sort_unstable();
        saved.downloads.dedup();
        let path = self.root_path(&saved.anchor);
        let bytes = disk::checksummed(&saved);
        if fs::read(&path).is_ok_and(|old| old == bytes) { Ok(()) } else { self.write_durably(&path, &bytes) }
    }

    /// Every root, stale ones too. A file that cannot be read is an error, since nobody knows what it held.
    pub fn roots(&self) -> Result<Vec<Root>> {
        let (roots, mut broken) = self.read_roots()?;
        broken.pop().map_or(Ok(roots), |path| Err(Error::Damaged(path)))
    }

    /// Returns the names of the result links and keeps that have one of `objects` in their closures.
    pub fn roots_holding(&self, objects: &BTreeSet<Hash>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for root in if objects.is_empty() { Vec::new() } else { self.roots()? } {
            if !matches!(root.kind, RootKind::Running | RootKind::Stale)
                && let Some(closure) = self.closure(&root.objects)?
                && closure.iter().any(|object| objects.contains(&object.hash))
            {
                names.push(root.name);
            }
        }
        Ok(names)
    }

    /// The roots, and the files that are damaged.
    pub(super) fn read_roots(&self) -> Result<(Vec<Root>, Vec<PathBuf>)> {
        // Leases are read first. A process saves its root before its lease ends, so one of the two is seen.
        let mut roots = Vec::new();
        for Lease { path, since, objects } in process_lease::leases(&self.dir)? {
            let name = last_part(&path).split('-').next().unwrap_or_default().into();
            let kind = RootKind::Running;
            roots.push(Root { kind, name, since, objects, downloads: Vec::new(), target: None, file: path });
        }
        let mut broken = Vec::new();
        for file in folder::paths_in(&self.dir.join("roots"))? {
            let saved = format::read_versioned::<RootV1>(&file)?;
            let Some(metadata) = disk::if_present(fs::metadata(&file))? else { continue };
            let Some(RootV1 { anchor, target, objects, downloads }) = saved else {
                broken.push(file);
                continue;
            };
            let (kind, name) = match anchor {
                Anchor::Keep { name, .. } => (RootKind::Keep, name),
                Anchor::Link { path, view, target } => {
                    (self.link_state(Path::new(OsStr::from_bytes(&path)), &view, &target), path.to_string())
                }
            };
            roots.push(Root { kind, name, since: metadata.modified()?, objects, downloads, target, file });
        }
        roots.sort_by(|a, b| (a.kind, &a.name, a.since).cmp(&(b.kind, &b.name, b.since)));
        Ok((roots, broken))
    }

    fn link_state(&self, link: &Path, view: &View, target: &str) -> RootKind {
        let is_gone = match fs::read_link(link) {
            // Only the last part is compared, because a container may have the store at another path.
            Ok(found) if last_part(&found) == target => return RootKind::Link,
            Ok(_) => true,
            Err(error) => {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidInput)
            }
        };
        let is_same_mount = || View::of(link, &self.boot).is_ok_and(|here| here == *view);
        if view.ended_before(&self.boot) || (is_gone && is_same_mount()) { RootKind::Stale } else { RootKind::Unseen }
    }

    /// All that `start` references, present or not. Where the index has lost a row, the listing is read.
    pub(super) fn reach(
        &self,
        start: impl IntoIterator<Item = Hash>,
        references: &References,
    ) -> Result<HashSet<Hash>> {
        let mut pending: Vec<_> = start.into_iter().collect();
        let mut reached = HashSet::new();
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

    /// The links and keeps that are incomplete, each with the objects that it lacks.
    pub fn broken_roots(&self) -> Result<Vec<(Root, Vec<Hash>)>> {
        let (roots, _) = self.read_roots()?;
        let references = self.references()?;
        let mut broken = Vec::new();
        for root in roots.into_iter().filter(|root| !matches!(root.kind, RootKind::Running | RootKind::Stale)) {
            let mut lacks: Vec<_> = self.reach(root.needs(), &references)?.into_iter().collect();
            lacks.retain(|hash| !references.contains_key(hash));
            let is_gone = |(hash, label): &(Hash, String)| self.object_path(hash, label).symlink_metadata().is_err();
            if !lacks.is_empty() || root.target.as_ref().is_some_and(is_gone) {
                broken.push((root, lacks));
            }
        }
        Ok(broken)
    }
}
