//! A repeated request is answered from a memo, and only for as long as a whole run would give the same answer.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

const RECIPE: &str = r#"
    import.more.file = "../more"
    params.word = "set"
    [build.bottom]
    template = "sh"
    inputs = { local = "../local", imported = "more/files" }
    params = ["word"]
    script = 'echo $word $(cat $local/text $imported/text) > $out/text'
    [build.top]
    template = "sh"
    inputs = { below = "bottom" }
    script = 'cp $below/text $out; touch $out/top'"#;

fn space() -> Space {
    let s = Space::new();
    for dir in ["one", "two", "three"] {
        s.write(format!("{dir}/text"), dir);
    }
    sh(s.dir(), "ln -s one local");
    s.write("more/a.toml", "source.files.path = '../two'");
    s.recipe(RECIPE);
    s
}

/// A whole run replaces its memo, so these show whether one took place.
fn memos(s: &Space) -> Vec<(u64, i64)> {
    let files = fs_err::read_dir(s.store().join("scans")).unwrap().map(|entry| entry.unwrap().path());
    let memos = files.filter(|path| path.extension().is_some_and(|ending| ending == "memo"));
    let mut stamps: Vec<_> = memos.map(|path| path.metadata().unwrap()).map(|it| (it.ino(), it.ctime_nsec())).collect();
    stamps.sort();
    stamps
}

/// Realises twice, and returns the result's text. The second run must come from a memo, and agree with the first.
#[track_caller]
fn text(s: &Space, flags: &str) -> String {
    let realise = || s.drv(format!("realise top --json {flags}")).ok();
    let first = realise();
    let saved = memos(s);
    let again = realise();
    again.says("using `derivations`");
    assert!(!saved.is_empty() && memos(s) == saved, "the second run was a whole one");
    assert_eq!((again.path(), again.built().len()), (first.path(), 0));
    s.read("result/text").trim().into()
}

#[test]
fn every_change_to_the_request_or_its_files_is_seen() {
    let s = space();
    assert_eq!(text(&s, ""), "set onetwo");
    assert_eq!(text(&s, "--set word=other"), "other onetwo");
    assert_eq!(text(&s, "--override more/files=three"), "set onethree");
    assert_eq!(text(&s, ""), "set onetwo");

    sh(s.dir(), "touch -r one/text time; printf ONE > one/text; touch -r time one/text");
    assert_eq!(text(&s, ""), "set ONEtwo");
    sh(s.dir(), "ln -sfn three local");
    assert_eq!(text(&s, ""), "set threetwo");
    s.write("more/a.toml", "source.files.path = '../one'");
    assert_eq!(text(&s, ""), "set threeONE");
    s.recipe(RECIPE.replace("\"set\"", "\"new\""));
    assert_eq!(text(&s, ""), "new threeONE");

    for file in ["derivations/new.toml", "derivations/drv.lock", "more/new.toml", "more/drv.lock"] {
        s.write(file, "[broken");
        s.drv("realise top").fails().says(file);
        fs_err::remove_file(s.path(file)).unwrap();
    }
    fs_err::remove_file(s.path("local")).unwrap();
    s.drv("realise top").fails().says("cannot read");
}

#[test]
fn another_directory_shares_the_memo_unless_a_relative_path_leads_elsewhere() {
    let s = space();
    s.write("a/local/text", "A");
    s.write("b/local/text", "B");
    let recipes = s.path("derivations");
    let text_in = |dir: &str, flags: &str| {
        let realise = s.drv(format!("realise top --no-link -f {} {flags}", recipes.display()));
        sh(realise.within(s.path(dir)).ok().path(), "cat text")
    };
    assert_eq!(text_in("a", ""), "set onetwo\n");
    let saved = memos(&s);
    assert_eq!(text_in("b", ""), "set onetwo\n");
    assert_eq!(memos(&s), saved);
    assert_eq!(text_in("a", "--override more/files=local"), "set oneA\n");
    assert_eq!(text_in("b", "--override more/files=local"), "set oneB\n");
}

#[test]
fn what_the_store_has_lost_is_made_again() {
    let s = space();
    let built = || s.drv("realise top --json --no-link").ok().built();
    built();
    s.drv("forget bottom").ok();
    assert_eq!(built(), ["bottom"]);

    let path = s.drv("realise top --no-link").ok().path();
    sh(&path, "chmod u+w text; echo edited > text");
    assert!(built().contains(&"top".into()));
    assert_eq!(sh(&path, "cat text"), "set onetwo\n");

    built();
    sh(s.dir(), "cp -a store/scans saved");
    s.drv("gc").ok();
    sh(s.dir(), "cp -a saved/. store/scans");
    assert!(built().contains(&"top".into()));

    sh(s.store(), "for memo in scans/*.memo; do echo torn > $memo; done");
    assert_eq!(built(), [""; 0]);
}

#[test]
fn a_record_counts_only_while_its_signer_is_trusted() {
    let ours = space();
    let theirs = space();
    let key = theirs.drv("key generate team --out key").ok().stdout;
    let cache = format!("file://{}", theirs.path("cache").display());
    theirs.drv(format!("realise top --key key --push {cache}")).ok();
    assert_eq!(text(&ours, &format!("--cache {cache} --trust {}", key.trim())), "set onetwo");
    assert!(ours.drv("realise top --json").ok().built().contains(&"top".into()));
}

#[test]
fn a_warning_is_given_every_time() {
    let s = space();
    s.write("one/.git", "");
    s.write("one/.gitignore", "");
    for _ in 0..3 {
        assert_eq!(s.drv("realise top").ok().stderr.matches("leads to no repository").count(), 1);
    }
}
