//! What a patch does to one file.

use std::mem::swap;

use bstr::{BStr, BString};
use data_encoding::HEXLOWER;
use ring::digest;

use super::binary::Binary;
use super::error::{Fault, Place};
use super::hunk::Hunk;

#[derive(Default)]
pub struct Diff<'a> {
    pub old: Side<'a>,
    pub new: Side<'a>,
    pub change: Change,
    pub hunks: Vec<Hunk<'a>>,
    pub binary: Option<Binary>,
    /// The number of the mail that has this diff, if the patch has several.
    pub mail: Option<usize>,
}

#[derive(Default)]
pub struct Side<'a> {
    /// The name is `None` on the side where the file does not exist.
    pub name: Option<BString>,
    pub mode: Option<Mode>,
    /// The hash that git gives the contents, in hex and perhaps shortened. It is empty if there is no `index` line.
    pub blob: &'a [u8],
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Change {
    #[default]
    Edit,
    /// A plain diff that starts from no lines does not say whether the file is empty or missing.
    EditOrCreate,
    Create,
    Delete,
    Rename,
    Copy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    File { executable: bool },
    Symlink,
    Submodule,
}

impl Side<'_> {
    pub fn name(&self) -> Option<&BStr> {
        self.name.as_ref().map(AsRef::as_ref)
    }

    /// Checks `contents` against the hash on the `index` line. With no such line, nothing matches.
    pub fn has_blob(&self, contents: &[u8]) -> bool {
        let matches = |algorithm| {
            let mut hasher = digest::Context::new(algorithm);
            hasher.update(format!("blob {}\0", contents.len()).as_bytes());
            hasher.update(contents);
            HEXLOWER.encode(hasher.finish().as_ref()).as_bytes().starts_with(self.blob)
        };
        !self.blob.is_empty() && (matches(&digest::SHA1_FOR_LEGACY_USE_ONLY) || matches(&digest::SHA256))
    }
}

impl Diff<'_> {
    pub fn place(&self) -> Place {
        let file = self.old.name().or(self.new.name()).unwrap_or_default().into();
        Place { file, mail: self.mail, hunk: None }
    }

    pub fn hunk_place(&self, index: usize) -> Place {
        Place { hunk: self.hunks.get(index).map(|hunk| (index + 1, hunk.ranges())), ..self.place() }
    }

    pub fn rejected(&self, why: impl ToString) -> Fault {
        Fault::Rejected { place: self.place(), why: why.to_string() }
    }

    /// Checks whether the old path is gone afterwards.
    pub fn removes_old(&self) -> bool {
        matches!(self.change, Change::Delete | Change::Rename)
    }

    /// Checks whether the new path must be free beforehand.
    pub fn adds_new(&self) -> bool {
        matches!(self.change, Change::Create | Change::Rename | Change::Copy)
    }

    /// Returns the old file if the diff replaces all of it. Only the hash on the `index` line tells such a diff from one
    /// that was made with `-U0`.
    pub fn replaced_contents(&self) -> Option<Vec<u8>> {
        let [hunk] = &self.hunks[..] else { return None };
        let contents = hunk.old.lines.concat();
        (!hunk.has_context() && self.new.name.is_some() && self.old.has_blob(&contents)).then_some(contents)
    }

    pub fn inserts_without_context(&self) -> bool {
        self.change != Change::Create && self.hunks.iter().any(|hunk| hunk.old.lines.is_empty())
    }

    /// Returns the diff that undoes this one. For a copy, it only undoes the edits to the new file.
    pub fn reversed(mut self) -> Self {
        swap(&mut self.old, &mut self.new);
        match self.change {
            Change::Create => self.change = Change::Delete,
            Change::Delete => self.change = Change::Create,
            Change::Copy => {
                self.change = Change::Edit;
                self.new.name = self.old.name.clone();
            }
            Change::Edit | Change::EditOrCreate | Change::Rename => {}
        }
        for hunk in &mut self.hunks {
            hunk.reverse();
        }
        if let Some(binary) = &mut self.binary {
            binary.reverse();
        }
        self
    }
}
