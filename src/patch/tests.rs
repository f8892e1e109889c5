//! Patches against the real `git apply`, and under mutation.

use std::fs;
use std::path::Path;

use bstr::ByteSlice;

use super::{Error, Patch};
use crate::fuzz::{self, Rng, run, tree};
use crate::tree::{Dir, Memory, Node, Sink, Source, Target, TreePath};

const PATHS: [&[u8]; 9] =
    [b"a", b"b.c", b"d", b"d/e", b"d/f/g", b"two words/x y", b"caf\xc3\xa9", b"tab\t\"quote\"", b"d/\xff"];

/// Uses few different lines, so that a hunk fits in several places.
fn random_lines(rng: &mut Rng, most: usize) -> Vec<Vec<u8>> {
    let choices = ["x\n", "x\n", "x\n", "x\n", "y\n", "\n", "z\r\n", "-- a/b\n", "++ b/b\n", "@@ -1 +1 @@\n"];
    (0..rng.below(most + 1)).map(|_| rng.pick(&choices).into()).collect()
}

fn edited(rng: &mut Rng, contents: &[u8]) -> Vec<u8> {
    if contents.contains(&0) {
        return rng.mutate(contents);
    }
    let mut lines: Vec<Vec<u8>> = contents.lines_with_terminator().map(Vec::from).collect();
    for _ in 0..=rng.below(3) {
        let at = rng.below(lines.len() + 1);
        lines.splice(at..lines.len().min(at + rng.below(2)), random_lines(rng, 2));
    }
    let mut contents = lines.concat();
    contents.pop_if(|_| rng.one_in(6));
    contents
}

/// Makes `count` changes of any kind. One that does not fit the tree is left out.
fn changed(rng: &mut Rng, tree: &Dir, memory: &Memory, count: usize) -> Dir {
    let mut tree = tree.clone();
    for _ in 0..count {
        let mut path = TreePath::parse(rng.pick(&PATHS)).unwrap();
        let store =
            |executable, bytes: Vec<u8>| memory.write(&TreePath::default(), executable, &mut &bytes[..]).unwrap();
        let files = Node::from(tree.clone()).files();
        let node = match rng.below(16) {
            0 => Node::Symlink(Target::new(rng.pick(&["a", "d", "../x"])).unwrap()),
            1 => store(false, [vec![0], rng.bytes(400)].concat()).into(),
            kind @ 4.. if !files.is_empty() => {
                let (old, file) = rng.pick(&files);
                if kind < 7 {
                    tree.remove(&old);
                }
                match kind {
                    4 => continue,
                    5..8 => {}
                    _ => path = old,
                }
                let contents = memory.read(&file).unwrap();
                let contents = if rng.one_in(5) { contents } else { edited(rng, &contents) };
                store(file.executable != rng.one_in(6), contents).into()
            }
            _ => store(rng.one_in(4), random_lines(rng, 60).concat()).into(),
        };
        _ = tree.insert(&path, node);
    }
    tree
}

/// Returns the patch from each of `trees` to the next, joined, as git or GNU diff writes it.
fn patch_between(rng: &mut Rng, dir: &Path, trees: &[Dir], memory: &Memory) -> Vec<u8> {
    let context = rng.pick(&["-U0", "-U1", "-U2", "-U3", "-U3"]);
    let plain = rng.one_in(4);
    let patches = trees.windows(2).enumerate().map(|(number, pair)| {
        let dir = dir.join(number.to_string());
        fuzz::to_disk(&pair[0], memory, &dir.join("a"));
        fuzz::to_disk(&pair[1], memory, &dir.join("b"));
        if plain {
            return fuzz::attempt(&dir, "diff", &["-rN", "--no-dereference", context, "a", "b"]).stdout;
        }
        run(&dir, "git", &["init", "-q", "--bare", "--template=", "git"]);
        let [old, new] = ["--work-tree=a", "--work-tree=b"].map(|side| {
            // Git would trust the index for a file of the same size and time.
            _ = fs::remove_file(dir.join("git/index"));
            run(&dir, "git", &["--git-dir=git", side, "add", "-A"]);
            let id = run(&dir, "git", &["--git-dir=git", "write-tree"]);
            id.trim().to_str_lossy().into_owned()
        });
        let moves = rng.pick(&["--no-renames", "-M", "-B", "--find-copies-harder"]);
        let diff = run(&dir, "git", &["--git-dir=git", "diff", "--binary", "-M", moves, context, &old, &new]);
        if rng.one_in(2) { diff } else { [b"Subject: x\n\n---\n a | 1 +\n\n", &diff[..], b"-- \n2.47\n\n"].concat() }
    });
    patches.collect::<Vec<_>>().concat()
}

fn ours(base: &Dir, patch: &[u8], memory: &Memory) -> Result<Dir, Error> {
    let patch = Patch { name: "x.patch", bytes: patch, strip: Patch::DEFAULT_STRIP };
    Ok(patch.apply(base, memory, memory)?.tree)
}

/// Checks that git gives the same tree, or also gives none. Returns whether the patch applied.
#[track_caller]
fn agrees_with_git(base: &Dir, patch: &[u8], memory: &Memory) -> bool {
    let dir = tempfile::tempdir().unwrap();
    let work = dir.path().join("work");
    fuzz::to_disk(base, memory, &work);
    fs::write(dir.path().join("patch"), patch).unwrap();
    let git = fuzz::attempt(&work, "git", &["apply", "../patch"]);
    let theirs = git.status.success().then(|| fuzz::from_disk(&work, memory)).filter(|result| result != base);
    let ours = ours(base, patch, memory);
    if ours.as_ref().is_err_and(|error| error.to_string().ends_with(": it is a directory")) {
        // The one known difference: git may drop those hunks and report success.
        return false;
    }
    assert!(
        ours.as_ref().ok() == theirs.as_ref(),
        "{}\nours: {ours:?}\ngit's: {theirs:?}\n{}",
        patch.as_bstr(),
        git.stderr.as_bstr()
    );
    theirs.is_some()
}

/// Returns a tree, and a patch of that many commits that was made from it.
fn random_patch(rng: &mut Rng, commits: usize, memory: &Memory) -> (Dir, Vec<u8>) {
    let mut trees = vec![changed(rng, &Dir::default(), memory, 8)];
    for _ in 0..commits {
        let count = 1 + rng.below(4);
        trees.push(changed(rng, &trees[trees.len() - 1], memory, count));
    }
    let patch = patch_between(rng, tempfile::tempdir().unwrap().path(), &trees, memory);
    (trees.swap_remove(0), patch)
}

#[test]
fn random_commits_apply_as_with_git() {
    let (applied, counts) = std::sync::mpsc::channel();
    fuzz::rounds(80, move |rng| {
        let memory = Memory::default();
        let (base, patch) = random_patch(rng, 1, &memory);
        // `git apply` misplaces hunks with no context. The tests of whole series compare those with GNU patch.
        let Ok(parsed) = super::parse::parse(&patch, Patch::DEFAULT_STRIP) else { panic!("{}", patch.as_bstr()) };
        let edits = parsed.mails.iter().flatten().filter(|diff| diff.old.name.is_some() && diff.new.name.is_some());
        if edits.flat_map(|diff| &diff.hunks).any(|hunk| !hunk.has_context()) {
            return;
        }
        for drift in [0, 1, 2, 4] {
            applied.send(agrees_with_git(&changed(rng, &base, &memory, drift), &patch, &memory)).unwrap();
        }
    });
    let (applied, refused): (Vec<_>, Vec<_>) = counts.iter().partition(|&applied| applied);
    assert!(applied.len() > refused.len() / 2 && refused.len() > applied.len() / 8, "the test is one-sided");
}

#[test]
fn headers_as_people_write_them_are_read_as_git_reads_them() {
    let memory = Memory::default();
    let base = tree(&[("f", "1\n\n3\n"), ("d/two words", "1\n\n3\n"), ("sub/x", ""), ("link", "-> d")], &memory);
    let edit = "@@ -1,3 +1,3 @@ heading\n-1\n+2\n\n 3\n";
    let add = "@@ -0,0 +1 @@\n+new\n";
    let commit = format!("@@ -0,0 +1 @@\n+Subproject commit {}\n", "1".repeat(40));
    for (header, hunk, applies) in [
        ("--- f.orig\n+++ f\n", edit, true),
        ("Index: f\n====\n--- x.orig/f\t(revision 1)\n+++ x/f.new\t(working copy)\n", edit, true),
        ("--- a/d/two words  2024-01-02 03:04:05.6 +0100\n+++ b/d/two words 2024-01-02 03:04:05\n", edit, true),
        ("--- a/d//two words\n+++ b/d//two words\n", edit, true),
        ("--- a/n\n+++ b/n\n", add, true),
        ("--- a/n\t1969-12-31 16:00:00.000000000 -0800\n+++ b/n\t2024-01-01 00:00:00 +0000\n", add, true),
        ("--- a/f\n+++ b/f\t1970-01-01 01:00:00 +01:00\n", "@@ -1,3 +0,0 @@\n-1\n-\n-3\n", true),
        ("diff --git a/m b/m\nnew file mode 160000\n--- /dev/null\n+++ b/m\n", &commit, true),
        ("diff --git a/f b/f\nold mode 100644\nnew mode 100755\n", "", true),
        ("diff --git a/f b/f\nold mode 100644\nnew mode 120000\n", "", false),
        ("diff --git a/f b/f\ndeleted file mode 100644\n", "", false),
        ("diff --git a/f b/f\nindex 1234567..89abcde 100644\n", "Binary files a/f and b/f differ\n", false),
        ("--- /dev/null\n+++ b/f\n", add, false),
        ("--- /dev/null\n+++ b/../n\n", add, false),
        ("--- /dev/null\n+++ b/.git/config\n", add, false),
        ("--- /dev/null\n+++ b/link/n\n", add, false),
        ("--- a/sub\n+++ b/sub\n", edit, false),
        ("--- a/f\n+++ b/f\n", "@@ -1,4 +1,4 @@\n-1\n+2\n\n 3\n", false),
        ("", edit, false),
    ] {
        assert_eq!(agrees_with_git(&base, format!("{header}{hunk}").as_bytes(), &memory), applies, "{header}");
    }
}

#[test]
fn a_patch_saved_on_windows_gives_the_clean_result() {
    let memory = Memory::default();
    let clean = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-1\n+2\n";
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for (old, new) in [("1\n", "2\n"), ("1\r\n", "2\r\n")] {
        let result = ours(&tree(&[("f", old)], &memory), saved.as_bytes(), &memory);
        assert_eq!(result.unwrap(), tree(&[("f", new)], &memory));
    }
    let error = ours(&tree(&[("f", "1\r\n")], &memory), clean.as_bytes(), &memory).unwrap_err();
    assert!(error.to_string().contains("lines end differently"), "{error}");
    assert!(ours(&Dir::default(), b"\xff\xfed\0", &memory).unwrap_err().to_string().contains("UTF-16"));
}

#[test]
fn fuzz_patches() {
    let memory = Memory::default();
    let mut samples = Vec::new();
    fuzz::rounds(5000, move |rng| {
        if samples.len() < 30 {
            samples.push(random_patch(rng, 1 + samples.len() % 2, &memory));
        }
        let (base, patch) = &samples[rng.below(samples.len())];
        _ = ours(base, &rng.mutate(patch), &memory).map_err(|error| error.to_string());
    });
}
