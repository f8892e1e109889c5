//! The kinds that drv carries out itself: patch sets, parts of trees, and merges.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

fn patch(from: &str, to: &str) -> String {
    format!("--- a/text\n+++ b/text\n@@ -1 +1 @@\n-{from}\n+{to}\n")
}

#[test]
fn a_new_patch_downloads_and_unpacks_nothing() {
    let s = Space::new();
    s.write("up/top/text", "one\n");
    s.write("up/top/other", "untouched\n");
    sh(s.path("up"), "tar czf src.tgz top");
    let (server, pin) = (Server::files(s.path("up")), s.drv("hash up/src.tgz").ok().stdout);
    let realise = |patches: &str| {
        let url = server.url("src.tgz");
        s.recipe(format!(
            "[source.src]\nurls = ['{url}']\nsha256 = '{}'\nstrip = 1\npatches = [{patches}]",
            pin.trim()
        ));
        s.drv("realise src --json").ok()
    };
    s.write("derivations/p/z.patch", patch("one", "two"));
    s.write("derivations/p/a.patch", patch("two", "three"));
    let (plain, _) = (realise(""), realise("'./p/z.patch'"));
    let patched = realise("'./p/z.patch', './p/a.patch'");
    assert_eq!((patched.built(), s.read("result/text")), (vec!["src".into(), "src/patches".into()], "three\n".into()));
    assert_eq!(server.requests().len(), 1);
    let inode = |output: &Output| output.path().join("other").metadata().unwrap().ino();
    assert_eq!(inode(&plain), inode(&patched));

    s.write("derivations/p/series", "# in this order\nz.patch\na.patch -p1\n");
    assert_eq!(realise("'./p/series'").path(), patched.path());
}

#[test]
fn a_part_of_a_tree_is_a_source() {
    let s = Space::new();
    s.write("tree/deep/file", "here");
    sh(s.path("tree"), "ln -s deep link");
    s.recipe("[source.tree]\npath = '../tree'\n[source.part]\nfrom = 'tree:link'\n[source.none]\nfrom = 'tree:no'");
    s.drv("realise part").ok();
    assert_eq!(s.read("result/file"), "here");
    s.drv("realise none").fails().says("`tree` has no `no`");
}

#[test]
fn a_merge_names_both_sides_of_a_conflict_unless_it_is_settled() {
    let s = Space::new();
    for (path, text) in [("a/lib/x", "a"), ("a/lib/a.a", ""), ("a/same", "="), ("b/lib/x", "b"), ("b/same", "=")] {
        s.write(path, text);
    }
    let merge = |keys: &str| {
        s.recipe(format!("[source.a]\npath = '../a'\n[source.b]\npath = '../b'\n[merge.m]\nfrom = ['a', 'b']\n{keys}"));
        s.drv("realise m")
    };
    let files = || sh(s.dir(), "cd result; find . -type f | sort | tr '\n' ' '");
    merge("").fails().says("`a` and `b` have different entries at `lib/x`").says("`prefer`");
    merge("prefer = ['b']\nexclude = ['*.a']").ok();
    assert_eq!((files(), s.read("result/lib/x")), ("./lib/x ./same ".into(), "b".into()));
    merge("include = ['lib']\nexclude = ['lib/x']").ok();
    assert_eq!(files(), "./lib/a.a ");
}

#[test]
fn a_directory_that_a_preferred_link_replaces_is_named() {
    let s = Space::new();
    sh(s.dir(), "mkdir -p a/lib b/lib64; touch a/lib/one b/lib64/two; ln -s lib a/lib64");
    s.recipe("[source.a]\npath = '../a'\n[source.b]\npath = '../b'\n[merge.m]\nfrom = ['a', 'b']\nprefer = ['a']");
    s.drv("realise m").ok().says("`m` lacks all that `b` has in the directory `lib64`");
}

#[test]
fn equal_files_in_one_prefix_are_distinct_inodes() {
    let s = Space::new();
    s.write("a/a.h", "#pragma once\n");
    s.write("b/b.h", "#pragma once\n");
    s.recipe(
        "[source.a]\npath = '../a'\n[source.b]\npath = '../b'\n[build.c]\ntemplate = 'sh'\ndeps = ['a', 'b']\n\
         script = 'cmp=$(stat -c %i $prefix/a.h $prefix/b.h | sort -u | wc -l); echo $cmp > $out/inodes'",
    );
    let paths = s.drv("realise c a b").ok().stdout;
    assert_eq!(s.read("result/inodes"), "2\n");
    let inode = |path| s.path(path).metadata().unwrap().ino();
    assert_eq!(inode("result-2/a.h"), inode("result-3/b.h"), "{paths}");
}

#[test]
fn the_wrong_sort_of_input_is_named() {
    let s = Space::new();
    s.write("file", "text");
    s.write("empty/readme", "");
    s.recipe(
        "[source.file]\npath = '../file'\n[source.empty]\npath = '../empty'\n\
         [build.a]\ntoolchain = 'empty'\nscript = ':'\n\
         [build.b]\ntemplate = 'sh'\ndeps = ['file']\nscript = ':'\n\
         [source.c]\nfrom = 'empty'\npatches = ['empty']",
    );
    s.drv("realise a").fails().says("the toolchain `empty` has no `/bin/sh`");
    s.drv("realise b").fails().says("`file` is a single file");
    s.drv("realise c").fails().says("`empty` is a directory");
}
