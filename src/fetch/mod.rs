//! Downloads: files, git commits, OCI images and Debian packages, each checked against its pin wherever it came from.

mod debian;
mod download_dir;
mod error;
mod export;
mod file;
mod git;
mod image;
mod mirror;
mod place;
mod program;
mod receive;
mod transfer;

pub use debian::{PackageQuery, Resolved};
pub use error::{Error, Result};

use std::collections::{BTreeMap, HashSet};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::derivation::{Action, Pin};
use crate::http::{self, RetryPolicy};
use crate::store::{Staged, Store};
use crate::watch::Watch;
use mirror::Mirrors;

#[derive(Clone, Default)]
pub struct Options {
    /// Only folders and `file:` URLs are read.
    pub offline: bool,
    /// Folders or URLs.
    pub mirrors: Vec<String>,
    /// The mirrors of each distribution's archive, such as `debian`.
    pub archives: BTreeMap<String, Vec<String>>,
    /// The snapshot service of each archive, or `off`. The key `*` stands for all.
    pub snapshots: BTreeMap<String, String>,
    pub stall: Option<Duration>,
}

pub struct Fetched {
    pub staged: Staged,
    /// The recipe's URL that met the pin, unless a mirror did.
    pub url: Option<String>,
}

/// Costs nothing until it is used.
pub struct Fetcher<'a> {
    store: &'a Store,
    options: Options,
    client: http::Client,
    mirrors: Mirrors,
    apt: debian::Apt,
    /// The mirrors that did not answer. One that is down must not cost each of a hundred downloads its retries.
    down: Mutex<HashSet<String>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(store: &'a Store, options: Options) -> Self {
        let mirrors = Mirrors::new(&options.mirrors);
        Self { store, options, client: http::Client::new(), mirrors, apt: Default::default(), down: Mutex::default() }
    }

    /// Tries the mirrors, and then upstream.
    pub fn fetch(&self, action: &Action, watch: &Watch) -> Result<Fetched> {
        self.fetch_with(action, &self.mirrors, watch)
    }

    /// Tries upstream alone, to learn whether a changed URL still meets the pin.
    pub fn fetch_from_urls(&self, action: &Action, watch: &Watch) -> Result<Fetched> {
        self.fetch_with(action, &Mirrors::default(), watch)
    }

    fn fetch_with(&self, action: &Action, mirrors: &Mirrors, watch: &Watch) -> Result<Fetched> {
        match action {
            Action::Fetch { pin, download } => self.file(pin, download, mirrors, watch),
            Action::FetchTree { tree_hash, download, unpack } => self.tree(tree_hash, download, unpack, mirrors, watch),
            Action::Git(git) => self.git(git, mirrors, watch),
            Action::Image(image) => self.image(image, mirrors, watch),
            other => Err(Error::NoDownload(other.kind())),
        }
    }

    /// Whether [`Fetcher::fetch`] has something to try with no network.
    pub fn is_available_offline(&self, action: &Action, watch: &Watch) -> bool {
        match action {
            Action::Fetch { pin, download } => self.file_is_at_hand(pin, download, watch),
            Action::FetchTree { tree_hash, download, .. } => self.tree_is_at_hand(tree_hash, download, watch),
            Action::Git(git) => self.git_is_at_hand(git, watch),
            Action::Image(image) => self.image_is_at_hand(image, watch),
            _ => false,
        }
    }

    /// Whatever `url` holds, and the pin that it meets.
    pub fn unpinned(&self, url: &str, watch: &Watch) -> Result<(Staged, Pin)> {
        let arrived = self.get(&place::Place::of(url), None, watch)?;
        let pin = arrived.pin;
        Ok((arrived.stage(self.store)?, pin))
    }

    fn patience(&self) -> RetryPolicy {
        let usual = RetryPolicy::default();
        RetryPolicy { stall: self.options.stall.unwrap_or(usual.stall), ..usual }
    }
}

fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
