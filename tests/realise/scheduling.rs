//! Order, overlap, failure and interruption.

use std::io::{BufRead, BufReader};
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

/// This script runs until [`release`] is called.
const HELD: &str = "echo held; until [ -e released ]; do sleep 0.01; done";

fn release(s: &Space) {
    // A build may end, and its directory vanish, while `find` runs.
    sh(s.store(), r"find runs -type d -name build -exec touch {}/released \; || true");
}

#[test]
fn a_build_that_waits_for_another_process_holds_no_slot() {
    let s = Space::new();
    s.recipe([build("shared", "", HELD), build("top", "'shared'", ":"), build("aside", "", "echo beside")].concat());
    let first = s.drv("realise shared").spawn();
    wait_until(|| has_logged(&s, "held"));
    // `shared` has the longer chain, so it is offered the only slot first.
    let second = s.drv("realise top aside -j 1 --json --no-link").spawn();
    wait_until(|| has_logged(&s, "beside"));
    release(&s);
    assert!(Output::of(first).status.success());
    assert_eq!(Output::of(second).built(), ["aside", "top"]);
}

#[test]
fn a_waiting_process_builds_what_the_other_gave_up() {
    let s = Space::new();
    s.recipe(build("shared", "", HELD));
    let first = s.drv("realise shared").spawn();
    wait_until(|| has_logged(&s, "held"));
    let mut second = s.drv("realise shared --json").spawn();
    let mut lines = BufReader::new(second.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "building shared"));
    kill(Pid::from_raw(first.id() as i32), Signal::SIGINT).unwrap();
    assert!(!Output::of(first).status.success());
    wait_until(|| {
        release(&s);
        second.try_wait().unwrap().is_some()
    });
    assert_eq!(Output::of(second).built(), ["shared"]);
}

#[test]
fn an_error_of_the_scheduler_is_shown_while_builds_still_run() {
    let s = Space::new();
    let recipe = |script| [build("slow", "", script), build("quick", "", ":"), build("top", "'quick'", ":")].concat();
    s.recipe(recipe(":"));
    s.drv("realise top").ok();
    s.drv("forget quick").ok();
    // The scheduler reads the record of `top` only once `quick` has been built again.
    let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    assert_eq!(index.execute("UPDATE record SET object = x'00' WHERE name = 'top'", []).unwrap(), 1);
    drop(index);

    s.recipe(recipe(HELD));
    let mut drv = s.drv("realise slow top -j 2").spawn();
    let mut lines = BufReader::new(drv.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("error:") && line.contains("index")));
    wait_until(|| has_logged(&s, "held"));
    release(&s);
    let rest: Vec<_> = lines.collect();
    assert!(rest.iter().any(|line| line.starts_with("built slow")), "{rest:?}");
    assert!(!rest.iter().any(|line| line.starts_with("error:")), "{rest:?}");
    assert_eq!(drv.wait().unwrap().code(), Some(1));
}

#[test]
fn a_hint_can_be_run_as_it_stands() {
    let s = Space::new();
    s.recipe(
        "[params]\nword = 'a'\n[build.bad]\ntemplate = 'sh'\nparams = ['word']\nscript = 'echo said $word; false'",
    );
    sh(s.dir(), "mv derivations 'my recipes'");
    let failed = s.drv("realise bad -f 'my recipes' --set word=b").fails();
    let hinted = failed.stderr.split("`drv ").nth(1).unwrap().split('`').next().unwrap();
    assert_eq!(hinted, "log bad -f 'my recipes' --set word=b");
    assert!(s.drv(hinted).ok().stdout.contains("said b"));
}
