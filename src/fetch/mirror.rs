//! `--mirror`: folders, which are searched by hash whatever their files are called, and servers, asked by name.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fs_err as fs;
use parking_lot::Mutex;

use super::place::{Place, local_path};
use super::shelf::Shelf;
use super::{Error, Result};
use crate::derivation::{Download, Pin};
use crate::limit;
use crate::store::Store;
use crate::watch::Watch;

#[derive(Default)]
pub struct Mirrors {
    folders: Vec<Folder>,
    servers: Vec<String>,
}

/// Where a mirror that drv wrote keeps the file with this pin.
pub fn path_of(pin: &Pin) -> String {
    format!("{}/{}", if pin.sha256().is_some() { "sha256" } else { "sha512" }, pin.hex())
}

impl Mirrors {
    pub fn new(mirrors: &[String]) -> Self {
        let mut all = Self::default();
        for mirror in mirrors {
            match local_path(mirror).or_else(|| (!mirror.contains("://")).then(|| mirror.into())) {
                Some(path) => all.folders.push(Folder { path, files: OnceLock::new(), known: Mutex::default() }),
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

struct Folder {
    path: PathBuf,
    /// The smallest first.
    files: OnceLock<Vec<Listed>>,
    known: Mutex<Option<Digests>>,
}

/// Hex digests, by a file's stamp and the algorithm.
type Digests = HashMap<String, String>;

struct Listed {
    path: PathBuf,
    size: u64,
    /// Changes whenever the bytes do.
    stamp: String,
    /// False if it changed so lately that the next change might keep its stamp.
    settled: bool,
}

impl Listed {
    fn new(path: PathBuf, metadata: &Metadata) -> Self {
        let (seconds, nanos) = (metadata.ctime(), metadata.ctime_nsec());
        let tick = if nanos == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0).cast_unsigned(), nanos as u32);
        let stamp = format!("{}-{}-{}-{seconds}.{nanos}", metadata.ino(), metadata.len(), metadata.mtime());
        Self { path, size: metadata.len(), stamp, settled: changed + tick < SystemTime::now() }
    }

    fn suggests(&self, hex: &str, download: &Download) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        name == download.file_name || name.contains(hex)
    }

    fn hash(&self, pin: &Pin, watch: &Watch) -> io::Result<Pin> {
        watch.say(format!("hashing {}", self.path.display()));
        let (file, mut hasher) = (watch.stoppable(fs::File::open(&self.path)?), pin.hasher());
        io::copy(&mut io::BufReader::with_capacity(256 << 10, file), &mut hasher)?;
        Ok(hasher.finish())
    }
}

impl Folder {
    fn files(&self, watch: &Watch) -> &[Listed] {
        self.files.get_or_init(|| {
            if !self.path.is_dir() {
                watch.warn(format!("the mirror `{}` is not a folder", self.path.display()));
                return Vec::new();
            }
            let mut walk = ignore::WalkBuilder::new(&self.path);
            walk.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
            let entries = walk.build().take(limit::ENTRIES.get() as usize).take_while(|_| watch.check().is_ok());
            // Links to files are followed, and links to folders are not.
            let listed = entries.flatten().filter_map(|entry| {
                let metadata = entry.path().metadata().ok().filter(Metadata::is_file)?;
                Some(Listed::new(entry.into_path(), &metadata))
            });
            let mut files: Vec<_> = listed.collect();
            files.sort_by(|a, b| (a.size, &a.path).cmp(&(b.size, &b.path)));
            files
        })
    }

    fn sized(&self, download: &Download, watch: &Watch) -> impl Iterator<Item = &Listed> + use<'_> {
        let size = download.size;
        self.files(watch).iter().filter(move |file| size.is_none_or(|size| size == file.size))
    }

    /// A guess is checked while it is copied, so a right one is read once.
    fn guesses(&self, pin: &Pin, download: &Download, watch: &Watch) -> Vec<&Listed> {
        let hex = pin.hex();
        self.sized(download, watch).filter(|file| file.suggests(&hex, download)).collect()
    }

    fn find(&self, store: &Store, pin: &Pin, download: &Download, watch: &Watch) -> Result<Option<PathBuf>> {
        let hex = pin.hex();
        let key =
            |file: &Listed| format!("{} {}", file.stamp, if pin.sha256().is_some() { "sha256" } else { "sha512" });
        let mut files: Vec<_> = self.sized(download, watch).collect();
        if files.is_empty() {
            return Ok(None);
        }
        let mut known = self.known.lock();
        let known = known.get_or_insert_with(|| self.recall(store).unwrap_or_default());
        if let Some(file) = files.iter().find(|file| known.get(&key(file)) == Some(&hex)) {
            return Ok(Some(file.path.clone()));
        }
        files.retain(|file| !known.contains_key(&key(file)) && file.size <= limit::DOWNLOAD_SIZE.get());
        files.sort_by_key(|file| !file.suggests(&hex, download));
        let found = files.iter().take_while(|_| watch.check().is_ok()).find(|file| {
            // One that cannot be read is somebody else's.
            let Ok(got) = file.hash(pin, watch) else { return false };
            known.extend(got.digests().map(|(algorithm, hex)| (format!("{} {algorithm}", file.stamp), hex)));
            got.hex() == hex
        });
        if !files.is_empty() {
            self.remember(store, known, watch)?;
        }
        watch.check()?;
        Ok(found.map(|file| file.path.clone()))
    }

    fn shelf_key(&self) -> String {
        format!("{:?}", self.path.canonicalize().as_ref().unwrap_or(&self.path))
    }

    fn recall(&self, store: &Store) -> Option<Digests> {
        serde_json::from_slice(&fs::read(Shelf::place(store, "mirror", &self.shelf_key()).join("digests")).ok()?).ok()
    }

    fn remember(&self, store: &Store, known: &Digests, watch: &Watch) -> Result<()> {
        let current: HashSet<_> =
            self.files(watch).iter().filter(|file| file.settled).map(|file| &*file.stamp).collect();
        let lasting = |key: &str| key.split_once(' ').is_some_and(|(stamp, _)| current.contains(stamp));
        let kept: HashMap<_, _> = known.iter().filter(|(key, _)| lasting(key)).collect();
        let shelf = Shelf::take(store, "mirror", &self.shelf_key(), watch)?;
        let beside = shelf.path().join("new");
        fs::write(&beside, serde_json::to_vec(&kept).map_err(io::Error::from)?)?;
        fs::rename(beside, shelf.path().join("digests")).map_err(Error::Io)
    }
}
