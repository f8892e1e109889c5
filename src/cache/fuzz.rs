//! Seeded fuzz tests of all the code that decodes a cache's bytes.

use std::ops::Range;

use super::backend::{self, Backend, Dated, ListedFile};
use super::cut::runs;
use super::format::{self, Chunk, Frame, Manifest, Pack};
use super::listing::Listing;
use super::{Result, SecretKey, pack};
use crate::fuzz::{self, Rng};
use crate::store::Record;
use crate::tree::{File, Hash, Memory, Node, TreePath};
use crate::watch::Watch;

/// Mutates the file or, more often, the bytes sealed in it, since the checksum stops most mutations of the file.
fn mutate_sealed(rng: &mut Rng, sealed: &[u8]) -> Vec<u8> {
    if rng.one_in(4) {
        return rng.mutate(sealed);
    }
    zstd::encode_all(rng.mutate(&zstd::decode_all(sealed).unwrap()).as_slice(), 1).unwrap()
}

#[test]
fn fuzz_a_mutated_record_is_refused_or_says_the_same() {
    let key: SecretKey = "drv-secret-key:rfc:nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A=".parse().unwrap();
    let record = Record::built(Hash::of(b"key"), Hash::of(b"object"), "name");
    let place = format::record_key(&record.key, key.public());
    let sealed = format::seal_record(&record, &key.sign(&record)).unwrap();
    assert_eq!(format::unseal_record(&place, &sealed).unwrap().name, "name");
    fuzz::rounds(1000, move |rng| match format::unseal_record(&place, &mutate_sealed(rng, &sealed)) {
        Ok(read) => assert!(read.signed_bytes() == record.signed_bytes() && !read.name.contains(char::is_control)),
        Err(error) => assert!(error.is_damage(), "{error}"),
    });
}

/// A cache in which every pack has these bytes.
struct OnePack(Vec<u8>);

impl Backend for OnePack {
    fn read_range(&self, _: &str, range: Range<u64>, _: &Watch) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.0.iter().copied().take(range.end as usize).skip(range.start as usize).collect()))
    }

    fn read(&self, _: &str, _: &Watch) -> Result<Option<Dated<Vec<u8>>>> {
        unreachable!()
    }

    fn stat(&self, _: &str, _: &Watch) -> Result<Option<ListedFile>> {
        unreachable!()
    }

    fn write(&self, _: &str, _: Vec<u8>, _: &Watch) -> Result<()> {
        unreachable!()
    }

    fn delete(&self, _: &str, _: &Watch) -> Result<()> {
        unreachable!()
    }

    fn list(&self, _: &Watch) -> Result<Vec<ListedFile>> {
        unreachable!()
    }
}

#[test]
fn fuzz_a_mutated_manifest_or_pack_is_refused_or_gives_the_same_tree() {
    let tree = Node::from(fuzz::tree(&[("a/b", "one"), ("a/c", "-> b"), ("d", "#!two")], &Memory::default()));
    let chunks = [tree.to_listing(), b"one#!two".into()];
    let frames = chunks.each_ref().map(|chunk| pack::compress(chunk).unwrap());
    let bytes = frames.concat();
    let pack = Pack { hash: Hash::of(&bytes), size: bytes.len() as u32 };
    let [listing, contents] = [0, 1].map(|nth| {
        let offset = (nth * frames[0].len()) as u32;
        let length = frames[nth].len() as u32;
        vec![(Chunk::of(&chunks[nth]), Frame { pack, offset, length })]
    });
    let manifest =
        Manifest { tree: tree.hash(), references: vec![], name: "name".into(), pushed: 1, listing, contents };
    let key = manifest.key();
    let sealed = format::seal(&manifest).unwrap();
    let read =
        move |sealed: &[u8], pack| Listing::read(&OnePack(pack), &Manifest::unseal(&key, sealed)?, &Watch::default());
    assert_eq!(read(&sealed, bytes.clone()).unwrap().tree, tree);
    fuzz::rounds(1000, move |rng| {
        let outcome = match rng.one_in(3) {
            true => read(&sealed, rng.mutate(&bytes)),
            false => read(&mutate_sealed(rng, &sealed), bytes.clone()),
        };
        match outcome {
            Ok(listing) => assert_eq!(listing.tree, tree),
            Err(error) => assert!(error.is_damage(), "{error}"),
        }
    });
}

#[test]
fn fuzz_runs_cover_all_files_and_chunks_or_there_are_none() {
    fuzz::rounds(5000, |rng| {
        let mut sizes = || Vec::from_iter((0..rng.below(6)).map(|_| 1 + rng.below(3) as u32));
        let hash = Hash::of(b"");
        let of_files = sizes();
        let of_chunks = sizes();
        let file = |&size: &u32| (TreePath::default(), File { hash, size: size.into(), executable: false });
        let chunks = Vec::from_iter(of_chunks.iter().map(|&size| Chunk { hash, size }));
        let Some(runs) = runs(&Vec::from_iter(of_files.iter().map(file)), chunks.iter()) else { return };
        assert!(runs.iter().flat_map(|run| run.files.clone()).eq(0..of_files.len()));
        assert!(runs.iter().flat_map(|run| run.chunks.clone()).eq(0..of_chunks.len()));
        for run in runs {
            assert_eq!(of_files[run.files].iter().sum::<u32>(), of_chunks[run.chunks].iter().sum::<u32>());
        }
    });
}

#[test]
fn fuzz_no_mutated_path_leads_out_and_no_mutated_url_panics() {
    fuzz::rounds(3000, |rng| {
        let mut text = |choices: &[&str]| {
            let original = rng.pick(choices);
            String::from_utf8_lossy(&rng.mutate(original.as_bytes())).into_owned()
        };
        let key = text(&["v1/records/ab/cd", "v1/packs/ab", "v1/packs/../../a", "v1/tmp/./a"]);
        assert!(!format::is_key(&key) || key.split('/').all(|part| !matches!(part, "" | "." | "..")));
        let url = text(&["s3://b/p?style=path&endpoint=http://a.test", "file:///a%20b", "https://u:p@a.test/b", "./a"]);
        if let Ok(full) = backend::full_url(&url) {
            assert_eq!(backend::is_local(&full).unwrap(), backend::is_local(&url).unwrap());
        }
    });
}
