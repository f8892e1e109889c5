//! A user's own files: what is left out of them, and how reading them again is avoided.

use std::collections::{BTreeSet, HashMap};
use std::fs::{DirEntry, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;
use fs_err as fs;
use ignore::gitignore::Gitignore;
use parking_lot::Mutex;

use super::Policy;
use crate::store::{Result, Store, disk};
use crate::tree::{Hash, Node};
use crate::watch::Watch;

/// A file changed more recently than this could change again within one tick of a coarse clock, unseen.
const SETTLED_SECONDS: i64 = 2;

/// Inode, size, and the times of change. Nobody can set `ctime`, so an edit that restores the others still shows.
type Stamp = (u64, u64, [i64; 4]);

struct Checkout<'a> {
    root: &'a Path,
    store: &'a Path,
    started: i64,
    known: HashMap<Stamp, Hash>,
    learned: Mutex<Vec<(Stamp, Hash)>>,
    tracked: OnceLock<io::Result<BTreeSet<Vec<u8>>>>,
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
        let checkout = Checkout {
            root: &root,
            store: &self.dir,
            started: disk::now(),
            known: disk::read_checksummed(&cache)?.unwrap_or_default(),
            learned: Mutex::default(),
            tracked: OnceLock::new(),
        };
        let tree = super::scan(&root, &checkout, watch)?;
        let (mut known, learned) = (checkout.known, checkout.learned.into_inner());
        if !learned.is_empty() {
            let current: std::collections::HashSet<_> = tree.files().into_iter().map(|(_, file)| file.hash).collect();
            let relearned: std::collections::HashSet<_> = learned.iter().map(|(stamp, _)| stamp.0).collect();
            known.retain(|stamp, hash| current.contains(hash) && !relearned.contains(&stamp.0));
            known.extend(learned);
            self.write_file(&cache, &disk::checksummed(&known))?;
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
        Ok(tracked.contains(file) || tracked.range(dir.clone()..).next().is_some_and(|next| next.starts_with(&dir)))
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

    fn select(&self, dir: &Path, entries: &mut Vec<DirEntry>, above: &Scope) -> Result<Scope> {
        let mut scope = Scope { ignored: above.ignores(dir, true), rules: above.rules.clone() };
        if entries.iter().any(|entry| entry.file_name() == ".gitignore") {
            // As in git, a line that is no pattern is passed over.
            scope.rules.push(Arc::new(Gitignore::new(dir.join(".gitignore")).0));
        }
        for entry in std::mem::take(entries) {
            let (path, kind) = (entry.path(), entry.file_type()?);
            let left_out = entry.file_name() == ".git"
                || (kind.is_dir() && path == self.store)
                || (kind.is_symlink() && is_store_path(fs::read_link(&path)?))
                || (scope.ignores(&path, kind.is_dir()) && !self.is_tracked(&path)?);
            if !left_out {
                entries.push(entry);
            }
        }
        Ok(scope)
    }

    fn hash(&self, path: &Path, metadata: &Metadata) -> Result<Hash> {
        let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
        let stamp = (metadata.ino(), metadata.len(), times);
        if let Some(hash) = self.known.get(&stamp) {
            return Ok(*hash);
        }
        let hash = super::hash(path, metadata)?;
        if metadata.ctime() + SETTLED_SECONDS < self.started {
            self.learned.lock().push((stamp, hash));
        }
        Ok(hash)
    }
}

/// In any store, since a checkout's hash must not depend on which one is in use.
fn is_store_path(target: PathBuf) -> bool {
    let hash = target.file_name().and_then(|name| name.to_str()?.split_once('-')).map(|(hash, _)| hash);
    target.parent().is_some_and(|parent| parent.ends_with("objects")) && hash.and_then(Hash::parse_short).is_some()
}

fn list_tracked(root: &Path) -> io::Result<BTreeSet<Vec<u8>>> {
    if !root.ancestors().any(|dir| dir.join(".git").exists()) {
        return Ok(BTreeSet::new());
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
    Ok(output.stdout.split_str("\0").map(Vec::from).collect())
}
