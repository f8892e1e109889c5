//! Turns the recording of a command that has ended into an entry.

use std::io::{self, Read, Seek, SeekFrom, Write};

use bstr::BString;
use nix::fcntl::OFlag;

use super::entry::{Effect, Entry, Kind, Observation, Time, time_order};
use super::recorder::{Change, Recorder, Seen, changed_meanwhile};
use super::view::{Area, Status, hash_listing};
use super::{Uncacheable, clock};
use crate::tree::Hash;

type Result<T = ()> = std::result::Result<T, Uncacheable>;

/// Files that were written this far apart get different times in a replay too. Closer ones keep their order, but may tie.
const DISTINCT_TIMES: i64 = clock::SECOND / 4;
const OWNER_ACCESS: u32 = 0o700;

/// One path that the command may have changed.
struct Outcome<'a> {
    path: &'a BString,
    change: &'a Change,
    before: &'a Seen,
    after: Status,
}

impl Recorder<'_> {
    pub fn to_entry(&self, key: Hash) -> Result<Entry> {
        for path in &self.stored_files {
            if !self.view.read_status(path)?.has_stored_time() {
                return Err(Uncacheable::new(format!("`{path}` has been edited in the store")));
            }
        }
        let mut seen: Vec<_> = self.seen.iter().collect();
        seen.sort_unstable_by_key(|(_, seen)| seen.order);
        let mut observations = Vec::new();
        for (path, seen) in &seen {
            self.confirm(path, seen)?;
            observations.push(Observation {
                path: (*path).clone(),
                facts: seen.facts(self.view),
                contents: seen.contents,
                is_compared: seen.was_statted && !seen.was_read,
            });
        }
        let times: Vec<_> = seen.iter().map(|(_, seen)| seen.status.modified).collect();
        let mut effects = self.file_effects()?;
        effects.extend(self.streams.effects()?);
        Ok(Entry { key, time_order: time_order(&observations, &times), observations, effects })
    }

    /// Checks that no other process has changed what the command saw.
    fn confirm(&self, path: &BString, seen: &Seen) -> Result {
        if self.view.area(path) != Area::Writable {
            return Ok(());
        }
        let is_own = self.changes.contains_key(path);
        let status = self.view.status(path)?;
        let holds = (is_own || seen.still_holds(self.view, &status))
            && match seen.contents {
                Some(hash) if seen.status.kind == Kind::Directory => {
                    hash_listing(&self.original_listing(path)?) == hash
                }
                Some(hash) if !is_own => self.view.hash(path, &status)? == hash,
                _ => true,
            };
        if holds { Ok(()) } else { Err(changed_meanwhile(path)) }
    }

    fn file_effects(&self) -> Result<Vec<Effect>> {
        // A directory sorts before all that lies in it.
        let mut outcomes = Vec::new();
        for (path, change) in &self.changes {
            outcomes.push(Outcome { path, change, before: &self.seen[path], after: self.view.status(path)? });
        }
        let mut effects = Vec::new();
        for outcome in &outcomes {
            let before = &outcome.before.status;
            if before.kind == Kind::Directory && before.mode & OWNER_ACCESS != OWNER_ACCESS {
                effects.push(Effect::SetMode { path: outcome.path.clone(), mode: before.mode | OWNER_ACCESS });
            }
        }
        for outcome in outcomes.iter().rev().filter(|outcome| outcome.is_removed()) {
            effects.push(Effect::Remove { path: outcome.path.clone() });
        }
        let (directories, mut others): (Vec<_>, Vec<_>) = outcomes
            .iter()
            .filter(|outcome| outcome.after.exists())
            .partition(|outcome| outcome.after.kind == Kind::Directory);
        effects.extend(directories.iter().map(|outcome| Effect::MakeDirectory { path: outcome.path.clone() }));

        // make compares the times of these files, so they are written again in their original order.
        others.sort_by_key(|outcome| outcome.after.modified);
        let mut last_tick = 0;
        for outcome in others {
            if self.view.fixed_time(&outcome.after).is_none() {
                let tick = (outcome.after.modified - self.started) / DISTINCT_TIMES;
                if tick > last_tick {
                    last_tick = tick;
                    effects.push(Effect::AwaitClockTick);
                }
            }
            self.add_file(outcome, &mut effects)?;
        }
        for Outcome { path, after, .. } in directories.into_iter().rev() {
            if let Some(time) = self.view.fixed_time(after) {
                effects.push(Effect::SetTime { path: (*path).clone(), time: Time::Fixed(time) });
            }
            effects.push(Effect::SetMode { path: (*path).clone(), mode: after.mode });
        }
        Ok(effects)
    }

    /// Adds the effects that leave a file or a symlink as the command left it.
    fn add_file(&self, outcome: &Outcome, effects: &mut Vec<Effect>) -> Result {
        let Outcome { change, before, after, .. } = outcome;
        let path = || outcome.path.clone();
        if after.has_hard_links {
            return Err(Uncacheable::new(format!("it leaves a hard link at `{}`", outcome.path)));
        }
        let is_kept = before.status.exists() && !outcome.is_removed();
        match &after.kind {
            Kind::Symlink(_) if is_kept => {}
            Kind::Symlink(target) => effects.push(Effect::MakeSymlink { path: path(), target: target.clone() }),
            Kind::File if is_kept && self.is_unwritten(outcome)? => {
                effects.push(Effect::SetMode { path: path(), mode: after.mode });
                return Ok(());
            }
            Kind::File => {
                if change.appended.is_some_and(|count| before.status.size.checked_add(count) != Some(after.size)) {
                    return Err(changed_meanwhile(outcome.path));
                }
                if is_kept && before.status.mode & 0o200 == 0 {
                    effects.push(Effect::SetMode { path: path(), mode: OWNER_ACCESS });
                }
                let size = change.appended.unwrap_or(after.size);
                effects.push(Effect::Write { path: path(), size, mode: after.mode, append: change.appended.is_some() });
            }
            _ => return Err(Uncacheable::new(format!("it leaves a special file at `{}`", outcome.path))),
        }
        if let Some(time) = self.time_of(outcome)? {
            effects.push(Effect::SetTime { path: path(), time });
        }
        Ok(())
    }

    fn is_unwritten(&self, Outcome { path, before, after, .. }: &Outcome) -> Result<bool> {
        let has_old_time = after.modified == before.status.modified && after.modified < self.started;
        Ok(has_old_time && before.contents == Some(self.view.hash(path, after)?))
    }

    /// Returns the time that a replay must set, or `None` if the command left the time of its own writing.
    fn time_of(&self, Outcome { path, after, .. }: &Outcome) -> Result<Option<Time>> {
        if let Some(time) = self.view.fixed_time(after) {
            return Ok(Some(Time::Fixed(time)));
        }
        let sources = self.seen.values().filter(|seen| seen.status.modified == after.modified);
        // A file that was written just before the command started has a time that the command's own writing could give.
        let may_be_copied = self.has_set_a_time && sources.clone().any(|seen| seen.status.kind == after.kind);
        if after.modified >= self.started && !may_be_copied {
            return Ok(None);
        }
        // Other files may have been written in the same tick. The likeliest source is the same inode, or has its size.
        let likeliest = sources.min_by_key(|Seen { status, order, .. }| {
            (status.inode != after.inode, status.kind != after.kind, status.size != after.size, *order)
        });
        match likeliest {
            Some(source) => Ok(Some(Time::CopiedFrom(source.order))),
            // CMake's `file(COPY)` rounds a time down to the second, which can put it just before the command's start.
            None if after.modified == self.started - self.started % clock::SECOND => Ok(None),
            None => Err(Uncacheable::new(format!("it gives `{path}` a time that drv cannot reproduce"))),
        }
    }

    /// Writes the bytes of an entry's effects.
    pub fn write_body(&self, entry: &Entry, out: &mut dyn Write) -> io::Result<()> {
        for effect in &entry.effects {
            match effect {
                Effect::Write { path, size, append, .. } => {
                    let mut file = self.view.open_file(path, OFlag::O_RDONLY)?;
                    if *append {
                        file.seek(SeekFrom::Start(self.seen[path].status.size))?;
                    }
                    copy_exactly(&mut file, out, *size)?;
                }
                Effect::Print { descriptor, size } => self.streams.copy_output(*descriptor, *size, out)?,
                _ => {}
            }
        }
        Ok(())
    }
}

impl Outcome<'_> {
    /// Tells whether a replay must remove what was at the path. A file that was only written to stays, since another
    /// process may hold it open.
    fn is_removed(&self) -> bool {
        match &self.before.status.kind {
            Kind::Absent => false,
            Kind::Directory => self.after.kind != Kind::Directory,
            kind => self.change.may_be_replaced || *kind != self.after.kind,
        }
    }
}

pub fn copy_exactly(from: &mut dyn Read, to: &mut dyn Write, size: u64) -> io::Result<()> {
    if io::copy(&mut from.take(size), to)? == size { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
