//! An OCI image layer: a tar of changes to the layers below, where `.wh.NAME` removes `NAME` and `.wh..wh..opq` empties
//! its directory.

use std::path::Path;

use bstr::ByteSlice;

use super::assembly::{Assembly, linked};
use super::intake::{self, Intake, Item, Privileged, StoredMember};
use super::sniff::Container;
use super::tar::{self, Ending};
use super::{Error, Result, unpack};
use crate::tree::{self, Dir, Name, Node, Sink, TreePath};
use crate::watch::Watch;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

pub fn apply_layer(root: &mut Dir, file: &Path, sink: &dyn Sink, watch: &Watch) -> Result<()> {
    let (container, input) = unpack::open(file, watch)?;
    let codec = if let Container::Tar(codec) = container { codec } else { None };

    // A whiteout hides only entries of lower layers, wherever it comes in its own layer. So additions are applied last.
    let mut added = Vec::new();
    let read = |intake: &mut Intake| {
        tar::read(codec, watch.reader(input), Ending::Open, &mut |entry| {
            let path = rooted(&entry.name).map_err(|error| Error::invalid_entry(&entry.name, error))?;
            let is_whiteout = path.parts().any(|part| part.starts_with(WHITEOUT));
            if is_whiteout {
                white_out(root, &path).map_err(|error| Error::invalid_entry(&entry.name, error))?;
            }
            intake.take(entry, (!is_whiteout).then_some(path))
        })
    };
    intake::run(sink, watch, Privileged::Drop, read, |stored| {
        added.push(stored);
        Ok(())
    })?;

    let mut tree = Assembly::on(std::mem::take(root));
    for StoredMember { name, path, item } in added {
        let node = match item {
            Item::Node(node) => node,
            Item::HardLink(target) => {
                let found = rooted(&target).ok().and_then(|path| tree.root.get(&through_links(&tree.root, path)));
                linked(&name, &target, found)?
            }
        };
        tree.put(&name, &through_links(&tree.root, path), node)?;
    }
    *root = tree.finish()?;
    Ok(())
}

/// A layer's tree is `/`, so some tools write absolute names.
fn rooted(name: &[u8]) -> Result<TreePath, tree::Error> {
    TreePath::parse(name.trim_start_with(|c| c == '/'))
}

/// Applies one whiteout, following no symlink.
fn white_out(root: &mut Dir, marker: &TreePath) -> Result<(), tree::Error> {
    let Some(name) = marker.file_name() else { return Ok(()) };
    let dir = marker.parent().unwrap_or_default();
    match name.as_bytes() {
        OPAQUE if dir.is_root() => *root = Dir::default(),
        OPAQUE if root.get(&dir).is_some() => _ = root.insert(&dir, Dir::default().into())?,
        name if let Some(hidden) = name.strip_prefix(WHITEOUT) => _ = root.remove(&dir.join(&Name::new(hidden)?)),
        _ => {}
    }
    Ok(())
}

/// Follows the symlinks above `path`, inside the image. A layer may add `lib/x` with no entry for `lib`,
/// which is a link to `usr/lib`.
fn through_links(root: &Dir, path: TreePath) -> TreePath {
    let mut real = TreePath::default();
    for name in path.names() {
        if let Some(Node::Symlink(_)) = root.get(&real) {
            real = root.resolve(real.as_bytes()).unwrap_or(real);
        }
        real.push(&name);
    }
    real
}
