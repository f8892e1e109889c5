//! Makes a layout the root of this process's mount namespace.
//!
//! The base is read-only and may lack any mount point. So the root is a tmpfs. A directory that lacks a mount point is
//! made again in that tmpfs, and each of its entries is bind-mounted. This needs no overlay file system and writes
//! nothing to disk.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::sys::time::TimeSpec;
use nix::unistd::{chdir, pivot_root};

use super::error::{Refusal, Stage};
use super::layout::{Access, Content, Layout};
use crate::tree::EPOCH;

const NONE: Option<&str> = None;
const NOSUID_NODEV: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// A source is a file or directory of the host, with the access that the sandbox gets.
type Source<'a> = (&'a Path, Access);

/// Makes `layout` the root. The caller must be in a new mount namespace, and hold the capabilities that came with it.
pub fn enter(layout: &Layout) -> Result<(), Refusal> {
    // Nothing done here may spread to the host, while the host's automounts should still arrive.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE).map_err(Stage::Mounts.to("detach its mounts"))?;
    // A mount on top of `/` needs no directory and hides no source: absolute paths still start below it, and only `..`
    // steps up onto it. From here on, relative paths are the new root's.
    mount_new("tmpfs", "/".as_ref(), NOSUID_NODEV, "mode=555")
        .and_then(|()| Ok(chdir("/..")?))
        .map_err(Stage::Mounts.to("mount a tmpfs for its root"))?;
    let root = Path::new(".");
    fill(layout, root, source_of(layout, None))?;
    remount_read_only(root).map_err(Stage::Mounts.to("make its root read-only"))?;
    // `pivot_root` stacks the old root on top of the new one, and `umount2` then removes it.
    pivot_root(root, root)
        .and_then(|()| umount2(root, MntFlags::MNT_DETACH))
        .and_then(|()| chdir("/"))
        .map_err(Stage::Root.to("change its root with `pivot_root`"))
}

fn source_of<'a>(layout: &'a Layout, inherited: Option<Source<'a>>) -> Option<Source<'a>> {
    match &layout.content {
        Content::Bind(path, access) => Some((path.as_ref(), *access)),
        Content::Inherited => inherited,
        _ => None,
    }
}

fn failed_at(place: &Path) -> impl FnOnce(io::Error) -> Refusal {
    move |error| Stage::Mounts.to(format!("mount `/{}`", place.strip_prefix(".").unwrap_or(place).display()))(error)
}

/// Fills a new directory with the layout's grafts, and with the other entries of `source`.
fn fill(layout: &Layout, place: &Path, source: Option<Source>) -> Result<(), Refusal> {
    let mut names = match source {
        Some((directory, _)) => entries(directory).map_err(failed_at(place))?,
        None => Vec::new(),
    };
    names.extend(layout.grafts.keys().map(PathBuf::from));
    // A tmpfs lists entries in the order of their creation, which must not depend on the store's file system.
    names.sort();
    names.dedup();
    let untouched = Layout::default();
    for name in names {
        let below = source.map(|(directory, access)| (directory.join(&name), access));
        let below = below.as_ref().map(|(path, access)| (path.as_path(), *access));
        make(layout.grafts.get(name.as_os_str()).unwrap_or(&untouched), &place.join(name), below)?;
    }
    set_stored_time(place).map_err(failed_at(place))
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().into())).collect()
}

/// Makes `place`, which does not exist yet.
fn make(layout: &Layout, place: &Path, inherited: Option<Source>) -> Result<(), Refusal> {
    let source = source_of(layout, inherited);
    let kind = source.and_then(|(path, _)| path.symlink_metadata().ok());
    let is_dir = kind.as_ref().is_some_and(|kind| kind.is_dir());
    let whole = |(path, access): &Source| *access == Access::Scratch || has_mount_points(layout, path);
    if let Some(source) = source.filter(|source| is_dir && whole(source)) {
        make_directory(place).and_then(|()| bind(source, place)).map_err(failed_at(place))?;
        return mount_below(layout, place);
    }
    if !layout.grafts.is_empty() {
        make_directory(place).map_err(failed_at(place))?;
        return fill(layout, place, source.filter(|_| is_dir));
    }
    match (&layout.content, source) {
        (_, Some((link, _))) if kind.as_ref().is_some_and(|kind| kind.is_symlink()) => {
            fs::read_link(link).and_then(|target| make_symlink(target.as_ref(), place))
        }
        // An unreadable entry of the host, such as a dead network mount, must not keep a command from running.
        (_, Some((_, Access::Host))) if kind.is_none() => Ok(()),
        (_, Some(source)) => make_file(b"", 0o444, place).and_then(|()| bind(source, place)),
        (Content::File(text), _) => make_file(text.as_bytes(), 0o444, place),
        (Content::Program(bytes), _) => make_file(bytes, 0o555, place),
        (Content::Symlink(target), _) => make_symlink(target, place),
        (content, _) => make_directory(place).and_then(|()| mount_special(content, place)),
    }
    .map_err(failed_at(place))
}

/// Tells whether every graft is a directory that covers an existing directory, so that `directory` can be bound whole.
fn has_mount_points(layout: &Layout, directory: &Path) -> bool {
    layout.grafts.iter().all(|(name, graft)| {
        let path = directory.join(name);
        path.symlink_metadata().is_ok_and(|kind| kind.is_dir())
            && match &graft.content {
                Content::Inherited => has_mount_points(graft, &path),
                Content::Bind(source, _) => graft.grafts.is_empty() && Path::new(source).is_dir(),
                _ => false,
            }
    })
}

/// Mounts the grafts of a directory that was bound whole. Only a scratch directory can still lack mount points.
fn mount_below(layout: &Layout, place: &Path) -> Result<(), Refusal> {
    for (name, graft) in &layout.grafts {
        let place = place.join(name);
        let source = source_of(graft, None);
        let mount_point = match source {
            _ if place.exists() => Ok(()),
            Some((path, _)) if path.is_file() => make_file(b"", 0o444, &place),
            _ => fs::create_dir(&place),
        };
        let made = mount_point.and_then(|()| match source {
            Some(source) => bind(source, &place),
            None if graft.grafts.is_empty() => {
                mount_new("tmpfs", &place, NOSUID_NODEV | MsFlags::MS_RDONLY, "mode=555")
            }
            None => Ok(()),
        });
        made.map_err(failed_at(&place))?;
        mount_below(graft, &place)?;
    }
    Ok(())
}

fn mount_special(content: &Content, place: &Path) -> io::Result<()> {
    match content {
        // `/proc` is read-only, because root needs no capability to write to `/proc/sys` or `/proc/sysrq-trigger`.
        Content::Proc => mount_kernel_view("proc", "/proc", place),
        // A bind mount of the host's `/sys` would bring the writable mounts below it, such as the cgroups.
        Content::Sysfs => mount_kernel_view("sysfs", "/sys", place),
        Content::SharedMemory => mount_new("tmpfs", place, NOSUID_NODEV, "mode=1777"),
        Content::Terminals => mount_new("devpts", place, MsFlags::MS_NOSUID, "newinstance,ptmxmode=666,mode=620"),
        _ => set_stored_time(place),
    }
}

/// Mounts `proc` or `sysfs` read-only. A user namespace may do that only with the host's flags for access times.
fn mount_kernel_view(kind: &str, on_host: &str, place: &Path) -> io::Result<()> {
    let host = statvfs(on_host)?.flags();
    let mut flags = NOSUID_NODEV | MsFlags::MS_NOEXEC | MsFlags::MS_RDONLY;
    flags.set(MsFlags::MS_NOATIME, host.contains(FsFlags::ST_NOATIME));
    flags.set(MsFlags::MS_NODIRATIME, host.contains(FsFlags::ST_NODIRATIME));
    flags.set(MsFlags::MS_STRICTATIME, !host.intersects(FsFlags::ST_NOATIME | FsFlags::ST_RELATIME));
    mount_new(kind, place, flags, "")
}

fn mount_new(kind: &str, place: &Path, flags: MsFlags, options: &str) -> io::Result<()> {
    Ok(mount(Some(kind), place, Some(kind), flags, Some(options))?)
}

fn bind((path, access): Source, place: &Path) -> io::Result<()> {
    // The kernel refuses to leave out mounts that lie below, since that would uncover what they hide.
    mount(Some(path), place, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
    if access == Access::ReadOnly { remount_read_only(place) } else { Ok(()) }
}

fn remount_read_only(place: &Path) -> io::Result<()> {
    // A user namespace may not clear what the host has set. Flags for access times are kept when none is given.
    let current = statvfs(place)?.flags();
    let mut flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | MsFlags::MS_NOSUID;
    flags.set(MsFlags::MS_NODEV, current.contains(FsFlags::ST_NODEV));
    flags.set(MsFlags::MS_NOEXEC, current.contains(FsFlags::ST_NOEXEC));
    Ok(mount(NONE, place, NONE, flags, NONE)?)
}

fn make_directory(place: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o555).create(place)
}

fn make_file(bytes: &[u8], mode: u32, place: &Path) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(mode).open(place)?.write_all(bytes)?;
    set_stored_time(place)
}

fn make_symlink(target: &OsStr, place: &Path) -> io::Result<()> {
    symlink(target, place)?;
    set_stored_time(place)
}

pub fn set_stored_time(path: &Path) -> io::Result<()> {
    let time = TimeSpec::new(EPOCH.cast_signed(), 0);
    Ok(utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink)?)
}
