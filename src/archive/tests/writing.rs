//! What the writers give.

use super::*;
use crate::archive::nar;
use crate::fuzz::{self, run};

#[test]
fn gnu_tar_reads_random_trees_back() {
    fuzz::rounds(40, |rng| {
        let dir = tempfile::tempdir().unwrap();
        let memory = Memory::default();
        let original = random_tree(rng, &memory, 3);
        let mut bytes = Vec::new();
        pack::tar(&original, &memory, Codec::Gzip, &mut bytes).unwrap();
        run(dir.path(), "tar", &["-xzf".as_ref(), saved(&bytes).path().as_os_str()]);
        assert_eq!(fuzz::from_disk(dir.path(), &memory), original);
    });
}

#[test]
fn gzip_reads_many_blocks_of_noise_as_one_stream() {
    fuzz::rounds(1, |rng| {
        let bytes = [rng.bytes(2 << 20), vec![7; 15 << 20], rng.bytes(5)].concat();
        let file = saved(&compress(Codec::Gzip, &bytes));
        assert!(run(file.path().parent().unwrap(), "gzip", &["-dc".as_ref(), file.path().as_os_str()]) == bytes);
    });
}

#[test]
fn a_nar_has_the_hash_that_nix_gives() {
    let memory = Memory::default();
    let tree = fuzz::tree(&[("bin/x", "#!x"), ("empty", "/"), ("link", "-> bin/x"), ("text", "12345678")], &memory);
    let mut out = pack::Measured::new(std::io::sink());
    nar::write(&tree.into(), &memory, &mut out).unwrap();
    // The hash is from `nix hash path --base16`, version 2.26.
    assert_eq!(out.sha256(), "070c9f419c29a95a941d564a5432772c0a4ce31b6280e401508039f6a1360e8c");
}
