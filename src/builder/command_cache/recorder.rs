//! The recording of one running command: the state in which it found each path, and which paths it may have changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;

use bstr::{BString, ByteSlice};

use super::entry::{Facts, Kind};
use super::process::Process;
use super::streams::Streams;
use super::view::{Area, Listing, Status, View, below, entry_type, hash_listing, join, split};
use super::writers::Writer;
use super::{Uncacheable, clock};
use crate::tree::Hash;

type Result<T = ()> = std::result::Result<T, Uncacheable>;

/// This says how much a call learns of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    /// It learns the kind, the mode and a symlink's target.
    Kind,
    /// It also learns a file's size and time.
    Status,
    /// It opens the path, and cannot read from it.
    Open,
    /// It opens the path, and can read a file's bytes.
    Read,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    MakeDirectory,
    /// The call makes a file or a link, and fails if the path exists.
    MakeNew,
    Write {
        create: bool,
        append: bool,
    },
    /// The call changes a mode, a time, a length or a count of links.
    Modify,
    Remove,
    /// The call may put anything at the path, or take away what is there.
    Replace,
}

/// This is what the command has learnt of one path. It describes the time before the command changed the path.
pub struct Seen {
    /// The command looked at this many other paths first.
    pub order: usize,
    pub status: Status,
    pub has_details: bool,
    pub contents: Option<Hash>,
    pub was_statted: bool,
    pub was_read: bool,
}

/// This is what the command may have done to one path.
pub struct Change {
    pub may_be_replaced: bool,
    /// If the command has only opened the file for appending, it has written this many bytes.
    pub appended: Option<u64>,
}

pub struct Recorder<'a> {
    pub view: &'a View<'a>,
    pub streams: Streams,
    pub writer: Writer<'a>,
    pub seen: HashMap<BString, Seen>,
    pub changes: BTreeMap<BString, Change>,
    /// The command has read these files of the store, whose bytes drv knows only from the key or from a listing.
    pub stored_files: HashSet<BString>,
    pub started: i64,
    /// The command has given some file a time of its choice.
    pub has_set_a_time: bool,
    /// With `--ignore-sizes`, this is the command's first process.
    pub ignores_sizes_for: Option<Process>,
    has_appended: bool,
}

pub fn changed_meanwhile(path: &[u8]) -> Uncacheable {
    Uncacheable::new(format!("another process changed `{}` while it ran", path.as_bstr()))
}

impl<'a> Recorder<'a> {
    pub fn new(view: &'a View<'a>, streams: Streams, writer: Writer<'a>) -> Self {
        Self {
            view,
            streams,
            writer,
            seen: HashMap::new(),
            changes: BTreeMap::new(),
            stored_files: HashSet::new(),
            started: clock::coarse_now(),
            has_set_a_time: false,
            ignores_sizes_for: None,
            has_appended: false,
        }
    }

    /// Observes a path, and returns its present status.
    pub fn look(&mut self, path: &[u8], look: Look) -> Result<Status> {
        let status = self.view.status(path)?;
        if status.kind == Kind::Channel && matches!(look, Look::Open | Look::Read) {
            return Err(Uncacheable::new(format!("it opens the FIFO or socket `{}`", path.as_bstr())));
        }
        let area = self.view.area(path);
        if area != Area::Writable && look == Look::Read && status.kind == Kind::File {
            self.stored_files.insert(path.into());
        }
        if area == Area::Toolchain {
            return Ok(status);
        }
        let is_changed = self.changes.contains_key(path.as_bstr());
        let order = self.seen.len();
        let seen = self.seen.entry(path.into()).or_insert_with(|| Seen {
            order,
            status: status.clone(),
            has_details: false,
            contents: None,
            was_statted: false,
            was_read: false,
        });
        if is_changed {
            return Ok(status);
        }
        if !seen.still_holds(self.view, &status) {
            return Err(changed_meanwhile(path));
        }
        if status.kind == Kind::File && look != Look::Kind {
            seen.status = status.clone();
            seen.has_details = true;
            seen.was_statted |= look == Look::Status;
            seen.was_read |= look == Look::Read;
            if look != Look::Status && seen.contents.is_none() {
                seen.contents = Some(self.view.hash(path, &status)?);
            }
        }
        Ok(status)
    }

    /// Observes a part of a path that is not its last. A known directory needs no new look until the command ends.
    pub fn pass_through(&mut self, path: &[u8]) -> Result<Kind> {
        let is_known_directory = self.seen.get(path.as_bstr()).is_some_and(|seen| seen.status.kind == Kind::Directory);
        if is_known_directory && !self.changes.contains_key(path.as_bstr()) {
            return Ok(Kind::Directory);
        }
        Ok(self.look(path, Look::Kind)?.kind)
    }

    /// Tells whether `--ignore-sizes` covers a `stat` of this path. It never covers what the build itself has made.
    pub fn ignores_size(&self, process: Process, path: &[u8]) -> bool {
        self.ignores_sizes_for == Some(process)
            && (self.view.area(path) == Area::ReadOnly || below(path, b"/in").is_some())
    }

    /// Observes the names in a directory.
    pub fn list(&mut self, path: &[u8]) -> Result {
        let status = self.look(path, Look::Kind)?;
        let hash = match self.view.area(path) {
            _ if status.kind != Kind::Directory => return Ok(()),
            Area::Toolchain => return Ok(()),
            Area::ReadOnly => self.view.hash(path, &status)?,
            Area::Writable => hash_listing(&self.original_listing(path)?),
        };
        let Some(seen) = self.seen.get_mut(path.as_bstr()) else { return Ok(()) };
        // A directory that the command made itself must hold nothing but what the command put there.
        let expected = match seen.status.kind {
            Kind::Directory => *seen.contents.get_or_insert(hash),
            _ => hash_listing(&Listing::new()),
        };
        if hash == expected { Ok(()) } else { Err(changed_meanwhile(path)) }
    }

    /// Lists a directory as it would be without the command's own changes.
    pub fn original_listing(&self, directory: &[u8]) -> Result<Listing> {
        let mut listing = self.view.list(directory)?;
        let start = join(directory, b"");
        let later = self.changes.range::<BString, _>((Bound::Included(&start), Bound::Unbounded));
        for (path, _) in later.take_while(|(path, _)| path.starts_with(&start)) {
            let (parent, name) = split(path);
            if parent == directory {
                match &self.seen[path].status.kind {
                    Kind::Absent => listing.remove(name.as_bstr()),
                    kind => listing.insert(name.into(), entry_type(kind)),
                };
            }
        }
        Ok(listing)
    }

    /// Notes that the command is about to change a path. A call that is bound to fail only observes it.
    pub fn edit(&mut self, path: &[u8], edit: Edit) -> Result {
        let status = self.look(path, Look::Kind)?;
        let can_succeed = match edit {
            Edit::MakeDirectory | Edit::MakeNew => !status.exists(),
            Edit::Write { create, .. } => status.kind == Kind::File || (create && !status.exists()),
            Edit::Modify | Edit::Remove => status.exists(),
            Edit::Replace => true,
        };
        if !can_succeed || self.view.area(path) != Area::Writable {
            return Ok(());
        }
        // The call may fail and leave the old bytes for a later one to read, so they are observed now.
        self.look(path, Look::Open)?;
        let replaces = matches!(edit, Edit::Remove | Edit::Replace);
        if replaces {
            // Only an empty directory can be removed or replaced.
            self.list(path)?;
        }
        if self.streams.write_counter(path).is_some() {
            return Err(Uncacheable::new(format!("it changes `{}`, where its output goes", path.as_bstr())));
        }
        if edit != Edit::MakeDirectory {
            self.writer.claim(path);
        }

        let appends = matches!(edit, Edit::Write { append: true, .. });
        self.has_appended |= appends;
        let Some(change) = self.changes.get_mut(path.as_bstr()) else {
            if status.has_hard_links && edit != Edit::Remove {
                return Err(Uncacheable::new(format!("it changes `{}`, which has hard links", path.as_bstr())));
            }
            self.changes.insert(path.into(), Change { may_be_replaced: replaces, appended: appends.then_some(0) });
            return Ok(());
        };
        change.may_be_replaced |= replaces;
        if !appends
            && let Some(appended) = change.appended.take()
            && Some(status.size) != self.seen[path.as_bstr()].status.size.checked_add(appended)
        {
            return Err(changed_meanwhile(path));
        }
        Ok(())
    }

    /// Notes a rename. Moving a directory changes every path below its old place and its new one.
    pub fn rename(&mut self, from: &[u8], to: &[u8]) -> Result {
        let are_writable = [from, to].iter().all(|path| self.view.area(path) == Area::Writable);
        if !are_writable || !self.look(from, Look::Kind)?.exists() {
            return Ok(());
        }
        let mut pending = vec![(BString::from(from), BString::from(to))];
        while let Some((from, to)) = pending.pop() {
            self.edit(&from, Edit::Replace)?;
            self.edit(&to, Edit::Replace)?;
            // `RENAME_EXCHANGE` moves both ways.
            let mut names = self.view.list(&from)?;
            names.extend(self.view.list(&to)?);
            pending.extend(names.keys().map(|name| (join(&from, name), join(&to, name))));
        }
        Ok(())
    }

    /// Notes a file lock. A lock that other commands can take too guards changes that drv cannot keep apart.
    pub fn lock(&mut self, path: &[u8]) -> Result {
        let (directory, _) = split(path);
        let is_own = self.seen.get(directory.as_bstr()).is_some_and(|seen| !seen.status.exists());
        if is_own || self.view.area(path) != Area::Writable {
            return Ok(());
        }
        Err(Uncacheable::new(format!("it locks `{}`", path.as_bstr())))
    }

    pub fn counts_writes(&self) -> bool {
        self.has_appended || self.streams.has_output_file()
    }

    /// Returns the count of the bytes that the command has added to a file, if one is kept. When the command ends, the
    /// file must have grown by exactly that much, or another process has written to it too.
    pub fn write_counter(&mut self, path: &[u8]) -> Option<&mut u64> {
        match self.changes.get_mut(path.as_bstr()) {
            Some(change) => change.appended.as_mut(),
            None => self.streams.write_counter(path),
        }
    }
}

impl Seen {
    pub fn facts(&self, view: &View) -> Facts {
        view.facts(&self.status, self.has_details)
    }

    /// Tells whether a path that now has `status` is still as the command saw it.
    pub fn still_holds(&self, view: &View, status: &Status) -> bool {
        if self.has_details { self.status == *status } else { self.facts(view) == view.facts(status, false) }
    }
}
