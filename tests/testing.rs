//! `[test.NAME]` and `drv test`.

use std::process::Command;

use crate::support::*;

const RECIPE: &str = r#"
[build.base]
template = "sh"
script = 'echo 1 > $out/base'

[build.tool]
template = "sh"
runtime = ["base"]
script = 'echo 2 > $out/tool'

[build.other]
template = "sh"
script = 'echo 3 > $out/other'

[test.base-works]
of = "base"
template = "sh"
script = 'grep 1 $prefix/base; date +%N > $out/ignored'

[test.tool-works]
of = "tool"
template = "sh"
script = 'grep 1 $prefix/base; grep 2 $prefix/tool'

[test.other-on-gpu]
of = "other"
template = "sh"
gpu = true
script = 'test -e /dev/kfd; test -d /dev/dri'
"#;

/// Runs drv with a `/dev` of its own, which has a made-up GPU or none, whatever this machine has.
fn with_gpu(s: &Space, has_gpu: bool, arguments: &str) -> Output {
    let script = format!(
        r#"mkdir -p dev; mount -t tmpfs none dev
        for name in null zero full random urandom tty; do touch dev/$name; mount --bind /dev/$name dev/$name; done
        if {has_gpu}; then touch dev/kfd; mkdir dev/dri; fi
        mount --rbind dev /dev; exec "$@""#
    );
    let drv = s.drv(arguments).command();
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-euc", &script, "sh"]).arg(drv.get_program()).args(drv.get_args());
    command.current_dir(s.dir()).env_clear().envs(drv.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Output::of(command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).spawn().unwrap())
}

#[test]
fn a_name_stands_for_the_tests_of_its_graph_and_a_pass_is_not_repeated() {
    let s = Space::new();
    s.recipe(RECIPE);
    assert_eq!(s.drv("test tool-works --json").ok().names("passed"), ["tool-works"]);
    let output = s.drv("test tool --json").ok();
    assert_eq!(output.names("passed"), ["base-works", "tool-works"]);
    assert_eq!(output.names("cached"), ["tool-works"]);

    s.drv("gc").ok();
    let output = s.drv("test tool --json").ok();
    assert_eq!(output.names("cached"), ["base-works", "tool-works"]);
    assert!(!output.stderr.contains("building"), "{}", output.stderr);

    // A build that gives the same bytes spares its tests, and one that gives other bytes does not.
    s.recipe(RECIPE.replace("echo 1 >", "echo  1 >").replace("echo 2 >", "echo 22 >"));
    assert_eq!(s.drv("test tool --json").ok().names("cached"), ["base-works"]);
}

#[test]
fn a_failure_is_never_recorded_and_stops_no_other_test() {
    let s = Space::new();
    let broken = RECIPE.replace("grep 1 $prefix/base; date", r#"printf "a <b> & \001\n"; false; date"#);
    s.recipe(broken.replace("gpu = true", "").replace("echo 3 >", "false >"));
    for _ in 0..2 {
        let output = s.drv("test --json --junit results.xml").fails();
        assert_eq!(output.says("testing base-works").names("failed"), ["base-works", "other-on-gpu"]);
        assert_eq!(output.names("passed"), ["tool-works"]);
    }
    let xml = s.read("results.xml");
    assert!(xml.contains(r#"tests="3" failures="2" errors="0" skipped="0""#), "{xml}");
    assert!(xml.contains("a &#60;b&#62; &#38; \u{fffd}</failure>"), "{xml}");
    assert!(xml.contains(r#"<failure message="`other` failed">"#), "{xml}");
}

#[test]
fn a_colleague_with_the_cache_runs_no_test() {
    let s = Space::new();
    s.recipe(RECIPE);
    let key = s.drv("key generate team --out team.key").ok().stdout;
    s.drv("test tool --push ./first --key team.key").ok();
    s.drv("push tool --to ./second --key team.key").ok();
    for cache in ["first", "second"] {
        let output = s.drv(format!("test tool --json --store {cache}-store --cache ./{cache} --trust {key}")).ok();
        assert_eq!(output.names("cached"), ["base-works", "tool-works"], "{cache}");
    }
    assert_eq!(s.drv("test tool --json --store untrusting --cache ./first").ok().names("cached"), [""; 0]);
}

#[test]
fn a_gpu_test_is_skipped_without_a_gpu_and_runs_every_time_with_one() {
    let s = Space::new();
    s.recipe(RECIPE);
    let skipped = with_gpu(&s, false, "test other");
    assert!(skipped.status.success() && !skipped.stderr.contains("building"), "{skipped:?}");
    assert!(skipped.stdout.contains("skipped  other-on-gpu (there is no GPU"), "{skipped:?}");
    let required = with_gpu(&s, false, "test other --require-gpu --json");
    assert_eq!(required.names("failed"), ["other-on-gpu"]);
    assert_eq!(required.status.code(), Some(1));
    for _ in 0..2 {
        let output = with_gpu(&s, true, "test other --json");
        assert_eq!(output.says("testing other-on-gpu").names("passed"), ["other-on-gpu"], "{output:?}");
        assert_eq!(output.names("cached"), [""; 0]);
    }
}

#[test]
fn only_a_test_sees_sys_and_it_cannot_write_there() {
    let s = Space::new();
    s.recipe(
        r#"[build.plain]
        template = "sh"
        script = 'test ! -e /sys/devices; echo > $out/file'
        [test.looks]
        of = "plain"
        template = "sh"
        script = '''
        test -d /sys/devices/system/cpu
        test ! -e /dev/kfd
        test "$(grep ' /sys[ /]' /proc/mounts | cut -d' ' -f4 | cut -d, -f1 | sort -u)" = ro'''"#,
    );
    assert_eq!(s.drv("test --json").ok().names("passed"), ["looks"]);
}

#[test]
fn with_no_name_an_import_is_tested_only_where_it_is_used() {
    let s = Space::new();
    s.recipe(RECIPE);
    s.write("app.toml", "[import.lib]\nfile = 'derivations'\n[merge.app]\nfrom = ['lib/base']");
    assert_eq!(s.drv("test -f app.toml --json").ok().names("passed"), ["lib/base-works"]);
}

#[test]
fn a_test_must_say_what_it_tests_and_a_build_may_not() {
    let s = Space::new();
    s.recipe("[test.t]\ntemplate = 'sh'\nscript = ':'");
    s.drv("test").fails().says("`of`");
    s.recipe("[build.b]\ntemplate = 'sh'\nscript = ':'\ngpu = true");
    s.drv("test").fails().says("`gpu`");
    s.recipe("[build.b]\ntemplate = 'sh'\nscript = ':'");
    s.drv("test").ok().says("there is no test to run");
}
