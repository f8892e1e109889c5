//! A root file system under construction, in which paths are resolved as a process inside it would resolve them.

use super::Result;
use crate::limit;
use crate::store::Staging;
use crate::tree::{Dir, Name, Node, Sink, Source, TreePath};

pub struct Root<'a> {
    pub tree: Dir,
    pub staging: &'a Staging<'a>,
}

impl Root<'_> {
    pub fn get(&self, path: &str) -> Option<&Node> {
        self.tree.get(&self.tree.resolve(path.as_bytes())?)
    }

    /// Follows the symlinks in every part of `path` but the last, which need not exist.
    pub fn real_path(&self, path: &str) -> Option<TreePath> {
        let (dir, name) = path.rsplit_once('/')?;
        let dir = self.tree.resolve(dir.as_bytes())?;
        let is_dir = dir.is_root() || matches!(self.tree.get(&dir), Some(Node::Dir(_)));
        is_dir.then_some(dir.join(&Name::new(name).ok()?))
    }

    /// Returns the paths of a directory's entries, in byte order. A missing directory has none.
    pub fn list(&self, dir: &str) -> Vec<String> {
        let Some(Node::Dir(found)) = self.get(dir) else { return Vec::new() };
        found.entries().keys().map(|name| format!("{dir}/{name}")).collect()
    }

    /// A missing file counts as empty.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        let Some(Node::File(file)) = self.get(path) else { return Ok(Vec::new()) };
        Ok(limit::RECIPE_SIZE.read(self.staging.open(file)?)?)
    }

    pub fn write(&mut self, path: &str, mut bytes: &[u8]) -> Result<()> {
        let path = TreePath::parse(path)?;
        let file = self.staging.write(&path, false, &mut bytes)?;
        self.tree.insert(&path, file.into())?;
        Ok(())
    }
}
