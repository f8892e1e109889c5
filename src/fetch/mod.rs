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
mod repin;
mod retry;
mod transfer;

pub use debian::{PackageQuery, Resolved};
pub use error::{Error, Result};
pub use git::{Commit, WorkTree};
pub use repin::NewPin;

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
    /// When this is set, only folders and `file:` URLs are read.
    pub offline: bool,
    /// Each mirror is a folder or a URL.
    pub mirrors: Vec<String>,
    /// The mirrors of each distribution's archive, such as `debian`.
    pub archives: BTreeMap<String, Vec<String>>,
    /// Replacements for the distributions' public servers, each a URL or `off`. The key `*` stands for all archives.
    pub snapshots: BTreeMap<String, String>,
    /// How long a transfer may make no progress before it fails.
    pub stall: Option<Duration>,
    /// How long to keep trying a busy server when no other place has the file.
    pub retry_timeout: Option<Duration>,
}

pub struct Fetched {
    pub staged: Staged,
    /// The recipe's URL that matched the pin. It is `None` if a mirror supplied the file.
    pub url: Option<String>,
}

/// Runs downloads. Creating a `Fetcher` does no I/O.
pub struct Fetcher<'a> {
    store: &'a Store,
    options: Options,
    client: http::Client,
    mirrors: Mirrors,
    apt: debian::Apt,
    /// The mirrors that did not answer. Later downloads skip them, so that only the first one waits for the retries.
    down: Mutex<HashSet<String>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(store: &'a Store, options: Options) -> Self {
        let mirrors = Mirrors::new(&options.mirrors);
        Self { store, options, client: http::Client::new(), mirrors, apt: Default::default(), down: Mutex::default() }
    }

    /// Tries the mirrors, and then upstream.
    pub fn fetch(&self, action: &Action, watch: &Watch) -> Result<Fetched> {
        self.retry_while_busy(watch, || self.fetch_with(action, &self.mirrors, watch))
    }

    /// Tries upstream alone, to learn whether a changed URL still matches the pin.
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
            Action::Fetch { pin, download } => self.file_is_available_offline(pin, download, watch),
            Action::FetchTree { tree_hash, download, .. } => self.tree_is_available_offline(tree_hash, download, watch),
            Action::Git(git) => self.git_is_available_offline(git, watch),
            Action::Image(image) => self.image_is_available_offline(image, watch),
            _ => false,
        }
    }

    /// Downloads `url` without a pin, and returns the file with its hash.
    pub fn unpinned(&self, url: &str, watch: &Watch) -> Result<(Staged, Pin)> {
        let downloaded = self.retry_while_busy(watch, || self.get(&place::Place::of(url), None, watch))?;
        let pin = downloaded.pin;
        Ok((downloaded.stage(self.store)?, pin))
    }

    fn retry_policy(&self) -> RetryPolicy {
        let default = RetryPolicy::default();
        RetryPolicy { stall: self.options.stall.unwrap_or(default.stall), ..default }
    }
}

/// Waits for a thread, and passes on its panic.
fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
