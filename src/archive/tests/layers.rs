//! Image layers and their whiteouts.

use super::*;
use crate::archive::apply_layer;
use crate::fuzz::tree;

type Rows<'a> = &'a [(&'a str, &'a str)];

#[track_caller]
fn check(lower: Rows, layer: Rows, expected: Rows) {
    let memory = Memory::default();
    let mut root = tree(lower, &memory);
    apply_layer(&mut root, saved(&compress(Codec::Gzip, &tar_of(layer))).path(), &memory, &Watch::default()).unwrap();
    assert_eq!(root, tree(expected, &memory));
}

#[test]
fn a_whiteout_after_new_files_removes_only_what_lower_layers_have() {
    let lower = [("d/old", "1"), ("d/sub/old", "1"), ("gone/x", "1"), ("again", "1"), ("kept", "1")];
    let layer = [("d/sub/new", "2"), ("d/.wh..wh..opq", ""), ("again", "2"), (".wh.again", ""), (".wh.gone", "")];
    check(&lower, &layer, &[("d/sub/new", "2"), ("again", "2"), ("kept", "1")]);
    check(&lower, &[("new", "2"), ("./.wh..wh..opq", "")], &[("new", "2")]);
}

#[test]
fn a_whiteout_over_a_symlink_follows_no_link() {
    let lower = [("real/x", "1"), ("link", "-> real")];
    check(&lower, &[("link/new", "2"), ("link/.wh..wh..opq", "")], &[("real/x", "1"), ("link/new", "2")]);
    check(&lower, &[("link/.wh.x", "")], &lower);
    check(&lower, &[(".wh.link", "")], &[("real/x", "1")]);
}

#[test]
fn entries_replace_other_kinds_and_stay_inside_the_image() {
    check(&[("a/x", "1"), ("b", "-> a")], &[("a", "2"), ("b", "/"), ("/dev/null", "!")], &[("a", "2"), ("b", "/")]);
    let lower = [("usr/lib/x", "1"), ("lib", "-> /../../usr/lib")];
    let expected = [lower[0], lower[1], ("usr/lib/y", "2"), ("hard", "1")];
    check(&lower, &[("/lib/y", "2"), ("hard", "=> lib/x")], &expected);
}

#[test]
fn a_layer_loses_its_set_id_bits_and_may_not_climb_out() {
    let memory = Memory::default();
    let mut root = Dir::default();
    let mut layer = Vec::new();
    pack::write(&mut layer, |tar| tar.add(EntryType::Regular, 0o6755, b"su", b"", 3, &b"#!x"[..])).unwrap();
    let mut apply = |layer: &[u8]| apply_layer(&mut root, saved(layer).path(), &memory, &Watch::default());
    apply(&layer).unwrap();
    for name in ["../x", "/../x", "a/../../.wh.x"] {
        let error = apply(&tar_of(&[(name, "1")])).unwrap_err().to_string();
        assert!(error.contains(&format!("`{name}` is refused: it leads outside")), "{error}");
    }
    assert_eq!(root, tree(&[("su", "#!x")], &memory));
}

#[test]
fn a_layer_may_end_with_its_last_byte_but_not_before() {
    let memory = Memory::default();
    let whole = tar_of(&[("a", "12")]);
    let apply = |length: usize| {
        let mut root = Dir::default();
        apply_layer(&mut root, saved(&whole[..length]).path(), &memory, &Watch::default()).ok().map(|()| root)
    };
    assert_eq!(apply(514), Some(tree(&[("a", "12")], &memory)));
    assert_eq!(apply(513), None);
}
