//! The hashes of a user's archive or directory, computed without storing anything.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use data_encoding::{BASE64, HEXLOWER};

use super::{Result, nar, unpack};
use crate::derivation::{PinHasher, Unpack};
use crate::tree::{File, Hash, Node, Sink, Source, TreePath};
use crate::watch::Watch;

/// Returns the hash of the tree that an archive unpacks to.
pub fn tree_hash(archive: &Path, how: &Unpack, watch: &Watch) -> Result<Hash> {
    Ok(Node::from(unpack(archive, how, &Nowhere, watch)?).hash())
}

/// Returns Nix's hash of `tree`, whose files lie below `root`.
pub fn nar_hash(root: &Path, tree: &Node) -> io::Result<String> {
    let mut sha256 = PinHasher::sha256();
    nar::write(tree, &OnDisk::new(root, tree), &mut sha256)?;
    let digest = HEXLOWER.decode(sha256.finish().hex().as_bytes()).map_err(io::Error::other)?;
    Ok(format!("sha256-{}", BASE64.encode(&digest)))
}

/// This sink hashes contents and keeps none.
struct Nowhere;

impl Sink for Nowhere {
    fn write(&self, _: &TreePath, executable: bool, contents: &mut dyn io::Read) -> io::Result<File> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(contents)?;
        Ok(File { hash: hasher.finalize().into(), size: hasher.count(), executable })
    }
}

/// This source reads the files of a user's tree where they lie.
struct OnDisk(HashMap<File, PathBuf>);

impl OnDisk {
    fn new(root: &Path, tree: &Node) -> Self {
        let place = |path: TreePath| path.under(root);
        Self(tree.files().into_iter().map(|(path, file)| (file, place(path))).collect())
    }
}

impl Source for OnDisk {
    fn open(&self, file: &File) -> io::Result<Box<dyn io::Read + Send + '_>> {
        Ok(Box::new(fs_err::File::open(self.0.get(file).ok_or(io::ErrorKind::NotFound)?)?))
    }
}
