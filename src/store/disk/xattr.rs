//! Extended attributes, which no hash holds and which a shared inode would carry into other objects.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::libc;
use rayon::prelude::*;

use super::failed;
use super::fill::with_buffer;
use super::folder::{At, BATCH};
use crate::tree::Node;

/// Removes the attributes that a build may have set on the files and directories of a tree.
pub fn remove_xattrs(root: &Path, tree: &Node) -> io::Result<()> {
    let mut paths = Vec::new();
    tree.walk(|path, node| {
        if !matches!(node, Node::Symlink(_)) {
            paths.push(path.under(root));
        }
    });
    paths.par_iter().with_min_len(BATCH).try_for_each(|path| remove(path))
}

fn remove(path: &Path) -> io::Result<()> {
    let c_path = CString::new(path.as_os_str().as_bytes())?;
    let mut names = list(&c_path).map_err(failed("list the attributes of", path))?;
    names.retain(|name| is_set_by_users(name.to_bytes()));
    if names.is_empty() {
        return Ok(());
    }
    // Removing a `user.` attribute needs write permission.
    let mode = At::whole(path).stat()?.mode;
    At::whole(path).set_mode(mode | 0o200)?;
    for name in names {
        // SAFETY: both arguments are C strings that outlive the call.
        let status = unsafe { libc::lremovexattr(c_path.as_ptr(), name.as_ptr()) };
        Errno::result(status).map_err(failed("remove an attribute of", path))?;
    }
    At::whole(path).set_mode(mode)
}

/// The other attributes are the host's own, such as the labels of SELinux.
fn is_set_by_users(name: &[u8]) -> bool {
    name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_") || name == b"security.capability"
}

fn list(path: &CStr) -> nix::Result<Vec<CString>> {
    // The kernel limits a list to 64 KiB, which is less than a buffer holds.
    with_buffer(|buffer| {
        // SAFETY: the path is a C string, and the kernel writes at most the buffer's length.
        let length = unsafe { libc::llistxattr(path.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) };
        let length = match Errno::result(length) {
            Err(Errno::ENOTSUP) => 0,
            length => length? as usize,
        };
        Ok(buffer[..length].split(|&byte| byte == 0).filter_map(|name| CString::new(name).ok()).collect())
    })
}
