//! Downloads: URLs, git, OCI and apt.
#![allow(unused_variables)]

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::derivation::{Action, Pin};
use crate::store::{Object, Staged, Store};
use crate::tree::{Dir, Source};
use crate::watch::Watch;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("downloads are not written yet")]
pub struct Error;

impl Error {
    pub fn hint(&self) -> Option<String> {
        None
    }

    pub fn is_mismatch(&self) -> bool {
        false
    }
}

#[derive(Clone, Default)]
pub struct Options {
    pub offline: bool,
    pub mirrors: Vec<String>,
    pub archives: BTreeMap<String, Vec<String>>,
    pub snapshots: BTreeMap<String, String>,
    pub stall: Option<Duration>,
}

pub struct Fetched {
    pub staged: Staged,
    pub url: Option<String>,
}

pub struct PackageQuery<'a> {
    pub suite: String,
    pub packages: Vec<String>,
    pub snapshot: Option<String>,
    pub base: Option<(&'a Dir, &'a dyn Source)>,
}

pub struct Resolved {
    pub snapshot: String,
    pub files: Vec<ResolvedFile>,
}

pub struct ResolvedFile {
    pub name: String,
    pub version: String,
    pub archive: String,
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

pub struct Fetcher<'a>(&'a Store);

impl<'a> Fetcher<'a> {
    pub fn new(store: &'a Store, options: Options) -> Self {
        Self(store)
    }

    pub fn fetch(&self, action: &Action, watch: &Watch) -> Result<Fetched> {
        Err(Error)
    }

    pub fn fetch_from_urls(&self, action: &Action, watch: &Watch) -> Result<Fetched> {
        Err(Error)
    }

    pub fn is_at_hand(&self, action: &Action, watch: &Watch) -> bool {
        false
    }

    pub fn unpinned(&self, url: &str, watch: &Watch) -> Result<(Staged, Pin)> {
        Err(Error)
    }

    pub fn export(&self, action: &Action, object: &Object, dir: &Path, watch: &Watch) -> Result<()> {
        Err(Error)
    }

    pub fn resolve_source(&self, package: &str, suite: &str, watch: &Watch) -> Result<Resolved> {
        Err(Error)
    }

    pub fn resolve_packages(&self, query: &PackageQuery, watch: &Watch) -> Result<Resolved> {
        Err(Error)
    }
}
