//! What all commands have in common: help, exit codes, settings, pipes and terminals.

use std::fs::File;

use crate::support::*;
use crate::using::{CTRL_C, Terminal};

fn subcommands(help: &str) -> Vec<&str> {
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect()
}

#[test]
fn every_command_has_an_example_and_a_manual_page() {
    let s = Space::new();
    s.drv("completions --man man").ok();
    let (mut pending, mut seen) = (vec!["drv".to_owned()], 0);
    while let Some(command) = pending.pop() {
        let help = s.drv(format!("{} --help", &command[3..])).ok().stdout;
        assert!(help.split_once("Example").is_some_and(|(_, example)| example.contains("drv ")), "{help}");
        assert!(s.read(format!("man/{}.1", command.replace(' ', "-"))).contains(".TH"));
        pending.extend(subcommands(&help).iter().map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 27, "{seen}");
    assert_eq!(s.drv("--version").ok().stdout, format!("drv {}\n", env!("CARGO_PKG_VERSION")));
    assert!(!s.store().exists());
}

#[test]
fn bash_takes_the_completions() {
    let s = Space::new();
    s.write("drv.bash", s.drv("completions bash").ok().stdout);
    let script = "bash -c '. ./drv.bash; COMP_WORDS=(drv real); COMP_CWORD=1; _drv drv real drv; echo $COMPREPLY'";
    assert_eq!(sh(s.dir(), script), "realise\n");
}

#[test]
fn misuse_exits_2() {
    let s = Space::new();
    for arguments in [
        "",
        "realise",
        "realise a -j 0",
        "realise a --set x",
        "realise a --memory lots",
        "realise a --vary",
        "realise a --trust x",
        "realise a --cache ftp://x",
        "hash --tree --strip 1 home",
        "init --json",
        "--json cache remove x",
        "report --json -o x",
        "export a --format nar -o - --json",
    ] {
        assert_eq!(s.drv(arguments).exits(2).stdout, "");
    }
    s.drv("realise a -j 4294967296").exits(2).says("too large");
    s.drv("realise a").env("DRV_JOBS", "many").exits(2).says("`DRV_JOBS`");
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let s = Space::new();
    s.recipe("[build.a]\ntemplate = 'sh'\nscript = 'seq 100000'");
    for arguments in ["realise a", "list", "list --json", "show a", "log a", "graph a", "roots", "completions bash"] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = s.drv(arguments).command().stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap();
        assert_eq!(output.code(), Some(0), "{arguments}");
        let full = File::create("/dev/full").unwrap();
        assert_eq!(s.drv(arguments).command().stdout(full).output().unwrap().status.code(), Some(1), "{arguments}");
    }
    assert!(s.path("result").exists());
}

#[test]
fn a_closed_pipe_changes_no_verdict_and_stops_no_repair() {
    let s = Space::new();
    s.recipe("[build.a]\ntemplate = 'sh'\nscript = 'echo good > $out/f'");
    let path = s.drv("realise a").ok().path();
    let unread = |arguments| {
        let (_, closed) = std::io::pipe().unwrap();
        s.drv(arguments).command().stdout(closed).output().unwrap().status.code()
    };
    assert_eq!(unread("diff a host --exit-code"), Some(1));
    sh(path, "chmod u+w f; echo evil > f");
    assert_eq!([unread("verify"), unread("verify --repair")], [Some(1), Some(0)]);
    assert_eq!(s.read("result/f"), "good\n");
}

#[test]
fn every_moment_in_json_is_written_one_way() {
    let s = Space::new();
    s.recipe("[build.a]\ntemplate = 'sh'\nscript = ':'");
    for arguments in ["realise a", "key generate k --out key", "push a --to ./cache --key key"] {
        s.drv(arguments).ok();
    }
    for (arguments, key) in
        [("why a", "/realised"), ("report", "/started"), ("roots", "/0/since"), ("cache info ./cache", "/latest_push")]
    {
        let report = s.drv(arguments).arg("--json").ok().json();
        let moment = report.pointer(key).and_then(|moment| moment.as_str()?.parse::<jiff::Timestamp>().ok());
        assert!(moment.is_some(), "{arguments}: {report}");
    }
}

#[test]
fn flags_beat_variables_and_variables_beat_the_settings() {
    let s = Space::new();
    // As Notepad saves it.
    s.write("home/.config/drv/config.toml", "\u{feff}jobs = 3\r\nstore = '~/my störe'\r\nmemory = ' 1.5 TB'\r\n");
    let jobs = |drv: Drv| s.read(drv.ok().path().join("jobs"));
    s.recipe("[params]\nn = '0'\n[build.a]\ntemplate = 'sh'\nparams = ['n']\nscript = 'echo $jobs > $out/jobs'");
    assert_eq!(jobs(s.drv("realise a")), "3\n");
    assert_eq!(jobs(s.drv("realise a --set n=1").env("DRV_JOBS", " 4 ")), "4\n");
    assert_eq!(jobs(s.drv("realise a --set n=2 -j 5").env("DRV_JOBS", "4")), "5\n");
    assert!(s.drv("realise a").env("DRV_STORE", "").ok().path().starts_with(s.path("home/my störe")));
    assert!(s.drv("realise a --store other").ok().path().starts_with(s.path("other")));
}

#[test]
fn a_wrong_setting_is_named_with_its_file() {
    let s = Space::new();
    for (text, cause) in [("job = 1", "`jobs`"), ("max_size = 'big'", "not a size"), ("limits.files = 1", "`entries`")]
    {
        s.write("home/.config/drv/config.toml", text);
        s.drv("list").fails().says("config.toml").says(cause);
    }
}

#[test]
fn a_wrong_setting_is_quoted_without_its_password() {
    let s = Space::new();
    for text in ["caches = 'https://me:sesame@example.org/a'", "mirrors = ['a','https://example.org/a?token=sesame' 1]"]
    {
        s.write("home/.config/drv/config.toml", text);
        let output = s.drv("list").fails();
        output.says("https://example.org/a");
        assert!(!output.stderr.contains("sesame"), "{}", output.stderr);
    }
}

#[test]
fn hash_gives_the_pins_that_a_recipe_takes() {
    let s = Space::new();
    s.write("up/top/file", "text");
    sh(s.path("up"), "tar cf a.tar top");
    let (server, bytes) = (Server::files(s.path("up")), std::fs::read(s.path("up/a.tar")).unwrap());
    let url = server.url("a.tar");
    assert_eq!(s.drv("hash").arg(&url).ok().stdout.trim(), sha256(bytes));
    let tree = s.drv("hash --tree --strip 1").arg(&url).ok().stdout;
    assert_eq!(s.drv("hash up/top --json").ok().json()["tree_hash"], tree.trim());
    s.recipe(format!("[source.a]\nurls = ['{url}']\nstrip = 1\ntree_hash = '{}'", tree.trim()));
    s.drv("realise a").ok();
}

#[test]
fn a_terminal_shows_the_latest_line_of_each_build_and_colour_can_be_refused() {
    const GREEN: &str = "\x1b[32m";
    for no_color in [None, Some("NO_COLOR")] {
        let s = Space::new();
        s.recipe("[build.a]\ntemplate = 'sh'\nscript = 'echo now compiling; sleep 1000'");
        let drv = no_color.iter().fold(s.drv("realise a"), |drv, name| drv.env(name, "1"));
        let mut terminal = Terminal::start_as("xterm", drv);
        terminal.expect("now compiling").expect("1 of 2 steps");
        assert_eq!(terminal.screen().contains(GREEN), no_color.is_none(), "{:?}", terminal.screen());
        terminal.send(CTRL_C).expect("interrupted").wait();
    }
}
