//! Writing downloads into a folder that `--mirror` reads, as it is or behind any web server.
//!
//! | in the folder | what |
//! | --- | --- |
//! | `sha256/HEX`, `sha512/HEX` | a file, a Debian package, or a part of an image |
//! | `tree/HASH.tar.zst` | a tree that `tree_hash` pins |
//! | `git/COMMIT.pack` | a commit, or a submodule's |

use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::file::tree_path;
use super::{Error, Fetcher, Result, mirror};
use crate::archive::{Codec, pack};
use crate::derivation::Action;
use crate::file;
use crate::store::{Contents, Object};
use crate::tree::{Node, Source};
use crate::watch::Watch;

impl Fetcher<'_> {
    /// Exports `object`, the result of `action`. A tree cannot be checked against a commit id or an image digest, so
    /// commits and images are exported in their original form, and are downloaded again if necessary.
    pub fn export(&self, action: &Action, object: &Object, dir: &Path, watch: &Watch) -> Result<()> {
        let tree = self.store.listing(&object.hash)?;
        let contents = Contents::of(object, &tree);
        match (action, &tree) {
            (Action::Fetch { pin, .. }, Node::File(file)) => write(dir, &mirror::path_of(pin), |out| {
                Ok(io::copy(&mut watch.reader(contents.open(file)?), out).map(drop)?)
            }),
            (Action::FetchTree { tree_hash, .. }, Node::Dir(root)) => {
                write(dir, &tree_path(tree_hash), |out| Ok(pack::tar(root, &contents, Codec::Zstd, out)?))
            }
            (Action::Git(git), _) => self.export_git(git, dir, watch),
            (Action::Image(image), _) => self.export_image(image, dir, watch),
            (other, _) => Err(Error::NoDownload(other.kind())),
        }
    }
}

/// Writes a temporary file and renames it, so that a mirror never serves a partial file.
pub fn write(dir: &Path, name: &str, produce: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>) -> Result<()> {
    let path = dir.join(name);
    let parent = path.parent().unwrap_or(dir);
    fs_err::create_dir_all(parent)?;
    file::replace_with(&path, file::Options::UNSYNCED, |file| {
        let mut out = BufWriter::with_capacity(256 << 10, file);
        produce(&mut out)?;
        Ok(out.flush()?)
    })
}
