//! What has been realised here, project by project: the runs, and the run in which each name was last made.
//!
//! `history/PROJECT/journal` lists them. Beside it lie the runs and the listings of local directories, compressed and
//! named by their hashes. None of it keeps an object alive, and a file that is missing or damaged is just forgotten,
//! so readers take no lock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Lock, Result, Store, disk};
use crate::tree::{Hash, Node, encoding};

const JOURNAL: &str = "journal";
const MAX_PROJECTS: usize = 64;
/// This many of a project's runs stay for reports. An older run stays only while some name's entry cites it.
const RECENT_RUNS: usize = 20;
const MAX_RUNS: usize = 256;
const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// The directory of the recipes. Two projects may mean different things by one name.
    pub project: String,
    /// The runs, oldest first.
    pub runs: Vec<RunEntry>,
    pub names: BTreeMap<String, Seen>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunEntry {
    pub run: Hash,
    pub ended: SystemTime,
    /// The files that the run needs, its own included, with their sizes.
    files: Vec<(Hash, u64)>,
}

/// The id that a name last had, and the run that made it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seen {
    pub id: Hash,
    pub run: Hash,
    /// The previous run that made the name.
    pub before: Option<Hash>,
}

impl Journal {
    /// Drops runs until the journal is within its limits. The latest two always stay, since they explain the last change.
    fn trim(&mut self) {
        let cited: HashSet<_> =
            self.names.values().flat_map(|seen| seen.before.into_iter().chain([seen.run])).collect();
        let mut age = 0;
        let mut count = 0;
        let mut bytes = 0;
        let mut counted = HashSet::new();
        self.runs.reverse();
        self.retain(|entry| {
            age += 1;
            if age > RECENT_RUNS && !cited.contains(&entry.run) {
                return false;
            }
            count += 1;
            bytes += entry.files.iter().filter(|(file, _)| counted.insert(*file)).map(|(_, size)| size).sum::<u64>();
            age <= 2 || (count <= MAX_RUNS && bytes <= MAX_BYTES)
        });
        self.runs.reverse();
    }

    fn retain(&mut self, keep: impl FnMut(&RunEntry) -> bool) {
        self.runs.retain(keep);
        let left: HashSet<_> = self.runs.iter().map(|entry| entry.run).collect();
        self.names.retain(|_, seen| {
            seen.before.take_if(|run| !left.contains(run));
            left.contains(&seen.run)
        });
    }

    fn files(&self) -> HashMap<Hash, u64> {
        self.runs.iter().flat_map(|entry| entry.files.iter().copied()).collect()
    }
}

impl Store {
    fn history_dir(&self, project: &str) -> PathBuf {
        self.dir.join("history").join(Hash::tagged("drv history 1", &project).short())
    }

    fn lock_history(&self) -> Result<Lock> {
        self.lock_entry(&Hash::tagged("drv history lock", &()))
    }

    /// The sum of an object's files' sizes, if the index knows it. Nothing is leased.
    pub fn size(&self, hash: &Hash) -> Result<Option<u64>> {
        Ok(self.index.object(hash)?.map(|row| row.totals.bytes))
    }

    pub fn journal(&self, project: &str) -> Result<Journal> {
        let found = disk::read_checksummed(&self.history_dir(project).join(JOURNAL))?;
        Ok(found.unwrap_or_else(|| Journal { project: project.into(), ..Journal::default() }))
    }

    /// Returns a hash that changes whenever the project's journal does.
    pub fn journal_hash(&self, project: &str) -> Result<Hash> {
        let bytes = disk::if_present(fs::read(self.history_dir(project).join(JOURNAL)))?;
        Ok(Hash::of(&bytes.unwrap_or_default()))
    }

    /// Every project's journal, the most recently active first.
    pub fn journals(&self) -> Result<Vec<Journal>> {
        let mut journals = Vec::new();
        for dir in self.history_dirs()? {
            journals.extend(disk::read_checksummed::<Journal>(&dir.join(JOURNAL))?);
        }
        Ok(journals)
    }

    fn history_dirs(&self) -> io::Result<Vec<PathBuf>> {
        let entries = disk::if_present(fs::read_dir(self.dir.join("history")))?.into_iter().flatten();
        let mut dirs = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        dirs.sort_by_cached_key(|dir| Reverse(dir.join(JOURNAL).metadata().and_then(|file| file.modified()).ok()));
        Ok(dirs)
    }

    pub fn past_run<T: DeserializeOwned>(&self, project: &str, run: &Hash) -> Result<Option<T>> {
        let bytes = self.read_past(project, run)?.filter(|bytes| Hash::of(bytes) == *run);
        Ok(bytes.and_then(|bytes| encoding::decode(&bytes).ok()))
    }

    pub fn past_tree(&self, project: &str, tree_hash: &Hash) -> Result<Option<Node>> {
        let tree = self.read_past(project, tree_hash)?.and_then(|bytes| Node::from_listing(&bytes).ok());
        Ok(tree.filter(|tree| tree.hash() == *tree_hash))
    }

    fn read_past(&self, project: &str, hash: &Hash) -> io::Result<Option<Vec<u8>>> {
        let packed = disk::if_present(fs::read(self.history_dir(project).join(hash.short())))?;
        Ok(packed.and_then(|packed| zstd::decode_all(&packed[..]).ok()))
    }

    /// Adds a run, with the local `trees` that it saw, by tree hash, and the names that it `made`, with their ids.
    pub fn add_run(
        &self,
        project: &str,
        ended: SystemTime,
        run: &impl Serialize,
        trees: &[(Hash, &Node)],
        made: &[(&str, Hash)],
    ) -> Result<()> {
        let dir = self.history_dir(project);
        let bytes = encoding::encode(run);
        let run = Hash::of(&bytes);
        let _lock = self.lock_history()?;
        let mut journal = self.journal(project)?;
        fs::create_dir_all(&dir)?;

        let known = journal.files();
        let write = |hash: Hash, bytes: &[u8]| -> io::Result<_> {
            let packed = zstd::bulk::compress(bytes, 1)?;
            self.write_file(&dir.join(hash.short()), &packed)?;
            Ok((hash, packed.len() as u64))
        };
        let mut files = vec![write(run, &bytes)?];
        for &(hash, tree) in trees {
            files.push(match known.get(&hash) {
                Some(&size) => (hash, size),
                None => write(hash, &tree.to_listing())?,
            });
        }
        journal.runs.push(RunEntry { run, ended, files });
        for &(name, id) in made {
            let before = journal.names.get(name).map(|seen| seen.run);
            journal.names.insert(name.into(), Seen { id, run, before });
        }
        journal.trim();
        self.write_file(&dir.join(JOURNAL), &disk::checksummed(&journal))?;
        sweep(&dir, &journal)?;
        if journal.runs.len() == 1 {
            self.history_dirs()?.iter().skip(MAX_PROJECTS).try_for_each(|dir| disk::remove_tree(dir))?;
        }
        Ok(())
    }

    /// Forgets the runs that ended before `before`, and returns the bytes that they took.
    pub fn collect_history(&self, before: SystemTime, dry_run: bool) -> Result<u64> {
        let _lock = self.lock_history()?;
        let mut freed = 0;
        for mut journal in self.journals()? {
            let dir = self.history_dir(&journal.project);
            let had = journal.files().values().sum::<u64>();
            journal.retain(|entry| entry.ended >= before);
            let gone = had - journal.files().values().sum::<u64>();
            freed += gone;
            if dry_run || gone == 0 {
                continue;
            }
            // On a full disk the journal cannot be written again, and the room matters more than the history.
            sweep(&dir, &journal)?;
            if journal.runs.is_empty() || self.write_file(&dir.join(JOURNAL), &disk::checksummed(&journal)).is_err() {
                disk::remove_tree(&dir)?;
            }
        }
        Ok(freed)
    }
}

/// Removes the files that the journal does not list, those of killed processes too.
fn sweep(dir: &Path, journal: &Journal) -> io::Result<()> {
    let listed: HashSet<_> = journal.files().keys().map(Hash::short).chain([JOURNAL.into()]).collect();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().to_str().is_none_or(|name| !listed.contains(name)) {
            disk::remove_tree(&entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(second: usize) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second as u64)
    }

    fn add(store: &Store, project: &str, number: usize, name: &str) {
        store.add_run(project, at(number), &number, &[], &[(name, Hash::of(&number.to_le_bytes()))]).unwrap();
    }

    fn with_store(test: impl FnOnce(&Store)) {
        let dir = tempfile::tempdir().unwrap();
        test(&Store::open(dir.path()).unwrap());
    }

    #[test]
    fn an_old_run_stays_only_while_a_name_cites_it() {
        with_store(|store| {
            for number in 0..50 {
                add(store, "p", number, if number == 3 { "rare" } else { "often" });
            }
            let journal = store.journal("p").unwrap();
            let number = |run| store.past_run::<usize>("p", &run).unwrap();
            assert_eq!(number(journal.names["rare"].run), Some(3));
            assert_eq!(number(journal.names["often"].before.unwrap()), Some(48));
            assert_eq!(journal.runs.len(), RECENT_RUNS + 1);
            assert_eq!(fs::read_dir(store.history_dir("p")).unwrap().count(), journal.runs.len() + 1);
        });
    }

    #[test]
    fn runs_bytes_and_projects_are_bounded() {
        let trimmed = |runs: usize, size| {
            let mut journal = Journal::default();
            for number in 0..runs {
                let run = Hash::of(&number.to_le_bytes());
                journal.runs.push(RunEntry { run, ended: at(number), files: vec![(run, size)] });
                journal.names.insert(number.to_string(), Seen { id: run, run, before: None });
            }
            journal.trim();
            assert_eq!(journal.runs.last().unwrap().ended, at(runs - 1));
            journal.names.len()
        };
        assert_eq!([trimmed(300, 1), trimmed(9, MAX_BYTES / 4), trimmed(9, MAX_BYTES)], [MAX_RUNS, 4, 2]);
        with_store(|store| {
            for number in 0..MAX_PROJECTS + 3 {
                add(store, &number.to_string(), number, "a");
            }
            assert_eq!(store.journals().unwrap().len(), MAX_PROJECTS);
        });
    }

    #[test]
    fn writers_at_once_lose_nothing() {
        with_store(|store| {
            std::thread::scope(|scope| {
                for number in 0..16 {
                    scope.spawn(move || add(&Store::open(store.dir()).unwrap(), "p", number, &number.to_string()));
                }
            });
            assert_eq!(store.journal("p").unwrap().names.len(), 16);
        });
    }

    #[test]
    fn collection_forgets_by_age() {
        with_store(|store| {
            for (project, time) in [("old", 1), ("both", 2), ("both", 9)] {
                add(store, project, time, "a");
            }
            let promised = store.collect_history(at(5), true).unwrap();
            assert_eq!(store.journals().unwrap().len(), 2);
            assert_eq!(store.collect_history(at(5), false).unwrap(), promised);
            let [journal] = &store.journals().unwrap()[..] else { panic!("one project should be left") };
            assert_eq!((&*journal.project, journal.runs.len(), journal.names["a"].before), ("both", 1, None));
        });
    }
}
