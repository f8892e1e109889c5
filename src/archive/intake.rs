//! Writing an archive's members to a sink, within the limits.
//!
//! Creating a small file costs more than decompressing it, so small files go to the sink in batches, on several threads.
//! Their entries still come out in the archive's order, because the last entry for a path wins.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::{mem, panic};

use super::{Error, Result};
use crate::limit;
use crate::text::some_of;
use crate::tree::{Dir, Node, Sink, Target, TreePath};
use crate::watch::Watch;

const SMALL_FILE: u64 = 1 << 20;
const BATCH_BYTES: u64 = 4 << 20;
const BATCH_ENTRIES: usize = 256;
/// This is the kernel's limit on a path. A longer name could not be unpacked, and would be held in memory until then.
const MAX_NAME_BYTES: usize = 4095;
/// Git LFS's specification gives a pointer file this start, and keeps it below this size.
pub const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const MAX_LFS_POINTER_BYTES: u64 = 1024;

/// One member, as its format gives it.
pub struct Member<'a> {
    pub name: Vec<u8>,
    pub kind: Kind<'a>,
}

pub enum Kind<'a> {
    File {
        mode: u32,
        size: u64,
        contents: &'a mut dyn Read,
    },
    Dir,
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    /// A device or a named pipe.
    Special,
}

/// The policy for devices and set-id bits, which no tree can hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Privileged {
    /// A device is refused, and a set-id bit is dropped with a warning.
    Refuse,
    /// Root file systems always have some, and work without them in a sandbox.
    Drop,
}

/// An entry whose contents are in the sink.
pub struct StoredMember {
    pub name: Vec<u8>,
    pub path: TreePath,
    pub item: Item,
}

pub enum Item {
    Node(Node),
    /// A hard link has the name of an earlier entry.
    HardLink(Vec<u8>),
}

enum Pending {
    Done(Item),
    Small { contents: Vec<u8>, executable: bool },
}

type Batch = Vec<(Vec<u8>, TreePath, Pending)>;

pub struct Intake<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    sink: &'env dyn Sink,
    watch: &'env Watch,
    privileged: Privileged,
    deliver: &'env mut dyn FnMut(StoredMember) -> Result<()>,
    batch: Batch,
    batch_bytes: u64,
    writing: VecDeque<ScopedJoinHandle<'scope, io::Result<Vec<StoredMember>>>>,
    threads: usize,
    entries: u64,
    bytes: u64,
    set_id_files: Vec<TreePath>,
    lfs_pointers: Vec<TreePath>,
}

/// Runs `read`, which adds members to an intake, and passes each stored member to `deliver` in order.
pub fn run(
    sink: &dyn Sink,
    watch: &Watch,
    privileged: Privileged,
    read: impl FnOnce(&mut Intake) -> Result<()>,
    mut deliver: impl FnMut(StoredMember) -> Result<()>,
) -> Result<()> {
    let deliver = &mut deliver;
    thread::scope(move |scope| {
        let mut intake = Intake {
            scope,
            sink,
            watch,
            privileged,
            deliver,
            batch: Batch::new(),
            batch_bytes: 0,
            writing: VecDeque::new(),
            threads: limit::threads_per_task(),
            entries: 0,
            bytes: 0,
            set_id_files: Vec::new(),
            lfs_pointers: Vec::new(),
        };
        read(&mut intake)?;
        let last = write(mem::take(&mut intake.batch), sink)?;
        intake.collect(0)?;
        intake.warn();
        last.into_iter().try_for_each(intake.deliver)
    })
}

impl Intake<'_, '_> {
    /// Stores a member for `path`. A member with no path is left out, but still counts towards the limits.
    pub fn take(&mut self, Member { name, kind }: Member, path: Option<TreePath>) -> Result<()> {
        self.watch.check()?;
        self.entries += 1;
        limit::ENTRIES.check(self.entries)?;
        if name.len() > MAX_NAME_BYTES || matches!(&kind, Kind::HardLink(target) if target.len() > MAX_NAME_BYTES) {
            return Err(Error::refused(&name, "its name or target is longer than any path can be"));
        }
        if let Kind::File { size, .. } = kind {
            self.bytes = self.bytes.saturating_add(size);
            limit::UNPACKED_SIZE.check(self.bytes)?;
        }
        let Some(path) = path else { return Ok(()) };
        let refuse = self.privileged == Privileged::Refuse;
        let pending = match kind {
            Kind::Dir if path.is_root() => return Ok(()),
            Kind::Dir => Pending::Done(Item::Node(Dir::default().into())),
            Kind::Special if refuse => return Err(Error::refused(&name, "it is a device or a named pipe")),
            Kind::Special => return Ok(()),
            Kind::Symlink(target) => {
                let target = Target::new(target).map_err(|error| Error::invalid_entry(&name, error))?;
                Pending::Done(Item::Node(Node::Symlink(target)))
            }
            Kind::HardLink(target) => Pending::Done(Item::HardLink(target)),
            Kind::File { mode, size, contents } => {
                if refuse && mode & 0o6000 != 0 {
                    self.set_id_files.push(path.clone());
                }
                self.file(&path, mode & 0o100 != 0, size, contents)?
            }
        };
        self.batch.push((name, path, pending));
        if self.batch.len() >= BATCH_ENTRIES || self.batch_bytes >= BATCH_BYTES {
            self.collect(self.threads - 1)?;
            let batch = mem::take(&mut self.batch);
            let sink = self.sink;
            self.writing.push_back(thread::Builder::new().spawn_scoped(self.scope, move || write(batch, sink))?);
            self.batch_bytes = 0;
        }
        Ok(())
    }

    fn file(&mut self, path: &TreePath, executable: bool, size: u64, contents: &mut dyn Read) -> Result<Pending> {
        let mut exact = Exact { contents, left: size, watch: self.watch };
        if size > SMALL_FILE {
            return Ok(Pending::Done(Item::Node(self.sink.write(path, executable, &mut exact)?.into())));
        }
        let mut contents = vec![0; size as usize];
        exact.read_exact(&mut contents)?;
        // A zip's checksum is only checked by the read that finds the end.
        _ = exact.read(&mut [0])?;
        if contents.starts_with(LFS_POINTER) && size < MAX_LFS_POINTER_BYTES {
            self.lfs_pointers.push(path.clone());
        }
        self.batch_bytes += size;
        Ok(Pending::Small { contents, executable })
    }

    /// Names the files that are not what their author meant them to be.
    fn warn(&self) {
        for (files, what) in [
            (&self.set_id_files, "set-user-id or set-group-id bits, which are dropped"),
            (&self.lfs_pointers, "Git LFS pointers, which stay as they are; pin what a build needs with `[fetch]`"),
        ] {
            if !files.is_empty() {
                let files = some_of(files.iter().map(|path| format!("`{path}`")), 8);
                self.watch.warn(format!("an archive has {what}: {files}"));
            }
        }
    }

    /// Delivers the oldest batches until at most `left` are still being written.
    fn collect(&mut self, left: usize) -> Result<()> {
        for writer in self.writing.drain(..self.writing.len().saturating_sub(left)) {
            let stored = writer.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
            stored.into_iter().try_for_each(&mut self.deliver)?;
        }
        Ok(())
    }
}

fn write(batch: Batch, sink: &dyn Sink) -> io::Result<Vec<StoredMember>> {
    let stored = batch.into_iter().map(|(name, path, pending)| {
        let item = match pending {
            Pending::Done(item) => item,
            Pending::Small { contents, executable } => {
                Item::Node(sink.write(&path, executable, &mut &contents[..])?.into())
            }
        };
        Ok(StoredMember { name, path, item })
    });
    stored.collect()
}

/// A reader that fails unless the file has the size in its header. The limit was checked against that size.
struct Exact<'a> {
    contents: &'a mut dyn Read,
    left: u64,
    watch: &'a Watch,
}

impl Read for Exact<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.watch.check()?;
        let count = self.contents.read(buffer).map_err(Error::decoding)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(Error::Cut.into());
        }
        let left = self.left.checked_sub(count as u64);
        self.left = left.ok_or_else(|| Error::Damaged("a file is longer than its header says".into()))?;
        Ok(count)
    }
}
