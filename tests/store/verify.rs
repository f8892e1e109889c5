//! Finding damage, and mending it.

use serde_json::json;

use super::*;

fn built_app(s: &Space) -> PathBuf {
    project(s);
    s.drv("realise app").ok().path()
}

#[test]
fn a_damaged_file_is_named_with_all_that_share_it_and_is_built_again() {
    let s = Space::new().unprivileged();
    let app = built_app(&s);
    s.drv("verify").ok().says("no damage");
    rot(&app.join("app"));

    let mut sharers = [app.join("app"), s.path("result/app").canonicalize().unwrap()];
    sharers.sort();
    assert_eq!(s.drv("verify --json").fails().json()["damage"], json!([{ "flaw": "changed", "paths": sharers }]));
    s.drv("verify --repair").ok().says("repaired");
    assert_eq!(s.read("result/app"), "notes\ntool\n");
    assert_sound_and_collectable(&s);
}

#[test]
fn what_verify_found_damaged_is_not_served_again() {
    let s = Space::new();
    rot(&built_app(&s).join("app"));
    s.drv("verify").fails().says("drv verify --repair");
    assert_eq!(s.drv("realise app --json").ok().built(), ["app"]);
    assert_eq!(s.read("result/app"), "notes\ntool\n");
}

#[test]
fn a_damaged_download_is_fetched_again_and_a_deleted_object_made_again() {
    let s = Space::new();
    let app = built_app(&s);
    let notes = s.drv("realise notes --no-link").ok().path();
    rot(&notes);
    sh(s.dir(), &format!("chmod -R u+w {0}; rm -r {0}", app.display()));
    assert!(s.drv("verify").fails().stdout.contains("missing"));
    s.drv("verify --repair").ok();
    assert_eq!(s.read(notes) + &s.read(app.join("app")), "notes\nnotes\ntool\n");
}

#[test]
fn without_the_recipes_a_cache_repairs_and_without_that_it_is_set_aside() {
    let s = Space::new();
    let app = built_app(&s);
    let key = s.drv("key generate test --out secret").ok().stdout;
    let cache = format!("file://{}", s.path("cache").display());
    s.drv(format!("push app --to {cache} --key secret")).ok();
    s.recipe("");
    rot(&app.join("app"));

    s.drv("verify --repair").fails().says("set aside").says("/result` lacks part of its closure");
    assert!(!app.exists() && !s.path("result").exists());
    assert_eq!(entries(&s, "damaged").len(), 2);
    s.drv("verify").ok();

    s.drv(format!("verify --repair --cache {cache} --trust {key}")).ok();
    assert_eq!(s.read("result/app"), "notes\ntool\n");
}

#[test]
fn what_lost_no_bytes_is_mended_where_it_lies() {
    let s = Space::new().unprivileged();
    sources(&s, &["a"]);
    for name in ["w", "x", "y", "sub/z"] {
        s.write(format!("sources/a/{name}"), name);
    }
    let path = s.drv("realise a").ok().path();
    fs::remove_dir_all(s.path("sources")).unwrap();
    let state = || sh(&path, "find . -printf '%p %m %T@\\n' | sort");
    let before = state();
    sh(&path, "chmod u+w sub; mkfifo sub/pipe; touch y; truncate -s 0 ../../listings/*");
    s.drv("verify --repair").ok();
    assert_eq!(state(), before);

    sh(&path, "chmod u+w sub; : > sub/new.pyc; chmod a+x x; touch y");
    let damage = s.drv("verify --json").fails().json()["damage"].take();
    let flaws: Vec<_> = damage.as_array().unwrap().iter().map(|file| file["flaw"].as_str().unwrap()).collect();
    assert_eq!(flaws, ["stray", "touched", "touched"]);
    s.drv("verify --repair").ok();
    assert_eq!(state(), before);
    s.drv("verify").ok();
}

#[test]
fn a_tiny_object_is_listed_in_the_index_alone_and_outlives_it() {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/x", "x");
    let path = s.drv("realise a").ok().path();
    assert!(entries(&s, "listings").is_empty());

    let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    index.execute("UPDATE object SET listing = x'00'", []).unwrap();
    drop(index);
    assert_eq!(s.drv("verify --json").fails().json()["damage"][0]["flaw"], "bookkeeping");
    s.drv("verify --repair").ok();
    s.drv("verify").ok();

    sh(s.store(), "rm index.sqlite*");
    assert_eq!(s.drv("realise a --json").ok().built(), [""; 0]);
    sh(&path, "chmod u+w x; echo edited > x; rm ../../index.sqlite*");
    assert_eq!(s.drv("realise a --json").ok().built(), ["a"]);
    assert_eq!(s.read("result/x"), "x");
    assert_sound_and_collectable(&s);
}

#[test]
fn a_lost_or_scrambled_index_is_rebuilt_with_no_build() {
    let fold_in = |s: &Space| {
        let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
        index.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).unwrap();
    };
    let s = Space::new();
    built_app(&s);
    let before = objects(&s);
    for accident in [
        "rm index.sqlite*",
        "rm index.sqlite",
        "dd if=/dev/urandom of=index.sqlite bs=4096 count=4 conv=notrunc",
        "dd if=/dev/urandom of=index.sqlite bs=4096 seek=1 count=4 conv=notrunc",
        "truncate -s 6000 index.sqlite",
        "printf '\\177' | dd of=index.sqlite bs=1 seek=62 conv=notrunc",
    ] {
        fold_in(&s);
        sh(s.store(), accident);
        if !accident.starts_with("rm") {
            s.drv("gc").fails().says("drv verify --repair");
        }
        s.drv("verify --repair").ok();
        assert_eq!(objects(&s), before, "{accident}");
        assert_eq!(s.drv("realise app tool --no-link --json").ok().built(), [""; 0], "{accident}");
    }
    assert_sound_and_collectable(&s);
}

#[test]
fn an_index_that_lost_rows_costs_no_rooted_object() {
    let s = Space::new();
    built_app(&s);
    let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    index
        .execute_batch("DELETE FROM object WHERE name != 'notes'; DELETE FROM record; UPDATE object SET name = 'x'")
        .unwrap();
    s.drv("verify --repair").ok().says("corrected");
    index.execute_batch("DELETE FROM object").unwrap();
    s.drv("gc").ok();
    assert_eq!(objects(&s), "app app-prefix lib notes");
    s.drv("verify --repair").ok();
    assert_eq!(s.drv("realise app --json").ok().built(), [""; 0]);
}

#[test]
fn a_lowered_limit_is_not_taken_for_damage() {
    let s = Space::new();
    built_app(&s);
    let before = objects(&s);
    s.drv("verify --repair").env("DRV_LIMIT_ENTRIES", "1").fails().says("past the limit");
    assert_eq!(objects(&s), before);
}
