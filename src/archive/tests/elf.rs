//! ELF files from the host's compiler.

use std::fs;
use std::path::Path;

use crate::archive::elf::{Dynamic, dynamic, parts};
use crate::fuzz::run;

pub fn compile(dir: &Path, value: u32) -> Vec<u8> {
    fs::write(dir.join("x.c"), format!("int x = {value}; int get(void) {{ return x; }}")).unwrap();
    let flags = "-Wl,--enable-new-dtags,-soname,libx.so.1,-rpath,$ORIGIN:/opt/x,--no-as-needed,--build-id=none,-z,noseparate-code";
    run(dir, "cc", &["-shared", "-fPIC", "-nostdlib", "x.c", "-o", "libx.so", flags, "-lm"]);
    fs::read(dir.join("libx.so")).unwrap()
}

#[test]
fn a_library_says_what_it_needs_even_without_sections() {
    let dir = tempfile::tempdir().unwrap();
    let library = compile(dir.path(), 1);
    let changed = |at: usize, with: &[u8]| {
        let mut bytes = library.clone();
        bytes[at..][..with.len()].copy_from_slice(with);
        dynamic(super::saved(&bytes).path()).unwrap()
    };
    let e_machine = 18;
    let e_shoff = 40;
    let amdgpu = [224, 0];
    let runpath = Some(vec!["$ORIGIN".into(), "/opt/x".into()]);
    let expected =
        Dynamic { needed: vec!["libm.so.6".into()], soname: Some("libx.so.1".into()), runpath, ..Dynamic::default() };
    assert_eq!(changed(e_shoff, &[0; 8]), Some(expected));
    assert_eq!(changed(e_machine, &amdgpu), None);
    assert_eq!(dynamic(&dir.path().join("x.c")).unwrap(), None);
}

#[test]
fn parts_show_the_section_or_member_that_differs() {
    let dir = tempfile::tempdir().unwrap();
    let old = parts(&compile(dir.path(), 1)).unwrap();
    let new = parts(&compile(dir.path(), 2)).unwrap();
    let differing: Vec<_> = old.iter().zip(&new).filter(|(old, new)| old != new).map(|(old, _)| &old.0).collect();
    assert_eq!(differing, [".data"]);

    run(dir.path(), "ar", &["rc", "x.a", "x.c", "libx.so"]);
    let members = parts(&fs::read(dir.path().join("x.a")).unwrap()).unwrap();
    assert_eq!(members.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["x.c", "libx.so"]);
    assert_eq!(parts(b"text"), None);
}
