//! Writing a tree as plain files: writable, sharing no inode, and with the one fixed time.

use std::io;
use std::path::Path;

use fs_err as fs;
use fs_err::os::unix::fs::{OpenOptionsExt, symlink};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use rayon::prelude::*;

use crate::tree::{Dir, EPOCH, Node, Source};

/// Fills the empty directory `dir`. Modes follow the umask, as with `cp`.
pub fn copy(tree: &Dir, source: &dyn Source, dir: &Path) -> io::Result<()> {
    tree.entries().par_iter().try_for_each(|(name, node)| {
        let path = dir.join(name.as_path());
        match node {
            Node::Dir(below) => fs::create_dir(&path).and_then(|()| copy(below, source, &path))?,
            Node::Symlink(target) => symlink(target.as_path(), &path)?,
            Node::File(file) => {
                let mode = if file.executable { 0o777 } else { 0o666 };
                let out = fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
                let mut out = io::BufWriter::with_capacity(file.size.min(256 << 10) as usize, out);
                io::copy(&mut source.open(file)?, &mut out)?;
                io::Write::flush(&mut out)?;
            }
        }
        let time = TimeSpec::new(EPOCH as i64, 0);
        Ok(utimensat(AT_FDCWD, &path, &time, &time, UtimensatFlags::NoFollowSymlink)?)
    })
}
