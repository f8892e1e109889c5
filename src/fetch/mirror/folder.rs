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
use crate::fetch::Result;
use crate::fetch::download_dir::DownloadDir;
use crate::store::Store;
use crate::watch::Watch;
use crate::{file, limit};

pub struct Folder {
    path: PathBuf,
    /// The folder's files, sorted with the smallest first.
    files: OnceLock<Vec<MirrorFile>>,
    known: Mutex<Option<Digests>>,
}

/// Maps a file's stamp and an algorithm to a hex digest.
type Digests = HashMap<String, String>;

pub struct MirrorFile {
    pub path: PathBuf,
    size: u64,
    /// The inode, size and times, which change whenever the bytes do.
    stamp: String,
    /// This is false if the file changed so recently that another change might leave its stamp the same.
    is_stable: bool,
}

impl MirrorFile {
    fn new(path: PathBuf, metadata: &Metadata) -> Self {
        let seconds = metadata.ctime();
        let nanos = metadata.ctime_nsec();
        let tick = if nanos == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0).cast_unsigned(), nanos as u32);
        let stamp = format!("{}-{}-{}-{seconds}.{nanos}", metadata.ino(), metadata.len(), metadata.mtime());
        Self { path, size: metadata.len(), stamp, is_stable: changed + tick < SystemTime::now() }
    }

    fn is_named_like(&self, hex: &str, download: &Download) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        name == download.file_name || name.contains(hex)
    }

    fn hash(&self, pin: &Pin, watch: &Watch) -> io::Result<Pin> {
        watch.say(format!("hashing {}", self.path.display()));
        let file = watch.stoppable(fs::File::open(&self.path)?);
        let mut hasher = pin.hasher();
        io::copy(&mut io::BufReader::with_capacity(256 << 10, file), &mut hasher)?;
        Ok(hasher.finish())
    }
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, files: OnceLock::new(), known: Mutex::default() }
    }

    pub fn files(&self, watch: &Watch) -> &[MirrorFile] {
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
                Some(MirrorFile::new(entry.into_path(), &metadata))
            });
            let mut files: Vec<_> = listed.collect();
            files.sort_by(|a, b| (a.size, &a.path).cmp(&(b.size, &b.path)));
            files
        })
    }

    fn files_of_size(&self, download: &Download, watch: &Watch) -> impl Iterator<Item = &MirrorFile> + use<'_> {
        let size = download.size;
        self.files(watch).iter().filter(move |file| size.is_none_or(|size| size == file.size))
    }

    /// Returns the files whose size and name fit. They are hashed while they are copied, so the right one is read once.
    pub fn guesses(&self, pin: &Pin, download: &Download, watch: &Watch) -> Vec<&MirrorFile> {
        let hex = pin.hex();
        self.files_of_size(download, watch).filter(|file| file.is_named_like(&hex, download)).collect()
    }

    pub fn find(&self, store: &Store, pin: &Pin, download: &Download, watch: &Watch) -> Result<Option<PathBuf>> {
        let hex = pin.hex();
        let key = |file: &MirrorFile| format!("{} {}", file.stamp, algorithm(pin));
        let mut files: Vec<_> = self.files_of_size(download, watch).collect();
        if files.is_empty() {
            return Ok(None);
        }
        let mut known = self.known.lock();
        let known = known.get_or_insert_with(|| self.load_digests(store).unwrap_or_default());
        if let Some(file) = files.iter().find(|file| known.get(&key(file)) == Some(&hex)) {
            return Ok(Some(file.path.clone()));
        }
        files.retain(|file| !known.contains_key(&key(file)) && file.size <= limit::DOWNLOAD_SIZE.get());
        files.sort_by_key(|file| !file.is_named_like(&hex, download));
        let found = files.iter().take_while(|_| watch.check().is_ok()).find(|file| {
            // An unreadable file probably belongs to another user, and is skipped.
            let Ok(got) = file.hash(pin, watch) else { return false };
            known.extend(got.digests().map(|(algorithm, hex)| (format!("{} {algorithm}", file.stamp), hex)));
            got.hex() == hex
        });
        if !files.is_empty() {
            self.save_digests(store, known, watch)?;
        }
        watch.check()?;
        Ok(found.map(|file| file.path.clone()))
    }

    fn cache_key(&self) -> String {
        format!("{:?}", self.path.canonicalize().as_ref().unwrap_or(&self.path))
    }

    fn load_digests(&self, store: &Store) -> Option<Digests> {
        let path = DownloadDir::path_for(store, "mirror", &self.cache_key()).join("digests");
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    fn save_digests(&self, store: &Store, known: &Digests, watch: &Watch) -> Result<()> {
        let current: HashSet<_> =
            self.files(watch).iter().filter(|file| file.is_stable).map(|file| &*file.stamp).collect();
        let lasting = |key: &str| key.split_once(' ').is_some_and(|(stamp, _)| current.contains(stamp));
        let kept: HashMap<_, _> = known.iter().filter(|(key, _)| lasting(key)).collect();
        let dir = DownloadDir::lock(store, "mirror", &self.cache_key(), watch)?;
        let digests = serde_json::to_vec(&kept).map_err(io::Error::from)?;
        Ok(file::replace(&dir.path().join("digests"), &digests, file::Options::UNSYNCED)?)
    }
}
