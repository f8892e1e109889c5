//! `drv.lock` as it is read and kept. `debian` has the tests of how entries are resolved.

use super::*;

fn entry(name: &str, query: &str) -> String {
    format!(
        "[locked.{name}]\nquery.suite = \"bookworm\"\n{query}\nsnapshot = \"20260909T000000Z\"\nfiles = [\n  \
         [\"dash\", \"0.5\", \"debian\", \"pool/main/d/dash/dash_0.5_amd64.deb\", 9, \"{HASH}\"],\n]\n"
    )
}

fn locked() -> (Space, String) {
    let s = Space::new();
    s.write("derivations/r.toml", "toolchain.sh.packages = 'dash'\nbuild.a = { toolchain = 'sh', script = '' }");
    let lock = format!("version = 1\n{}", entry("sh", "query.packages = [\"dash\"]"));
    s.write("derivations/drv.lock", &lock);
    (s, lock)
}

#[test]
fn an_id_is_null_while_its_entry_is_missing_or_answers_another_question() {
    let (s, _) = locked();
    let before = ids(&s, "");
    assert!(before["a"].is_string());
    s.write("derivations/r.toml", "toolchain.new.packages = 'dash'\nbuild.a = { toolchain = 'new', script = '' }");
    assert_eq!(ids(&s, "")["a"], before["a"]);

    s.write("derivations/r.toml", "toolchain.sh.packages = 'bash'\nbuild.a = { toolchain = 'sh', script = 'x' }");
    assert!(ids(&s, "").values().all(Value::is_null));
    assert_eq!(s.drv("show a --json").ok().json()["attributes"]["script"], "x");
    s.drv("realise a --locked").fails().says("`sh`").says("drv lock");
    s.drv("lock --locked").fails().says("`sh`");
}

#[test]
fn a_lock_may_be_saved_by_any_editor() {
    let (s, lock) = locked();
    let before = ids(&s, "");
    s.write(
        "derivations/drv.lock",
        format!("\u{feff}{}", lock.replace('\n', " \r\n").replace(HASH, &HASH.to_uppercase())),
    );
    assert_eq!(ids(&s, ""), before);
}

#[test]
fn a_damaged_lock_is_refused_at_its_line_and_left_alone() {
    let (s, lock) = locked();
    for (old, new, line, words) in [
        ("files", "<<<<<<< HEAD\nfiles", 6, "restore `derivations/drv.lock`"),
        (HASH, "00", 6, "in the row of `dash`: `00` is not a sha256 hash"),
        ("pool/", "../", 6, "in the row of `dash`"),
        ("version = 1", "version = 2", 1, "use the drv that wrote it"),
        ("version = 1", "", 1, "has lost its `version`"),
    ] {
        let damaged = lock.replace(old, new);
        s.write("derivations/drv.lock", &damaged);
        s.drv("lock --missing").fails().says(format!("drv.lock:{line}:")).says(words);
        assert_eq!(s.read("derivations/drv.lock"), damaged);
    }
}

#[test]
fn lock_drops_what_nothing_in_the_directory_asks_for() {
    let (s, lock) = locked();
    s.write("derivations/drv.lock", lock + &entry("gone", "query.source = \"dash\""));
    let before = ids(&s, "");
    s.drv("lock --missing -f derivations/r.toml").ok();
    assert!(s.read("derivations/drv.lock").contains("[locked.gone]"));
    s.drv("lock --missing").ok().says("gone");
    assert!(!s.read("derivations/drv.lock").contains("gone"));
    assert_eq!(ids(&s, ""), before);
}

#[test]
#[ignore = "needs Debian's packages"]
fn an_entry_changes_only_through_lock_which_tells_the_change() {
    let s = Space::real();
    s.write("derivations/r.toml", "toolchain.sh.packages = 'dash'");
    let stale = format!("version = 1\n{}", entry("sh", "query.packages = [\"dash\"]"));
    s.write("derivations/drv.lock", &stale);
    s.drv("lock --missing").ok();
    assert_eq!(s.read("derivations/drv.lock"), stale);

    let changes = s.drv("lock --json").ok().json();
    let dash = changes["entries"]["sh"].as_array().unwrap().iter().find(|change| change["name"] == "dash").unwrap();
    assert_eq!(dash["old"], "0.5");
    let fresh = s.read("derivations/drv.lock");
    assert!(fresh.contains(&format!("[\"dash\", {}", dash["new"])) && !fresh.contains("http"), "{fresh}");
    assert_eq!(s.drv("lock").ok().stdout, "");
    assert_eq!(s.read("derivations/drv.lock"), fresh);
}
