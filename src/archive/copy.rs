//! Writing a tree as plain files. They are writable, share no inode with the store, and have the one fixed time.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use fs_err as fs;
use fs_err::os::unix::fs::{OpenOptionsExt, symlink};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use rayon::prelude::*;

use super::pack::EXPORT_TIME;
use crate::tree::{Dir, Node, Source, TreePath};

/// Fills the empty directory `dir`. Modes follow the umask, as with `cp`.
pub fn copy(tree: &Dir, source: &dyn Source, dir: &Path) -> io::Result<()> {
    let links = Node::from(tree.clone()).hard_links();
    copy_entries(tree, &TreePath::default(), &links, source, dir)?;
    for (path, first) in &links {
        let link = path.under(dir);
        if fs::hard_link(first.under(dir), &link).is_err() {
            // Some file systems have no hard links.
            fs::copy(first.under(dir), &link)?;
            set_time(&link)?;
        }
        if let Some(parent) = path.parent().filter(|parent| !parent.is_root()) {
            set_time(&parent.under(dir))?;
        }
    }
    Ok(())
}

/// Writes the entries of the directory `at`, except for the `links`.
fn copy_entries(
    tree: &Dir,
    at: &TreePath,
    links: &HashMap<TreePath, TreePath>,
    source: &dyn Source,
    root: &Path,
) -> io::Result<()> {
    tree.entries().par_iter().try_for_each(|(name, node)| {
        let entry = at.join(name);
        let path = entry.under(root);
        match node {
            Node::Dir(below) => {
                fs::create_dir(&path).and_then(|()| copy_entries(below, &entry, links, source, root))?
            }
            Node::Symlink(target) => symlink(target.as_path(), &path)?,
            Node::File(_) if links.contains_key(&entry) => return Ok(()),
            Node::File(file) => {
                let mode = if file.executable { 0o777 } else { 0o666 };
                let out = fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
                let mut out = io::BufWriter::with_capacity(file.size.min(256 << 10) as usize, out);
                io::copy(&mut source.open(file)?, &mut out)?;
                io::Write::flush(&mut out)?;
            }
        }
        set_time(&path)
    })
}

fn set_time(path: &Path) -> io::Result<()> {
    let time = TimeSpec::new(EXPORT_TIME as i64, 0);
    Ok(utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink)?)
}
