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
fn small_equal_files_are_one_inode_between_objects_but_never_within_one_or_with_the_users() {
    let s = Space::new();
    sources(&s, &["a"]);
    let own = ["x", "y"].map(|name| s.write(format!("sources/a/{name}"), "same"));
    let first = realise(&s);
    s.write("sources/a/z", "more");
    let second = realise(&s);
    let inodes = |paths: &[PathBuf]| BTreeSet::from_iter(paths.iter().map(|path| path.metadata().unwrap().ino()));
    let first = inodes(&[first.join("x"), first.join("y")]);
    let second = inodes(&[second.join("x"), second.join("y")]);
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

const GIT: &str = "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 LC_ALL=C";

fn files_in(dir: impl AsRef<Path>) -> String {
    sh(dir, "find . ! -type d -printf '%P\\n' | LC_ALL=C sort")
}

#[test]
fn random_checkouts_give_the_files_that_git_lists() {
    let names = ["a", "b.c", "b.h", "build", "{c,h}", "x y", "#n", "!n", ":(top)", "[a]", "*", "é", "A"];
    let patterns = "a /a a/ *.c !b.c *.{c,h} {c,h} build/ !build/ build/* **/b.h a/**/b.c \\#n \\!n #n x\\ y [a] \\[a] \
                    [!a] [[:upper:]] * !*/ !a ? \\* /*/a a** é :(top) b.[";
    let patterns: Vec<_> =
        patterns.replace("\\ ", "\0").split(' ').map(|pattern| pattern.replace('\0', "\\ ")).collect();
    let pick = |rng: &mut Rng, choices: &[&str]| choices[rng.below(choices.len())].to_string();
    let rules = |rng: &mut Rng| {
        let line = |_| patterns[rng.below(patterns.len())].clone() + &pick(rng, &["\n", "\n", "\r\n", " \n"]);
        (0..3).map(line).collect::<String>()
    };
    for seed in 0..12 {
        let mut rng = Rng::new(seed);
        let s = Space::new();
        s.write("derivations/test.toml", "[source.a]\npath = '../top'\n[source.part]\npath = '../top/part'");
        s.write("top/part/kept", "x");
        sh(s.path("top"), &format!("{GIT}; git init -q --template=; git add part/kept"));
        // The second round changes the checkout under the answers that the first has cached.
        for _ in 0..2 {
            for _ in 0..25 {
                let mut path = s.path(pick(&mut rng, &["top", "top/part"]));
                for _ in 0..=rng.below(3) {
                    path.push(pick(&mut rng, &names));
                }
                // A name that is a file already cannot also be a directory.
                if std::fs::create_dir_all(path.parent().unwrap()).is_ok() && std::fs::write(&path, "x").is_ok() {
                    match rng.below(8) {
                        0 => _ = s.write(path.with_file_name(".gitignore"), rules(&mut rng)),
                        1 => _ = sh(s.path("top"), &format!("{GIT}; git add -f ':(literal){}'", path.display())),
                        _ => {}
                    }
                }
            }
            s.write(pick(&mut rng, &["top/.gitignore", "top/.git/info/exclude"]), rules(&mut rng));
            let paths = s.drv("realise a part --no-link --json").ok().json()["paths"].take();
            for (name, dir) in [("a", "top"), ("part", "top/part")] {
                let listed =
                    sh(s.path(dir), &format!("{GIT}; git ls-files -zco --exclude-standard | tr '\\0' '\\n' | sort"));
                assert_eq!(files_in(paths[name].as_str().unwrap()), listed, "seed {seed}, {dir}");
            }
        }
    }
}

#[test]
fn a_nested_repository_has_its_own_rules() {
    let s = Space::new();
    sources(&s, &["a"]);
    let script = "git init -q; echo '*.bin' > .gitignore; mkdir inner; cd inner; git init -q; echo '*.o' > .gitignore
        touch ../dropped.bin tracked.bin new.bin tracked.o dropped.o; git add -f tracked.*";
    s.write("sources/a/x", "x");
    sh(s.path("sources/a"), &format!("{GIT}; {script}"));
    let files = ".gitignore\ninner/.gitignore\ninner/new.bin\ninner/tracked.bin\ninner/tracked.o\nx\n";
    assert_eq!(files_in(realise(&s)), files);
}

#[test]
fn a_directory_that_no_checkout_covers_keeps_all_of_its_files() {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/.gitignore", "configure\n");
    s.write("sources/a/configure", "generated");
    assert_eq!(files_in(realise(&s)), ".gitignore\nconfigure\n");
    sh(s.dir(), &format!("{GIT}; git init -q; echo /sources > .gitignore"));
    assert_eq!(files_in(realise(&s)), ".gitignore\nconfigure\n");
    s.write(".gitignore", "");
    assert_eq!(files_in(realise(&s)), ".gitignore\n");
}

#[test]
fn a_checkouts_own_programs_are_not_run_and_an_unchanged_one_needs_no_git() {
    let s = Space::new();
    sources(&s, &["a"]);
    let program = s.write("bin/git", format!("#!/bin/sh\n: > {}\n", s.path("ran").display()));
    let script = format!(
        "chmod +x {0}; git init -q; echo '*.o' > .gitignore; echo '* filter=f' > .gitattributes; git add .; touch x.o
         mkdir -p .git/hooks; cp {0} .git/hooks/post-index-change
         for key in core.fsmonitor core.pager filter.f.clean filter.f.process; do git config $key {0}; done",
        program.display()
    );
    s.write("sources/a/x", "x");
    sh(s.path("sources/a"), &format!("{GIT}; {script}; touch x"));
    assert_eq!(files_in(realise(&s)), ".gitattributes\n.gitignore\nx\n");

    sh(s.dir(), "rm sources/a/x.o");
    let clean = realise(&s);
    assert_eq!(s.drv("realise a --no-link").env("PATH", s.path("bin")).ok().path(), clean);
    assert!(!s.path("ran").exists());
}

#[test]
fn an_edit_through_a_shared_mapping_is_seen() {
    use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
    let s = Space::new();
    sources(&s, &["a"]);
    let file = std::fs::File::options().read(true).write(true).open(s.write("sources/a/x", "1")).unwrap();
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
    let mapped =
        unsafe { mmap(None, std::num::NonZero::<usize>::MIN, access, MapFlags::MAP_SHARED, &file, 0) }.unwrap();
    // SAFETY: the mapping is one byte long, and no reference points into it.
    let store = |byte| unsafe { mapped.cast::<u8>().write_volatile(byte) };
    store(b'2');
    // Once this newer file is in the stat cache, `x` is old enough for it too.
    s.write("sources/a/newer", "x");
    wait_until(|| realise(&s).exists() && !entries(&s, "scans").is_empty());
    store(b'3');
    assert_eq!(s.read(realise(&s).join("x")), "3");
    // SAFETY: `store` is not called again.
    unsafe { munmap(mapped, 1) }.unwrap();
}
