//! A file that is pinned by its bytes, and an archive that is pinned by what it unpacks to.

use super::mirror::Mirrors;
use super::place::{Place, search};
use super::{Error, Fetched, Fetcher, Result, debian};
use crate::archive;
use crate::derivation::{Download, Pin, Unpack};
use crate::store::Staged;
use crate::tree::{Hash, Node};
use crate::watch::Watch;

const STALE_LOCK_HINT: &str = "the archive may have dropped this version: name a cache, or under `[archives]` in the \
                               settings a mirror, that still has it, or run `drv lock` to move to today's";

/// The path of a tree in an exported mirror. The file is a tar with no top directory.
pub fn tree_path(tree_hash: &Hash) -> String {
    format!("tree/{tree_hash}.tar.zst")
}

impl Fetcher<'_> {
    pub(super) fn file(&self, pin: &Pin, download: &Download, mirrors: &Mirrors, watch: &Watch) -> Result<Fetched> {
        let mirrored = mirrors.places(self.store, pin, download, watch).map(|place| (place, None));
        let own = download.urls.iter().map(|url| (Ok(Place::of(url)), Some(url)));
        let pooled = download.pool.iter().flat_map(|file| self.pool_places(file, watch)).map(|place| (Ok(place), None));
        let fetched = search(mirrored.chain(own).chain(pooled), watch, |(place, url)| {
            let downloaded = self.get(&place?, Some(pin), watch)?;
            Ok(Fetched { staged: downloaded.stage(self.store)?, url: url.cloned() })
        });
        match &download.pool {
            Some(file) if !self.options.offline => fetched.map_err(|error| match error.is_not_found() {
                true => error.with_hint(STALE_LOCK_HINT),
                false => error.with_hint(debian::mirror_hint(&file.archive)),
            }),
            _ => fetched,
        }
    }

    pub(super) fn file_is_available_offline(&self, pin: &Pin, download: &Download, watch: &Watch) -> bool {
        let pooled = download.pool.iter().flat_map(|file| self.configured_places(file));
        download.urls.iter().map(|url| Place::of(url)).chain(pooled).any(|place| place.is_available_offline())
            || self.mirrors.found(self.store, pin, download, watch).any(|found| found.is_ok())
    }

    pub(super) fn tree(
        &self,
        tree_hash: &Hash,
        download: &Download,
        unpack: &Unpack,
        mirrors: &Mirrors,
        watch: &Watch,
    ) -> Result<Fetched> {
        let exported = mirrors.named(&tree_path(tree_hash), watch).into_iter().map(|at| (at, Unpack::default(), None));
        let named = mirrors.named(&download.file_name, watch).into_iter().map(|place| (place, *unpack, None));
        let own = download.urls.iter().map(|url| (Place::of(url), *unpack, Some(url)));
        search(exported.chain(named).chain(own), watch, |(place, unpack, url)| {
            Ok(Fetched { staged: self.tree_from(&place, tree_hash, &unpack, watch)?, url: url.cloned() })
        })
    }

    fn tree_from(&self, place: &Place, tree_hash: &Hash, unpack: &Unpack, watch: &Watch) -> Result<Staged> {
        let downloaded = self.get(place, None, watch)?;
        let staging = self.store.staging(watch)?;
        let tree = match archive::unpack(&downloaded.path, unpack, &staging, watch).map_err(Error::from) {
            Err(Error::Archive(error)) => {
                return Err(Error::Miss { place: place.to_string(), why: error.to_string(), hint: error.hint() });
            }
            unpacked => Node::from(unpacked?),
        };
        match tree.hash() {
            got if got == *tree_hash => Ok(staging.finish(tree)?),
            got => Err(downloaded.mismatch(place, vec![("tree_hash", tree_hash.to_string(), got.to_string())])),
        }
    }

    pub(super) fn tree_is_available_offline(&self, tree_hash: &Hash, download: &Download, watch: &Watch) -> bool {
        let mirrored = [&tree_path(tree_hash), &download.file_name].map(|path| self.mirrors.named(path, watch));
        mirrored
            .into_iter()
            .flatten()
            .chain(download.urls.iter().map(|url| Place::of(url)))
            .any(|at| at.is_available_offline())
    }
}
