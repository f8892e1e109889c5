//! Patches as git writes them and as people save them.

use super::*;

const GIT: &str = "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
    git() { command git -c user.name=A -c user.email=a@example.org \"$@\"; }";

const EDIT: &str = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n 1\n-2\n+two\n 3\n";

/// Makes a space whose source `a` has the one file `f`, and the one patch.
fn patching(text: &str, patch: impl AsRef<[u8]>) -> Space {
    let s = Space::new();
    s.write("a.tar", tar_of(&[file("f", text)]));
    s.write("derivations/mes correctifs é/fix 1.patch", patch);
    declare(&s, "a.tar", "patches = ['./mes correctifs é/fix 1.patch']");
    s
}

#[test]
fn mails_and_bare_diffs_give_what_git_apply_gives_even_with_the_store_in_a_checkout() {
    let s = Space::new();
    let script = r"git init -q .; git init -q repo; cd repo
        seq 100 > moved; seq 50 > offset; echo x > gone; echo y > mode; printf 'a\r\nb\r\n' > dos; printf end > bare
        printf '\0%s' $(seq 300) > binary; git add -A; git commit -qm base
        mkdir ../old ../derivations; git archive HEAD | tar -x -C ../old
        mkdir sub; git mv moved 'sub/new name'; git rm -q gone; chmod +x mode; printf '\0more' >> binary
        printf 'a\r\nc\r\n' > dos; echo new > new; ln -s new link; git add -A; git commit -qm first
        git format-patch -1 --stdout > ../derivations/1.patch
        printf END > bare; sed -i s/^25/changed/ offset; git diff > ../derivations/2.patch
        cd ..; (echo above; seq 50) > old/offset; tar -cf a.tar -C old .
        cd old; git init -q; git apply ../derivations/1.patch ../derivations/2.patch; rm -rf .git";
    sh(s.dir(), &format!("{GIT}\n{script}"));
    declare(&s, "a.tar", "patches = ['./1.patch', './2.patch']");
    assert_eq!(described(s.drv("realise a").ok().path()), described(s.path("old")));
    assert_eq!(s.read("result/bare"), "END");
}

#[test]
fn a_patch_as_people_save_it_gives_the_clean_result() {
    let windows = format!("\u{feff}{}", EDIT.replace('\n', "\r\n"));
    let mailed = format!("Hello,\n\nplease try this:\n\n{EDIT}\n\nRegards\n");
    let quilt =
        EDIT.replace("diff --git a/f b/f", "Index: x/f\n=====").replace("a/f", "x.orig/f").replace("b/f", "x/f");
    let unended = EDIT.trim_end();
    let spaced = EDIT.replace("/f\n", "/f  \n");
    let mixed = format!("Description: added with another editor\n\n{}", EDIT.replace('\n', "\r\n"));
    for patch in [EDIT, &windows, windows.trim_end(), &mailed, &quilt, unended, &spaced, &mixed] {
        let s = patching("1\n2\n3\n", patch);
        s.drv("realise a").ok();
        assert_eq!(s.read("result/f"), "1\ntwo\n3\n", "{patch}");
    }
}

#[test]
fn a_patch_that_was_mangled_past_mending_is_told_by_its_cause() {
    let utf16: Vec<_> = format!("\u{feff}{EDIT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (patch, cause) in [
        (utf16, "is saved as UTF-16"),
        (EDIT.replace("diff", "\x1b[1mdiff").replace("\n", "\x1b[m\n\x1b[1m").into(), "has a terminal's colour codes"),
        (format!("<!DOCTYPE html><pre>{}</pre>", EDIT.replace('\n', "<br>")).into(), "is a web page"),
        (
            "*** a/f\n--- b/f\n***************\n*** 2 ****\n! 2\n--- 2 ----\n! two\n".into(),
            "a context diff (`diff -c`) at line 3",
        ),
        ("Please apply.\n".into(), "holds no unified diff"),
        ("--- a/f\n+++ b/f\n@@ -3 +3 @@\n-3\n+thr".into(), "line 5: it has no newline"),
        (EDIT.replace("\n 3", "\n3").into(), "is malformed at line 8"),
    ] {
        patching("1\n2\n3\n", patch).drv("realise a").fails().says("fix 1.patch` ").says(cause).says("hint: ");
    }
    let tabs = EDIT.replace(" 1\n", "     1\n");
    patching("\t1\n2\n3\n", tabs).drv("realise a").fails().says("differ from the file's only in spaces and tabs");
}

#[test]
fn a_failing_an_applied_and_an_idle_patch_are_three_errors() {
    let place = "`f`, hunk 1 (`@@ -1,3 +1,3 @@`)";
    for (text, patch, error) in [
        ("1\nother\n3\n", EDIT, format!("does not apply to {place}: the nearest match differs at line 2")),
        ("1\ntwo\n3\n", EDIT, format!("is already applied: the source has all of its changes, starting with {place}")),
        ("1\n2\n3\n", &EDIT.replace("two", "2"), format!("changes nothing: it puts back what it takes from {place}")),
    ] {
        patching(text, patch).drv("realise a").fails().says(format!("fix 1.patch` {error}")).says("hint: ");
    }
}

#[test]
fn a_change_that_cannot_be_applied_is_refused_by_name() {
    let submodule = "diff --git a/d b/d\nindex 1111111..2222222 160000\n--- a/d\n+++ b/d\n@@ -1 +1 @@\n\
                     -Subproject commit 1111111\n+Subproject commit 2222222\n";
    let copy = "diff --git a/f b/g\nsimilarity index 100%\ncopy from f\ncopy to g\n";
    let second_edit = EDIT.replace("-2\n+two", "-two\n+II");
    let quoted = format!("Content-Transfer-Encoding: quoted-printable\n\n{}", EDIT.replace("two", "x =3D 2"));
    for (patch, cause) in [
        (format!("{EDIT}+4\n"), "line 9: this line is past the counts"),
        (format!("{EDIT} 4\n-5\n"), "line 10: this line is past the counts"),
        (format!("{EDIT}@@\n-4\n+four\n"), "line 9: this hunk follows no file header"),
        (format!("{EDIT}--- a/d/x\n+++ b/d/x\n@@ ... @@\n-x\n+y\n"), "line 9: the lines after this file header"),
        (format!("{EDIT}diff a/d/x b/d/x\n1c1\n< x\n---\n> y\n"), "a diff in the default format at line 10"),
        (format!("{EDIT}diff -e a/d/x b/d/x\n1c\ny\n.\n"), "an `ed` script at line 9"),
        (format!("{EDIT}diff --cc d/x\n"), "the combined diff of a merge"),
        (format!("{EDIT}diff --git a/d/x\n b/y\nrename from d/x\nrename to y\n"), "cut off from its `diff --git`"),
        (format!("{EDIT}{submodule}"), "changes `d`, which is a submodule"),
        (format!("{EDIT}{second_edit}{copy}"), "unclear which version of `f`"),
        (format!("{EDIT}Subject: two\n\n{}", EDIT.replace("/f", "/gone")), "`gone` in mail 2"),
        (format!("{EDIT}Subject: two\nContent-Transfer-Encoding: base64\n\nZGlmZiAt\n"), "encoded as base 64"),
        (quoted, "encoded as quoted-printable"),
        ("--- a/f\n+++ b/f\n@@ -0,0 +1 @@\n+new\n".into(), "it starts from an empty or missing file"),
        ("--- a/f\n+++ b/f\n@@ -9,0 +10 @@\n+new\n".into(), "past the end of the file"),
    ] {
        let s = patching("", &patch);
        s.write("a.tar", tar_of(&[file("f", "1\n2\n3\n"), file("d/x", "x\n")]));
        declare(&s, "a.tar", "patches = ['./mes correctifs é/fix 1.patch']");
        s.drv("realise a").fails().says("fix 1.patch` ").says(cause).says("hint: ");
    }
}

#[test]
fn a_change_that_a_patch_only_mentions_is_named_in_a_warning() {
    let notes = "Only in b: new.c\nBinary files a/logo and b/logo differ\n\n  --- a/g\n  +++ b/g\n  @@ -1 +1 @@\n";
    let s = patching("1\n2\n3\n", format!("{EDIT}{notes}"));
    let output = s.drv("realise a").ok();
    output.says("warning").says("`Only in b: new.c`").says("b/logo differ").says("an indented diff at line 13");
    assert_eq!(s.read("result/f"), "1\ntwo\n3\n");
    assert!(!patching("1\n2\n3\n", format!("{EDIT}-- \n2.47\n")).drv("realise a").ok().stderr.contains("warning"));
}

#[test]
fn a_generated_file_whose_source_is_patched_is_named_in_a_warning() {
    let s = Space::new();
    let files = ["f", "f.out", "p.y", "p.c", "other.y", "other.c"].map(|name| file(name, "1\n2\n3\n"));
    s.write("a.tar", tar_of(&[files.concat(), file("Makefile", "f.out: \\\n  f\n\tcp f f.out\n")]));
    s.write("derivations/x.patch", format!("{EDIT}{}", EDIT.replace("/f", "/p.y")));
    declare(&s, "a.tar", "patches = ['./x.patch']");
    let output = s.drv("realise a").ok();
    output.says("`f.out` (from `f`)").says("`p.c` (from `p.y`)");
    assert!(!output.stderr.contains("other"));
}

#[test]
fn a_series_gives_each_patch_its_own_strip() {
    let s = Space::new();
    s.write("a.tar", tar_of(&[file("d/f", "1\n2\n3\n")]));
    s.write("derivations/p/series", "zero.patch -p0\ntwo.patch -p2\n");
    s.write("derivations/p/zero.patch", "--- ./d/f\n+++ ./d/f\n@@ -1,0 +2 @@\n+1.5\n");
    s.write("derivations/p/two.patch", "--- x/y/d/f\n+++ x/y/d/f\n@@ -3 +3 @@\n-2\n+two\n");
    declare(&s, "a.tar", "patches = ['./p/series']");
    s.drv("realise a").ok();
    assert_eq!(s.read("result/d/f"), "1\n1.5\ntwo\n3\n");
}
