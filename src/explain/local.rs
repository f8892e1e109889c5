//! One side of a comparison, and the local files as that side saw them.

use std::io::Read;
use std::path::PathBuf;

use super::lines;
use crate::derivation::{Action, Graph};
use crate::realise::run::{Outline, Run, Vertex};
use crate::store::{Result, Store};
use crate::tree::{File, Hash, Node, TreePath};

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub run: &'a Run,
    /// The run was made from this graph. A saved run has none.
    pub graph: Option<&'a Graph>,
}

impl<'a> Side<'a> {
    pub fn past(run: &'a Run) -> Self {
        Self { run, graph: None }
    }

    pub(super) fn outline(self) -> &'a Outline {
        &self.run.outline
    }

    pub(super) fn vertex(self, index: usize) -> &'a Vertex {
        &self.outline().vertices[index]
    }

    pub(super) fn tree(self, store: &Store, index: usize) -> Result<Option<Node>> {
        let action = self.graph.and_then(|graph| Some(&graph[graph.steps().nth(index)?].action));
        match (action, self.vertex(index).tree_hash()) {
            (Some(Action::Local(local)), _) => Ok(Some(local.tree.clone())),
            (_, Some(hash)) => store.past_tree(&self.outline().project, &hash),
            _ => Ok(None),
        }
    }

    /// Reads a small local file from its original path if it is unchanged there, or else from the store.
    pub(super) fn read(self, store: &Store, index: usize, path: &TreePath, file: &File) -> Option<Vec<u8>> {
        let read = |root: PathBuf| {
            let path = path.under(&root);
            let mut bytes = Vec::new();
            // The path may be anything by now, even a pipe that would block the read.
            path.metadata().ok().filter(|found| found.is_file() && found.len() == file.size)?;
            std::fs::File::open(path).ok()?.take(lines::MAX_BYTES).read_to_end(&mut bytes).ok()?;
            (Hash::of(&bytes) == file.hash).then_some(bytes)
        };
        let stored = || Some(store.object(&self.run.results[index].object?).ok()??.path);
        self.vertex(index).place().and_then(read).or_else(|| read(stored()?))
    }
}
