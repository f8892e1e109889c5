//! No damage to an input makes a reader panic or hang.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::*;
use crate::archive::{apply_layer, elf, unpack};
use crate::derivation::Format;
use crate::fuzz::{self, run};
use crate::tree::File;

/// A sink that keeps nothing and is full after 4 MiB of one file. A mutated size can describe a terabyte of holes.
struct SmallDisk;

impl Sink for SmallDisk {
    fn write(&self, _: &TreePath, executable: bool, contents: &mut dyn Read) -> io::Result<File> {
        let mut contents = contents.take(4 << 20);
        io::copy(&mut contents, &mut io::sink())?;
        if contents.limit() == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(File::of(b"", executable)) }
    }
}

fn tars() -> Vec<Vec<u8>> {
    let dir = tempfile::tempdir().unwrap();
    let long = "long/".repeat(30) + "name";
    let rows = [(&long[..], "text"), ("link", &format!("-> {long}")), ("d/.wh.x", ""), ("d/.wh..wh..opq", "")];
    let memory = Memory::default();
    fuzz::to_disk(&fuzz::tree(&rows, &memory), &memory, dir.path());
    let holed = fs::File::create(dir.path().join("holed")).unwrap();
    holed.write_all_at(b"x", 40_960).unwrap();
    let real = ["--format=gnu", "--format=pax"].map(|format| run(dir.path(), "tar", &["-cSf-", "-b1", format, "."]));
    let staged =
        [("artifact_manifest.txt", "s\nd\n"), ("s/a", "1"), ("d/a", "=> s/a"), ("s/l", "-> ."), ("s/l/x", "2")];
    real.into_iter().chain([tar_of(&rows), tar_of(&staged)]).collect()
}

/// Recomputes the headers' checksums, which would otherwise reject most mutations.
fn mend_checksums(tar: &mut [u8]) {
    for block in tar.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
}

fn zip() -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    zip.add_directory("d", options).unwrap();
    zip.add_symlink("d/link", "a", options).unwrap();
    zip.start_file("d/a", options.large_file(true)).unwrap();
    zip.write_all(&[b'a'; 999]).unwrap();
    zip.finish().unwrap().into_inner()
}

fn deb(data: &[u8]) -> Vec<u8> {
    let member = |name: &str, size: usize| format!("{name:16}{:<12}{:<6}{:<6}{:<8}{size:<10}`\n", 0, 0, 0, 100644);
    [format!("!<arch>\n{}2.0\n{}", member("debian-binary", 4), member("data.tar", data.len())).as_bytes(), data]
        .concat()
}

#[test]
fn fuzz_archives_and_layers() {
    let tars = tars();
    let mut others: Vec<_> = CODECS.iter().map(|&codec| compress(codec, &tars[2])).collect();
    others.extend([deb(&others[2]), zip(), zip()]);
    for sound in tars[..3].iter().chain(&others) {
        unpacked(sound, Unpack::default()).unwrap();
    }
    fuzz::rounds(2000, move |rng| {
        let samples = rng.pick(&[&tars, &tars, &others]);
        let sample = rng.pick(samples);
        let mut bytes = rng.mutate(&sample);
        mend_checksums(&mut bytes);
        let file = saved(&bytes);
        let watch = Watch::default();
        let format = if sample.starts_with(b"artifact") { Format::TheRock } else { Format::Auto };
        _ = unpack(file.path(), &Unpack { strip: rng.below(2), format }, &SmallDisk, &watch);
        _ = apply_layer(&mut Dir::default(), file.path(), &SmallDisk, &watch);
    });
}

#[test]
fn fuzz_elf() {
    let dir = tempfile::tempdir().unwrap();
    let library = super::elf::compile(dir.path(), 1);
    run(dir.path(), "ar", &["rc", "x.a", "libx.so"]);
    let archive = fs::read(dir.path().join("x.a")).unwrap();
    fuzz::rounds(2000, move |rng| {
        let sample = rng.pick(&[&library, &library, &archive]);
        let bytes = rng.mutate(sample);
        elf::dynamic(saved(&bytes).path()).unwrap();
        elf::parts(&bytes);
    });
}
