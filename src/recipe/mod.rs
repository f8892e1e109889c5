//! Recipes and imported manifests, read into a graph of derivations.
//!
//! `read` takes each table to its own module, which adds declarations to the `catalog`. Once their names are linked,
//! `lower` makes a graph of those that a command reaches, with what the `lock` says.

mod catalog;
mod declare;
mod error;
#[cfg(test)]
mod fuzz;
pub mod import;
pub mod init;
mod lock;
mod lower;
mod manifest;
mod place;
mod read;
mod syntax;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use catalog::{Catalog, Declaration, Links, Work};
pub use error::{Error, Result};
use lock::{Lock, LockEntry, Query};
use place::Place;

use crate::derivation::{Action, Graph, Role, Step};
use crate::fetch::{Fetcher, PackageQuery};
use crate::store::Store;
use crate::tree::{Dir, Source};
use crate::watch::Watch;

/// The directory that is looked for when `-f` is not given.
pub const DIRECTORY: &str = "derivations";

/// Where a checkout of hrx-rs keeps its manifest.
const CHECKOUT_MANIFEST: &str = "native/release-inputs.json";

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub file: Option<PathBuf>,
    pub set: Vec<(String, String)>,
    pub overrides: Vec<(String, PathBuf)>,
    /// Holds what is locked for the built-in recipes beyond their own lock.
    pub state_dir: PathBuf,
}

pub struct Recipes {
    place: Place,
    catalog: Catalog,
    links: Links,
    lock_file: PathBuf,
    lock: Lock,
    /// Those of imports and of the built-in recipes, which are never written.
    other_locks: Vec<Lock>,
    /// Warnings that hold once a graph reaches a name with this prefix.
    warnings: parking_lot::Mutex<Vec<(String, String)>>,
}

/// A lock entry to resolve, by the name of a step that needs it.
pub struct Unlocked {
    pub name: String,
    /// The image that its packages go on top of.
    pub base: Option<Step>,
}

/// A lock entry, resolved or not.
pub struct Lockable {
    pub entry: String,
    /// A step that needs it.
    pub step: String,
    /// The name of the image that its packages go on top of.
    pub image: Option<String>,
    pub locked: bool,
}

impl Recipes {
    /// Reads and checks everything. Scans and resolves nothing.
    pub fn load(options: &Options, watch: &Watch) -> Result<Self> {
        let found = options.file.clone().or_else(|| nearest(DIRECTORY, Path::is_dir));
        let place = found.map_or_else(Place::built_in, Place::Disk);
        let read::Read { catalog, locks: mut other_locks, imports } = read::read(&place, options)?;
        watch.check()?;
        let links = catalog.link()?;
        let lock_file = match read::lock_beside(&place) {
            Place::Disk(file) => file,
            built_in => {
                other_locks.push(Lock::read(&built_in)?);
                options.state_dir.join(lock::FILE_NAME)
            }
        };
        let lock = Lock::read(&Place::Disk(lock_file.clone()))?;
        let warnings = Vec::from_iter(imports.iter().filter_map(passed_over)).into();
        Ok(Self { place, catalog, links, lock_file, lock, other_locks, warnings })
    }

    /// Which recipes these are.
    pub fn describe(&self) -> String {
        match &self.place {
            Place::BuiltIn(_) => "the built-in recipes".into(),
            Place::Disk(path) => format!("`{}`", path.display()),
        }
    }

    /// Whether `name` is a derivation's name, or the last part of any.
    pub fn declares(&self, name: &str) -> bool {
        !self.catalog.matching(name).is_empty()
    }

    /// What `names` reach, with the step of each. No names means all but the internal ones.
    pub fn graph(&self, names: &[String], store: &Store, watch: &Watch) -> Result<(Graph, Vec<Step>)> {
        let targets = self.targets(names)?;
        let reached = self.links.reach(&targets);
        let reaches =
            |prefix: &str| reached.iter().any(|&index| self.catalog.declarations[index].head.name.starts_with(prefix));
        self.warnings.lock().extract_if(.., |(prefix, _)| reaches(prefix)).for_each(|(_, warning)| watch.warn(warning));
        lower::lower(self, &reached, &targets, store, watch)
    }

    fn targets(&self, names: &[String]) -> Result<Vec<usize>> {
        let declarations = &self.catalog.declarations;
        match names {
            [] => Ok((0..declarations.len()).filter(|&index| !declarations[index].head.internal).collect()),
            _ => names.iter().map(|name| self.catalog.find(name)).collect(),
        }
    }

    /// The lock entries that `graph` lacks, each once.
    pub fn unlocked(&self, graph: &Graph) -> Vec<Unlocked> {
        let mut seen = HashSet::new();
        let missing =
            graph.steps().map(|step| &graph[step]).filter(|step| matches!(step.action, Action::Unlocked { .. }));
        missing
            .filter(|step| self.query(&step.name).is_ok_and(|(entry, ..)| seen.insert(entry)))
            .map(|step| Unlocked { name: step.name.clone(), base: step.input(&Role::Base) })
            .collect()
    }

    /// What `drv lock` resolves: the entries that `names` reach. With no names, an import keeps to its own lock.
    pub fn lockable(&self, names: &[String]) -> Result<Vec<Lockable>> {
        let mut seen = HashSet::new();
        let found = self.links.reach(&self.targets(names)?).into_iter().filter_map(|index| {
            let Declaration { head, work: Work::Locked { entry, query, .. }, inputs } =
                &self.catalog.declarations[index]
            else {
                return None;
            };
            let locked = self.entry(entry, query).is_some();
            let imported = locked && self.lock.get(entry, query).is_none() && self.place != Place::built_in();
            let image = inputs.first().map(|(_, image)| image.text.clone());
            (!(imported && names.is_empty()) && seen.insert(entry)).then(|| Lockable {
                entry: entry.clone(),
                step: head.name.clone(),
                image,
                locked,
            })
        });
        Ok(found.collect())
    }

    /// Drops the entries that nothing asks for any more, and returns their names. One file of a directory keeps all,
    /// since its neighbours share the lock.
    pub fn prune_lock(&mut self) -> Result<Vec<String>> {
        let queries = self.catalog.declarations.iter().filter_map(|declared| match &declared.work {
            Work::Locked { entry, query, .. } => Some((entry, self.lock.get(entry, query)?)),
            _ => None,
        });
        let wanted: BTreeMap<_, _> = queries.map(|(name, entry)| (name.clone(), entry.clone())).collect();
        let stale: Vec<_> = self.lock.entries.keys().filter(|name| !wanted.contains_key(*name)).cloned().collect();
        if stale.is_empty() || !self.place.is_dir() {
            return Ok(Vec::new());
        }
        self.lock = Lock::update(&self.lock_file, |lock| {
            lock.entries.retain(|name, _| !stale.contains(name));
            // A renamed derivation was using the entry of its old name.
            wanted.into_iter().for_each(|(name, entry)| _ = lock.entries.entry(name).or_insert(entry));
        })?;
        Ok(stale)
    }

    /// Resolves the entry that the step `name` needs, and saves the lock. `base` is the tree of its image.
    pub fn lock(
        &mut self,
        name: &str,
        base: Option<(&Dir, &dyn Source)>,
        fetcher: &Fetcher,
        watch: &Watch,
    ) -> Result<()> {
        let (name, query, origin) = self.query(name)?;
        let resolved = match &query.source {
            Some(package) => fetcher.resolve_source(package, &query.suite, watch),
            None => {
                let (suite, snapshot) = (query.suite.clone(), query.at.clone());
                let packages = query.packages.iter().cloned().collect();
                fetcher.resolve_packages(&PackageQuery { suite, packages, snapshot, base }, watch)
            }
        };
        let resolved = resolved.map_err(|cause| Error::Resolve { name: name.into(), origin, cause: cause.into() })?;
        let (old, new) = (self.entry(name, query), LockEntry::new(query.clone(), resolved)?);
        self.lock = Lock::update(&self.lock_file, |lock| {
            let keep = match old {
                // The same files keep their date, so that the lock does not change for nothing.
                Some(old) => old.files == new.files,
                // Another process was first, and may be building with its answer already.
                None => lock.get(name, query).is_some(),
            };
            if !keep {
                lock.entries.insert(name.into(), new);
            }
        })?;
        Ok(())
    }

    /// The version of each package in the entry that `step` needs. None while that is missing.
    pub fn locked_versions(&self, step: &str) -> Result<HashMap<String, String>> {
        let (name, query, _) = self.query(step)?;
        let files = self.entry(name, query).into_iter().flat_map(|entry| &entry.files);
        Ok(files.map(|file| (file.name.clone(), file.version.clone())).collect())
    }

    /// The entry's name, its query and where it is declared.
    fn query(&self, step: &str) -> Result<(&str, &Query, String)> {
        let declaration = &self.catalog.declarations[self.catalog.find(step)?];
        match &declaration.work {
            Work::Locked { entry, query, .. } => Ok((entry, query, declaration.head.at.to_string())),
            _ => Err(Error::new(format!("`{step}` has nothing to lock"))),
        }
    }

    fn entry(&self, name: &str, query: &Query) -> Option<&LockEntry> {
        [&self.lock].into_iter().chain(&self.other_locks).find_map(|lock| lock.get(name, query))
    }
}

/// A warning, with the prefix of the names that it is about, if an import passes over this checkout's own manifest.
fn passed_over((name, import): (&String, &read::Imported)) -> Option<(String, String)> {
    if import.overridden || import.place.path().file_name() != Path::new(CHECKOUT_MANIFEST).file_name() {
        return None;
    }
    let own = Place::Disk(nearest(CHECKOUT_MANIFEST, Path::is_file)?);
    let used = match &import.place {
        Place::BuiltIn(_) => "the built-in manifest".into(),
        used if used.identity() == own.identity() => return None,
        used => format!("`{used}`"),
    };
    let warning = format!("using {used}, not this checkout's `{own}`; `--override {name}={own}` takes that one");
    Some((format!("{name}/"), warning))
}

/// `name` in the current directory or the nearest above, as a path from here.
fn nearest(name: &str, wanted: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let depth = std::env::current_dir().ok()?.ancestors().count();
    (0..depth).map(|up| Path::new(&"../".repeat(up)).join(name)).find(|path| wanted(path))
}
