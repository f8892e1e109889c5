//! From a recipe to a store path.

mod kinds;
mod linkage;
mod memo;
mod needed_by;
mod scheduling;

use std::os::unix::fs::MetadataExt;

use crate::support::*;

/// `top` takes `middle`, which takes `bottom`. `middle` keeps only the first line of what it is given.
fn chain(bottom: &str) -> String {
    format!(
        r#"
        [build.bottom]
        template = "sh"
        script = '''{bottom}'''
        [build.middle]
        template = "sh"
        inputs = {{ below = "bottom" }}
        script = 'head -n 1 "$below/text" > "$out/middle"'
        [build.top]
        template = "sh"
        runtime = ["middle"]
        script = 'cat "$prefix/middle" "$prefix/middle" > "$out/top"'
        "#
    )
}

const ONE: &str = r#"echo one > "$out/text""#;

#[test]
fn the_path_is_the_object_and_the_link_is_its_closure() {
    let s = Space::new().unprivileged();
    s.recipe(chain(ONE));
    let path = s.drv("realise top").ok().says("using `derivations`").path();
    assert!(path.starts_with(s.store()) && path.to_str().unwrap().ends_with("-top"));
    assert_eq!((sh(&path, "ls"), sh(s.dir(), "ls result/")), ("top\n".into(), "middle\ntop\n".into()));
    assert_eq!(s.read("result/top"), "one\none\n");
    let file = path.join("top").metadata().unwrap();
    assert_eq!((file.mode() & 0o7777, file.mtime()), (0o444, 315_532_800));
    assert_eq!(file.ino(), s.path("result/top").metadata().unwrap().ino());
}

#[test]
fn equal_bytes_stop_a_rebuild_from_spreading() {
    let s = Space::new();
    let built = |bottom: &str| {
        s.recipe(chain(bottom));
        s.drv("realise top --json").ok().built()
    };
    assert_eq!(built(ONE), ["bottom", "host", "middle", "top"]);
    assert_eq!(built(ONE), [""; 0]);
    assert_eq!(built(&format!("{ONE} # a comment")), ["bottom"]);
    assert_eq!(built(r#"printf 'one\ntwo\n' > "$out/text""#), ["bottom", "middle"]);
    assert_eq!(built(r#"echo two > "$out/text""#), ["bottom", "middle", "top"]);
    assert_eq!(built(ONE), [""; 0]);
}

#[test]
fn a_rename_builds_nothing_and_changes_only_the_label() {
    let s = Space::new();
    s.recipe(chain(ONE));
    let before = s.drv("realise top").ok().path();
    s.recipe(chain(ONE).replace("build.top", "build.summit"));
    let after = s.drv("realise summit --json").ok();
    assert_eq!(after.built(), [""; 0]);
    assert_eq!(
        after.path().to_str().unwrap(),
        format!("{}summit", before.to_str().unwrap().strip_suffix("top").unwrap())
    );
    assert_eq!(s.read(after.path().join("top")), "one\none\n");
}

#[test]
fn several_names_give_paths_and_links_in_their_order() {
    let s = Space::new();
    s.recipe(chain(ONE));
    let bottom = s.drv("realise bottom --no-link").ok().path();
    assert!(!s.path("result").exists());
    let paths = s.drv("realize top -o out").arg(bottom.file_name().unwrap()).arg("middle").ok().stdout;
    assert_eq!(
        paths.lines().map(|path| path.rsplit('-').next().unwrap()).collect::<Vec<_>>(),
        ["top", "bottom", "middle"]
    );
    assert_eq!([s.read("out/top"), s.read("out-2/text"), s.read("out-3/middle")], ["one\none\n", "one\n", "one\n"]);
    s.drv(format!("realise {}-absent", "a".repeat(32))).fails().says("is not in the store");
    s.drv("realise ./derivations").fails().says("neither a store path nor a result link").says("`-f`");
}

#[test]
fn a_failure_shows_an_error_that_later_output_pushed_out_of_the_end_of_its_log() {
    let s = Space::new();
    s.recipe("[build.a]\ntemplate = 'sh'\nscript = 'seq 5; echo a.c:1: error: no; seq 101 150; exit 2'");
    s.drv("realise a").fails().says("\n  | a.c:1: error: no\n  | …\n  | 126\n");
}

#[test]
fn a_failure_shows_the_end_of_its_log_and_stores_nothing() {
    let s = Space::new();
    s.recipe(chain(r#"seq 1000; printf '\033[2J10%%\rlast words\r' >&2; echo partial > "$out/text"; exit 3"#));
    let failed = s.drv("realise top").fails();
    failed.says("error: `bottom` failed").says("--> derivations/test.toml:2").says("| 1000\n  | last words");
    assert!(failed.stdout.is_empty() && !failed.stderr.contains("| 900\n"));
    assert_eq!(sh(s.store(), "ls objects | cut -d- -f2; ls runs"), "host\n");
    assert!(s.drv("log bottom").ok().stdout.starts_with("1\n2\n"));
    s.drv("log middle").fails().says("has no log here");
}

#[test]
fn a_dry_run_tells_what_must_run_from_what_may_and_does_neither() {
    let s = Space::new();
    s.recipe(chain(ONE));
    s.drv("realise top").ok();
    assert_eq!(s.drv("realise top --dry-run").ok().says("nothing to do").stdout, "");
    s.recipe(chain("true"));
    assert_eq!(s.drv("realise top -n").ok().stdout, "would build bottom\nmay build middle\nmay build top\n");
    assert_eq!(s.drv("realise top -n --json").ok().json()["plan"][0]["name"], "bottom");
}

#[test]
fn a_derivation_wins_over_a_link_of_its_name_and_any_other_link_is_its_object() {
    for name in ["a", "result", "results", "sub/a"] {
        let s = Space::new();
        let declare = |text| s.recipe(format!("[build.'{name}']\ntemplate = 'sh'\nscript = 'echo {text} > $out/f'"));
        s.write("sub/keep", "");
        declare("old");
        let old = s.drv(format!("realise {name} {name} -o {name}")).ok().path();
        declare("new");
        assert_eq!(s.drv(format!("realise {name} -n")).ok().stdout, format!("would build {name}\n"));
        assert_eq!(s.read(s.drv(format!("realise {name} --no-link")).ok().path().join("f")), "new\n");
        for link in [format!("./{name}"), format!("{name}/"), format!("{name}-2")] {
            assert_eq!(s.drv("realise --no-link").arg(link).ok().path(), old);
        }
        for operands in [format!("./{name} {name}"), name.into()] {
            assert_eq!(s.drv(format!("diff {operands} --json")).ok().json()["changed"], 1, "{operands}");
        }
        s.drv(format!("export {name} -o a.spdx.json")).ok();
    }
}

#[test]
fn offline_lists_every_missing_input_before_anything_runs() {
    let (s, server) = (Space::new(), Server::start(|_, _| {}));
    let fetch = |name| format!("[fetch.{name}]\nurls = ['{}']\nsha256 = '{}'\n", server.url(name), sha256(name));
    let build = "[build.all]\ntemplate = 'sh'\ninputs = { a = 'a', b = 'b', c = 'c', d = 'debs' }\nscript = ':'\n";
    s.recipe(
        [fetch("a"), fetch("b"), fetch("c"), build.into(), "[toolchain.debs]\npackages = ['dash']".into()].concat(),
    );
    s.write("mirror/any name", "b");
    let output = s.drv("realise all --offline --mirror mirror").fails();
    output.says("3 inputs").says(server.url("a")).says(sha256("c")).says("`debs` has no entry in `drv.lock`");
    assert!(server.requests().is_empty() && !output.stderr.contains(&sha256("b")));
    s.drv("realise all --locked").fails().says("`drv lock`");
    s.drv("realise all --locked --dry-run").fails().says("`drv lock`");
}

#[test]
fn a_parameter_or_an_override_reruns_only_what_sees_it() {
    let s = Space::new();
    s.recipe(format!(
        "[params]\ntargets = ['a']\n{}\n[build.kernel]\ntemplate = 'sh'\ndeps = ['top']\nparams = ['targets']\n\
         script = 'echo $targets > $out/targets'",
        chain(ONE)
    ));
    s.drv("realise kernel").ok();
    assert_eq!(s.drv("realise kernel --set targets=b,c --json").ok().built(), ["kernel"]);
    assert_eq!(s.read("result/targets"), "b c\n");
    s.write("mine/text", "one\nand more\n");
    assert_eq!(s.drv("realise kernel --override bottom=mine --json").ok().built(), ["bottom", "middle"]);
}
