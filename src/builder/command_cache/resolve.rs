//! Follows a path as the kernel will, and observes every directory and symlink on the way.

use bstr::{BString, ByteSlice};

use super::Uncacheable;
use super::entry::Kind;
use super::process::Process;
use super::recorder::{Look, Recorder};
use super::view::{below, split};

/// The kernel follows at most this many symlinks in one path.
const MAX_SYMLINKS: usize = 40;

/// This says whether a symlink at the end of a path is followed.
#[derive(Clone, Copy, PartialEq)]
pub enum Follow {
    Yes,
    No,
}

/// Returns the path with no symlink that `path` leads to, where there may be nothing yet. Returns `None` if the way is
/// blocked, or if it leads to something that is not observed.
pub fn resolve(
    recorder: &mut Recorder,
    process: Process,
    directory: i32,
    path: &[u8],
    follow: Follow,
) -> Result<Option<BString>, Uncacheable> {
    let mut reached = BString::from("/");
    let mut rest = path.to_vec();
    if !path.starts_with(b"/") {
        let Some(start) = process.descriptor_path(directory)? else {
            return Err(Uncacheable::new("it uses a directory that has been removed"));
        };
        match below(&start, b"/proc") {
            Some(_) => rest = [&start[..], b"/", path].concat(),
            None => reached = start,
        }
    }
    for _ in 0..=MAX_SYMLINKS {
        match walk(recorder, process, &mut reached, &rest, follow)? {
            Step::Arrived => return Ok(Some(reached)),
            Step::Stopped => return Ok(None),
            Step::Redirected(path) => rest = path,
        }
        if rest.starts_with(b"/") {
            reached = "/".into();
        }
    }
    Ok(None)
}

enum Step {
    Arrived,
    Stopped,
    /// The walk met a symlink, and goes on with this path.
    Redirected(Vec<u8>),
}

/// Walks from `reached` along `path`, as far as the first symlink that must be followed.
fn walk(
    recorder: &mut Recorder,
    process: Process,
    reached: &mut BString,
    mut path: &[u8],
    follow: Follow,
) -> Result<Step, Uncacheable> {
    while !path.is_empty() {
        // `rest` starts with its slash, so a trailing slash counts as more to come, and makes a symlink be followed.
        let (name, rest) = path.split_at(path.find_byte(b'/').unwrap_or(path.len()));
        path = rest.get(1..).unwrap_or_default();
        match name {
            b"" | b"." => continue,
            b".." => {
                go_up(reached);
                continue;
            }
            b"proc" if *reached == "/" => return through_proc(process, rest, follow),
            _ if name.len() > 255 => return Ok(Step::Stopped),
            _ => {}
        }
        if *reached != "/" {
            reached.push(b'/');
        }
        reached.extend_from_slice(name);
        let is_last = rest.iter().all(|&byte| byte == b'/');
        let kind = if is_last { recorder.look(reached, Look::Kind)?.kind } else { recorder.pass_through(reached)? };
        match kind {
            Kind::Symlink(target) if follow == Follow::Yes || !rest.is_empty() => {
                go_up(reached);
                return Ok(Step::Redirected([&target, rest].concat()));
            }
            Kind::Directory => {}
            _ if is_last => {}
            _ => return Ok(Step::Stopped),
        }
    }
    Ok(Step::Arrived)
}

fn go_up(path: &mut BString) {
    let (parent, _) = split(path);
    let length = parent.len();
    path.truncate(length);
}

/// `/proc` is not observed, but some of its links lead back to files that are. `path` is what follows `/proc`.
fn through_proc(process: Process, path: &[u8], follow: Follow) -> Result<Step, Uncacheable> {
    let names: Vec<&[u8]> = path.split_str("/").filter(|name| !matches!(*name, b"" | b".")).collect();
    let link_length = names.iter().enumerate().find_map(|(index, name)| match *name {
        b"cwd" | b"root" | b"exe" | b".." => Some(index + 1),
        b"fd" | b"map_files" if index + 1 < names.len() => Some(index + 2),
        _ => None,
    });
    let Some(link_length) = link_length else { return Ok(Step::Stopped) };
    let (link, rest) = names.split_at(link_length);
    if rest.is_empty() && follow == Follow::No && !path.ends_with(b"/") && !path.ends_with(b".") {
        return Ok(Step::Stopped);
    }
    let unfollowed = || Uncacheable::new(format!("it uses `/proc{}`, which drv cannot follow", path.as_bstr()));
    let own_link = match link {
        [b"self" | b"thread-self", own @ ..] if !own.contains(&&b".."[..]) => own.join(&b'/'),
        _ => return Err(unfollowed()),
    };
    match process.link(&own_link.to_str_lossy())? {
        Some(target) => Ok(Step::Redirected([&[&target[..]], rest].concat().join(&b'/'))),
        // This is a pipe or a deleted file, which the command either made or was allowed to inherit.
        None if rest.is_empty() => Ok(Step::Stopped),
        None => Err(unfollowed()),
    }
}
