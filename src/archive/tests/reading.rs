//! What unpacking gives, and what it refuses.

use std::fs;
use std::os::unix::fs::FileExt;

use super::*;
use crate::archive::Error;
use crate::derivation::Format;
use crate::fuzz::{self, run, tree};

const THEROCK: Unpack = Unpack { strip: 0, format: Format::TheRock };

#[test]
fn random_archives_unpack_as_with_gnu_tar() {
    fuzz::rounds(60, |rng| {
        let temporary = tempfile::tempdir().unwrap();
        let dir = temporary.path();
        let top = dir.join("in/top");
        let memory = Memory::default();
        let original = random_tree(rng, &memory, 3);
        fuzz::to_disk(&original, &memory, &top);
        for (number, (path, _)) in Node::from(original).files().iter().enumerate().filter(|_| rng.one_in(3)) {
            fs::hard_link(top.join(path.as_path()), top.join(format!("hard{number}"))).unwrap();
        }
        if rng.one_in(3) {
            let holed = fs::File::create(top.join("holed")).unwrap();
            for part in 0..rng.below(30) as u64 {
                holed.write_all_at(&rng.bytes(9), part * 20_000).unwrap();
            }
            holed.set_len(rng.pick(&[590_000, 1_200_000])).unwrap();
        }

        let format = rng.pick(&["--format=gnu", "--format=oldgnu", "--format=pax"]);
        let (member, depth) = rng.pick(&[("top", 1), (".", 2), ("./top/", 2)]);
        run(dir, "tar", &["-cf", "a.tar", "--sparse", "--sort=name", format, "-C", "in", member]);
        let strip = rng.below(depth + 1);
        fs::create_dir(dir.join("out")).unwrap();
        run(dir, "tar", &["-xf", "a.tar", "-C", "out", &format!("--strip-components={strip}")]);

        let mut bytes = fs::read(dir.join("a.tar")).unwrap();
        if !rng.one_in(4) {
            let codec = rng.pick(&CODECS);
            let (first, second) = bytes.split_at(rng.below(bytes.len()));
            bytes = [compress(codec, first), compress(codec, second)].concat();
        }
        let ours = unpacked(&bytes, Unpack { strip, ..Unpack::default() }).unwrap();
        assert_eq!(ours, fuzz::from_disk(&dir.join("out"), &memory));
    });
}

#[test]
fn an_archive_cut_anywhere_before_its_end_mark_is_an_error() {
    let plain = tar_of(&[("d", "/"), (&"long".repeat(40), "text"), ("d/b", &"b".repeat(512))]);
    for length in (1..plain.len() - 512).step_by(73).chain((512..plain.len() - 512).step_by(512)) {
        let error = unpacked(&plain[..length], Unpack::default()).unwrap_err();
        assert!(matches!(error, Error::Cut) || length < 262, "{length}: {error}");
    }
    for codec in CODECS {
        let bytes = compress(codec, &plain);
        for length in 6..bytes.len() {
            let error = unpacked(&bytes[..length], Unpack::default()).unwrap_err();
            assert!(matches!(error, Error::Cut), "{codec}, {length}: {error}");
        }
    }
}

#[test]
fn joined_archives_give_all_their_files_and_padding_is_passed_over() {
    for codec in [Codec::Gzip, Codec::Bzip2, Codec::Xz] {
        let first = compress(codec, &tar_of(&[("a", "1")]));
        let second = compress(codec, &tar_of(&[("b", "2")]));
        let ours = unpacked(&[first, vec![0; 8], second, vec![0; 999]].concat(), Unpack::default()).unwrap();
        assert_eq!(ours, tree(&[("a", "1"), ("b", "2")], &Memory::default()), "{codec}");
    }
}

#[test]
fn the_last_entry_of_a_name_wins_across_batches() {
    let texts: Vec<_> = (0..3000).map(|number| (format!("f{}", number % 7), number.to_string())).collect();
    let rows: Vec<_> = texts.iter().map(|(name, text)| (&name[..], &text[..])).collect();
    assert_eq!(unpacked(&tar_of(&rows), Unpack::default()).unwrap(), tree(&rows, &Memory::default()));
}

#[test]
fn a_flipped_bit_in_a_zip_fails_its_checksum() {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    zip.start_file("a", stored).unwrap();
    zip.write_all(b"contents").unwrap();
    let bytes = bstr::ByteSlice::replace(&zip.finish().unwrap().into_inner()[..], "contents", "contentr");
    assert!(matches!(unpacked(&bytes, Unpack::default()), Err(Error::Damaged(_))));
}

#[test]
fn an_artifact_is_flattened_and_the_later_stage_wins() {
    let artifact = tar_of(&[
        ("artifact_manifest.txt", "base/x/stage\r\nbase/y/stage\n\nbase/absent/stage\n"),
        ("base/x/stage/lib/dup", "x"),
        ("base/x/stage/lib/libx.so", "-> libx.so.1"),
        ("base/y/stage/lib/dup", "y"),
        ("base/y/stage/lib/hard", "=> base/x/stage/lib/dup"),
    ]);
    let flat = [("lib/dup", "y"), ("lib/hard", "x"), ("lib/libx.so", "-> libx.so.1")];
    assert_eq!(unpacked(&artifact, THEROCK).unwrap(), tree(&flat, &Memory::default()));

    let stray = tar_of(&[("artifact_manifest.txt", "a/stage\n"), ("a/stagehand", "x")]);
    assert!(
        unpacked(&stray, THEROCK).unwrap_err().to_string().contains("`a/stagehand` is refused: it lies in no stage")
    );
    for not_one in [tar_of(&[("a", "x")]), tar_of(&[])] {
        assert!(matches!(unpacked(&not_one, THEROCK), Err(Error::NotAnArtifact)));
    }
}

#[test]
fn what_is_not_an_archive_is_named() {
    for (bytes, looks) in [
        (b"\n<!DOCTYPE html><title>404</title>".to_vec(), "a web page (HTML)"),
        (b"<?xml version=\"1.0\"?><Error/>".to_vec(), "an XML document"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "a Git LFS pointer"),
        (Vec::new(), "an empty file"),
        (compress(Codec::Gzip, b"{\"a\": 1}"), "JSON text, compressed with gzip"),
        (compress(Codec::Gzip, &compress(Codec::Xz, &tar_of(&[]))), "xz data, compressed with gzip"),
    ] {
        let message = unpacked(&bytes, Unpack::default()).unwrap_err().to_string();
        assert_eq!(message, format!("this is not a tar, zip or deb archive: it looks like {looks}"));
    }
}

#[test]
fn a_stopped_watch_ends_the_work() {
    let file = saved(&compress(Codec::Zstd, &tar_of(&[("a", "1")])));
    let watch = Watch::default();
    watch.stop();
    let result = crate::archive::unpack(file.path(), &Unpack::default(), &Memory::default(), &watch);
    assert!(matches!(result, Err(Error::Interrupted(_))));
}
