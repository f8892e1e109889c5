//! Merging several trees into one.

use std::collections::BTreeMap;

use super::{Dir, Error, Name, Node, TreePath};

/// Two of the merged trees, by position, have different entries at one path.
#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    pub path: TreePath,
    pub between: [usize; 2],
}

/// Merges trees. Directories are merged, and equal entries do not conflict. The first `preferred` trees win over
/// all that follow them.
pub fn merge(trees: &[Dir], preferred: usize) -> Result<Dir, Conflict> {
    merge_at(&TreePath::default(), trees.iter().enumerate().collect(), preferred)
}

fn merge_at(at: &TreePath, dirs: Vec<(usize, &Dir)>, preferred: usize) -> Result<Dir, Conflict> {
    if let [(_, only)] = dirs[..] {
        return Ok(only.clone());
    }
    let mut by_name = BTreeMap::<&Name, Vec<(usize, &Node)>>::new();
    for (tree, dir) in dirs {
        for (name, node) in dir.entries() {
            by_name.entry(name).or_default().push((tree, node));
        }
    }
    let merged = by_name.into_iter().map(|(name, nodes)| {
        let (first, winner) = nodes[0];
        let agrees = |node: &Node| matches!((winner, node), (Node::Dir(_), Node::Dir(_))) || node == winner;
        if let Some(&(other, _)) = nodes.iter().find(|(_, node)| first >= preferred && !agrees(node)) {
            return Err(Conflict { path: at.join(name), between: [first, other] });
        }
        let node = match winner {
            Node::Dir(_) => {
                let dirs = nodes.iter().filter_map(|&(tree, node)| Some((tree, node.as_dir()?))).collect();
                merge_at(&at.join(name), dirs, preferred)?.into()
            }
            leaf => leaf.clone(),
        };
        Ok((name.clone(), node))
    });
    merged.collect()
}

impl Dir {
    /// Installs a package on this root as dpkg does. Its entries replace existing ones, but a directory is merged into
    /// the target of a symlink to a directory. That is how `/bin/sh` ends up in a merged `/usr`.
    pub fn install(&mut self, package: &Dir) -> Result<(), Error> {
        self.install_at(&TreePath::default(), package)
    }

    fn install_at(&mut self, at: &TreePath, package: &Dir) -> Result<(), Error> {
        for (name, node) in package.entries() {
            let path = at.join(name);
            let is_dir = |path: &TreePath| path.is_root() || matches!(self.get(path), Some(Node::Dir(_)));
            match node {
                Node::Dir(below) if let Some(real) = self.resolve(path.as_bytes()).filter(is_dir) => {
                    self.install_at(&real, below)?;
                }
                Node::Symlink(_) if is_dir(&path) => {}
                _ => _ = self.insert(&path, node.clone())?,
            }
        }
        Ok(())
    }
}
