//! Everything in the store that can be collected, and which of it is spared.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::{GarbageKind, Policy};
use crate::store::disk::folder::{At, paths_in};
use crate::store::objects::split_hash;
use crate::store::roots::References;
use crate::store::{Result, Root, RootKind, Store, disk, process_lease};
use crate::tree::{Hash, Short};

/// A set of paths that are removed together.
pub struct Item {
    pub kind: GarbageKind,
    pub guard: Guard,
    /// The path by which the item is reported.
    pub shown: PathBuf,
    /// The paths, in the order of removal.
    pub paths: Vec<PathBuf>,
    /// The time of last use, in milliseconds since 1970.
    pub used: i64,
    pub spared: bool,
    /// The items that stay for as long as this one does.
    pub needs: Vec<usize>,
}

/// What must hold at the moment of removal.
pub enum Guard {
    None,
    /// No root or remaining object references the object, and it has not been used again.
    Object(Hash),
    /// The index still does not know these files of an object.
    Unregistered(Short),
    /// The derivation with this key is not running, and no object of it is present.
    Log(Short),
    /// Nobody has locked this path.
    Claim(PathBuf),
    /// The root is still stale.
    Root,
}

impl Item {
    fn at(kind: GarbageKind, guard: Guard, path: PathBuf) -> Self {
        let used = match kind {
            GarbageKind::Leftover => i64::MIN,
            _ => At::whole(&path).stat().map_or(0, |stat| stat.modified / 1_000_000),
        };
        Self { kind, guard, shown: path.clone(), paths: vec![path], used, spared: false, needs: Vec::new() }
    }
}

impl Store {
    pub(super) fn survey(&self, policy: &Policy) -> Result<Vec<Item>> {
        let roots = self.roots()?;
        let (mut items, by_hash) = self.survey_objects(&roots, policy)?;
        self.survey_logs(&mut items, &by_hash)?;
        self.survey_runs(&mut items, &roots)?;
        for (dir, kind) in [("downloads", GarbageKind::Download), ("failed", GarbageKind::Failed)] {
            for path in paths_in(&self.dir.join(dir))? {
                // If the lock cannot be tried, the removal reports why.
                if !matches!(process_lease::claim(&path), Ok(None)) {
                    items.push(Item::at(kind, Guard::Claim(path.clone()), path));
                }
            }
        }
        for (dir, kind) in [("scans", GarbageKind::Scan), ("damaged", GarbageKind::Damaged)] {
            items.extend(paths_in(&self.dir.join(dir))?.into_iter().map(|path| Item::at(kind, Guard::None, path)));
        }
        items.extend(
            self.command_files()?.into_iter().map(|(path, _)| Item::at(GarbageKind::Command, Guard::None, path)),
        );
        let stale = roots.into_iter().filter(|root| root.kind == RootKind::Stale);
        items.extend(stale.map(|root| Item::at(GarbageKind::Leftover, Guard::Root, root.file)));
        if let Some(age) = policy.older_than {
            let since = disk::now_millis().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
            for item in &mut items {
                item.spared |= item.used > since;
            }
        }
        Ok(items)
    }

    /// Returns the items, and each registered object's position among them.
    fn survey_objects(&self, roots: &[Root], policy: &Policy) -> Result<(Vec<Item>, HashMap<Hash, usize>)> {
        // The listing goes first, so that no rebuilt index takes in an object that is half removed.
        let mut files = HashMap::<Short, Vec<PathBuf>>::new();
        for dir in ["listings", "attachments", "objects"] {
            for path in paths_in(&self.dir.join(dir))? {
                if let Some((short, _)) = split_hash(&path) {
                    files.entry(short).or_default().push(path);
                }
            }
        }
        let rows = self.index.all_objects()?;
        let by_hash: HashMap<_, _> = rows.iter().enumerate().map(|(nth, row)| (row.hash, nth)).collect();
        let references: References = rows.iter().map(|row| (row.hash, row.references.clone())).collect();
        let latest = match policy.keep {
            Some(count) => self.index.latest(count)?,
            None => Vec::new(),
        };
        let held =
            self.reach(roots.iter().flat_map(|root| root.holds(!policy.downloads)).chain(latest), &references)?;
        let labelled: HashSet<_> =
            self.index.all_labels()?.iter().map(|(hash, name)| self.object_path(hash, name)).collect();

        let objects = self.dir.join("objects");
        let mut items = Vec::new();
        let mut leftovers = Vec::new();
        for row in rows {
            let shown = self.object_path(&row.hash, &row.name);
            let mut paths = files.remove(&row.hash.leading()).unwrap_or_default();
            let unlisted =
                paths.extract_if(.., |path| *path != shown && path.starts_with(&objects) && !labelled.contains(path));
            leftovers.extend(
                unlisted.map(|path| Item::at(GarbageKind::Leftover, Guard::Unregistered(row.hash.leading()), path)),
            );
            let needs = row.references.iter().filter_map(|hash| by_hash.get(hash).copied()).collect();
            let guard = Guard::Object(row.hash);
            let spared = held.contains(&row.hash);
            items.push(Item { kind: GarbageKind::Object, guard, shown, paths, used: row.used, spared, needs });
        }
        // What is held but has no row is either being added, or waits for `verify --repair`.
        for hash in &held {
            files.remove(&hash.leading());
        }
        for (short, paths) in files {
            let shown = paths.last().cloned().unwrap_or_default();
            items.push(Item { paths, ..Item::at(GarbageKind::Leftover, Guard::Unregistered(short), shown) });
        }
        items.extend(leftovers);
        Ok((items, by_hash))
    }

    /// A build's log stays for as long as its object does.
    fn survey_logs(&self, items: &mut Vec<Item>, objects: &HashMap<Hash, usize>) -> Result<()> {
        let mut logs = HashMap::new();
        for path in paths_in(&self.dir.join("logs"))? {
            if let Some((key, _)) = split_hash(&path) {
                logs.insert(key, items.len());
                items.push(Item::at(GarbageKind::Log, Guard::Log(key), path));
            }
        }
        if logs.is_empty() {
            return Ok(());
        }
        for (key, object) in self.index.outputs()? {
            if let Some(&log) = logs.get(&key.leading())
                && let Some(&object) = objects.get(&object)
            {
                items[object].needs.push(log);
            }
        }
        Ok(())
    }

    fn survey_runs(&self, items: &mut Vec<Item>, roots: &[Root]) -> Result<()> {
        let living: HashSet<_> = roots.iter().map(|root| &root.file).collect();
        for path in paths_in(&self.dir.join("runs"))? {
            if process_lease::is_lease(&path) && !living.contains(&path) {
                let scratch = path.with_extension("");
                let guard = Guard::Claim(path.clone());
                items.push(Item {
                    paths: vec![scratch.clone(), path],
                    ..Item::at(GarbageKind::Leftover, guard, scratch)
                });
            } else if !path.with_extension("lease").exists() {
                items.push(Item::at(GarbageKind::Leftover, Guard::None, path));
            }
        }
        Ok(())
    }
}
