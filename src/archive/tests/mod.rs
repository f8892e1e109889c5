//! Archives against the real tools, by example, and under mutation.

mod elf;
mod layers;
mod mutation;
mod reading;
mod writing;

use std::io::Write;

use tar::EntryType;

use super::{Codec, Result, compress::compressed, pack};
use crate::derivation::Unpack;
use crate::fuzz::Rng;
use crate::tree::{Dir, Memory, Name, Node, Sink, Target, TreePath};
use crate::watch::Watch;

const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Bzip2, Codec::Xz, Codec::Zstd];

fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn unpacked(bytes: &[u8], how: Unpack) -> Result<Dir> {
    super::unpack(saved(bytes).path(), &how, &Memory::default(), &Watch::default())
}

fn compress(codec: Codec, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    compressed(codec, &mut out, |out| out.write_all(bytes)).unwrap();
    out
}

/// Makes a tar of entries in any order, written as for `fuzz::tree`. `=> NAME` is a hard link, and `!` is a device.
fn tar_of(rows: &[(&str, &str)]) -> Vec<u8> {
    let add = |tar: &mut pack::Tar, name: &str, text: &str| {
        let (kind, target, contents) = match text.split_at_checked(3) {
            Some(("-> ", target)) => (EntryType::Symlink, target, ""),
            Some(("=> ", target)) => (EntryType::Link, target, ""),
            _ if text == "/" => (EntryType::Directory, "", ""),
            _ if text == "!" => (EntryType::Char, "", ""),
            _ => (EntryType::Regular, "", text),
        };
        let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
        tar.add(kind, mode, name.as_bytes(), target.as_bytes(), contents.len() as u64, contents.as_bytes())
    };
    let mut out = Vec::new();
    pack::write(&mut out, |tar| rows.iter().try_for_each(|(name, text)| add(tar, name, text))).unwrap();
    out
}

/// Makes a tree whose names and targets are near the formats' field widths, and whose files are near a block's size.
fn random_tree(rng: &mut Rng, memory: &Memory, depth: usize) -> Dir {
    let name = |rng: &mut Rng| {
        let stem =
            rng.pick::<&[u8]>(&[b"a", b"lib", b"two words", b"caf\xc3\xa9", b"\xff\xfe", b"a\nb", b"-x", b"BZh9"]);
        [stem, &vec![b'x'; rng.pick(&[0, 0, 0, 1, 45, 94, 99, 160])]].concat()
    };
    let entries = (0..rng.below(6)).map(|_| {
        let node = match rng.below(6) {
            0 | 1 if depth > 0 => random_tree(rng, memory, depth - 1).into(),
            2 => {
                let start = rng.pick(&["", "../", "/", ".//"]);
                Node::Symlink(Target::new([start.as_bytes(), &name(rng)].concat()).unwrap())
            }
            _ => {
                let size = rng.pick(&[0, 1, 7, 511, 512, 513, 3000]);
                memory.write(&TreePath::default(), rng.one_in(3), &mut &rng.bytes(size)[..]).unwrap().into()
            }
        };
        (Name::new(name(rng)).unwrap(), node)
    });
    entries.collect()
}
