//! What making a graph took from the disk. While all of it is unchanged, the same request gives the same graph.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::catalog::Work;
use super::manifest::checkout::Checkout;
use super::place::Place;
use super::syntax::document::Document;
use super::{Error, Options, Recipes};
use crate::derivation::{Action, Graph};
use crate::store::Store;
use crate::tree::{Hash, Node};
use crate::watch::Watch;

/// The trees that have just been scanned, by their real paths, so that a run does not scan one twice.
pub type Scanned = HashMap<PathBuf, Node>;

/// Built-in files are left out, since [`Options::fingerprint`] covers the program itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Footprint {
    /// Each recipe or directory of recipes that was named, with the hash of its real path and of the files that it stands for.
    listings: Vec<(OsString, Hash)>,
    /// Each recipe and lock, with the hash of the text that was parsed. A missing lock has none.
    texts: Vec<(OsString, Option<Hash>)>,
    /// Each local input, with the hash of its real path and of its tree.
    trees: Vec<(OsString, Hash)>,
    /// The graph depends on something that is not listed here.
    is_partial: bool,
}

impl Footprint {
    pub(super) fn note_listing(&mut self, place: &Place, files: &[Place]) {
        if let Place::Disk(path) = place {
            self.listings.push((path.into(), listing_hash(place, files)));
        }
    }

    pub(super) fn note_text(&mut self, place: &Place, hash: Option<Hash>) {
        if let Place::Disk(path) = place {
            self.texts.push((path.into(), hash));
        }
    }

    pub(super) fn mark_partial(&mut self) {
        self.is_partial = true;
    }

    /// Says whether everything is as it was. What cannot be read counts as changed, and reading the recipes reports it.
    pub fn holds(&self, store: &Store, scanned: &mut Scanned, watch: &Watch) -> bool {
        let listing_holds = |(path, hash): &(OsString, Hash)| {
            let place = Place::Disk(path.into());
            place.recipe_files().is_ok_and(|files| listing_hash(&place, &files) == *hash)
        };
        let text_holds = |(path, hash): &(OsString, Option<Hash>)| match Document::read(&Place::Disk(path.into())) {
            Ok(document) => *hash == Some(document.hash()),
            Err(Error::Read { cause, .. }) => hash.is_none() && cause.kind() == std::io::ErrorKind::NotFound,
            Err(_) => false,
        };
        let tree_holds = |(path, hash): &(OsString, Hash)| {
            let Ok(real) = Path::new(path).canonicalize() else { return false };
            let Ok(tree) = store.scan(&real, watch) else { return false };
            let is_same = tree_hash(&real, &tree) == *hash;
            scanned.insert(real, tree);
            is_same
        };
        self.listings.iter().all(listing_holds)
            && self.texts.iter().all(text_holds)
            && self.trees.iter().all(tree_holds)
    }
}

fn listing_hash(place: &Place, files: &[Place]) -> Hash {
    let files: Vec<_> = files.iter().map(|file| file.path().as_os_str()).collect();
    Hash::tagged("drv footprint listing", &(place.identity().path().as_os_str(), files))
}

fn tree_hash(real_path: &Path, tree: &Node) -> Hash {
    Hash::tagged("drv footprint tree", &(real_path.as_os_str(), tree.hash()))
}

impl Options {
    /// Hashes all that decides a graph besides its names and its footprint: the program, these options, and which recipes
    /// they lead to. There is no fingerprint inside a checkout of hrx-rs, whose files replace built-in ones.
    pub fn fingerprint(&self) -> Option<Hash> {
        let Self { file: _, set, overrides, state_dir, dir, edits } = self;
        if !edits.is_empty() || Checkout::nearest(dir).is_some() {
            return None;
        }
        let program = std::fs::metadata("/proc/self/exe").ok()?;
        let program = (program.dev(), program.ino(), program.len(), program.ctime(), program.ctime_nsec());
        // The working directory is left out, since a footprint notices a relative path that leads somewhere else.
        let overrides: Vec<_> = overrides.iter().map(|(name, path)| (name, path.as_os_str())).collect();
        let place = self.place();
        let identity = place.identity();
        let paths = [place.path(), identity.path(), state_dir, dir].map(Path::as_os_str);
        Some(Hash::tagged("drv request", &(program, set, overrides, paths)))
    }
}

impl Recipes {
    /// Returns the footprint of a graph that these recipes gave, if it is known in full.
    pub fn footprint(&self, graph: &Graph) -> Option<Footprint> {
        let mut footprint = Some(self.footprint.clone()).filter(|footprint| !footprint.is_partial)?;
        for derivation in graph.steps().map(|step| &graph[step]) {
            if let Action::Local(local) = &derivation.action
                && local.embedded.is_none()
            {
                let declaration = &self.catalog.declarations[self.catalog.get(&derivation.name)?];
                let Work::Files(Place::Disk(path)) = &declaration.work else { return None };
                footprint.trees.push((path.into(), tree_hash(&local.path, &local.tree)));
            }
        }
        Some(footprint)
    }
}
