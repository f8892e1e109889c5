//! The patches that git and GNU diff write for some histories, and the trees that `git am` and GNU patch make of them.
//!
//! History N lives in the directory `sN`, so that one repository and a few processes serve a whole batch.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};

use super::history::{self, History, Tree};

/// The patch for one history, and the reference tool's result.
pub struct Series {
    /// There is one piece for each commit.
    pub pieces: Vec<Vec<u8>>,
    /// The tree is `None` if the tool refused the patch.
    pub expected: Option<Tree>,
}

fn command(dir: &Path, words: &str) -> Command {
    let words = shlex::split(words).unwrap();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir(dir).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_COMMITTER_NAME", "A").env("GIT_COMMITTER_EMAIL", "a@example.org");
    command
}

fn attempt(dir: &Path, words: &str) -> Output {
    command(dir, words).output().expect(words)
}

#[track_caller]
fn run(dir: &Path, words: &str) {
    let output = attempt(dir, words);
    assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Adds a commit to a `git fast-import` stream. It replaces the directory of each numbered tree.
fn add_commit<'a>(stream: &mut Vec<u8>, branch: &str, trees: impl IntoIterator<Item = (usize, &'a Tree)>) {
    write!(stream, "commit refs/heads/{branch}\ncommitter A <a@example.org> 1 +0000\ndata 5\nStep\n").unwrap();
    for (number, tree) in trees {
        writeln!(stream, "D s{number}").unwrap();
        for (path, (mode, contents)) in tree {
            let escaped: String = path.iter().map(|byte| format!("\\{byte:03o}")).collect();
            writeln!(stream, "M {mode:o} inline \"s{number}/{escaped}\"\ndata {}", contents.len()).unwrap();
            stream.extend(contents.iter().chain(b"\n"));
        }
    }
}

/// Returns the mails of each history, as `git format-patch` writes them with `options`.
pub fn mails(histories: &[History], options: &str, dir: &Path) -> Vec<Vec<Vec<u8>>> {
    let mut stream = Vec::new();
    add_commit(&mut stream, "base", histories.iter().map(|history| &history.base).enumerate());
    add_commit(&mut stream, "history", histories.iter().map(|history| &history.trees[0]).enumerate());
    for (number, history) in histories.iter().enumerate() {
        for tree in &history.trees[1..] {
            add_commit(&mut stream, "history", [(number, tree)]);
        }
    }
    fs::write(dir.join("stream"), stream).unwrap();
    run(dir, "git init -q --template=");
    let stream = fs::File::open(dir.join("stream")).unwrap();
    assert!(command(dir, "git fast-import --quiet").stdin(stream).status().unwrap().success());
    let count: usize = histories.iter().map(|history| history.trees.len() - 1).sum();
    run(dir, &format!("git format-patch -q --numbered-files -o mails {options} -{count} history"));
    let mut mails = (1..=count).map(|number| fs::read(dir.join(format!("mails/{number}"))).unwrap());
    histories.iter().map(|history| mails.by_ref().take(history.trees.len() - 1).collect()).collect()
}

/// Applies all the mails in the repository that [`mails`] made. `git am` stops at a mail that fails, and is resumed.
pub fn git_am(mails: Vec<Vec<Vec<u8>>>, dir: &Path) -> Vec<Series> {
    let owners: Vec<_> = mails.iter().enumerate().flat_map(|(number, mails)| vec![number; mails.len()]).collect();
    fs::write(dir.join("mailbox"), mails.concat().concat()).unwrap();
    run(dir, "git checkout -q base");
    let am = "git -c core.fsync=none -c core.looseCompression=0 -c maintenance.auto=false am -q";
    let mut refused = Vec::new();
    let mut output = attempt(dir, &format!("{am} --keep-cr --whitespace=nowarn mailbox"));
    while !output.status.success() {
        let failed: usize = fs::read_to_string(dir.join(".git/rebase-apply/next")).unwrap().trim().parse().unwrap();
        assert!(refused.len() < owners.len(), "{}", String::from_utf8_lossy(&output.stderr));
        refused.push(owners[failed - 1]);
        output = attempt(dir, &format!("{am} --skip"));
    }
    let series = mails.into_iter().enumerate().map(|(number, pieces)| {
        let expected = (!refused.contains(&number)).then(|| history::read(&dir.join(format!("s{number}"))));
        Series { pieces, expected }
    });
    series.collect()
}

/// Returns the diffs of each history, as GNU diff writes them with `options`.
pub fn plain_diffs(histories: &[History], options: &str, dir: &Path) -> Vec<Vec<Vec<u8>>> {
    let diffs = histories.iter().enumerate().map(|(number, history)| {
        for (step, tree) in history.trees.iter().enumerate() {
            history::write(tree, &dir.join(format!("v{step}/s{number}")));
        }
        let diff = |step| attempt(dir, &format!("diff -rN {options} v{}/s{number} v{step}/s{number}", step - 1));
        (1..history.trees.len()).map(|step: usize| diff(step).stdout).collect()
    });
    diffs.collect()
}

/// Runs `tool` on each piece of history `number` in turn, in a copy of its base.
pub fn apply_each(tool: &str, number: usize, history: &History, pieces: &[Vec<u8>], dir: &Path) -> Option<Tree> {
    let work = tempfile::tempdir_in(dir).unwrap();
    let tree = work.path().join(format!("s{number}"));
    history::write(&history.base, &tree);
    // A piece with no diff has only GNU diff's notes, which both tools take for an error.
    for piece in pieces.iter().filter(|piece| bstr::ByteSlice::contains_str(&piece[..], "\n@@ -")) {
        fs::write(work.path().join("piece"), piece).unwrap();
        let mut command = command(work.path(), &format!("{tool} piece"));
        if !command.env("GIT_CEILING_DIRECTORIES", dir).output().expect(tool).status.success() {
            return None;
        }
    }
    Some(history::read(&tree))
}
