//! The part of a merged tree that some programs load, for `needed_by`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use bstr::ByteSlice;

use super::installation::Installation;
use super::loader::Loader;
use super::{file_names, is_runtime};
use crate::archive::elf;
use crate::builder::Result;
use crate::derivation::Build;
use crate::tree::{Dir, Node, TreePath};

/// The files of a merge, with the place on disk of each object that they come from.
pub struct Merged(Installation);

/// What some files load.
pub struct Needed {
    /// These are the files themselves, their libraries, and the symlinks that lead to any of them.
    pub paths: BTreeSet<TreePath>,
    /// Each of these libraries is loaded by that file, and will have to come from the host.
    pub from_host: BTreeMap<String, TreePath>,
    /// The tree has each of these libraries, but not where the file that loads it looks.
    pub out_of_reach: BTreeMap<String, TreePath>,
}

impl Merged {
    /// Earlier layers win a conflict, as the preferred objects of a merge do.
    pub fn new(layers: Vec<(PathBuf, Dir)>) -> Self {
        Self(Installation::new(layers, Build::DEFAULT_PREFIX))
    }

    /// Follows the loader from each of `roots`.
    pub fn needed_by(&self, roots: &[TreePath]) -> Result<Needed> {
        let installation = &self.0;
        let names = file_names(&installation.tree().clone().into());
        let mut needed = Needed {
            paths: roots.iter().cloned().collect(),
            from_host: BTreeMap::new(),
            out_of_reach: BTreeMap::new(),
        };
        let mut loader = Loader::new(installation, &[]);
        for root in roots.iter().filter_map(|root| self.resolve(root)) {
            needed.paths.insert(root.clone());
            let Some(dynamic) = installation.file(&root).map(|file| elf::dynamic(&file)).transpose()?.flatten() else {
                continue;
            };
            let process = loader.load(&root, &dynamic)?;
            needed.paths.extend(process.loaded.into_iter().map(|loaded| loaded.file));
            for failure in process.failures.into_iter().filter(|failure| !is_runtime(&failure.library)) {
                let list =
                    if names.contains(&failure.library) { &mut needed.out_of_reach } else { &mut needed.from_host };
                list.entry(failure.library).or_insert(failure.needed_by);
            }
        }
        let directories = needed.paths.iter().flat_map(|path| std::iter::successors(path.parent(), TreePath::parent));
        let targets: BTreeSet<_> = directories.chain(needed.paths.iter().cloned()).collect();
        Node::from(installation.tree().clone()).walk(|path, node| {
            if matches!(node, Node::Symlink(_)) && self.resolve(path).is_some_and(|target| targets.contains(&target)) {
                needed.paths.insert(path.clone());
            }
        });
        Ok(needed)
    }

    /// Finds the libraries and data files that are left out although a program or library of `kept` holds their names.
    /// Such a file is probably opened at run time. Returns each with the first file that names it.
    pub fn named_but_left_out(&self, kept: &Dir) -> Result<BTreeMap<TreePath, TreePath>> {
        let kept_names = file_names(&kept.clone().into());
        let mut left_out = HashMap::new();
        Node::from(self.0.tree().clone()).walk(|path, node| {
            let name = path.file_name().map(|name| name.to_string()).unwrap_or_default();
            let is_data = path.as_bytes().starts_with(b"share/")
                && !path.as_bytes().starts_with(b"share/doc/")
                && name.contains('.');
            if node.as_dir().is_none() && (name.contains(".so") || is_data) && !kept_names.contains(&name) {
                left_out.entry(name.into_bytes()).or_insert_with(|| path.clone());
            }
        });
        let mut named = BTreeMap::new();
        for (path, _) in Node::from(kept.clone()).files() {
            let Some(file) = self.0.file(&path) else { continue };
            if elf::dynamic(&file)?.is_none() {
                continue;
            }
            let mut reader = BufReader::with_capacity(1 << 20, fs_err::File::open(file)?);
            let mut string = Vec::new();
            while reader.read_until(0, &mut string)? > 0 {
                let name = string.trim_end_with(|c| c == '\0').rsplit_str("/").next().unwrap_or_default();
                if let Some(found) = Some(name).filter(|name| name.contains(&b'.')).and_then(|name| left_out.get(name))
                {
                    named.entry(found.clone()).or_insert_with(|| path.clone());
                }
                string.clear();
            }
        }
        Ok(named)
    }

    fn resolve(&self, path: &TreePath) -> Option<TreePath> {
        self.0.resolve(&TreePath::default(), path.as_path()).ok()
    }
}
