//! Work on whole directory trees, on all cores.
//!
//! A directory is opened once and its entries are reached through that descriptor, so the kernel walks no long path
//! for each. It is closed before its subdirectories are opened, so a deep tree needs no more descriptors than a flat one.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use nix::dir::{Dir, Type};
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open, openat, readlinkat, renameat};
use nix::libc;
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstatat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};
use rayon::prelude::*;

use super::{failed, if_present};
use crate::tree::EPOCH;

/// Fewer system calls than this are not worth waking another thread for.
pub const BATCH: usize = 64;
const OPEN_DIR: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_CLOEXEC);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Dir,
    Symlink,
    Special,
}

pub struct DirEntry {
    pub name: PathBuf,
    pub kind: Kind,
}

/// What `lstat` says. Times are nanoseconds since 1970.
#[derive(Clone, Copy)]
pub struct Stat {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    /// The bytes that `du` counts.
    pub on_disk: u64,
    pub inode: u64,
    pub links: u64,
    pub modified: i64,
    pub changed: i64,
}

/// An open directory.
#[derive(Clone, Copy)]
pub struct Folder<'a> {
    fd: BorrowedFd<'a>,
    pub path: &'a Path,
}

/// A name in an open directory. No operation but `set_mode` follows a symlink that lies there.
#[derive(Clone, Copy)]
pub struct At<'a> {
    folder: Folder<'a>,
    name: &'a Path,
}

/// Opens a directory. A path that is too long for one system call is walked a name at a time.
fn open_dir(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    if path.as_os_str().len() < libc::PATH_MAX as usize {
        return open(path, OPEN_DIR | flags, Mode::empty());
    }
    let mut fd = open(".", OPEN_DIR | OFlag::O_PATH, Mode::empty())?;
    for name in path {
        fd = openat(&fd, name, OPEN_DIR | OFlag::O_PATH, Mode::empty())?;
    }
    openat(&fd, ".", OPEN_DIR | flags, Mode::empty())
}

/// Runs `work` on an open directory.
pub fn inside<T>(path: &Path, work: impl FnOnce(Folder) -> io::Result<T>) -> io::Result<T> {
    let fd = open_dir(path, OFlag::O_PATH).map_err(failed("open", path))?;
    work(Folder { fd: fd.as_fd(), path })
}

/// Runs `work` on an open directory and its entries.
pub fn listed<T, E: From<io::Error>>(
    path: &Path,
    work: impl FnOnce(Folder, Vec<DirEntry>) -> Result<T, E>,
) -> Result<T, E> {
    let mut dir = open_dir(path, OFlag::empty()).and_then(Dir::from_fd).map_err(failed("list", path))?;
    let mut found = Vec::new();
    for entry in dir.iter() {
        let entry = entry.map_err(failed("list", path))?;
        match entry.file_name().to_bytes() {
            b"." | b".." => {}
            name => found.push((PathBuf::from(OsStr::from_bytes(name)), entry.file_type())),
        }
    }
    let folder = Folder { fd: dir.as_fd(), path };
    let entries = found.into_iter().map(|(name, kind)| {
        let kind = match kind {
            Some(Type::File) => Kind::File,
            Some(Type::Directory) => Kind::Dir,
            Some(Type::Symlink) => Kind::Symlink,
            Some(_) => Kind::Special,
            None => folder.at(&name).stat()?.kind,
        };
        Ok(DirEntry { name, kind })
    });
    work(folder, entries.collect::<io::Result<_>>()?)
}

/// The paths of a directory's entries.
pub fn paths_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}

impl<'a> Folder<'a> {
    pub fn at(self, name: &'a Path) -> At<'a> {
        At { folder: self, name }
    }
}

impl<'a> At<'a> {
    pub fn whole(path: &'a Path) -> Self {
        Folder { fd: AT_FDCWD, path: Path::new("") }.at(path)
    }

    pub fn path(self) -> PathBuf {
        self.folder.path.join(self.name)
    }

    /// Names the path in an error.
    pub fn to<T>(self, verb: &str, result: Result<T, impl Into<io::Error>>) -> io::Result<T> {
        result.map_err(|error| failed(verb, &self.path())(error))
    }

    pub fn stat(self) -> io::Result<Stat> {
        let stat = self.to("examine", fstatat(self.folder.fd, self.name, AtFlags::AT_SYMLINK_NOFOLLOW))?;
        let nanos = |seconds: i64, nanos: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
        Ok(Stat {
            kind: match stat.st_mode & libc::S_IFMT {
                libc::S_IFREG => Kind::File,
                libc::S_IFDIR => Kind::Dir,
                libc::S_IFLNK => Kind::Symlink,
                _ => Kind::Special,
            },
            mode: stat.st_mode & 0o7777,
            size: stat.st_size as u64,
            on_disk: stat.st_blocks as u64 * 512,
            inode: stat.st_ino,
            links: stat.st_nlink as _,
            modified: nanos(stat.st_mtime, stat.st_mtime_nsec),
            changed: nanos(stat.st_ctime, stat.st_ctime_nsec),
        })
    }

    pub fn open(self) -> io::Result<std::fs::File> {
        // A pipe that has taken a file's place must not hang us.
        let flags = OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        self.to("open", openat(self.folder.fd, self.name, flags, Mode::empty())).map(Into::into)
    }

    pub fn read_link(self) -> io::Result<PathBuf> {
        self.to("read the symlink", readlinkat(self.folder.fd, self.name)).map(Into::into)
    }

    pub fn make_dir(self) -> io::Result<()> {
        self.to("create", mkdirat(self.folder.fd, self.name, Mode::S_IRWXU))
    }

    pub fn make_symlink(self, target: &Path) -> io::Result<()> {
        self.to("create", symlinkat(target, self.folder.fd, self.name))
    }

    pub fn link_to(self, origin: &Path) -> io::Result<()> {
        linkat(AT_FDCWD, origin, self.folder.fd, self.name, AtFlags::empty())
            .map_err(|errno| failed(&format!("link `{}` to", origin.display()), &self.path())(errno))
    }

    pub fn set_mode(self, mode: u32) -> io::Result<()> {
        let mode = Mode::from_bits_truncate(mode);
        self.to("set the mode of", fchmodat(self.folder.fd, self.name, mode, FchmodatFlags::FollowSymlink))
    }

    /// Gives the entry the time of all stored files.
    pub fn set_time(self) -> io::Result<()> {
        let time = TimeSpec::new(EPOCH as i64, 0);
        self.to("set the time of", utimensat(self.folder.fd, self.name, &time, &time, UtimensatFlags::NoFollowSymlink))
    }

    /// A missing entry is not an error.
    pub fn unlink(self) -> io::Result<()> {
        if_present(self.to("remove", unlinkat(self.folder.fd, self.name, UnlinkatFlags::NoRemoveDir))).map(drop)
    }
}

/// Visits `top` and the directories that each visit returns, level by level, and returns those levels.
pub fn descend(top: &Path, visit: impl Fn(&Path) -> io::Result<Vec<PathBuf>> + Sync) -> io::Result<Vec<Vec<PathBuf>>> {
    let mut levels = Vec::new();
    let mut level = vec![top.to_owned()];
    while !level.is_empty() {
        let below = level.par_iter().with_min_len(4).map(|dir| visit(dir)).collect::<io::Result<Vec<_>>>()?;
        levels.push(std::mem::replace(&mut level, below.into_iter().flatten().collect()));
    }
    Ok(levels)
}

/// Removes whatever is at `path`, read-only and unreadable directories included. A missing path is not an error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match At::whole(path).unlink() {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {}
        result => return result,
    }
    let levels = descend(path, |dir| Ok(if_present(remove_files(dir, path))?.unwrap_or_default()))?;
    // An open directory's blocks are freed when it is closed. Otherwise `rmdir` frees them with the parent locked, and
    // on a disk that discards at once all other threads wait for that.
    let remove = |dir: &PathBuf| if_present(inside(dir, |_| fs::remove_dir(dir))).map(drop);
    levels.iter().rev().try_for_each(|level| level.par_iter().with_min_len(BATCH).try_for_each(remove))
}

/// Removes all of a directory's entries but its subdirectories, and returns those.
fn remove_files(dir: &Path, top: &Path) -> io::Result<Vec<PathBuf>> {
    // If this fails and the permission was needed, the removal reports the error.
    _ = At::whole(dir).set_mode(0o700);
    listed(dir, |folder, entries| {
        let (dirs, files): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.kind == Kind::Dir);
        files.par_iter().with_min_len(BATCH).try_for_each(|file| folder.at(&file.name).unlink())?;
        dirs.iter().map(|dir| shorten_path(folder.at(&dir.name), top)).collect()
    })
}

/// A build can nest directories deeper than any path can name. Such a directory is moved up to `top`.
fn shorten_path(dir: At, top: &Path) -> io::Result<PathBuf> {
    let path = dir.path();
    if path.as_os_str().len() < libc::PATH_MAX as usize {
        return Ok(path);
    }
    let moved = top.join(format!(".deep-{}", dir.stat()?.inode));
    dir.set_mode(0o700)?;
    dir.to("move", renameat(dir.folder.fd, dir.name, AT_FDCWD, &moved))?;
    Ok(moved)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_locked_directories_deeper_than_a_path_can_name_and_follows_no_symlink() {
        let temp = tempfile::tempdir().unwrap();
        let top = temp.path().join("top");
        let outside = temp.path().join("outside");
        fs::create_dir_all(outside.join("spared")).unwrap();
        fs::create_dir(&top).unwrap();
        let mut fd = open(&top, OPEN_DIR, Mode::empty()).unwrap();
        let name = "d".repeat(200);
        for _ in 0..60 {
            mkdirat(&fd, &*name, Mode::S_IRWXU).unwrap();
            symlinkat(&outside, &fd, "link").unwrap();
            let below = openat(&fd, &*name, OPEN_DIR, Mode::empty()).unwrap();
            nix::sys::stat::fchmod(std::mem::replace(&mut fd, below), Mode::empty()).unwrap();
        }
        remove_tree(&top).unwrap();
        assert!(!top.exists() && outside.join("spared").exists());
    }
}
