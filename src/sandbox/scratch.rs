//! A build's scratch directory: laid out before the script runs, and inspected after.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use rayon::prelude::*;

use super::mounts::set_stored_time;
use super::spec::{BUILD, DESTDIR};
use super::{Error, Result, Spec};
use crate::watch::Watch;

/// Makes the build's writable directories. It keeps what is there already, so a failed build can be entered again.
pub fn lay_out(spec: &Spec, watch: &Watch) -> Result<()> {
    // Other users must not reach what a build makes, set-id programs least of all.
    set_mode(&spec.scratch, 0o700)?;
    let out = spec.out_inside();
    let to_out = Path::new(&out).ancestors().filter_map(Path::to_str).take_while(|path| *path != "/");
    let mut directories: Vec<_> = to_out.chain([BUILD, "/tmp"]).collect();
    directories.sort_unstable();
    for directory in directories {
        make_directory(&spec.in_scratch(directory))?;
    }
    for input in spec.inputs.iter().filter(|input| input.writable) {
        let copy = spec.in_scratch(&input.inside());
        if !copy.exists() {
            watch.say(format!("copying `{}`", input.key));
            make_directory(&spec.in_scratch("/in"))?;
            copy_writable(&fs::canonicalize(&input.path)?, &copy, watch)?;
        }
    }
    Ok(())
}

/// Makes a directory, unless it exists, with a mode that does not depend on the user's umask.
pub fn make_directory(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| set_mode(path, 0o755)),
    }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Copies a tree with its stored times, so that `make` finds nothing out of date. `fs::copy` reflinks where it can.
pub fn copy_writable(from: &Path, to: &Path, watch: &Watch) -> Result<()> {
    watch.check()?;
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_dir() {
        make_directory(to)?;
        let names = fs::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.par_iter().try_for_each(|name| copy_writable(&from.join(name), &to.join(name), watch))?;
    } else if metadata.is_symlink() {
        fs::os::unix::fs::symlink(fs::read_link(from)?, to)?;
    } else {
        fs::copy(from, to)?;
        set_mode(to, metadata.permissions().mode() | 0o200)?;
    }
    Ok(set_stored_time(to)?)
}

/// Checks that `$out` is still a directory, reached through no symlink, and that no file lies beside it.
pub fn check_output(spec: &Spec) -> Result<()> {
    let out = spec.out();
    let inside = |path: &Path| Path::new("/").join(path.strip_prefix(&spec.scratch).unwrap_or(path));
    let mut pending = vec![spec.in_scratch(DESTDIR)];
    let mut strays: Vec<PathBuf> = Vec::new();
    let mut found = false;
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path)?;
        if !metadata.is_dir() {
            if out.starts_with(&path) {
                return Err(Error::OutReplaced(inside(&path)));
            }
            strays.push(inside(&path));
        } else if path == out {
            found = true;
        } else {
            if metadata.permissions().mode() & 0o700 != 0o700 {
                set_mode(&path, 0o700)?;
            }
            for entry in fs::read_dir(&path)? {
                pending.push(entry?.path());
            }
        }
    }
    strays.sort();
    match (strays.is_empty(), found) {
        (true, true) => Ok(()),
        (true, false) => Err(Error::OutReplaced(inside(&out))),
        (false, _) => Err(Error::Strays { out: spec.out_inside(), files: strays }),
    }
}
