//! The three kinds of entry, and how to find and change one.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::{Error, Hash, Name, TreePath};

/// The kernel follows at most this many symlinks in one path.
const MAX_SYMLINKS: u32 = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    File(File),
    Symlink(Target),
    Dir(Dir),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct File {
    pub hash: Hash,
    pub size: u64,
    pub executable: bool,
}

impl File {
    pub fn of(bytes: &[u8], executable: bool) -> Self {
        Self { hash: Hash::of(bytes), size: bytes.len() as u64, executable }
    }

    /// Says whether the equal copies of this file in one tree are hard links, in the store and in exports.
    ///
    /// Small files stay apart, because they save little room and are the ones that get edited. `cp -a` keeps hard links, so
    /// a build that edits one of two equal headers in its copy of a source would otherwise change both.
    pub fn is_worth_linking(&self) -> bool {
        self.size >= 64 << 10
    }
}

/// A symlink's target. The kernel accepts 1 to 4095 bytes with no NUL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(BString);

impl Target {
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, Error> {
        match bytes.as_ref() {
            bytes if bytes.is_empty() || bytes.len() > 4095 || bytes.contains(&0) => Err(Error::Target(bytes.into())),
            bytes => Ok(Self(bytes.into())),
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

/// A directory's entries, in byte order. They are copied on write, so a clone is cheap and shares what is unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dir(Arc<BTreeMap<Name, Node>>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub entries: u64,
    pub bytes: u64,
}

impl Dir {
    pub fn entries(&self) -> &BTreeMap<Name, Node> {
        &self.0
    }

    pub fn entries_mut(&mut self) -> &mut BTreeMap<Name, Node> {
        Arc::make_mut(&mut self.0)
    }

    /// Returns the entry at `path`, following no symlink. The root is not an entry.
    pub fn get(&self, path: &TreePath) -> Option<&Node> {
        let mut parts = path.parts();
        let last = parts.next_back()?;
        parts.try_fold(self, |dir, part| dir.0.get(part)?.as_dir())?.0.get(last)
    }

    /// Returns the directory at `path`, and creates it and its parents if they are missing.
    pub fn make_dir(&mut self, path: &TreePath) -> Result<&mut Dir, Error> {
        self.descend(path, path.parts().count())
    }

    /// Puts `node` at `path` and returns what was there. It never follows a symlink.
    pub fn insert(&mut self, path: &TreePath, node: Node) -> Result<Option<Node>, Error> {
        let name = path.file_name().ok_or_else(|| Error::Name(".".into()))?;
        Ok(self.descend(path, path.parts().count() - 1)?.entries_mut().insert(name, node))
    }

    fn descend(&mut self, path: &TreePath, levels: usize) -> Result<&mut Dir, Error> {
        let mut dir = self;
        for (level, name) in path.names().take(levels).enumerate() {
            let Node::Dir(below) = dir.entries_mut().entry(name).or_insert_with(|| Dir::default().into()) else {
                let blocker = path.names().take(level + 1).collect();
                return Err(Error::NotADirectory { path: path.clone(), blocker });
            };
            dir = below;
        }
        Ok(dir)
    }

    /// Returns a tree that contains only this one, at `path`.
    pub fn placed_at(self, path: &TreePath) -> Dir {
        path.names().rev().fold(self, |dir, name| Dir::from_iter([(name, dir.into())]))
    }

    pub fn remove(&mut self, path: &TreePath) -> Option<Node> {
        self.get(path)?;
        self.make_dir(&path.parent()?).ok()?.entries_mut().remove(&path.file_name()?)
    }

    /// Follows the symlinks in `path`, with this tree as `/`. Returns `None` if the path dangles or loops.
    pub fn resolve(&self, path: &[u8]) -> Option<TreePath> {
        let mut pending: Vec<&[u8]> = path.rsplit_str("/").collect();
        let mut reached = TreePath::default();
        let mut links_followed = 0;
        while let Some(part) = pending.pop() {
            match part {
                b"" | b"." => {}
                b".." => _ = reached.pop(),
                name => {
                    reached.push(&Name::new(name).ok()?);
                    if let Node::Symlink(Target(target)) = self.get(&reached)? {
                        links_followed += 1;
                        if links_followed > MAX_SYMLINKS {
                            return None;
                        }
                        reached.pop();
                        if target.starts_with(b"/") {
                            reached = TreePath::default();
                        }
                        pending.extend(target.rsplit_str("/"));
                    }
                }
            }
        }
        Some(reached)
    }

    /// Keeps the files, symlinks and empty directories that `keep` accepts, and the directories that lead to them.
    pub fn filter(&self, keep: &impl Fn(&TreePath) -> bool) -> Dir {
        fn under(dir: &Dir, at: &TreePath, keep: &impl Fn(&TreePath) -> bool) -> Dir {
            let kept = dir.0.iter().filter_map(|(name, node)| {
                let path = at.join(name);
                let node = match node {
                    Node::Dir(dir) if !dir.0.is_empty() => {
                        Some(under(dir, &path, keep)).filter(|left| !left.0.is_empty())?.into()
                    }
                    leaf => keep(&path).then(|| leaf.clone())?,
                };
                Some((name.clone(), node))
            });
            kept.collect()
        }
        under(self, &TreePath::default(), keep)
    }
}

impl FromIterator<(Name, Node)> for Dir {
    fn from_iter<I: IntoIterator<Item = (Name, Node)>>(entries: I) -> Self {
        Self(Arc::new(entries.into_iter().collect()))
    }
}

impl From<Dir> for Node {
    fn from(dir: Dir) -> Self {
        Self::Dir(dir)
    }
}

impl From<File> for Node {
    fn from(file: File) -> Self {
        Self::File(file)
    }
}

impl Node {
    pub fn as_dir(&self) -> Option<&Dir> {
        if let Self::Dir(dir) = self { Some(dir) } else { None }
    }

    pub fn as_file(&self) -> Option<&File> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub fn get(&self, path: &TreePath) -> Option<&Node> {
        if path.is_root() { Some(self) } else { self.as_dir()?.get(path) }
    }

    /// Visits this node and all below it, each directory before its entries, in byte order.
    pub fn try_walk<'a, E>(&'a self, mut visit: impl FnMut(&TreePath, &'a Node) -> Result<(), E>) -> Result<(), E> {
        fn under<'a, E>(
            node: &'a Node,
            path: &mut TreePath,
            visit: &mut impl FnMut(&TreePath, &'a Node) -> Result<(), E>,
        ) -> Result<(), E> {
            visit(path, node)?;
            for (name, child) in node.as_dir().into_iter().flat_map(Dir::entries) {
                path.push(name);
                under(child, path, visit)?;
                path.pop();
            }
            Ok(())
        }
        under(self, &mut TreePath::default(), &mut visit)
    }

    pub fn walk<'a>(&'a self, mut visit: impl FnMut(&TreePath, &'a Node)) {
        let Ok(()) = self.try_walk::<Infallible>(|path, node| {
            visit(path, node);
            Ok(())
        });
    }

    /// Returns every regular file, in the order of [`Node::walk`].
    pub fn files(&self) -> Vec<(TreePath, File)> {
        let mut files = Vec::new();
        self.walk(|path, node| files.extend(node.as_file().map(|file| (path.clone(), *file))));
        files
    }

    /// Maps each later copy of a file that [is worth linking](File::is_worth_linking) to the first, in walk order.
    pub fn hard_links(&self) -> HashMap<TreePath, TreePath> {
        let mut first_paths = HashMap::new();
        let mut links = HashMap::new();
        self.walk(|path, node| {
            if let Node::File(file) = node
                && file.is_worth_linking()
            {
                let first = first_paths.entry(file).or_insert_with(|| path.clone());
                if first != path {
                    links.insert(path.clone(), first.clone());
                }
            }
        });
        links
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.walk(|path, node| {
            totals.entries += u64::from(!path.is_root());
            totals.bytes = totals.bytes.saturating_add(node.as_file().map_or(0, |file| file.size));
        });
        totals
    }
}
