//! An output merged with its closure, as a user gets it, and the kernel's way of following a path in it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::builder::Result;
use crate::store::{Object, Store};
use crate::tree::{self, Dir, Name, Node, TreePath};

/// The kernel follows at most this many symlinks in one path.
const MAX_SYMLINKS: u32 = 40;

pub struct Installation {
    tree: Dir,
    /// Each object has its place on disk and its listing. The output is first.
    layers: Vec<(PathBuf, Dir)>,
    prefix: PathBuf,
}

/// The reason why a path leads to no entry of an installation.
#[derive(Debug, PartialEq, Eq)]
pub enum Unresolved {
    Missing,
    Loop,
    /// The path leaves the installation, so its meaning depends on where that lies, or on the host.
    Outside,
}

impl Installation {
    pub fn of(store: &Store, output: &Object, tree: &Node, prefix: &str) -> Result<Self> {
        let mut layers = Vec::from_iter(tree.as_dir().map(|dir| (output.path.clone(), dir.clone())));
        for reference in store.require_closure(&output.references)? {
            if let Node::Dir(dir) = store.listing(&reference.hash)? {
                layers.push((reference.path, dir));
            }
        }
        Ok(Self::new(layers, prefix))
    }

    /// Earlier layers win a conflict. It is no fault of the output, since a `[merge]` may settle it later.
    pub fn new(layers: Vec<(PathBuf, Dir)>, prefix: &str) -> Self {
        let trees: Vec<_> = layers.iter().map(|(_, tree)| tree.clone()).collect();
        let tree = tree::merge(&trees, trees.len()).expect("preferred trees do not conflict");
        Self { tree, layers, prefix: prefix.into() }
    }

    pub fn tree(&self) -> &Dir {
        &self.tree
    }

    /// Returns the place on disk of the regular file at `path`, which has no symlink in it.
    pub fn file(&self, path: &TreePath) -> Option<PathBuf> {
        let node = self.tree.get(path).filter(|node| node.as_file().is_some())?;
        let (root, _) = self.layers.iter().find(|(_, tree)| tree.get(path) == Some(node))?;
        Some(path.under(root))
    }

    pub fn is_dir(&self, path: &TreePath) -> bool {
        path.is_root() || matches!(self.tree.get(path), Some(Node::Dir(_)))
    }

    /// Follows `path` from the directory `start`. An absolute path resolves as if the installation were at its prefix.
    pub fn resolve(&self, start: &TreePath, path: &Path) -> Result<TreePath, Unresolved> {
        let mut reached = start.clone();
        let mut pending = Vec::new();
        let mut symlinks = 0;
        self.enter(path, &mut reached, &mut pending)?;
        while let Some(part) = pending.pop() {
            if !self.is_dir(&reached) {
                return Err(Unresolved::Missing);
            }
            match part {
                b"" | b"." => {}
                b".." if reached.is_root() => return Err(Unresolved::Outside),
                b".." => _ = reached.pop(),
                name => {
                    let entry = reached.join(&Name::new(name).map_err(|_| Unresolved::Missing)?);
                    match self.tree.get(&entry).ok_or(Unresolved::Missing)? {
                        Node::Symlink(_) if symlinks == MAX_SYMLINKS => return Err(Unresolved::Loop),
                        Node::Symlink(target) => {
                            symlinks += 1;
                            self.enter(target.as_path(), &mut reached, &mut pending)?;
                        }
                        _ => reached = entry,
                    }
                }
            }
        }
        Ok(reached)
    }

    /// Puts the parts of `path` on the stack `pending`, and goes back to the top if it is absolute.
    fn enter<'p>(&self, path: &'p Path, reached: &mut TreePath, pending: &mut Vec<&'p [u8]>) -> Result<(), Unresolved> {
        let mut relative = path;
        if path.is_absolute() {
            relative = path.strip_prefix(&self.prefix).map_err(|_| Unresolved::Outside)?;
            *reached = TreePath::default();
        }
        pending.extend(relative.as_os_str().as_bytes().rsplit_str("/"));
        Ok(())
    }
}
