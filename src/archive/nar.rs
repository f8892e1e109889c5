//! Writing Nix's archive format: nested lists of strings, each with a 64-bit length and padded to eight bytes.

use std::io::{self, Write};

use crate::tree::{Node, Source};

pub fn write(tree: &Node, source: &dyn Source, out: &mut dyn Write) -> io::Result<()> {
    strings(out, &[b"nix-archive-1"])?;
    node(tree, source, out)
}

fn node(tree: &Node, source: &dyn Source, out: &mut dyn Write) -> io::Result<()> {
    strings(out, &[b"(", b"type"])?;
    match tree {
        Node::File(file) => {
            strings(out, &[b"regular"])?;
            if file.executable {
                strings(out, &[b"executable", b""])?;
            }
            strings(out, &[b"contents"])?;
            out.write_all(&file.size.to_le_bytes())?;
            io::copy(&mut source.open(file)?, out)?;
            pad(out, file.size)?;
        }
        Node::Symlink(target) => strings(out, &[b"symlink", b"target", target.as_bytes()])?,
        Node::Dir(dir) => {
            strings(out, &[b"directory"])?;
            for (name, child) in dir.entries() {
                strings(out, &[b"entry", b"(", b"name", name.as_bytes(), b"node"])?;
                node(child, source, out)?;
                strings(out, &[b")"])?;
            }
        }
    }
    strings(out, &[b")"])
}

fn strings(out: &mut dyn Write, strings: &[&[u8]]) -> io::Result<()> {
    strings.iter().try_for_each(|string| {
        let length = string.len() as u64;
        out.write_all(&length.to_le_bytes())?;
        out.write_all(string)?;
        pad(out, length)
    })
}

fn pad(out: &mut dyn Write, length: u64) -> io::Result<()> {
    out.write_all(&[0; 8][..length.wrapping_neg() as usize % 8])
}
