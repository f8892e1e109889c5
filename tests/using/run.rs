//! A closure at its prefix, on the user's own machine.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::Signal;

use super::{CTRL_C, Terminal, try_out_shell};
use crate::sandbox::{as_each_user, is_running, long_nap, signal};
use crate::support::*;

const RECIPE: &str = r#"
    [build.words]
    template = "sh"
    script = "echo hello > $out/words"
    [build.greeter]
    template = "sh"
    runtime = ["words"]
    script = '''mkdir $out/bin; printf '#!/bin/sh\ncat /opt/rocm/words' > $out/bin/greet; chmod +x $out/bin/greet'''
    [build.other]
    template = "sh"
    script = "echo other > $out/other"
    [build.elsewhere]
    template = "sh"
    prefix = "/no/such/place"
    script = "echo there > $out/file"
    [merge.all]
    from = ["greeter"]"#;

fn space() -> Space {
    let space = Space::new().unprivileged();
    space.recipe(RECIPE);
    space
}

#[test]
fn the_closure_is_at_its_prefix_for_that_process_only() {
    as_each_user(|s| {
        s.recipe(RECIPE);
        assert_eq!(s.drv("run greeter -- greet").ok().stdout, "hello\n");
        assert_eq!(s.drv("run elsewhere -- cat /no/such/place/file").ok().stdout, "there\n");
        assert_eq!(s.drv("run all --prefix /srv/x -- cat /srv/x/words").ok().stdout, "hello\n");
        s.drv("run greeter -- chmod u+w /opt/rocm/words").fails().says("Read-only");
        assert!(!["/opt/rocm/words", "/no/such", "/srv/x"].iter().any(|path| Path::new(path).exists()));
        assert!(!s.path("result").exists());
    });
}

#[test]
fn a_directory_that_the_host_has_is_hidden_and_left_alone() {
    let s = space();
    let own = s.write("prefix/own", "");
    assert_eq!(s.drv(format!("run words --prefix {:?} -- ls prefix", s.path("prefix"))).ok().stdout, "words\n");
    assert!(own.exists());
}

#[test]
fn several_names_and_result_links_make_one_prefix() {
    let s = space();
    s.drv("realise other").ok();
    assert_eq!(s.drv("shell greeter ./result -- sh -c 'greet; cat /opt/rocm/other'").ok().stdout, "hello\nother\n");
    s.drv("shell greeter elsewhere -- true").fails().says("`/no/such/place`").says("--prefix");
}

#[test]
fn the_search_paths_lead_with_the_prefix_and_other_variables_stay() {
    let show = "run words -- sh -c 'echo $ROCM_PATH ${PATH%%:*} $CMAKE_PREFIX_PATH $PKG_CONFIG_PATH $MINE $DRV_SHELL'";
    assert_eq!(
        space().drv(show).env("CMAKE_PREFIX_PATH", "/mine").env("PKG_CONFIG_PATH", "").env("MINE", "kept").ok().stdout,
        "/opt/rocm /opt/rocm/bin /opt/rocm:/mine /opt/rocm/lib/pkgconfig:/opt/rocm/share/pkgconfig kept words\n"
    );
}

#[test]
fn the_users_identity_files_network_and_devices_stay() {
    let server = Server::start(|_, stream| reply(stream, 200, &[], "reached"));
    as_each_user(|s| {
        s.recipe(RECIPE);
        let script = format!(
            "id -u > made; stat -c %d /dev /sys
             bash -c 'exec 3<>/dev/tcp/127.0.0.1/{}; printf \"GET / X\\n\\n\" >&3; tail -n 1 <&3'",
            server.port
        );
        for flags in ["", "--toolchain"] {
            let seen = s.drv(format!("run words {flags} -- sh -euc")).arg(&script).ok().stdout;
            assert_eq!(seen, sh("/", "stat -c %d /dev /sys") + "reached");
            assert_eq!(s.read("made"), sh(s.dir(), "stat -c %u ."));
        }
    });
}

#[test]
fn the_toolchain_can_take_the_place_of_the_hosts_programs() {
    let s = space();
    let has_git = "-- sh -c 'greet; command -v git'";
    s.drv(format!("run all {has_git}")).ok();
    for flag in ["--toolchain", "--toolchain=host"] {
        let output = Output::of(s.drv(format!("run all {flag} {has_git}")).env("PATH", "/usr/bin:/bin").spawn());
        assert_eq!(output.stdout, "hello\n", "{}", output.stderr);
    }
    s.drv("run host --toolchain -- true").fails().says("--toolchain=NAME");
}

#[test]
fn arguments_input_and_exit_codes_pass_through() {
    let s = space();
    let mut command = s.drv("run words -- sh -c 'cat; printf [%s] \"$@\"; exit 42' sh 'a b' '' --json").command();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"input").unwrap();
    let output = Output::of(child);
    assert_eq!((output.stdout.as_str(), output.status.code()), ("input[a b][][--json]", Some(42)));
    s.drv("run words -- no-such-program").exits(127).says("`no-such-program`");
    s.drv("run words -- /opt/rocm/words").exits(126);
    s.drv("run words").exits(2);
}

#[test]
fn signals_reach_the_command_and_its_death_is_drvs() {
    let s = space();
    for (how, name) in [(Signal::SIGTERM, "TERM"), (Signal::SIGINT, "INT"), (Signal::SIGUSR1, "USR1")] {
        let script = format!("trap 'exit 9' {name}; touch {name}; while :; do sleep 0.02; done");
        let drv = s.drv("run words -- sh -c").arg(script).spawn();
        wait_until(|| s.path(name).exists());
        signal(&drv, how);
        assert_eq!(Output::of(drv).status.code(), Some(9));
    }
    for how in [Signal::SIGTERM, Signal::SIGSEGV, Signal::SIGKILL] {
        let status = Output::of(s.drv(format!("run words -- sh -c 'kill -{} $$'", how as i32)).spawn()).status;
        assert_eq!((status.signal(), status.core_dumped()), (Some(how as i32), false));
    }
}

#[test]
fn the_command_does_not_outlive_its_lease() {
    let (s, nap) = (space(), long_nap());
    let drv = s.drv(format!("run words -- sh -c 'exec sleep {nap}'")).spawn();
    wait_until(|| is_running(&nap));
    signal(&drv, Signal::SIGKILL);
    Output::of(drv);
    assert!(!is_running(&nap));
}

#[test]
fn the_closure_is_safe_from_collection_meanwhile() {
    let s = space();
    let drv = s.drv("run greeter -- sh -c 'touch started; until [ -e go ]; do sleep 0.02; done; greet'").spawn();
    wait_until(|| s.path("started").exists());
    let collected = Output::of(s.drv("gc").spawn());
    s.write("go", "");
    assert!(collected.status.success());
    assert_eq!(Output::of(drv).stdout, "hello\n");
    s.drv("gc").ok();
    assert_eq!(sh(s.store(), "ls objects"), "");
}

#[test]
fn drv_builds_and_runs_inside_its_own_shell() {
    let s = space();
    let drv = s.drv("").command().get_program().to_owned();
    assert_eq!(
        s.drv("run words --").arg(drv).arg("run").arg("other").arg("--").arg("ls").arg("/opt/rocm").ok().stdout,
        "other\n"
    );
}

#[test]
fn ctrl_c_reaches_the_command_once() {
    let s = space();
    let script = "n=0; trap 'n=$((n + 1))' INT; echo ready; while [ $n = 0 ]; do :; done; sleep 0.3; exit $n";
    let mut terminal = Terminal::start(s.drv("run words -- sh -c").arg(script));
    assert_eq!(terminal.expect("ready").send(CTRL_C).wait().code(), Some(1));
}

#[test]
fn the_users_own_shell_has_the_terminal() {
    as_each_user(|s| {
        s.recipe(RECIPE);
        s.write("home/.bashrc", "PS1='$(greet)> '");
        try_out_shell(&mut Terminal::start(s.drv("shell greeter").env("SHELL", "/bin/bash")), "hello> ");
    });
}
