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

/// Where a mirror that drv wrote keeps the file with this pin.
pub fn path_of(pin: &Pin) -> String {
    format!("{}/{}", algorithm(pin), pin.hex())
}

/// The one that [`Pin::hex`] is of.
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

    /// Where the file with this pin may be, the cheapest guesses first. A folder's other files are hashed only when
    /// those have been drawn and found wanting.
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

    /// The files of the folders that were seen to have this hash.
    pub fn found<'a>(
        &'a self,
        store: &'a Store,
        pin: &'a Pin,
        download: &'a Download,
        watch: &'a Watch,
    ) -> impl Iterator<Item = Result<PathBuf>> + 'a {
        self.folders.iter().filter_map(|folder| folder.find(store, pin, download, watch).transpose())
    }

    /// Where a file may be that has no hash to be found by: at `path` in a server, or under its last part in a folder.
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
