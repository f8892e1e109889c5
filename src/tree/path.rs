//! Names and paths that cannot leave their tree.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use serde::{Serialize, Serializer};

use super::Error;
use crate::limit;

/// One part of a path: 1 to 255 bytes, with no slash or NUL, and neither `.` nor `..`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Box<[u8]>);

impl Name {
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, Error> {
        check_name(bytes.as_ref()).map(|bytes| Self(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

fn check_name(bytes: &[u8]) -> Result<&[u8], Error> {
    if matches!(bytes, b"" | b"." | b"..") || bytes.len() > 255 || memchr::memchr2(b'/', 0, bytes).is_some() {
        return Err(Error::Name(bytes.into()));
    }
    Ok(bytes)
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.as_bstr().fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.0.as_bstr())
    }
}

/// Names joined by slashes, relative to a tree's root. The default, empty path is the root.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TreePath(Vec<u8>);

impl TreePath {
    /// Parses a path. Empty parts and `.` are dropped, and `..` and a leading slash are refused.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self, Error> {
        let bytes = bytes.as_ref();
        let mut path = Self(Vec::with_capacity(bytes.len()));
        if bytes.starts_with(b"/") {
            return Err(Error::Outside(bytes.into()));
        }
        for (depth, part) in (1..).zip(bytes.split_str("/").filter(|part| !matches!(*part, b"" | b"."))) {
            if part == b".." {
                return Err(Error::Outside(bytes.into()));
            }
            limit::PATH_DEPTH.check(depth)?;
            path.push_part(check_name(part)?);
        }
        Ok(path)
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// Returns this path on disk, for a tree at `root`. `Path::join` would give a tree that is one file a trailing slash.
    pub fn under(&self, root: &Path) -> PathBuf {
        if self.is_root() { root.into() } else { root.join(self.as_path()) }
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|part| !part.is_empty())
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = Name> {
        self.parts().map(|part| Name(part.into()))
    }

    pub fn file_name(&self) -> Option<Name> {
        self.names().next_back()
    }

    pub fn parent(&self) -> Option<Self> {
        let mut parent = self.clone();
        parent.pop().then_some(parent)
    }

    pub fn join(&self, name: &Name) -> Self {
        let mut path = Self(Vec::with_capacity(self.0.len() + 1 + name.0.len()));
        path.0.extend(&self.0);
        path.push(name);
        path
    }

    pub fn push(&mut self, name: &Name) {
        self.push_part(&name.0);
    }

    fn push_part(&mut self, part: &[u8]) {
        if !self.is_root() {
            self.0.push(b'/');
        }
        self.0.extend(part);
    }

    /// Removes the last part. Returns false at the root.
    pub fn pop(&mut self) -> bool {
        let had_parent = !self.is_root();
        self.0.truncate(self.0.rfind_byte(b'/').unwrap_or(0));
        had_parent
    }

    pub fn strip_prefix(&self, prefix: &Self) -> Option<Self> {
        match self.0.strip_prefix(prefix.as_bytes())? {
            rest if rest.is_empty() || prefix.is_root() => Some(Self(rest.into())),
            rest => rest.strip_prefix(b"/").map(|rest| Self(rest.into())),
        }
    }

    fn shown(&self) -> &BStr {
        if self.is_root() { ".".into() } else { self.0.as_bstr() }
    }
}

impl FromIterator<Name> for TreePath {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> Self {
        let mut path = Self::default();
        for name in names {
            path.push(&name);
        }
        path
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.shown().fmt(f)
    }
}

impl fmt::Debug for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.shown())
    }
}

/// A path is serialised as text, for reports. Bytes that are not UTF-8 come out as U+FFFD.
impl Serialize for TreePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
