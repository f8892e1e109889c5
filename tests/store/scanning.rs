//! Reading a user's checkout.

use std::os::unix::fs::MetadataExt;

use super::*;

fn realise(s: &Space) -> PathBuf {
    s.drv("realise a --no-link").ok().path()
}

#[test]
fn ignored_files_change_nothing_not_even_through_their_directories() {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/.gitignore", "*.pyc\nbuild/\n");
    s.write("sources/a/build/tracked", "x");
    sh(s.path("sources/a"), "mkdir empty; git init -q; git add -f build/tracked");
    let clean = realise(&s);
    assert_eq!(sh(&clean, "find . | LC_ALL=C sort"), ".\n./.gitignore\n./build\n./build/tracked\n./empty\n");

    for path in ["__pycache__/x.pyc", "build/out.o"] {
        s.write(format!("sources/a/{path}"), "x");
    }
    s.write("sources/a/.venv/.gitignore", "*");
    s.drv("realise a -o sources/a/result").ok();
    assert_eq!(realise(&s), clean);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen_through_the_stat_cache() {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/x", "old");
    wait_until(|| realise(&s).exists() && !entries(&s, "scans").is_empty());
    sh(s.path("sources"), "touch -r a/x time; printf new > a/x; touch -r time a/x");
    assert_eq!(s.read(realise(&s).join("x")), "new");
}

#[test]
fn equal_files_are_one_inode_between_objects_but_never_within_one_or_with_the_users() {
    let s = Space::new();
    sources(&s, &["a"]);
    let own = ["x", "y"].map(|name| s.write(format!("sources/a/{name}"), "same"));
    let first = realise(&s);
    s.write("sources/a/z", "more");
    let second = realise(&s);
    let inodes = |paths: &[PathBuf]| BTreeSet::from_iter(paths.iter().map(|path| path.metadata().unwrap().ino()));
    let [first, second] = [first, second].map(|object| inodes(&[object.join("x"), object.join("y")]));
    assert_eq!((first.len(), second.len(), first.intersection(&second).count()), (2, 2, 1));
    assert!(inodes(&own).is_disjoint(&first));
}

#[test]
fn a_tree_as_deep_as_the_limit_is_stored_and_a_deeper_one_refused() {
    let s = Space::new();
    sources(&s, &["a"]);
    let deep = |depth| "d/".repeat(depth);
    for depth in 0..256 {
        s.write(format!("sources/a/{}{}", deep(depth), if depth < 255 { "e/x" } else { "x" }), "x");
    }
    assert!(realise(&s).join(deep(255)).join("x").exists());
    s.write(format!("sources/a/{}x", deep(256)), "x");
    s.drv("realise a").fails().says("the depth of a path");
    assert_sound_and_collectable(&s);
}

#[test]
fn an_edit_to_a_large_checkout_links_the_rest_from_its_last_copy_unless_that_was_edited() {
    let s = Space::new();
    sources(&s, &["a"]);
    for nth in 0..1000 {
        s.write(format!("sources/a/{nth}"), format!("{}", nth % 500));
    }
    let first = realise(&s);
    s.write("sources/a/0", "edited");
    let second = realise(&s);
    let inode = |object: &Path, name| object.join(name).metadata().unwrap().ino();
    assert_eq!(["1", "501"].map(|name| inode(&first, name)), ["1", "501"].map(|name| inode(&second, name)));

    sh(&second, "chmod u+w 1; echo oops > 1");
    s.write("sources/a/0", "edited again");
    sh(realise(&s), &format!("diff -r . {}", s.path("sources/a").display()));
}
