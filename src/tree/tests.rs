//! Literal vectors for the hashes and encodings, and fuzz tests of trees against a flat model.

use std::collections::{BTreeMap, BTreeSet};

use data_encoding::HEXLOWER;

use super::*;
use crate::fuzz::{self, Rng};

fn sample() -> Node {
    fuzz::tree(&[("bin/x", "#!x"), ("empty", "/"), ("link", "-> bin/x"), ("text", "abc")], &Memory::default()).into()
}

fn path(text: &str) -> TreePath {
    TreePath::parse(text).unwrap()
}

#[test]
fn hashes_are_the_known_ones() {
    let abc = Hash::of(b"abc");
    assert_eq!(abc.to_string(), "6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85");
    assert_eq!(abc.short(), "cgrr7b1o8p8j7vtm7dqieekdml4cam26");
    assert_eq!(Hash::parse_short(&abc.short()).unwrap().0, abc.0[..20]);
    assert_eq!(format!(" {abc}\r\n").to_uppercase().parse::<Hash>().unwrap(), abc);
    for (at, hash) in [
        ("text", "c4ceb8d7d5ac4aab27ec01e9f99e292b757f7daa0886574e7d99bc021b9af52c"),
        ("bin/x", "03ae59f60765a118b3d36b1b1b030f8211b920188bbb48212b01299e3436d93f"),
        ("link", "84a174b2a1da2089c279cd06c694415d7cc5e49e5842dfd8da9b174ade9f1d06"),
        ("empty", "278cd32efb4a04cb0f4cf366042f6eb3f4fc7f43b2b2fc7c206b359bcf9f2086"),
        (".", "3eccbbcbf59c568f28ae5d7317677a752174c13833b2fe33228a55aa49521130"),
    ] {
        assert_eq!(sample().get(&path(at)).unwrap().hash().to_string(), hash, "{at}");
    }
}

#[test]
fn a_listing_has_the_known_bytes() {
    let tree = Node::from(fuzz::tree(&[("d/l", "-> ."), ("f", "abc")], &Memory::default()));
    // The number of rows comes first. Each row then has its depth, name, kind and that kind's fields.
    let rows = "0400000000000000
        00000000 0000000000000000    02000000
        01000000 0100000000000000 64 02000000
        02000000 0100000000000000 6c 01000000 0100000000000000 2e
        01000000 0100000000000000 66 00000000
            6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85 0300000000000000 00";
    assert_eq!(HEXLOWER.encode(&tree.to_listing()), rows.split_whitespace().collect::<String>());
}

/// Uses few names and contents, so that two trees often overlap. As a whole path, `a.` sorts between `a` and `a/a`.
fn random_dir(rng: &mut Rng, depth: usize) -> Dir {
    let entries = (0..rng.below(5)).map(|_| {
        let node = match rng.below(8) {
            0..4 if depth > 0 => random_dir(rng, depth - 1).into(),
            4 => Node::Symlink(Target::new(rng.pick(&["a", "../b", "/a/b", "."])).unwrap()),
            _ => File::of(rng.pick(&[b"a", b"a", b"a", b"b"]), rng.one_in(8)).into(),
        };
        (Name::new(rng.pick::<&[u8]>(&[b"a", b"a.", b"b", b"c", b"d", b"\xff"])).unwrap(), node)
    });
    entries.collect()
}

/// Lists every entry by its whole path, with each directory as an empty one.
fn flat(dir: &Dir) -> BTreeMap<TreePath, Node> {
    let mut entries = BTreeMap::new();
    Node::from(dir.clone()).walk(|path, node| {
        if !path.is_root() {
            entries.insert(path.clone(), node.as_dir().map_or(node.clone(), |_| Dir::default().into()));
        }
    });
    entries
}

#[test]
fn trees_are_equal_exactly_when_their_hashes_and_listings_are() {
    fuzz::rounds(2000, |rng| {
        let old = random_dir(rng, 3);
        let mut new = old.clone();
        if let Some((path, _)) = flat(&old).into_iter().nth(rng.below(6)) {
            new.remove(&path);
            let kept = old.get(&path).unwrap().clone();
            let renamed = path.parent().unwrap().join(&Name::new("b").unwrap());
            let other = random_dir(rng, 1);
            _ = new.insert(rng.pick(&[&path, &renamed]), rng.pick(&[kept, other.into(), File::of(b"a", true).into()]));
        }
        let same = flat(&old) == flat(&new);
        let old = Node::from(old);
        let new = Node::from(new);
        assert_eq!(old.hash() == new.hash(), same);
        assert_eq!(old.to_listing() == new.to_listing(), same);
        assert_eq!(Node::from_listing(&new.to_listing()).unwrap(), new);
    });
}

#[test]
fn a_diff_holds_the_leaves_that_differ_and_leads_from_one_tree_to_the_other() {
    fuzz::rounds(2000, |rng| {
        let old = random_dir(rng, 3);
        let new = random_dir(rng, 3);
        let before = Node::from(old.clone());
        let after = Node::from(new.clone());
        let changes = diff(&before, &after);
        assert!(changes.is_sorted_by(|a, b| a.path.parts().lt(b.path.parts())));
        let mut tree = old;
        for change in changes.iter().filter(|change| !change.path.is_root()) {
            assert_ne!(change.old, change.new);
            assert!(change.old.is_none_or(|node| before.get(&change.path) == Some(node)));
            tree.remove(&change.path);
            // A directory that the new tree lacks is removed with its last entry.
            let mut above = change.path.clone();
            while above.pop() && new.get(&above).is_none() && tree.get(&above) == Some(&Dir::default().into()) {
                tree.remove(&above);
            }
        }
        for Change { path, new, .. } in changes {
            if let Some(node) = new {
                tree.insert(&path, node.clone()).unwrap();
            }
        }
        assert_eq!(tree, new);
        assert_eq!(diff(&after, &after), []);
    });
}

#[test]
fn a_merge_is_the_union_of_its_trees_or_names_a_real_conflict() {
    fuzz::rounds(3000, |rng| {
        let trees: Vec<_> = (0..rng.below(5)).map(|_| random_dir(rng, 3)).collect();
        let preferred = rng.below(trees.len() + 1);
        let mut union = BTreeMap::<TreePath, (usize, Node)>::new();
        let mut conflicts = BTreeSet::new();
        for (number, tree) in trees.iter().enumerate() {
            for (path, node) in flat(tree) {
                let parent = path.parent().unwrap();
                if parent.is_root() || union.get(&parent).is_some_and(|(_, node)| node.as_dir().is_some()) {
                    let (first, winner) = union.entry(path.clone()).or_insert((number, node.clone()));
                    if *winner != node && *first >= preferred {
                        conflicts.insert((path, [*first, number]));
                    }
                }
            }
        }
        match merge(&trees, preferred) {
            Ok(merged) => {
                assert_eq!(conflicts, BTreeSet::new());
                assert_eq!(flat(&merged), union.into_iter().map(|(path, (_, node))| (path, node)).collect());
            }
            Err(Conflict { path, between }) => assert!(conflicts.contains(&(path, between))),
        }
    });
}

#[test]
fn a_package_is_installed_through_links_to_directories() {
    let memory = Memory::default();
    let mut root = fuzz::tree(&[("bin", "-> usr/bin"), ("usr/bin/ls", "1"), ("usr/bin/sh", "1")], &memory);
    root.install(&fuzz::tree(&[("bin/sh", "2"), ("usr", "-> bin")], &memory)).unwrap();
    assert_eq!(root, fuzz::tree(&[("bin", "-> usr/bin"), ("usr/bin/ls", "1"), ("usr/bin/sh", "2")], &memory));
}

#[test]
fn a_resolved_path_holds_no_symlink() {
    fuzz::rounds(2000, |rng| {
        let root = random_dir(rng, 3);
        let parts: Vec<_> = (0..rng.below(5)).map(|_| rng.pick(&["a", "b", "c", "..", ".", ""])).collect();
        if let Some(real) = root.resolve(parts.join("/").as_bytes()).filter(|real| !real.is_root()) {
            assert!(matches!(root.get(&real), Some(Node::File(_) | Node::Dir(_))), "{real}");
        }
    });
}

#[test]
fn a_value_decodes_from_its_encoding_and_from_nothing_longer_or_shorter() {
    type Value = (Hash, u64, Option<bool>, Vec<String>);
    fuzz::rounds(500, |rng| {
        let texts = (0..rng.below(4)).map(|_| "é".repeat(rng.below(4))).collect();
        let value: Value =
            (Hash::of(&rng.bytes(1)), rng.below(usize::MAX) as u64, rng.pick(&[None, Some(true)]), texts);
        let bytes = encoding::encode(&value);
        assert_eq!(encoding::decode::<Value>(&bytes).unwrap(), value);
        assert!(encoding::decode::<Value>(&bytes[..rng.below(bytes.len())]).is_err());
        assert!(encoding::decode::<Value>(&[bytes, rng.bytes(1)].concat()).is_err());
    });
}

/// Any input that is accepted must be the canonical form of its value.
#[test]
fn fuzz_listings_paths_and_hashes() {
    fuzz::rounds(5000, |rng| {
        let listing = Node::from(random_dir(rng, 3)).to_listing();
        let listing = rng.mutate(&listing);
        if let Ok(tree) = Node::from_listing(&listing) {
            assert_eq!(tree.to_listing(), listing);
        }
        if let Ok(path) = TreePath::parse(rng.mutate(b"./a/..x//b./.c/")) {
            assert!(path.parts().all(|part| Name::new(part).is_ok()));
            assert_eq!(path.names().collect::<TreePath>(), path);
        }
        let hash = Hash::of(&listing);
        let long = String::from_utf8_lossy(&rng.mutate(hash.to_string().as_bytes())).into_owned();
        let short = String::from_utf8_lossy(&rng.mutate(hash.short().as_bytes())).into_owned();
        if let Ok(hash) = long.parse::<Hash>() {
            assert_eq!(hash.to_string(), long.trim().to_lowercase());
        }
        if let Some(start) = Hash::parse_short(&short) {
            assert_eq!(Hash([&start.0[..], &[0; 12]].concat().try_into().unwrap()).short(), short.to_lowercase());
        }
    });
}
