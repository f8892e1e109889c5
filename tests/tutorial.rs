//! Runs the commands of `docs/tutorial.md` as they are written, and compares their output with the page.

use std::process::Command;

use crate::support::*;

const TUTORIAL: &str = include_str!("../docs/tutorial.md");
/// The tutorial's toolchain, which needs Debian's packages.
const TOOLCHAIN: &str = "[toolchain.shell]\npackages = [\"dash\", \"coreutils\"]";

/// Whether `line` matches `pattern`, in which `…` stands for any text.
fn line_matches(pattern: &str, line: &str) -> bool {
    let Some((start, later)) = pattern.split_once('…') else { return pattern == line };
    let Some(rest) = line.strip_prefix(start) else { return false };
    (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|rest| line_matches(later, rest))
}

/// Whether `lines` match `patterns` one by one. A pattern that is only `…` stands for any number of lines.
fn lines_match(patterns: &[&str], lines: &[&str]) -> bool {
    match (patterns, lines) {
        ([], []) => true,
        (["…", later @ ..], _) => (0..=lines.len()).any(|skipped| lines_match(later, &lines[skipped..])),
        ([pattern, later @ ..], [line, rest @ ..]) => line_matches(pattern, line) && lines_match(later, rest),
        _ => false,
    }
}

/// Runs a line of shell in the directory `project`, with drv's test environment. Returns what a terminal would show.
fn run(s: &Space, line: &str) -> String {
    let drv = s.drv("").command();
    let output = Command::new("sh")
        .args(["-c", &format!("exec 2>&1; PATH=$HOME/bin:$PATH; {line}")])
        .current_dir(s.path("project"))
        .env_clear()
        .envs(drv.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .output()
        .unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "`{line}` failed:\n{shown}");
    shown
}

/// Follows the tutorial with `toolchain` as the recipe's toolchain table.
fn follow(s: &Space, toolchain: &str) {
    sh(s.dir(), "mkdir project home/bin");
    std::os::unix::fs::symlink(Drv::binary(), s.path("home/bin/drv")).unwrap();
    for block in TUTORIAL.split("```").skip(1).step_by(2) {
        if let Some(recipe) = block.strip_prefix("toml\n") {
            assert!(recipe.contains(TOOLCHAIN));
            s.write("project/derivations/hello.toml", recipe.replace(TOOLCHAIN, toolchain));
            continue;
        }
        let transcript = block.strip_prefix("console\n$ ").expect("a block is a recipe or a transcript");
        for step in transcript.split("\n$ ") {
            let [command, expected @ ..] = &step.lines().collect::<Vec<_>>()[..] else { panic!("{block}") };
            let shown = run(s, command);
            let lines: Vec<_> = shown.lines().collect();
            assert!(lines_match(expected, &lines), "the page shows:\n$ {step}\nbut the command printed:\n{shown}");
        }
    }
    assert!(s.path("project/cache/v1").is_dir());
}

#[test]
fn it_works_on_the_hosts_shell() {
    follow(&Space::new(), &format!("[source.shell]\npath = {:?}", host_toolchain(&[])));
}

#[test]
#[ignore = "needs Debian's packages"]
fn it_works_as_written() {
    // The store is a new one, since the page shows what a first run prints.
    let s = Space::new();
    follow(&s, TOOLCHAIN);
    assert!(s.read("project/derivations/drv.lock").contains("[locked.shell]"));
}
