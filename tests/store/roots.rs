//! What holds a closure, and for how long.

use super::*;

fn roots(s: &Space) -> Vec<String> {
    let show = |root: &serde_json::Value| {
        let name = root["name"].as_str().unwrap();
        format!("{} {}", root["kind"].as_str().unwrap(), name.strip_prefix(s.dir().to_str().unwrap()).unwrap_or(name))
    };
    s.drv("roots --json").ok().json().as_array().unwrap().iter().map(show).collect()
}

#[test]
fn a_link_holds_its_closure_and_downloads_and_needs_no_toolchain_afterwards() {
    let s = Space::new().unprivileged();
    project(&s);
    s.drv("realise app").ok();
    s.drv("gc").ok();
    assert_eq!(objects(&s), "app app-prefix lib notes");
    assert_eq!(s.read("result/app") + &s.read("result/lib"), "notes\ntool\nlib\n");

    s.drv("gc --downloads").ok();
    fs::remove_file(s.path("upstream/notes")).unwrap();
    let again = s.drv("realise app --json").ok();
    assert!(again.built().is_empty() && again.names("substituted").is_empty(), "{again:?}");
    assert_eq!(objects(&s), "app app-prefix lib");

    fs::remove_file(s.path("result")).unwrap();
    assert_eq!(roots(&s), [""; 0]);
    assert_sound_and_collectable(&s);
}

#[test]
fn a_replaced_link_lets_its_old_target_go() {
    let s = Space::new();
    sources(&s, &["a", "b"]);
    s.write("sources/a/x", "a");
    s.write("sources/b/x", "b");
    s.drv("realise a -o 'é dir/out'").ok();
    s.drv("realise b -o 'é dir/out'").ok();
    assert_eq!(roots(&s), ["link /é dir/out"]);
    s.drv("gc").ok();
    assert_eq!((objects(&s), s.read("é dir/out/x")), ("b".into(), "b".into()));

    fs::remove_dir_all(s.path("é dir")).unwrap();
    s.drv("gc").ok();
    assert_eq!(objects(&s), "");
}

#[test]
fn a_link_never_replaces_what_is_the_users() {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/x", "a");
    s.write("result", "mine");
    sh(s.dir(), "ln -s result other");
    for link in ["result", "other", "sources"] {
        s.drv(format!("realise a -o {link}")).fails().says("is not a result link");
    }
    assert_eq!(s.read("other"), "mine");
}

#[test]
fn keeps_add_up_under_a_name_and_go_by_name_or_by_path() {
    let s = Space::new();
    sources(&s, &["a"]);
    let paths = ["1", "2", "3"].map(|version| {
        s.write("sources/a/x", version);
        s.drv("keep a").ok().path()
    });
    s.drv("unkeep").arg(&paths[1]).ok();
    s.drv("gc").ok();
    assert_eq!(paths.each_ref().map(|path| path.exists()), [true, false, true]);

    s.drv("unkeep a b").fails().says("nothing is kept as `b`");
    assert_eq!(roots(&s), ["keep a", "keep a"]);
    s.drv("unkeep a").ok();
    s.drv("gc").ok();
    assert_eq!(objects(&s), "");
}

#[test]
fn keeping_a_link_keeps_its_downloads_too() {
    let s = Space::new();
    project(&s);
    s.drv("realise app").ok();
    s.drv("keep result").ok();
    fs::remove_file(s.path("result")).unwrap();
    s.drv("gc").ok();
    assert_eq!(objects(&s), "app-prefix notes");
}

#[test]
fn each_root_is_listed_with_the_bytes_that_it_alone_holds() {
    let s = Space::new();
    sources(&s, &["a", "b"]);
    for (name, own) in [("a", 1_000_000), ("b", 2_000_000)] {
        s.write(format!("sources/{name}/shared"), noise("shared", 4_000_000));
        s.write(format!("sources/{name}/own"), noise(name, own));
    }
    s.drv("realise a").ok();
    s.drv("keep b").ok();
    let listed = s.drv("roots --json").ok().json();
    assert_eq!([0, 1].map(|nth| listed[nth]["bytes"].as_u64().unwrap() / 100_000), [10, 20], "{listed}");
    assert!(s.drv("roots").ok().stdout.contains("/result -> "));
}

#[test]
fn a_running_command_is_a_root() {
    let s = Space::new();
    let build = start_stuck_build(&s);
    assert_eq!(roots(&s), [format!("running {}", build.id())]);
    s.drv("gc").ok();
    assert_eq!(objects(&s), "host lib");
    assert_ne!(sh(s.store(), "find runs -name begun 2>/dev/null || true"), "");
    kill(build);
    assert_sound_and_collectable(&s);
}

#[test]
fn a_link_made_in_a_container_holds_outside_it() {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/x", "a");
    sh(s.dir(), "mkdir volume work");
    let inside = |arguments| with_mount(s.drv(arguments), s.path("volume"), s.path("work"));
    inside("realise a -o work/result");
    assert_eq!(roots(&s), ["unseen /work/result"]);
    fs::remove_dir(s.path("work")).unwrap();
    s.drv("gc").ok();
    assert_eq!(s.read("volume/result/x"), "a");

    // Its end is believed where it can be seen, or when the user says so.
    fs::create_dir(s.path("work")).unwrap();
    inside("realise a -o work/second");
    fs::remove_file(s.path("volume/result")).unwrap();
    inside("gc");
    assert_eq!(roots(&s), ["unseen /work/second"]);
    s.drv("unkeep work/second").ok();
    s.drv("gc").ok();
    assert_eq!(objects(&s), "");
}

#[test]
fn nothing_is_collected_while_a_root_cannot_be_read() {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/x", "a");
    s.drv("keep a").ok();
    sh(s.store(), "truncate -s 9 roots/*");
    s.drv("gc").fails().says("is damaged").says("drv verify --repair");
    assert_eq!(objects(&s), "a");
    s.drv("verify --repair").ok();
    assert_sound_and_collectable(&s);
}
