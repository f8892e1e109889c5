//! `packaging/team-ci`, with the variables that the workflow of `docs/team.md` gives it.

use std::process::{Command, Stdio};

use super::servers::*;
use super::*;

const TEST: &str = "[test.app-runs]\nof = 'app'\ntemplate = 'sh'\nscript = '! grep broken $prefix/bin/app'\n";

/// Runs the script as a hosted job would: in a fresh clone, with an empty store.
fn job(repository: &Space, variables: &[(&str, &str)]) -> (Space, Output) {
    let s = Space::new();
    git(&s, &format!("git -c safe.directory='*' clone -q {:?} checkout; mkdir bin", repository.dir()));
    std::os::unix::fs::symlink(Drv::binary(), s.path("bin/drv")).unwrap();
    let mut command = Command::new("sh");
    command.arg(s.write("team-ci", include_str!("../../packaging/team-ci"))).arg("app").current_dir(s.path("checkout"));
    command.env_clear().env("HOME", s.path("home")).env("PATH", format!("{}:/usr/bin:/bin", s.path("bin").display()));
    command.envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = Output::of(command.spawn().unwrap());
    (s, output)
}

#[test]
fn main_pushes_and_a_fork_reads_and_comments_but_cannot_sign() {
    let team = Member::with("ci", &format!("{RECIPE}{TEST}"));
    let server = Serve::writable(&team, "");
    let commit = || git(&team, "git init -q; git add derivations; git commit -qm x; git rev-parse HEAD");
    let base = commit();
    let reading = [("DRV_CACHES", server.url.as_str()), ("DRV_TRUST", &team.key)];
    let secret = team.read("key");
    let (_, main) = job(&team, &[&reading[..], &[("DRV_SECRET_KEY", &secret), ("DRV_PUSH_TOKEN", TOKEN)]].concat());
    assert!(main.status.success(), "{}", main.stderr);
    let pushed = team.cached("");

    let as_fork = [&reading[..], &[("DRV_SECRET_KEY", ""), ("DRV_PUSH_TOKEN", ""), ("BASE", &base)]].concat();
    let (_, unchanged) = job(&team, &as_fork);
    assert!(
        unchanged.stdout.contains("1 passed (1 cached)") && !unchanged.stderr.contains("building"),
        "{unchanged:?}"
    );
    for (word, passes) in [("two", true), ("broken", false)] {
        team.recipe(format!("{RECIPE}{TEST}").replace("\"one\"", &format!("{word:?}")));
        commit();
        let (s, fork) = job(&team, &as_fork);
        assert_eq!(fork.status.success(), passes, "{}", fork.stderr);
        assert!(!fork.says("building app").stderr.contains("building lib"));
        let comment = s.read("checkout/ci-report/comment.md");
        assert!(comment.contains("parameter changed") && comment.contains("bin/app"), "{comment}");
        assert_eq!(s.read("checkout/ci-report/tests.xml").contains("<failure"), !passes);
    }
    assert_eq!(team.cached(""), pushed);
}
