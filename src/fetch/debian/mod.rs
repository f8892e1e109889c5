//! Debian and Ubuntu: choosing packages through `apt`, and finding a locked file again, with or without it.

mod apt;
mod base;
mod host;
mod resolve;
mod sources;

pub use host::got_no_answer;
pub use resolve::{PackageQuery, Resolved};

use std::collections::HashSet;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::Fetcher;
use super::place::Place;
use crate::derivation::PoolFile;
use crate::watch::Watch;
use sources::{DEBIAN, DEBIAN_SECURITY, Source, UBUNTU};

/// What a run learns of apt once.
#[derive(Default)]
pub struct Apt {
    host: OnceLock<Vec<Source>>,
    /// The source lists whose indexes are today's.
    updated: Mutex<HashSet<String>>,
}

impl Fetcher<'_> {
    /// The mirrors in the settings, or with none the host's own, and then the snapshot archive.
    pub(super) fn pool_places(&self, file: &PoolFile, watch: &Watch) -> Vec<Place> {
        let mut places = self.configured_places(file);
        if places.is_empty() {
            let host = self.host_mirror(&file.archive, watch);
            places.extend(host.map(|mirror| match Place::under(mirror, &file.path) {
                local if mirror.starts_with("file:") => local,
                _ => Place::Apt { server: mirror.into(), path: file.path.clone() },
            }));
        }
        places.extend(self.snapshot(&file.archive, &file.snapshot).map(|base| Place::under(&base, &file.path)));
        places
    }

    pub(super) fn configured_places(&self, file: &PoolFile) -> Vec<Place> {
        let mirrors = self.options.archives.get(&file.archive);
        mirrors.into_iter().flatten().map(|mirror| Place::under(mirror, &file.path)).collect()
    }

    /// The archive as it was at `time`.
    fn snapshot(&self, archive: &str, time: &str) -> Option<String> {
        let chosen = self.options.snapshots.get(archive).or_else(|| self.options.snapshots.get("*"));
        let service = match (chosen, archive) {
            (Some(off), _) if off == "off" => return None,
            (Some(service), _) => service.trim_end_matches('/').into(),
            (None, DEBIAN | DEBIAN_SECURITY) => format!("https://snapshot.debian.org/archive/{archive}"),
            (None, UBUNTU) => "https://snapshot.ubuntu.com/ubuntu".into(),
            (None, _) => return None,
        };
        Some(format!("{service}/{time}"))
    }
}
