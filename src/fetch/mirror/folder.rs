//! A folder that is searched by hash. Each of its files is hashed once, and again only when it changes.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fs_err as fs;
use parking_lot::Mutex;

use super::algorithm;
use crate::derivation::{Download, Pin};
use crate::fetch::download_dir::DownloadDir;
use crate::fetch::{Error, Result};
use crate::limit;
use crate::store::Store;
use crate::watch::Watch;

pub struct Folder {
    path: PathBuf,
    /// The smallest first.
    files: OnceLock<Vec<Listed>>,
    known: Mutex<Option<Digests>>,
}

/// Hex digests, by a file's stamp and the algorithm.
type Digests = HashMap<String, String>;

pub struct Listed {
    pub path: PathBuf,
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
    pub fn new(path: PathBuf) -> Self {
        Self { path, files: OnceLock::new(), known: Mutex::default() }
    }

    pub fn files(&self, watch: &Watch) -> &[Listed] {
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
    pub fn guesses(&self, pin: &Pin, download: &Download, watch: &Watch) -> Vec<&Listed> {
        let hex = pin.hex();
        self.sized(download, watch).filter(|file| file.suggests(&hex, download)).collect()
    }

    pub fn find(&self, store: &Store, pin: &Pin, download: &Download, watch: &Watch) -> Result<Option<PathBuf>> {
        let hex = pin.hex();
        let key = |file: &Listed| format!("{} {}", file.stamp, algorithm(pin));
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
        serde_json::from_slice(&fs::read(DownloadDir::place(store, "mirror", &self.shelf_key()).join("digests")).ok()?)
            .ok()
    }

    fn remember(&self, store: &Store, known: &Digests, watch: &Watch) -> Result<()> {
        let current: HashSet<_> =
            self.files(watch).iter().filter(|file| file.settled).map(|file| &*file.stamp).collect();
        let lasting = |key: &str| key.split_once(' ').is_some_and(|(stamp, _)| current.contains(stamp));
        let kept: HashMap<_, _> = known.iter().filter(|(key, _)| lasting(key)).collect();
        let shelf = DownloadDir::take(store, "mirror", &self.shelf_key(), watch)?;
        let beside = shelf.path().join("new");
        fs::write(&beside, serde_json::to_vec(&kept).map_err(io::Error::from)?)?;
        fs::rename(beside, shelf.path().join("digests")).map_err(Error::Io)
    }
}
