//! Which entries of a directory git ignores, with a cache of its answers.
//!
//! An answer depends only on the rule files that are in effect and on the directory's entries. It is cached under their
//! hash, so an unchanged checkout is scanned without asking again.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;
use fs_err as fs;
use parking_lot::Mutex;

use super::repository::Repository;
use crate::store::disk;
use crate::store::disk::folder::{DirEntry, Kind};
use crate::tree::Hash;

/// The ignore rules that are in effect in one directory of a checkout.
#[derive(Clone)]
pub struct Rules {
    repository: Arc<Repository>,
    /// The hash of the rule files and their paths. It is `None` while no file has a rule.
    hash: Option<Hash>,
    /// The rules around this checkout, if it lies inside another.
    outer: Option<Arc<Rules>>,
}

impl Rules {
    pub fn new(repository: Repository, outer: Option<Rules>) -> io::Result<Self> {
        let exclude_file = repository.exclude_file();
        Self { repository: Arc::new(repository), hash: None, outer: outer.map(Arc::new) }.with_file(&exclude_file)
    }

    /// Returns the rules that an enclosing checkout has for the directory `root`, without those in `root` itself.
    ///
    /// A directory that the checkout ignores as a whole, such as an unpacked release, is not part of it and gets none.
    pub fn above(root: &Path, answers: &Answers) -> io::Result<Option<Self>> {
        let Some(parent) = root.parent() else { return Ok(None) };
        let Some(repository) = parent.ancestors().find_map(Repository::at) else { return Ok(None) };
        let dirs: Vec<_> = parent.ancestors().take_while(|dir| dir.starts_with(&repository.work_tree)).collect();
        let mut rules = Self::new(repository, None)?;
        for dir in dirs.into_iter().rev() {
            rules = rules.with_file(&dir.join(".gitignore"))?;
        }
        let entry = DirEntry { name: root.file_name().unwrap_or_default().into(), kind: Kind::Dir };
        let is_outside = !rules.left_out(parent, &[entry], answers)?.is_empty();
        Ok((!is_outside).then_some(rules))
    }

    /// Adds a rule file, if it exists. Git reads the file itself, so only its hash is kept.
    pub fn with_file(mut self, file: &Path) -> io::Result<Self> {
        let text = if file.is_file() { fs::read(file)? } else { Vec::new() };
        if text.lines().any(|line| !line.is_empty() && !line.starts_with(b"#")) {
            let path = file.as_os_str().as_bytes();
            self.hash = Some(Hash::tagged("drv ignore rules 1", &(self.hash, Hash::of(path), Hash::of(&text))));
        }
        Ok(self)
    }

    /// Returns the positions of the `entries` of `dir` that are ignored and not tracked, in ascending order.
    pub fn left_out(&self, dir: &Path, entries: &[DirEntry], answers: &Answers) -> io::Result<Vec<usize>> {
        let Some(rules) = self.hash else { return Ok(Vec::new()) };
        let mut question = [&rules.0, dir.as_os_str().as_bytes()].concat();
        for entry in entries {
            question.extend([0, u8::from(entry.kind == Kind::Dir)]);
            question.extend(entry.name.as_os_str().as_bytes());
        }
        let ignored = answers.get_or_ask(Hash::of(&question), || {
            let names: Vec<_> = entries.iter().map(|entry| entry.name.as_os_str()).collect();
            self.repository.ignored(dir, &names)
        })?;
        let mut left_out = Vec::new();
        for position in ignored {
            if !self.is_tracked(&dir.join(&entries[position].name))? {
                left_out.push(position);
            }
        }
        Ok(left_out)
    }

    fn is_tracked(&self, path: &Path) -> io::Result<bool> {
        for rules in std::iter::successors(Some(self), |rules| rules.outer.as_deref()) {
            if rules.repository.tracks(path)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Git's answers from the last scan, and those that this scan has used.
pub struct Answers {
    known: HashMap<Hash, Vec<usize>>,
    used: Mutex<HashMap<Hash, Vec<usize>>>,
}

impl Answers {
    pub fn load(path: &Path) -> io::Result<Self> {
        Ok(Self { known: disk::read_checksummed(path)?.unwrap_or_default(), used: Mutex::default() })
    }

    fn get_or_ask(&self, question: Hash, ask: impl FnOnce() -> io::Result<Vec<usize>>) -> io::Result<Vec<usize>> {
        let answer = match self.known.get(&question) {
            Some(answer) => answer.clone(),
            None => ask()?,
        };
        self.used.lock().insert(question, answer.clone());
        Ok(answer)
    }

    /// Returns the cache file's new contents, or `None` if they are unchanged.
    pub fn updated(self) -> Option<Vec<u8>> {
        let used = self.used.into_inner();
        (used != self.known).then(|| disk::checksummed(&used))
    }
}
