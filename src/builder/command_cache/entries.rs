//! The places where a build finds entries: the store, a cluster's shared directory, and the bundles of a team's caches.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use fs_err as fs;
use parking_lot::Mutex;

use super::bundle;
use super::entry::Entry;
use super::report::{EntryName, Report};
use crate::builder::Context;
use crate::store::{CommandEntry, Object, RecordId, Store};
use crate::tree::{Hash, Short};
use crate::watch::Watch;

/// A small edit misses on this many commands that the store knows. They are not worth the wait for a cache's bundle.
const MISSES_BEFORE_ASKING: usize = 8;

type Index = HashMap<Short, Vec<CommandEntry>>;

/// Lists directories that hold entries side by side. One that cannot be read only has none.
pub fn index(directories: &[PathBuf]) -> Index {
    let mut index = Index::new();
    for file in directories.iter().flat_map(fs::read_dir).flatten().flatten() {
        if let Some(entry) = CommandEntry::at(file.path()) {
            index.entry(entry.key).or_default().push(entry);
        }
    }
    index
}

/// Each build has its own directory below the cluster's. It is named so that the spool's sweep removes it in time.
fn shared_dir_of(shared_dir: &Path, bundle_key: &Hash) -> PathBuf {
    shared_dir.join(bundle_key.short())
}

/// Copies into the store the entries that a node's build used. One that cannot be copied is only missing later.
pub fn import(store: &Store, shared_dir: &Path, report: &Report) {
    let used: HashSet<_> = report.entries.iter().collect();
    for entry in index(&[shared_dir_of(shared_dir, &report.bundle_key)]).into_values().flatten() {
        if used.contains(&EntryName::of(&entry)) && store.command_entry(&entry.key, &entry.hash).is_none() {
            _ = store.add_command_entry(&entry.key, |out| io::copy(&mut fs::File::open(&entry.path)?, out).map(drop));
        }
    }
}

pub struct Entries<'a> {
    context: Context<'a>,
    name: &'a str,
    bundle_key: Hash,
    shared_dir: Option<PathBuf>,
    shared: OnceLock<Index>,
    bundled: OnceLock<(Vec<Object>, Index)>,
    /// The build has replayed entries of these bundles.
    borrowed: Mutex<BTreeSet<RecordId>>,
    misses: AtomicUsize,
    has_warned: AtomicBool,
    watch: &'a Watch,
}

impl<'a> Entries<'a> {
    pub fn new(context: Context<'a>, name: &'a str, bundle_key: Hash, watch: &'a Watch) -> Self {
        Self {
            context,
            name,
            bundle_key,
            shared_dir: context.commands.shared_dir.as_deref().map(|dir| shared_dir_of(dir, &bundle_key)),
            shared: OnceLock::new(),
            bundled: OnceLock::new(),
            borrowed: Mutex::default(),
            misses: AtomicUsize::new(0),
            has_warned: AtomicBool::new(false),
            watch,
        }
    }

    /// Returns the entries of a key that take no request to read, the likeliest first.
    pub fn local(&self, key: &Hash) -> Vec<CommandEntry> {
        let mut entries = self.context.store.command_entries(&key.leading()).unwrap_or_default();
        let shared = self.shared.get_or_init(|| index(self.shared_dir.as_slice()));
        entries.extend(shared.get(&key.leading()).into_iter().flatten().cloned());
        entries
    }

    /// Returns the entries of a key that trusted bundles have. The bundles are fetched once a build.
    pub fn remote(&self, key: &Hash, is_known_locally: bool) -> Vec<CommandEntry> {
        if is_known_locally && self.bundled.get().is_none() && self.misses.fetch_add(1, Relaxed) < MISSES_BEFORE_ASKING
        {
            return Vec::new();
        }
        let (_, bundled) = self.bundled.get_or_init(|| {
            let bundles = bundle::fetch(self.context, self.name, &self.bundle_key, self.watch);
            let entries = index(&bundle::paths(&bundles));
            (bundles, entries)
        });
        bundled.get(&key.leading()).cloned().unwrap_or_default()
    }

    /// Reads an entry's header, and returns it with the file. A damaged entry is a miss.
    pub fn read(&self, stored: &CommandEntry) -> Option<(Entry, fs::File)> {
        let mut file = fs::File::open(&stored.path).ok()?;
        match Entry::read(&mut file) {
            Ok(entry) if entry.key.leading() == stored.key => Some((entry, file)),
            _ => {
                self.context.store.discard_command_entry(stored);
                None
            }
        }
    }

    /// Checks all of an entry's bytes, since a replay cannot be undone once it has begun.
    pub fn is_whole(&self, stored: &CommandEntry, file: &fs::File) -> bool {
        let is_whole = stored.matches(file.file()).unwrap_or(false);
        if !is_whole {
            self.context.store.discard_command_entry(stored);
        }
        is_whole
    }

    pub fn mark_used(&self, stored: &CommandEntry) {
        self.context.store.touch_command_entry(stored);
        self.share(stored);
        let mut bundles = self.bundled.get().into_iter().flat_map(|(bundles, _)| bundles);
        if let Some(bundle) = bundles.find(|bundle| stored.path.starts_with(&bundle.path)) {
            self.borrowed.lock().insert((self.bundle_key, bundle.hash));
        }
    }

    pub fn borrowed_bundles(&self) -> Vec<RecordId> {
        self.borrowed.lock().iter().copied().collect()
    }

    pub fn add(&self, key: &Hash, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<CommandEntry> {
        let stored = self.context.store.add_command_entry(&key.leading(), write)?;
        self.share(&stored);
        Ok(stored)
    }

    /// Copies an entry to the cluster's directory at once, since this node may be taken away at any time.
    fn share(&self, stored: &CommandEntry) {
        let Some(dir) = &self.shared_dir else { return };
        let copy = || {
            let path = dir.join(stored.file_name());
            if !path.exists() {
                fs::create_dir_all(dir)?;
                let mut beside = tempfile::NamedTempFile::new_in(dir)?;
                io::copy(&mut std::fs::File::open(&stored.path)?, beside.as_file_mut())?;
                beside.persist(path)?;
            }
            io::Result::Ok(())
        };
        if let Err(cause) = copy()
            && !self.has_warned.swap(true, Relaxed)
        {
            self.watch.warn(format!("another node could not resume `{}`: {cause}", self.name));
        }
    }

    /// Leaves in the cluster's directory only what a finished build has used, which bounds its size.
    pub fn prune_shared_dir(&self, used: &[EntryName]) {
        let Some(dir) = self.shared_dir.as_ref().filter(|_| self.context.commands.is_enabled) else { return };
        let used: HashSet<_> = used.iter().collect();
        for file in fs::read_dir(dir).into_iter().flatten().flatten() {
            if !CommandEntry::at(file.path()).is_some_and(|entry| used.contains(&EntryName::of(&entry))) {
                _ = fs::remove_file(file.path());
            }
        }
    }
}
