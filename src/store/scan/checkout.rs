//! A user's own files: what is left out of them, and how reading them again is avoided.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fs_err as fs;

use super::Policy;
use super::ignored::{Answers, Rules};
use super::repository::Repository;
use super::stamps::Stamps;
use crate::store::disk::folder::{At, DirEntry, Folder, Kind, Stat};
use crate::store::objects::is_store_path;
use crate::store::{Result, Store};
use crate::tree::{Hash, Node};
use crate::watch::Watch;

struct Checkout<'a> {
    root: &'a Path,
    store: &'a Path,
    stamps: Stamps,
    answers: Answers,
    watch: &'a Watch,
}

impl Store {
    /// Lists the tree at a user's path. It leaves out `.git`, result links, this store, and the untracked files that git
    /// ignores. Only the files that changed since the last scan are read.
    pub fn scan(&self, path: &Path, watch: &Watch) -> Result<Node> {
        let root = fs::canonicalize(path)?;
        if !root.is_dir() {
            return super::exactly(&root, watch);
        }
        let stamps_file = self.dir.join("scans").join(Hash::of(root.as_os_str().as_bytes()).short());
        let answers_file = stamps_file.with_extension("ignored");
        let stamps = Stamps::load(&stamps_file)?;
        let answers = Answers::load(&answers_file)?;
        let checkout = Checkout { root: &root, store: &self.dir, stamps, answers, watch };
        let tree = super::scan(&root, &checkout, watch)?;
        for (file, contents) in [(stamps_file, checkout.stamps.updated()), (answers_file, checkout.answers.updated())] {
            if let Some(contents) = contents {
                // If a cache cannot be written, the next scan is only slower.
                _ = self.write_file(&file, &contents);
            }
        }
        Ok(tree)
    }
}

impl Checkout<'_> {
    /// Returns the rules for the entries of `dir`. A nested repository has its own, and those above it do not apply.
    fn rules_in(&self, dir: &Path, entries: &[DirEntry], above: &Option<Rules>) -> Result<Option<Rules>> {
        let has = |name: &str| entries.iter().any(|entry| entry.name.as_os_str() == name);
        let repository = if has(".git") { Repository::at(dir) } else { None };
        if repository.is_none() && has(".git") && has(".gitignore") {
            let dir = dir.display();
            self.watch.warn(format!("`{dir}/.git` leads to no repository, so `{dir}` is not read as a checkout"));
        }
        let rules = match repository {
            Some(repository) => Some(Rules::new(repository, above.clone())?),
            None if dir == self.root => Rules::above(dir, &self.answers)?,
            None => above.clone(),
        };
        match rules {
            Some(rules) if has(".gitignore") => Ok(Some(rules.with_file(&dir.join(".gitignore"))?)),
            rules => Ok(rules),
        }
    }
}

impl Policy for Checkout<'_> {
    /// A directory outside any checkout has no rules.
    type Scope = Option<Rules>;

    /// Otherwise a `__pycache__` of ignored files would change the tree's hash.
    const PRUNES: bool = true;

    fn select(&self, dir: Folder, entries: &mut Vec<DirEntry>, above: &Option<Rules>) -> Result<Option<Rules>> {
        let rules = self.rules_in(dir.path, entries, above)?;
        let ignored = match &rules {
            Some(rules) => rules.left_out(dir.path, entries, &self.answers)?,
            None => Vec::new(),
        };
        for (position, entry) in std::mem::take(entries).into_iter().enumerate() {
            let at = dir.at(&entry.name);
            let is_left_out = entry.name.as_os_str() == ".git"
                || ignored.binary_search(&position).is_ok()
                || (entry.kind == Kind::Dir && at.path() == self.store)
                || (entry.kind == Kind::Symlink && is_store_path(&at.read_link()?));
            if !is_left_out {
                entries.push(entry);
            }
        }
        Ok(rules)
    }

    fn hash(&self, file: At, stat: &Stat, watch: &Watch) -> Result<Hash> {
        if let Some(hash) = self.stamps.get(stat) {
            return Ok(hash);
        }
        let is_reliable = self.stamps.is_reliable(stat);
        let hash = super::hash(file, stat, watch)?;
        if is_reliable {
            self.stamps.learn(stat, hash);
        }
        Ok(hash)
    }
}
