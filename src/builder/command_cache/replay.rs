//! Checks an entry's observations against a sandbox, and applies its effects there.

use std::fs::Permissions;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use bstr::BString;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, UtimensatFlags, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::clock;
use super::effects::copy_exactly;
use super::entry::{Effect, Entry, Facts, Kind, Observation, Time, time_order};
use super::streams::Streams;
use super::view::{Area, View, split};
use super::writers::Writer;

/// This is the first observation of an entry that does not hold.
pub struct Mismatch {
    /// This many observations before it do hold.
    pub position: usize,
    pub description: String,
}

/// Returns the modification time of each observed path, if all the observations hold.
pub fn check(view: &View, entry: &Entry) -> Result<Vec<i64>, Mismatch> {
    let mut times = Vec::with_capacity(entry.observations.len());
    for (position, observation) in entry.observations.iter().enumerate() {
        let time = check_one(view, observation)
            .map_err(|change| Mismatch { position, description: format!("`{}` {change}", observation.path) })?;
        times.push(time);
    }
    if time_order(&entry.observations, &times) != entry.time_order {
        let description = "files whose times it compared were written in another order".into();
        return Err(Mismatch { position: times.len(), description });
    }
    Ok(times)
}

fn check_one(view: &View, observation: &Observation) -> Result<i64, &'static str> {
    const UNREADABLE: &str = "cannot be read";
    let status = view.status(&observation.path).map_err(|_| UNREADABLE)?;
    let facts = view.facts(&status, observation.facts.details.is_some());
    if facts != observation.facts {
        return Err(difference(observation, &facts));
    }
    if let Some(contents) = observation.contents
        && view.hash(&observation.path, &status).map_err(|_| UNREADABLE)? != contents
    {
        return Err(if facts.kind == Kind::Directory { "holds other names" } else { "changed" });
    }
    Ok(status.modified)
}

fn difference(observation: &Observation, new: &Facts) -> &'static str {
    let old = &observation.facts;
    match (&old.kind, &new.kind, old.details.zip(new.details)) {
        (Kind::Absent, ..) => "is new",
        (_, Kind::Absent, _) => "is gone",
        (Kind::Symlink(_), Kind::Symlink(_), _) => "leads elsewhere",
        _ if old.kind != new.kind => "is another kind of file",
        _ if old.mode != new.mode => "has another mode",
        (.., Some((old, new))) if old.size != new.size && observation.contents.is_none() => "has another size",
        (.., Some((old, new))) if old.size == new.size && old.fixed_time != new.fixed_time => "has another time",
        _ => "changed",
    }
}

pub struct Replay<'a> {
    pub view: &'a View<'a>,
    pub streams: &'a Streams,
    pub writer: Writer<'a>,
    /// These are the times that [`check`] returned.
    pub times: &'a [i64],
}

impl Replay<'_> {
    pub fn apply(&self, entry: &Entry, body: &mut dyn Read) -> io::Result<()> {
        entry.effects.iter().try_for_each(|effect| self.apply_one(effect, body))
    }

    fn apply_one(&self, effect: &Effect, body: &mut dyn Read) -> io::Result<()> {
        match effect {
            Effect::Remove { path } => {
                self.writer.claim(path);
                let (directory, name) = self.parent(path)?;
                match unlinkat(&directory, name, UnlinkatFlags::NoRemoveDir) {
                    Err(Errno::EISDIR) => unlinkat(&directory, name, UnlinkatFlags::RemoveDir)?,
                    removed => removed?,
                }
            }
            Effect::MakeDirectory { path } => {
                let (directory, name) = self.parent(path)?;
                // Another command may be making the same directory, so it gets a usual mode from the start.
                match mkdirat(&directory, name, Mode::from_bits_truncate(0o755)) {
                    Err(Errno::EEXIST) => {}
                    made => made?,
                }
            }
            Effect::MakeSymlink { path, target } => {
                self.writer.claim(path);
                let (directory, name) = self.parent(path)?;
                symlinkat(&target[..], &directory, name)?;
            }
            Effect::Write { path, size, mode, append } => self.write(path, *size, *mode, *append, body)?,
            Effect::SetMode { path, mode } => {
                let file = self.view.open(self.writable(path)?, OFlag::O_PATH)?;
                std::fs::set_permissions(format!("/proc/self/fd/{}", file.as_raw_fd()), Permissions::from_mode(*mode))?;
            }
            Effect::SetTime { path, time } => {
                let time = match *time {
                    Time::Fixed(time) => time,
                    Time::CopiedFrom(index) => *self.times.get(index).ok_or(io::ErrorKind::InvalidData)?,
                };
                let time = TimeSpec::new(time.div_euclid(clock::SECOND), time.rem_euclid(clock::SECOND));
                let (directory, name) = self.parent(path)?;
                utimensat(&directory, name, &time, &time, UtimensatFlags::NoFollowSymlink)?;
            }
            Effect::AwaitClockTick => clock::await_tick(),
            Effect::Print { descriptor, size } => self.streams.print(*descriptor, *size, body)?,
            Effect::Seek { descriptor, offset } => self.streams.set_offset(*descriptor, *offset)?,
        }
        Ok(())
    }

    fn write(&self, path: &BString, size: u64, mode: u32, append: bool, body: &mut dyn Read) -> io::Result<()> {
        self.writer.claim(path);
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | if append { OFlag::O_APPEND } else { OFlag::O_TRUNC };
        let mut file = self.view.open_file(self.writable(path)?, flags)?;
        copy_exactly(body, &mut file, size)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        // A program cannot be executed while it is open for writing, and a process that another thread of drv is just
        // starting holds a copy of this descriptor. A lock lasts as long as any copy, so a second lock waits for them.
        if mode & 0o500 == 0o500 && file.try_lock().is_ok() {
            drop(file);
            self.view.open_file(path, OFlag::O_RDONLY)?.lock_shared()?;
        }
        Ok(())
    }

    fn writable<'p>(&self, path: &'p BString) -> io::Result<&'p [u8]> {
        let is_plain = !path.split(|&byte| byte == b'/').any(|name| name == b"..");
        if is_plain && self.view.area(path) == Area::Writable { Ok(path) } else { Err(Errno::EROFS.into()) }
    }

    /// Opens the directory that holds a path, and returns it with the path's last name.
    fn parent<'p>(&self, path: &'p BString) -> io::Result<(OwnedFd, &'p [u8])> {
        let (directory, name) = split(self.writable(path)?);
        Ok((self.view.open(directory, OFlag::O_PATH | OFlag::O_DIRECTORY)?, name))
    }
}
