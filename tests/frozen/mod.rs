//! What a release wrote must open, whole, in every later one.
//!
//! `1/` was written by format 1 and is never written again. Its store and cache hold the closure of `app`. The toolchain
//! that built it is not ours to keep, so nothing here could be built again: what is present came from these files.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

fn frozen() -> Space {
    let s = Space::new();
    s.write("frozen.tar.gz", include_bytes!("1/frozen.tar.gz"));
    sh(s.dir(), "tar xzf frozen.tar.gz --no-same-owner && mv store old-store");
    s
}

/// Where `app` lay in the store that built it.
fn assert_is_app(s: &Space, output: &Output) -> PathBuf {
    assert_eq!(output.built(), [""; 0]);
    assert_eq!(output.path().file_name().unwrap(), include_str!("1/app").trim());
    assert_eq!([s.read("result/bin/app"), s.read("result/lib/text")], ["gfx942 gfx1151\n", "patched\n"]);
    output.path()
}

#[test]
fn recipes_and_their_lock_keep_their_ids() {
    let listed = frozen().drv("list --all --json").ok().json();
    let ids = listed.as_array().unwrap().iter().map(|it| format!("{} {}\n", it["id"].as_str().unwrap(), name(it)));
    let mut ids: Vec<_> = ids.collect();
    ids.sort();
    assert_eq!(ids.concat(), include_str!("1/ids"));
}

fn name(entry: &Value) -> &str {
    entry["name"].as_str().unwrap()
}

#[test]
fn a_store_opens_whole_with_or_without_its_index() {
    for damage in [":", "rm old-store/index.sqlite*"] {
        let s = frozen();
        sh(s.dir(), damage);
        let store = s.path("old-store");
        let s = s.with_store(store);
        s.drv("gc").ok();
        assert_is_app(&s, &s.drv("realise app --offline --json").ok());
        s.drv("verify").ok();
        assert!(s.drv("log app").ok().stdout.contains("building app"));
    }
}

#[test]
fn a_cache_is_read_and_its_key_still_signs() {
    let (s, public) = (frozen(), include_str!("1/key.pub").trim());
    assert_is_app(&s, &s.drv("realise app --offline --json --cache ./cache --trust").arg(public).ok());
    s.drv("cache verify ./cache").ok();

    s.drv("push app --offline --store old-store --to ./new-cache --key key").ok();
    assert_is_app(
        &s,
        &s.drv("realise app --offline --json --store other --cache ./new-cache --trust").arg(public).ok(),
    );
}
