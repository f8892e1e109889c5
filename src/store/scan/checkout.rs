//! A user's own files: what is left out of them, and how reading them again is avoided.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;
use fs_err as fs;
use ignore::gitignore::Gitignore;

use super::Policy;
use super::stamps::Stamps;
use crate::store::disk::folder::{At, DirEntry, Folder, Kind, Stat};
use crate::store::objects::is_store_path;
use crate::store::{Result, Store, disk};
use crate::tree::{Hash, Node};
use crate::watch::Watch;

struct Checkout<'a> {
    root: &'a Path,
    store: &'a Path,
    stamps: Stamps,
    /// Sorted. Git is asked only once something is ignored.
    tracked: OnceLock<io::Result<Vec<Vec<u8>>>>,
}

#[derive(Clone, Default)]
struct Scope {
    /// The `.gitignore` files from the root down.
    rules: Vec<Arc<Gitignore>>,
    /// Inside an ignored directory, which was entered only for its tracked files.
    ignored: bool,
}

impl Store {
    /// The tree at a user's path, less `.git`, result links, this store, and untracked files that its own
    /// `.gitignore` files name. Only files that changed since the last scan are read.
    pub fn scan(&self, path: &Path, watch: &Watch) -> Result<Node> {
        let root = fs::canonicalize(path)?;
        if !root.is_dir() {
            return super::exactly(&root, watch);
        }
        let cache = self.dir.join("scans").join(Hash::of(root.as_os_str().as_bytes()).short());
        let checkout =
            Checkout { root: &root, store: &self.dir, stamps: Stamps::load(&cache)?, tracked: OnceLock::new() };
        let tree = super::scan(&root, &checkout, watch)?;
        if let Some(stamps) = checkout.stamps.updated() {
            // Without it the next scan is only slower.
            _ = self.write_file(&cache, &stamps);
        }
        Ok(tree)
    }
}

impl Checkout<'_> {
    /// Whether git tracks `path` or anything below it.
    fn is_tracked(&self, path: &Path) -> io::Result<bool> {
        let tracked = self.tracked.get_or_init(|| list_tracked(self.root));
        let tracked = tracked.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let file = path.strip_prefix(self.root).unwrap_or(path).as_os_str().as_bytes();
        let dir = [file, b"/"].concat();
        let from = |start: &[u8]| tracked.get(tracked.partition_point(|path| &path[..] < start));
        Ok(from(file).is_some_and(|next| next == file) || from(&dir).is_some_and(|next| next.starts_with(&dir)))
    }
}

impl Scope {
    fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let verdict = self.rules.iter().rev().map(|rules| rules.matched(path, is_dir)).find(|found| !found.is_none());
        self.ignored || verdict.is_some_and(|found| found.is_ignore())
    }
}

impl Policy for Checkout<'_> {
    type Scope = Scope;

    /// Or a `__pycache__` of ignored files would change the tree's hash.
    const PRUNES: bool = true;

    fn select(&self, dir: Folder, entries: &mut Vec<DirEntry>, above: &Scope) -> Result<Scope> {
        let mut scope = Scope { ignored: above.ignores(dir.path, true), rules: above.rules.clone() };
        if entries.iter().any(|entry| entry.kind == Kind::File && entry.name.as_os_str() == ".gitignore") {
            // As in git, a line that is no pattern is passed over.
            scope.rules.push(Arc::new(Gitignore::new(dir.path.join(".gitignore")).0));
        }
        for entry in std::mem::take(entries) {
            let (at, is_dir) = (dir.at(&entry.name), entry.kind == Kind::Dir);
            let left_out = entry.name.as_os_str() == ".git"
                || (is_dir && at.path() == self.store)
                || (entry.kind == Kind::Symlink && is_store_path(&at.read_link()?))
                || (!scope.rules.is_empty() && scope.ignores(&at.path(), is_dir) && !self.is_tracked(&at.path())?);
            if !left_out {
                entries.push(entry);
            }
        }
        Ok(scope)
    }

    fn hash(&self, file: At, stat: &Stat, watch: &Watch) -> Result<Hash> {
        match self.stamps.get(stat) {
            Some(hash) => Ok(hash),
            None => super::hash(file, stat, watch).inspect(|hash| self.stamps.learn(stat, *hash)),
        }
    }
}

fn list_tracked(root: &Path) -> io::Result<Vec<Vec<u8>>> {
    if !root.ancestors().any(|dir| dir.join(".git").exists()) {
        return Ok(Vec::new());
    }
    let mut git = Command::new("git");
    // The monitor is the one setting by which listing a stranger's checkout would run a program of theirs.
    git.args(["-c", "core.fsmonitor=false", "-c", "safe.directory=*", "ls-files", "-z", "--recurse-submodules"]);
    git.current_dir(root).env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let output = git.output().map_err(disk::failed("run `git ls-files` in", root))?;
    if !output.status.success() {
        let said = output.stderr.trim().as_bstr();
        return Err(io::Error::other(format!("`git ls-files` failed in `{}`: {said}", root.display())));
    }
    let mut paths: Vec<_> = output.stdout.split_str("\0").map(Vec::from).collect();
    paths.sort();
    Ok(paths)
}
