//! Order, overlap, failure and interruption.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::*;

fn build(name: &str, deps: &str, script: &str) -> String {
    format!("[build.{name}]\ntemplate = 'sh'\ndeps = [{deps}]\nscript = '''{script}; echo > $out/{name}'''\n")
}

fn started(output: &Output) -> Vec<&str> {
    output.stderr.lines().filter_map(|line| line.strip_prefix("building ")).collect()
}

fn has_logged(s: &Space, text: &str) -> bool {
    let mut logs = std::fs::read_dir(s.store().join("logs")).into_iter().flatten().flatten();
    logs.any(|log| std::fs::read_to_string(log.path()).is_ok_and(|log| log.contains(text)))
}

#[test]
fn the_longest_remaining_chain_goes_first() {
    let s = Space::new();
    s.recipe([build("a", "", ":"), build("x", "", ":"), build("y", "'x'", ":"), build("z", "'y'", ":")].concat());
    assert_eq!(started(&s.drv("realise a z -j 1").ok())[..2], ["x", "y"]);
}

#[test]
fn a_build_runs_while_a_download_is_still_open() {
    let s = std::sync::Arc::new(Space::new());
    let watched = std::sync::Arc::downgrade(&s);
    let server = Server::start(move |_, stream| {
        wait_until(|| has_logged(&watched.upgrade().unwrap(), "ran"));
        reply(stream, 200, &[], "late");
    });
    s.recipe(format!(
        "{}[fetch.f]\nurls = ['{}']\nsha256 = '{}'",
        build("a", "", "echo ran"),
        server.url("f"),
        sha256("late")
    ));
    assert_eq!(s.drv("realise f a -j 1 --json").ok().built(), ["a", "f", "host"]);
}

#[test]
fn a_failure_starts_nothing_more_unless_told_to_keep_going() {
    let s = Space::new();
    s.recipe([build("bad", "", "false"), build("after", "'bad'", ":"), build("aside", "", ":")].concat());
    assert_eq!(started(&s.drv("realise after aside -j 1").fails()), ["bad"]);
    let output = s.drv("realise after aside -j 1 --keep-going").fails();
    assert_eq!(started(output.says("1 step failed, and 1 did not run")), ["bad", "aside"]);
    assert_eq!(s.drv("realise aside --json").ok().built(), [""; 0]);
}

#[test]
fn an_interruption_stops_builds_and_downloads_and_leaves_nothing() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let (s, server) = (Space::new(), Server::start(|_, stream| _ = std::io::copy(stream, &mut std::io::sink())));
        let fetch = format!("[fetch.f]\nurls = ['{}']\nsha256 = '{}'", server.url("f"), sha256("never"));
        s.recipe(build("slow", "", "echo begun; sleep 1000") + &fetch);
        let drv = s.drv("realise slow f").spawn();
        wait_until(|| has_logged(&s, "begun") && !server.requests().is_empty());
        kill(Pid::from_raw(drv.id() as i32), signal).unwrap();
        let output = Output::of(drv);
        assert_eq!(output.says("interrupted").status.signal(), Some(signal as i32));
        assert!(!output.stderr.contains("error"), "{}", output.stderr);
        assert_eq!(sh(s.store(), "ls objects | cut -d- -f2; ls runs"), "host\n");
    }
}
