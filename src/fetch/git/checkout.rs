//! Turns a commit's blobs into a tree, on several threads.

use std::io::{self, BufRead, Read};
use std::thread;

use super::repository::Repository;
use super::tree_row::{Kind, TreeRow, malformed};
use crate::archive::LFS_POINTER;
use crate::derivation::Git;
use crate::fetch::{Error, Result};
use crate::http::redact;
use crate::text::some_of;
use crate::tree::{Dir, Node, Sink, Target, TreePath};
use crate::watch::Watch;

/// Starting another `git` process for fewer blobs than this costs more than it saves.
const MIN_BLOBS_PER_THREAD: usize = 500;

pub struct Checkout<'a> {
    pub sink: &'a dyn Sink,
    pub tree: Dir,
    /// The Git LFS and DVC pointer files.
    pub pointers: Vec<TreePath>,
    pub watch: &'a Watch,
}

impl Checkout<'_> {
    /// Adds a commit's entries. A submodule is an empty directory until its own entries are added.
    pub fn add(&mut self, repository: &Repository, entries: &[TreeRow]) -> Result<()> {
        self.watch.say("");
        self.watch.begin(0, entries.iter().map(|entry| entry.size).sum());
        let cores = crate::limit::threads_per_task();
        let batches = entries.chunks(entries.len().div_ceil(cores).max(MIN_BLOBS_PER_THREAD));
        let this = &*self;
        let read: Result<Vec<_>> = thread::scope(|scope| {
            let readers: Vec<_> = batches.map(|batch| scope.spawn(move || this.read(repository, batch))).collect();
            readers.into_iter().map(crate::fetch::joined).collect()
        });
        for (entry, (node, is_pointer)) in entries.iter().zip(read?.into_iter().flatten()) {
            if self.tree.insert(&entry.path, node)?.is_some() {
                return Err(malformed(&entry.path));
            }
            if is_pointer {
                self.pointers.push(entry.path.clone());
            }
        }
        Ok(())
    }

    fn read(&self, repository: &Repository, entries: &[TreeRow]) -> Result<Vec<(Node, bool)>> {
        let blobs = entries.iter().filter(|entry| entry.kind != Kind::Submodule);
        let ids: String = blobs.flat_map(|entry| [entry.id.as_str(), "\n"]).collect();
        repository.filter(&["cat-file", "--batch", "--buffer"], ids.as_bytes(), |output| {
            entries.iter().map(|entry| self.node(entry, output)).collect()
        })
    }

    /// Reads one blob from `git cat-file --batch`: a header line, the contents and a newline. Also returns whether the blob
    /// is a pointer file.
    fn node(&self, entry: &TreeRow, output: &mut dyn BufRead) -> Result<(Node, bool)> {
        if entry.kind == Kind::Submodule {
            return Ok((Dir::default().into(), false));
        }
        let damaged = || Error::miss("git", format!("cannot read `{}`", entry.path));
        let mut header = String::new();
        output.read_line(&mut header)?;
        if header != format!("{} blob {}\n", entry.id, entry.size) {
            return Err(damaged());
        }
        let mut contents = output.take(entry.size);
        let mut head = Vec::new();
        contents.by_ref().take(4096).read_to_end(&mut head)?;
        let node = match entry.kind {
            Kind::File { executable } => {
                self.sink.write(&entry.path, executable, &mut io::Cursor::new(&head).chain(contents))?.into()
            }
            _ => Node::Symlink(Target::new(&head)?),
        };
        // A truncated blob has no newline after it.
        output.read_exact(&mut [0]).map_err(|_| damaged())?;
        self.watch.advance(entry.size);
        Ok((node, head.starts_with(LFS_POINTER) || entry.path.as_bytes().ends_with(b".dvc")))
    }

    pub fn finish(self, git: &Git) -> Dir {
        if !self.pointers.is_empty() {
            self.watch.warn(format!(
                "{} has Git LFS or DVC pointers, which stay as they are; pin what a build needs with `[fetch]`: {}",
                redact(&git.url),
                some_of(self.pointers.iter().map(|path| format!("`{path}`")), 8)
            ));
        }
        self.tree
    }
}
