//! `/drv/cached COMMAND` means the same as `COMMAND`, with the cache on or off.

use super::*;

#[test]
fn statuses_signals_and_variables_are_the_same_with_the_cache_on_and_off() {
    let mut project = Project::new(
        r#"exec > $out/said
        status() { "$@" > /dev/null 2>&1 && echo 0 || echo $?; }
        status /drv/cached sh -c 'exit 7'
        status /drv/cached sh -c 'kill -TERM $$'
        status /drv/cached no-such-program
        status /drv/cached $src/file
        status /drv/cached
        echo 'exit 5' > plain; chmod +x plain; status /drv/cached ./plain
        /drv/cached sh -c 'touch started; exec sleep 100' > /dev/null &
        until [ -e started ]; do sleep 0.01; done; kill $!; status wait $!
        /drv/cached sh -c 'echo "[${jobs-}${MAKEFLAGS-}]"; ls /proc/self/fd; grep SigBlk /proc/self/status' | tr -s 0
        /drv/cached grep SigIgn /proc/self/status > $out/ignored"#,
    );
    project.keys = "jobserver = 'fds'".into();
    project.build_and_check();
    assert_eq!(project.space.read("result/said"), "7\n143\n127\n126\n125\n5\n143\n[]\n0\n1\n2\n3\nSigBlk:\t0\n");
}

#[test]
fn a_command_may_kill_its_own_child() {
    let project = Project::new("/drv/cached sh -c 'sleep 900 & kill -KILL $!; wait; touch $out/made' 2> /dev/null");
    assert_eq!([project.build(), project.build()], [[0, 1, 0], [1, 0, 0]]);
}

#[test]
fn a_launcher_inside_another_only_runs_its_command() {
    let project = Project::new("/drv/cached sh -c '/drv/cached cp $src/file $out'");
    assert_eq!([project.build(), project.build()], [[0, 1, 0], [1, 0, 0]]);
    project.change("echo two > file");
    assert_eq!(project.build_and_check(), [0, 1, 0]);
}

#[test]
fn the_flag_the_setting_and_a_check_run_every_command() {
    let project = Project::new("/drv/cached sh -c 'head -c 9 /dev/urandom > $out/random'");
    assert_eq!([project.build(), project.build()], [[0, 1, 0], [1, 0, 0]]);
    assert_eq!(counts(&project.realise("--no-command-cache").ok(), "a"), [0, 1, 0]);
    assert_eq!(counts(&project.realise("").env("DRV_COMMAND_CACHE", "0").ok(), "a"), [0, 1, 0]);
    assert_eq!(project.build(), [1, 0, 0]);
    // A replay would make this build look reproducible.
    project.space.drv("realise a --check").fails().says("random");
    project.space.write("home/.config/drv/config.toml", "command_cache = false");
    assert_eq!(project.build(), [0, 1, 0]);
}

#[test]
fn a_childs_exit_does_not_interrupt_an_observed_call() {
    let project = Project::new(
        "/drv/cached sh -c 'for round in $(seq 150); do
           true & for try in 1 2 3 4 5 6 7 8; do [ -f $src/file ] || exit; done
         done; wait'",
    );
    assert_eq!(project.build(), [0, 1, 0]);
}

#[test]
fn the_launcher_works_in_a_builds_shell_and_a_build_without_it_has_no_counts() {
    let project = Project::new("touch $out/file");
    assert_eq!(project.realise("").ok().json()["commands"], serde_json::json!({}));
    project.space.drv("why a --commands").fails().says("/drv/cached");
    assert_eq!(project.space.drv("shell --build a -- /drv/cached cat /in/src/file").ok().stdout, "one\n");
}

#[test]
fn why_lists_the_commands_that_ran_with_the_slowest_first() {
    let project = Project::new(
        "/drv/cached true; /drv/cached cp $src/file quick
         /drv/cached sh -c 'cat $src/file; sleep 1'; /drv/cached false || :",
    );
    project.build();
    project.change("echo two > file");
    project.realise("").ok().says("1 replayed, 2 ran, 1 uncacheable");
    let report = project.space.drv("why a --commands --json").ok().json();
    assert_eq!(report["commands"].as_array().unwrap().len(), 3);
    assert_eq!(report["commands"][0]["arguments"][0], "sh");
    assert_eq!(report["commands"][0]["reason"], "`/in/src/file` changed");
    assert_eq!(report["replayed"], 1);
}
