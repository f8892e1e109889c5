//! An object's tree as a cache gives it, checked against the object's hash before anything is written.

use super::backend::Backend;
use super::cut::{Run, files_in_order, runs};
use super::format::{self, Manifest};
use super::local_chunks::LocalChunks;
use super::{Error, Result, pack};
use crate::tree::{self, File, Node, TreePath};
use crate::watch::Watch;

/// An object's tree, and the mapping from the manifest's chunks to its files.
pub struct Listing {
    pub tree: Node,
    pub files: Vec<(TreePath, File)>,
    pub runs: Vec<Run>,
}

impl Listing {
    pub fn read(cache: &dyn Backend, manifest: &Manifest, watch: &Watch) -> Result<Self> {
        let damaged = |why: &str| Error::damaged(&manifest.key(), why);
        let join = |chunks: &mut dyn Iterator<Item = Result<Vec<u8>>>| {
            let mut bytes = Vec::new();
            for chunk in chunks {
                bytes.append(&mut chunk?);
            }
            Ok(bytes)
        };
        let bytes = pack::stream(cache, &manifest.listing, &LocalChunks::default(), watch, |_, chunk| Ok(chunk), join)?;
        let tree = Node::from_listing(&bytes).map_err(|error| match error {
            tree::Error::Limit(exceeded) => exceeded.into(),
            error => damaged(&format!("has a bad listing: {}", format::printable(&error.to_string()))),
        })?;
        if tree.hash() != manifest.tree {
            return Err(damaged("has another object's listing"));
        }
        let files = files_in_order(&tree);
        let runs = runs(&files, manifest.contents.iter().map(|(chunk, _)| chunk));
        Ok(Self { runs: runs.ok_or_else(|| damaged("has chunks that do not add up to its files"))?, tree, files })
    }
}
