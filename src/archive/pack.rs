//! Writing tar, in GNU's format. A tree always gives the same bytes: byte order, owner root, and one fixed time.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use super::unpack::THEROCK_MANIFEST;
use super::{Codec, compress::compressed};
use crate::tree::{Dir, EPOCH, Node, Source, TreePath};

/// The time of every exported file. Zip tools refuse a local date before 1980, which the store's time is west of UTC.
pub(super) const EXPORT_TIME: u64 = EPOCH + 24 * 60 * 60;

/// A header has this many bytes for a name or a target.
const FIELD: usize = 100;

pub fn tar(tree: &Dir, source: &dyn Source, codec: Codec, out: &mut dyn Write) -> io::Result<()> {
    compressed(codec, out, |out| write(out, |tar| tar.tree(b"", tree, &[], &hard_links(tree), source)))
}

/// Writes an artifact for TheRock's tools. The manifest comes first, and then `tree` under the one stage that it lists.
pub fn therock(tree: &Dir, stage: &TreePath, source: &dyn Source, codec: Codec, out: &mut dyn Write) -> io::Result<()> {
    let members = |tar: &mut Tar| {
        tar.text(THEROCK_MANIFEST, &format!("{stage}\n"))?;
        // Those tools refuse any member that is not below a stage, the stage's own directory included.
        // Some versions also refuse hard links.
        tar.tree(&[stage.as_bytes(), b"/"].concat(), tree, &[], &HardLinks::new(), source)
    };
    compressed(codec, out, |out| write(out, members))
}

/// Writes a whole archive with the members that `members` adds.
pub(super) fn write(out: &mut dyn Write, members: impl FnOnce(&mut Tar) -> io::Result<()>) -> io::Result<()> {
    let mut tar = Tar(tar::Builder::new(out));
    members(&mut tar)?;
    tar.0.finish()
}

/// The paths that are written as hard links, each with its target.
type HardLinks = HashMap<TreePath, TreePath>;

fn hard_links(tree: &Dir) -> HardLinks {
    Node::from(tree.clone()).hard_links()
}

pub(super) struct Tar<'a>(tar::Builder<&'a mut dyn Write>);

impl Tar<'_> {
    /// Adds a tree that will be installed at `/`. Its temporary directories must be writable by everyone.
    pub fn root(&mut self, tree: &Dir, source: &dyn Source) -> io::Result<()> {
        self.tree(b"", tree, &[b"tmp", b"var/tmp"], &hard_links(tree), source)
    }

    fn tree(
        &mut self,
        prefix: &[u8],
        tree: &Dir,
        sticky: &[&[u8]],
        links: &HardLinks,
        source: &dyn Source,
    ) -> io::Result<()> {
        Node::from(tree.clone()).try_walk(|path, node| {
            let name = [prefix, path.as_bytes()].concat();
            match node {
                Node::Dir(_) if path.is_root() => Ok(()),
                Node::Dir(_) => self.dir(&name, if sticky.contains(&path.as_bytes()) { 0o1777 } else { 0o755 }),
                Node::Symlink(target) => self.add(EntryType::Symlink, 0o777, &name, target.as_bytes(), 0, io::empty()),
                Node::File(file) => {
                    let mode = if file.executable { 0o755 } else { 0o644 };
                    match links.get(path) {
                        Some(first) => {
                            self.add(EntryType::Link, mode, &name, &[prefix, first.as_bytes()].concat(), 0, io::empty())
                        }
                        None => self.add(EntryType::Regular, mode, &name, b"", file.size, source.open(file)?),
                    }
                }
            }
        })
    }

    pub fn dir(&mut self, name: &[u8], mode: u32) -> io::Result<()> {
        self.add(EntryType::Directory, mode, &[name, b"/"].concat(), b"", 0, io::empty())
    }

    pub fn text(&mut self, name: &str, text: &str) -> io::Result<()> {
        self.add(EntryType::Regular, 0o644, name.as_bytes(), b"", text.len() as u64, text.as_bytes())
    }

    /// Adds one member. It fills the header itself, because the `tar` crate's setters normalise names and targets.
    pub fn add(
        &mut self,
        kind: EntryType,
        mode: u32,
        name: &[u8],
        target: &[u8],
        size: u64,
        contents: impl Read,
    ) -> io::Result<()> {
        for (kind, text) in [(EntryType::GNULongLink, target), (EntryType::GNULongName, name)] {
            if text.len() > FIELD {
                let text = [text, b"\0"].concat();
                self.add(kind, 0o644, b"././@LongLink", b"", text.len() as u64, &text[..])?;
            }
        }
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, target)] {
            let length = text.len().min(FIELD);
            field[..length].copy_from_slice(&text[..length]);
        }
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(EXPORT_TIME);
        header.set_size(size);
        header.set_cksum();
        self.0.append(&header, contents)
    }
}

/// A writer that counts and hashes the bytes that pass through it.
pub(super) struct Measured<W> {
    out: W,
    pub size: u64,
    hasher: Sha256,
}

impl<W> Measured<W> {
    pub fn new(out: W) -> Self {
        Self { out, size: 0, hasher: Sha256::new() }
    }

    pub fn sha256(&self) -> String {
        data_encoding::HEXLOWER.encode(&self.hasher.clone().finalize())
    }
}

impl<W: Write> Write for Measured<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.out.write(bytes)?;
        self.size += count as u64;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
