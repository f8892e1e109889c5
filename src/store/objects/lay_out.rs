//! Making a listing into real directories, files and symlinks.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fs_err as fs;
use rayon::prelude::*;

use super::contents::open_checked;
use crate::store::disk;
use crate::store::disk::fill::fill;
use crate::store::disk::folder::{self, At, BATCH};
use crate::tree::{File, Name, Node, Target, TreePath};
use crate::watch::Watch;

/// Where one file's inode comes from.
pub enum Origin {
    InPlace,
    Link(PathBuf),
    /// An empty file needs no origin.
    Copy(Option<PathBuf>),
}

enum Leaf<'a> {
    File(&'a File, Origin),
    Symlink(&'a Target),
    Dir,
}

/// A directory and what is to be made in it. The kernel locks a directory to add to it, so threads take one each.
type Task<'a> = (TreePath, Vec<(&'a Name, Leaf<'a>)>);

/// `origin_of` is asked once for each file, in an order that depends on the tree alone.
pub fn lay_out(
    tree: &Node,
    root: &Path,
    watch: &Watch,
    mut origin_of: impl FnMut(&TreePath, &File) -> Origin,
) -> io::Result<()> {
    make(At::whole(root), &leaf(&TreePath::default(), tree, &mut origin_of))?;
    let mut levels = Vec::<Vec<Task>>::new();
    tree.walk(|path, node| {
        let Node::Dir(dir) = node else { return };
        let leaves = dir.entries().iter().map(|(name, node)| (name, leaf(&path.join(name), node, &mut origin_of)));
        let task = (path.clone(), leaves.filter(|(_, leaf)| !matches!(leaf, Leaf::File(_, Origin::InPlace))).collect());
        match levels.get_mut(path.parts().count()) {
            Some(level) => level.push(task),
            None => levels.push(vec![task]),
        }
    });
    let fill = |(dir, leaves): Task| {
        folder::inside(&root.join(dir.as_path()), |folder| {
            leaves.par_iter().with_min_len(4 * BATCH).try_for_each(|(name, leaf)| {
                watch.check()?;
                make(folder.at(name.as_path()), leaf)
            })
        })
    };
    let needed = |(_, leaves): &Task| !leaves.is_empty();
    levels.into_iter().try_for_each(|level| level.into_par_iter().filter(needed).try_for_each(fill))
}

fn leaf<'a>(path: &TreePath, node: &'a Node, origin_of: &mut impl FnMut(&TreePath, &File) -> Origin) -> Leaf<'a> {
    match node {
        Node::File(file) => Leaf::File(file, origin_of(path, file)),
        Node::Symlink(target) => Leaf::Symlink(target),
        Node::Dir(_) => Leaf::Dir,
    }
}

fn make(at: At, leaf: &Leaf) -> io::Result<()> {
    match leaf {
        Leaf::Dir => match at.make_dir() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made,
        },
        Leaf::Symlink(target) => at.make_symlink(target.as_path()).and_then(|()| at.set_time()),
        Leaf::File(file, Origin::Link(origin)) => link(file, origin, at),
        Leaf::File(file, Origin::Copy(origin)) => copy(file, origin.clone(), at),
        Leaf::File(_, Origin::InPlace) => Ok(()),
    }
}

fn link(file: &File, origin: &Path, at: At) -> io::Result<()> {
    match at.link_to(origin) {
        Ok(()) if disk::looks_stored(&at.stat()?, file) => return Ok(()),
        Ok(()) => at.unlink()?,
        // The kernel lets nobody link to another user's read-only file, as one that a container's root stored is.
        Err(error) if matches!(error.kind(), ErrorKind::TooManyLinks | ErrorKind::PermissionDenied) => {}
        Err(error) => return Err(error),
    }
    // A copy checks the bytes, so a file that was merely touched does no harm and an edited one is refused.
    copy(file, Some(origin.into()), at)
}

fn copy(file: &File, origin: Option<PathBuf>, at: At) -> io::Result<()> {
    fill(fs::File::create_new(at.path())?, file.executable, &mut open_checked(origin, file)?).map(drop)
}
