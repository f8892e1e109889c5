//! Debian and Ubuntu: choosing packages through `apt`, and finding a locked file again.
//!
//! apt makes every choice. It is the host's own where there is one, and otherwise a pinned copy of Debian's.

mod apt;
mod base;
mod host;
mod portable;
mod public;
mod release;
mod resolve;
mod sources;
mod update;

pub use host::got_no_answer;
pub use resolve::{PackageQuery, Resolved};

use std::collections::HashSet;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::Fetcher;
use super::place::Place;
use crate::derivation::PoolFile;
use crate::watch::Watch;
use public::Service;
use sources::Source;

/// The format of a time in a lock and in a snapshot archive's URL.
const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

/// What is known about apt, so that each run finds it out only once.
#[derive(Default)]
pub struct Apt {
    host: OnceLock<Vec<Source>>,
    /// The source lists whose indexes this run has already updated.
    updated: Mutex<HashSet<String>>,
}

pub fn mirror_hint(archive: &str) -> String {
    format!("name a mirror that you can reach under `[archives]` in the settings, or as `DRV_ARCHIVES={archive}=URL`")
}

fn day_after(time: &str) -> Option<String> {
    let time = jiff::civil::DateTime::strptime(TIME_FORMAT, time).ok()?;
    Some(time.tomorrow().ok()?.strftime(TIME_FORMAT).to_string())
}

impl Fetcher<'_> {
    /// Lists the mirrors in the settings, or else the host's own, and then the distribution's public servers.
    pub(super) fn pool_places(&self, file: &PoolFile, watch: &Watch) -> Vec<Place> {
        let mut places = self.configured_places(file);
        if places.is_empty() {
            let host = self.host_mirror(&file.archive, watch);
            places.extend(host.map(|mirror| match Place::under(mirror, &file.path) {
                local if mirror.starts_with("file:") => local,
                _ => Place::Apt { server: mirror.into(), path: file.path.clone() },
            }));
        }
        places.extend(self.public_mirrors(&file.archive).map(|mirror| Place::under(mirror, &file.path)));
        // The lock's time is the date of an index, and the snapshot archive imports an index some hours after that.
        for time in [file.snapshot.clone()].into_iter().chain(day_after(&file.snapshot)) {
            places.extend(self.snapshot(&file.archive, &time).map(|base| Place::under(&base, &file.path)));
        }
        places
    }

    pub(super) fn configured_places(&self, file: &PoolFile) -> Vec<Place> {
        let mirrors = self.options.archives.get(&file.archive);
        mirrors.into_iter().flatten().map(|mirror| Place::under(mirror, &file.path)).collect()
    }

    fn public_mirrors(&self, archive: &str) -> impl Iterator<Item = &str> {
        [Service::Mirror, Service::Old].into_iter().filter_map(|service| service.url(archive, &self.options.snapshots))
    }

    /// Returns the URL of the archive as it was at `time`.
    fn snapshot(&self, archive: &str, time: &str) -> Option<String> {
        Some(format!("{}/{time}", Service::Snapshot.url(archive, &self.options.snapshots)?))
    }
}
