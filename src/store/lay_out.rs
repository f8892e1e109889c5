//! Making a listing into real directories, files and symlinks.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fs_err as fs;
use rayon::prelude::*;

use super::contents::{below, open_checked};
use super::disk;
use crate::tree::{File, Node, Target, TreePath};
use crate::watch::Watch;

/// Fewer entries than this are not worth waking another thread for.
const BATCH: usize = 32;

/// Where one file's inode comes from.
pub enum Supply {
    There,
    Link(PathBuf),
    /// An empty file needs no origin.
    Copy(Option<PathBuf>),
}

enum Leaf<'a> {
    File(&'a File, Supply),
    Symlink(&'a Target),
}

/// `supply` is asked once for each file, in the order of a walk.
pub fn lay_out(
    tree: &Node,
    root: &Path,
    watch: &Watch,
    mut supply: impl FnMut(&TreePath, &File) -> Supply,
) -> io::Result<()> {
    let (mut levels, mut leaves) = (Vec::<Vec<TreePath>>::new(), Vec::new());
    tree.walk(|path, node| match node {
        Node::Dir(_) => match levels.get_mut(path.parts().count()) {
            Some(level) => level.push(path.clone()),
            None => levels.push(vec![path.clone()]),
        },
        Node::File(file) => match supply(path, file) {
            Supply::There => {}
            supply => leaves.push((path.clone(), Leaf::File(file, supply))),
        },
        Node::Symlink(target) => leaves.push((path.clone(), Leaf::Symlink(target))),
    });
    for level in levels {
        level.par_iter().with_min_len(BATCH).try_for_each(|dir| match fs::create_dir(below(root, dir)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result,
        })?;
    }
    leaves.into_par_iter().with_min_len(BATCH).try_for_each(|(path, leaf)| {
        watch.check()?;
        let path = below(root, &path);
        match leaf {
            Leaf::Symlink(target) => fs::os::unix::fs::symlink(target.as_path(), &path).and_then(|()| disk::set_time(&path)),
            Leaf::File(file, Supply::Link(origin)) => link(file, origin, &path),
            Leaf::File(file, Supply::Copy(origin)) => copy(file, origin, &path),
            Leaf::File(_, Supply::There) => Ok(()),
        }
    })
}

fn link(file: &File, origin: PathBuf, path: &Path) -> io::Result<()> {
    if disk::looks_stored(&fs::symlink_metadata(&origin)?, file) {
        match fs::hard_link(&origin, path) {
            Err(error) if error.kind() == ErrorKind::TooManyLinks => {}
            result => return result,
        }
    }
    // A copy checks the bytes, so a file that was merely touched does no harm and an edited one is refused.
    copy(file, Some(origin), path)
}

fn copy(file: &File, origin: Option<PathBuf>, path: &Path) -> io::Result<()> {
    disk::fill(fs::File::create_new(path)?, file.executable, &mut open_checked(origin, file)?).map(drop)
}
