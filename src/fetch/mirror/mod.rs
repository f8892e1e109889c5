//! `--mirror`: folders, which are searched by hash whatever their files are called, and servers, asked by name.

mod folder;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Result;
use super::place::{Place, folder_of};
use crate::derivation::{Download, Pin};
use crate::store::Store;
use crate::watch::Watch;
use folder::Folder;

#[derive(Default)]
pub struct Mirrors {
    folders: Vec<Folder>,
    servers: Vec<String>,
}

/// The path of a pinned file in an exported mirror.
pub fn path_of(pin: &Pin) -> String {
    format!("{}/{}", algorithm(pin), pin.hex())
}

/// The algorithm of the digest that [`Pin::hex`] returns.
fn algorithm(pin: &Pin) -> &'static str {
    if pin.sha256().is_some() { "sha256" } else { "sha512" }
}

impl Mirrors {
    pub fn new(mirrors: &[String]) -> Self {
        let mut all = Self::default();
        for mirror in mirrors {
            match folder_of(mirror) {
                Some(path) => all.folders.push(Folder::new(path)),
                None => all.servers.push(mirror.clone()),
            }
        }
        all
    }

    /// Lists where the pinned file may be, with the cheapest guesses first. The iterator is lazy: a folder's other files
    /// are hashed only after every guess has failed.
    pub fn places<'a>(
        &'a self,
        store: &'a Store,
        pin: &'a Pin,
        download: &'a Download,
        watch: &'a Watch,
    ) -> impl Iterator<Item = Result<Place>> + 'a {
        let guesses = self.folders.iter().flat_map(|folder| folder.guesses(pin, download, watch));
        let found = self.found(store, pin, download, watch);
        let name = Some(download.file_name.clone()).filter(|name| !name.is_empty());
        let served = self.served([path_of(pin)].into_iter().chain(name).collect());
        let mut tried = HashSet::new();
        let local = guesses.map(|file| Ok(file.path.clone())).chain(found);
        let local = local.filter(move |path| path.as_ref().map_or(true, |path| tried.insert(path.clone())));
        local.map(|path| path.map(Place::Path)).chain(served.map(Ok))
    }

    /// Searches each folder for a file with this hash.
    pub fn found<'a>(
        &'a self,
        store: &'a Store,
        pin: &'a Pin,
        download: &'a Download,
        watch: &'a Watch,
    ) -> impl Iterator<Item = Result<PathBuf>> + 'a {
        self.folders.iter().filter_map(|folder| folder.find(store, pin, download, watch).transpose())
    }

    /// Lists where a file with no known hash may be: at `path` on a server, or under the same file name in a folder.
    pub fn named(&self, path: &str, watch: &Watch) -> Vec<Place> {
        let name = Path::new(path).file_name();
        let files = self.folders.iter().flat_map(|folder| folder.files(watch));
        let local = files.filter(|file| file.path.file_name() == name).map(|file| Place::Path(file.path.clone()));
        local.chain(self.served(vec![path.into()])).collect()
    }

    fn served(&self, paths: Vec<String>) -> impl Iterator<Item = Place> {
        let servers = self.servers.iter();
        servers.flat_map(move |server| paths.iter().map(|path| Place::under(server, path)).collect::<Vec<_>>())
    }
}
