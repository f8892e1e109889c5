//! What `gc` chooses, and what it says of it.

use super::*;

const MB: usize = 1_000_000;

/// Unrooted sources of a megabyte each, used in this order.
fn realise_in_order(s: &Space, names: &[&str]) {
    sources(s, names);
    for name in names {
        s.write(format!("sources/{name}/x"), noise(name, MB));
        s.drv(format!("realise {name} --no-link")).ok();
    }
}

fn backdate(s: &Space, name: &str, days: i64) {
    let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    assert_eq!(index.execute("UPDATE object SET used = used - ? WHERE name = ?", (days * 86_400_000, name)), Ok(1));
}

#[test]
fn older_than_spares_what_was_used_since_and_all_that_it_references() {
    let s = Space::new();
    project(&s);
    s.drv("realise app --no-link").ok();
    for (name, days) in [("app", 29), ("lib", 90), ("tool", 31), ("notes", 31), ("host", 31)] {
        backdate(&s, name, days);
    }
    s.drv("realise notes --no-link").ok();
    s.drv("gc --older-than 30d").ok();
    assert!(["app", "lib", "notes"].iter().all(|name| objects(&s).split(' ').any(|it| it == *name)), "{}", objects(&s));
    assert!(!objects(&s).contains("host") && !objects(&s).split(' ').any(|it| it == "tool"), "{}", objects(&s));
    s.drv("gc --older-than 30").exits(2).says("`30d`");
}

#[test]
fn keep_spares_the_latest_of_each_name() {
    let s = Space::new();
    realise_in_order(&s, &["a", "b"]);
    let version = |text| {
        s.write("sources/a/x", text);
        s.drv("realise a --no-link").ok().path()
    };
    let paths = ["1", "2", "3", "1"].map(version);
    s.drv("gc --keep 2").ok();
    assert_eq!(objects(&s), "a a b");
    assert_eq!(paths.map(|path| path.exists()), [true, false, true, true]);
    s.drv("gc --keep 0").ok();
    assert_eq!(objects(&s), "");
}

#[test]
fn max_size_takes_the_least_recently_used_until_the_store_fits() {
    let s = Space::new();
    realise_in_order(&s, &["a", "b", "c", "d"]);
    s.drv("realise a --no-link").ok();
    s.drv("gc --max-size 1G").ok();
    assert_eq!(objects(&s), "a b c d");

    let limit = du(&s) - 3 * MB as u64 / 2;
    s.drv(format!("gc --max-size {limit}")).ok();
    assert_eq!(objects(&s), "a d");
    assert!(du(&s) <= limit);

    s.drv("gc --max-size 1K --keep 1").ok().says("what the flags spare");
    s.drv("keep d").ok();
    s.drv("gc --max-size 1K").ok().says("the roots alone take");
    assert_eq!(objects(&s), "d");
}

#[test]
fn the_limit_in_the_settings_is_kept_after_each_realise() {
    let s = Space::new();
    s.write("home/.config/drv/config.toml", "max_size = \"6M\"\n");
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    realise_in_order(&s, &names);
    assert!(du(&s) <= 6 * MB as u64, "{}", du(&s));
    assert!(objects(&s).ends_with("g h") && !objects(&s).contains('a'), "{}", objects(&s));
}

#[test]
fn a_dry_run_changes_nothing_and_tells_the_bytes_that_du_then_loses() {
    let s = Space::new();
    sources(&s, &["kept", "a", "b", "twin"]);
    for name in ["kept", "a", "b"] {
        s.write(format!("sources/{name}/in-all"), noise("all", 5 * MB));
        for nth in 0..200 {
            s.write(format!("sources/{name}/{}/{nth}", nth % 20), noise(format!("{name}{nth}"), nth * 7));
        }
    }
    for path in ["a/garbage", "a/again", "b/garbage"] {
        s.write(format!("sources/{path}"), noise("garbage", 3 * MB));
    }
    sh(s.dir(), "cp -r sources/b sources/twin");
    s.drv("realise a b twin --no-link").ok();
    s.drv("keep kept").ok();
    s.write("store/downloads/part-1/data", noise("part", MB));

    let before = du(&s);
    let listing = sh(s.store(), "find . | sort");
    let dry = s.drv("gc --dry-run --json").ok().json();
    assert!(s.drv("gc --dry-run").ok().stdout.contains("would delete 2 objects"));
    assert_eq!(sh(s.store(), "find . | sort"), listing);

    let real = s.drv("gc --json").ok().json();
    assert_eq!((&real["freed"], &real["garbage"]), (&dry["freed"], &dry["garbage"]));
    let told = dry["freed"].as_u64().unwrap();
    let freed = before - du(&s);
    assert!(freed > 4 * MB as u64 && told.abs_diff(freed) * 100 <= freed, "told {told}, freed {freed}");
    assert_eq!(objects(&s), "kept");
}

#[test]
fn a_log_stays_with_its_object_and_a_failure_goes_with_its_directory() {
    let s = Space::new().unprivileged();
    s.recipe(
        r#"
        build.good = { template = "sh", script = "echo well; : > $out/x" }
        build.bad = { template = "sh", script = "echo badly; mkdir -p a/b; chmod 0 a; false" }
        "#,
    );
    s.drv("realise good").ok();
    s.drv("realise bad --keep-failed --no-link").fails();
    s.drv("gc --older-than 1d").ok();
    assert_eq!((entries(&s, "logs").len(), entries(&s, "failed").len()), (2, 1));
    s.drv("gc").ok();
    assert_eq!((entries(&s, "logs").len(), entries(&s, "failed").len()), (1, 0));
    assert!(s.drv("log good").ok().stdout.contains("well"));
    assert_sound_and_collectable(&s);
}

#[test]
fn a_download_in_use_is_left_alone() {
    let s = Space::new();
    s.drv("gc").ok();
    for name in ["busy", "idle"] {
        s.write(format!("store/downloads/git-{name}/HEAD"), "x");
    }
    let in_use = std::fs::File::open(s.path("store/downloads/git-busy")).unwrap();
    in_use.lock().unwrap();
    s.drv("gc").ok();
    assert_eq!(Vec::from_iter(entries(&s, "downloads")), ["git-busy"]);
}

#[test]
fn a_directory_of_the_users_is_never_taken_for_a_store() {
    let s = Space::new();
    s.write("mine/downloads/thesis.pdf", "years of work");
    s.drv("gc --store mine").fails().says("is not a store");
    assert_eq!(sh(s.dir(), "find mine"), "mine\nmine/downloads\nmine/downloads/thesis.pdf\n");
}

#[test]
fn a_forgotten_derivation_runs_again_even_after_a_rename() {
    let s = Space::new();
    project(&s);
    s.drv("realise app").ok();
    s.drv("forget lib").ok().says("forgot 1 record of `lib`");
    assert_eq!(s.drv("realise app --json").ok().built(), ["lib"]);

    s.write("derivations/test.toml", s.read("derivations/test.toml").replace("build.app", "build.renamed"));
    s.drv("forget renamed").ok();
    sh(s.store(), "rm index.sqlite*");
    assert_eq!(s.drv("realise renamed --json").ok().built(), ["renamed"]);
    s.drv("forget nothing").fails().says("`nothing`");
}
