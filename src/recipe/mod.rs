//! Reads recipes and imported manifests into a graph of derivations.
//!
//! `read` passes each table to its module in `declare`, which adds declarations to the `catalog`. The catalog resolves
//! their names. `lower` then makes a graph of the declarations that a command needs, using the entries of the `lock`.

mod catalog;
mod declare;
mod edits;
mod error;
mod footprint;
#[cfg(test)]
mod fuzz;
pub mod import;
pub mod init;
mod lock;
mod lower;
mod manifest;
mod pin_values;
mod place;
mod read;
mod refusal;
mod simple_patches;
mod source_package;
mod syntax;
mod update;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use catalog::{Catalog, Declaration, Links, Work};
pub use edits::{Change, Edits};
pub use error::{Error, Result};
pub use footprint::{Footprint, Scanned};
use lock::{Lock, LockEntry, Query};
use place::{Place, nearest};
use read::Bundle;
use refusal::Refusal;
pub use update::{Movable, WantedDownload};

use crate::derivation::{Action, Graph, Role, Step};
use crate::fetch::{Fetcher, PackageQuery};
use crate::store::Store;
use crate::tree::{Dir, Source};
use crate::watch::Watch;

/// The directory that is looked for when `-f` is not given.
pub const DIRECTORY: &str = "derivations";

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub file: Option<PathBuf>,
    pub set: Vec<(String, String)>,
    pub overrides: Vec<(String, PathBuf)>,
    /// This directory holds the lock entries that were resolved on this machine for the built-in recipes.
    pub state_dir: PathBuf,
    /// Recipes and checkouts are looked for from here upward. If this is empty, that starts in the current directory.
    pub dir: PathBuf,
    pub edits: Edits,
}

impl Options {
    fn place(&self) -> Place {
        let found = self.file.clone().or_else(|| nearest(&self.dir, DIRECTORY, Path::is_dir));
        found.map_or_else(Place::built_in, Place::Disk)
    }
}

pub struct Recipes {
    place: Place,
    catalog: Catalog,
    links: Links,
    lock_file: PathBuf,
    lock: Lock,
    /// The lock files of imports and of the built-in recipes. drv never writes them.
    other_locks: Vec<Lock>,
    /// Pairs of a prefix and a warning. The warning is shown once, when a graph includes a name with that prefix.
    warnings: parking_lot::Mutex<Vec<(String, String)>>,
    refusals: Vec<Refusal>,
    bundles: Vec<Bundle>,
    footprint: Footprint,
    /// The next graph takes these trees, and does not scan them again.
    scanned: parking_lot::Mutex<Scanned>,
}

/// A lock entry that is not resolved yet. `name` is a step that needs it.
pub struct Unlocked {
    pub name: String,
    /// The image on which the entry's packages are installed.
    pub base: Option<Step>,
}

/// A lock entry, resolved or not.
pub struct Lockable {
    pub entry: String,
    /// The name of a step that needs the entry.
    pub step: String,
    /// The name of the image on which the entry's packages are installed.
    pub image: Option<String>,
    pub locked: bool,
}

impl Recipes {
    /// Reads and checks all recipes. It scans no local input and resolves no lock entry.
    pub fn load(options: &Options, watch: &Watch) -> Result<Self> {
        let place = options.place();
        let read::Read { catalog, locks: mut other_locks, warnings, refusals, bundles, mut footprint, .. } =
            read::read(&place, options)?;
        watch.check()?;
        let links = catalog.link()?;
        let lock_file = match read::lock_beside(&place) {
            Place::Disk(file) => file,
            built_in => {
                other_locks.push(Lock::read(&built_in, &options.edits)?);
                options.state_dir.join(lock::FILE_NAME)
            }
        };
        let lock = Lock::read(&Place::Disk(lock_file.clone()), &options.edits)?;
        footprint.note_text(&Place::Disk(lock_file.clone()), lock.text_hash);
        Ok(Self {
            place,
            catalog,
            links,
            lock_file,
            lock,
            other_locks,
            warnings: warnings.into(),
            refusals,
            bundles,
            footprint,
            scanned: Default::default(),
        })
    }

    pub fn with_scanned(self, scanned: Scanned) -> Self {
        Self { scanned: scanned.into(), ..self }
    }

    /// Names these recipes for a message.
    pub fn describe(&self) -> String {
        match &self.place {
            Place::BuiltIn(_) => "the built-in recipes".into(),
            Place::Disk(path) => format!("`{}`", path.display()),
        }
    }

    /// Names these recipes for a message, with each release or checkout of hrx-rs that `names` are built from.
    pub fn describe_for(&self, names: &[String]) -> String {
        let targets: Vec<_> = names.iter().filter_map(|name| self.catalog.find(name).ok()).collect();
        let reached = self.links.reach(&targets);
        let mut description = self.describe();
        for bundle in self.bundles.iter().filter(|bundle| self.reaches(&reached, &bundle.prefix)) {
            description += &format!(", with {}", bundle.describe(&self.catalog));
        }
        description
    }

    /// Returns the name of the import of hrx-rs's manifest that `name` is built from.
    pub fn manifest_import(&self, name: &str) -> Option<&str> {
        let reached = self.links.reach(&[self.catalog.find(name).ok()?]);
        self.bundles.iter().find(|bundle| self.reaches(&reached, &bundle.prefix))?.prefix.strip_suffix('/')
    }

    /// Returns whether `name` is the full name or the last part of the name of any derivation.
    pub fn declares(&self, name: &str) -> bool {
        !self.catalog.matching(name).is_empty()
    }

    /// Returns the graph of `names` and their inputs, and the step of each name. With no names, the targets are all
    /// derivations that are not internal.
    pub fn graph(&self, names: &[String], store: &Store, watch: &Watch) -> Result<(Graph, Vec<Step>)> {
        let targets = self.targets(names)?;
        let reached = self.links.reach(&targets);
        for (_, warning) in self.warnings.lock().extract_if(.., |(prefix, _)| self.reaches(&reached, prefix)) {
            watch.warn(warning);
        }
        match refusal::error_for(&self.refusals, &reached) {
            // A command with no names, such as `drv list`, asks for no result.
            Some(error) if names.is_empty() => watch.warn(error.to_string()),
            Some(error) => return Err(error),
            None => {}
        }
        lower::lower(self, &reached, &targets, store, watch)
    }

    fn reaches(&self, reached: &[usize], prefix: &str) -> bool {
        reached.iter().any(|&index| self.catalog.declarations[index].head.name.starts_with(prefix))
    }

    fn targets(&self, names: &[String]) -> Result<Vec<usize>> {
        let declarations = &self.catalog.declarations;
        match names {
            [] => Ok((0..declarations.len()).filter(|&index| !declarations[index].head.internal).collect()),
            _ => names.iter().map(|name| self.catalog.find(name)).collect(),
        }
    }

    /// Fails if a build of `graph` has a parameter that its `choices` do not allow.
    pub fn check_choices(&self, graph: &Graph) -> Result<()> {
        let builds = graph.steps().map(|step| &graph[step]).filter(|step| matches!(step.action, Action::Build(_)));
        let needed: HashSet<_> = builds.map(|build| &build.name).collect();
        match self.catalog.refusals.iter().find(|refusal| needed.contains(&refusal.build)) {
            Some(refusal) => Err(refusal.error()),
            None => Ok(()),
        }
    }

    /// Lists the unresolved lock entries of `graph`, without duplicates.
    pub fn unlocked(&self, graph: &Graph) -> Vec<Unlocked> {
        let mut seen = HashSet::new();
        let missing =
            graph.steps().map(|step| &graph[step]).filter(|step| matches!(step.action, Action::Unlocked { .. }));
        missing
            .filter(|step| self.query(&step.name).is_ok_and(|(entry, ..)| seen.insert(entry)))
            .map(|step| Unlocked { name: step.name.clone(), base: step.input(&Role::Base) })
            .collect()
    }

    /// Lists the entries that `drv lock` resolves, which are those that `names` need. With no names, it leaves out the
    /// entries that an import's own lock file provides.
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
            let image = inputs.iter().find(|(role, _)| *role == Role::Base).map(|(_, image)| image.text.clone());
            (!(imported && names.is_empty()) && seen.insert(entry)).then(|| Lockable {
                entry: entry.clone(),
                step: head.name.clone(),
                image,
                locked,
            })
        });
        Ok(found.collect())
    }

    /// Removes the lock entries that no recipe uses, and returns their names. If only one file of a directory was
    /// read, it removes nothing, because the other files share the lock file.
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
            for (name, entry) in wanted {
                lock.entries.entry(name).or_insert(entry);
            }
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
        let new = self.resolve_entry(name, base, fetcher, watch)?;
        self.footprint.mark_partial();
        let (name, query, _) = self.query(name)?;
        let old = self.entry(name, query);
        self.lock = Lock::update(&self.lock_file, |lock| {
            let keep = match old {
                // An entry with the same files keeps its snapshot date, so that the lock file does not change.
                Some(old) => old.files == new.files,
                // Another process may have resolved the entry first, and may be building with it already.
                None => lock.get(name, query).is_some(),
            };
            if !keep {
                lock.entries.insert(name.into(), new);
            }
        })?;
        Ok(())
    }

    fn resolve_entry(
        &self,
        step: &str,
        base: Option<(&Dir, &dyn Source)>,
        fetcher: &Fetcher,
        watch: &Watch,
    ) -> Result<LockEntry> {
        let (name, query, origin) = self.query(step)?;
        let resolved = match &query.source {
            Some(package) => fetcher.resolve_source(package, &query.suite, watch),
            None if !query.debs.is_empty() => fetcher.resolve_debs(&query.debs, &query.suite, watch),
            None => {
                let suite = query.suite.clone();
                let snapshot = query.at.clone();
                let packages = query.packages.iter().cloned().collect();
                fetcher.resolve_packages(&PackageQuery { suite, packages, snapshot, base }, watch)
            }
        };
        let resolved = resolved.map_err(|cause| Error::Resolve { name: name.into(), origin, cause: cause.into() })?;
        LockEntry::new(query.clone(), resolved)
    }

    /// Returns the version of each package in the entry that `step` needs. The map is empty if the entry is unresolved.
    pub fn locked_versions(&self, step: &str) -> Result<HashMap<String, String>> {
        let (name, query, _) = self.query(step)?;
        let files = self.entry(name, query).into_iter().flat_map(|entry| &entry.files);
        Ok(files.map(|file| (file.name.clone(), file.version.clone())).collect())
    }

    /// Returns the name and the query of the entry that `step` needs, and the place where it is declared.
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
