//! A person in a build's sandbox.

use super::{CTRL_C, Terminal, try_out_shell};
use crate::sandbox::{as_each_user, is_running, long_nap};
use crate::support::*;

fn declare(space: &Space, script: &str) {
    space.write("derivations/src/sub/file", "stored\n");
    let recipe = format!(
        "source.src.path = 'src'
         build.dep = {{ template = 'sh', script = 'echo dep > $out/dep' }}
         [build.a]
         template = 'sh'
         inputs = {{ src = 'src', part = 'src:sub' }}
         deps = ['dep']
         env = {{ flags = '-O2' }}
         script = '''{script}'''"
    );
    space.recipe_with(&["stty", "tty"], recipe);
}

#[test]
fn it_is_the_builds_own_sandbox_with_the_script_at_hand() {
    as_each_user(|s| {
        let look = "env | sort; id; pwd; ls / /in /dev; cat $src/sub/file $prefix/dep; grep Seccomp: /proc/self/status";
        declare(s, &format!("({look}) | tee $out/said"));
        let in_shell = s.drv("shell --build a -j 1 -- sh -eu /drv/script").ok().stdout;
        assert_eq!(s.drv("realise a -j 1 --json").ok().built(), ["a"], "the shell must store nothing");
        assert_eq!(in_shell, s.read("result/said"));
    });
}

#[test]
fn it_has_the_terminal_and_gives_the_exit_code() {
    as_each_user(|s| {
        declare(s, "true");
        let mut terminal = Terminal::start(s.drv("shell --build a"));
        terminal.expect("/drv/script").send("tty\n").expect("/dev/console");
        try_out_shell(&mut terminal, "[a] ");
    });
}

#[test]
fn ctrl_c_ends_a_command_and_all_that_it_started() {
    let (s, nap) = (Space::new(), long_nap());
    declare(&s, "true");
    let mut terminal = Terminal::start(s.drv(format!("shell --build a -- sh -c 'sleep {nap} & wait'")));
    wait_until(|| is_running(&nap));
    assert!(!terminal.send(CTRL_C).wait().success());
    assert!(!is_running(&nap));
    s.drv("shell --build a -- sh -c 'exit 5'").exits(5);
    s.drv("shell --build a -- no-such-program").exits(127).says("`no-such-program`");
}

#[test]
fn it_opens_on_a_failed_builds_directory() {
    as_each_user(|s| {
        declare(s, "echo half > work; echo way > $out/file; false");
        s.drv("realise a --keep-failed").fails();
        let output = s.drv("shell --build a -- sh -c 'cat work $out/file; echo more >> work'").ok();
        assert_eq!(output.says("failed build").stdout, "half\nway\n");
        assert_eq!(s.drv("shell --build a -- cat work").ok().stdout, "half\nmore\n");
        assert_eq!(s.drv("shell --build a --fresh -- ls").ok().stdout, "");
    });
}

#[test]
fn with_a_directory_the_work_is_kept_and_the_checkout_is_live() {
    as_each_user(|s| {
        declare(s, "true");
        let file = s.write("my checkout/sub/file", "mine\n");
        let enter =
            |script: &str| s.drv("shell --build a --dir work --override 'src=my checkout' -- sh -euc").arg(script);
        assert_eq!(enter("cat $src/sub/file; echo kept > state").ok().stdout, "mine\n");
        assert_eq!(s.read("work/state"), "kept\n");

        let objects = sh(s.store(), "ls objects");
        s.write(&file, "edited\n");
        let time = sh(s.dir(), "stat -c %.9Y my*/sub/file");
        let seen = enter("cat state $part/file; stat -c %.9Y $src/sub/file > time").ok().stdout;
        assert_eq!((seen.as_str(), s.read("work/time")), ("kept\nedited\n", time));
        assert_eq!(sh(s.store(), "ls objects"), objects);
        enter("touch $src/new").fails().says("Read-only");
    });
}

#[test]
fn a_checkout_that_drv_patches_is_said_not_to_be_live() {
    let s = Space::new();
    s.write("derivations/src/file", "old\n");
    s.write("derivations/fix.patch", "--- a/file\n+++ b/file\n@@ -1 +1 @@\n-old\n+new\n");
    s.recipe(
        "source.src = { path = 'src', patches = './fix.patch' }
         build.a = { template = 'sh', inputs = { src = 'src' }, script = 'true' }",
    );
    assert_eq!(s.drv("shell --build a --dir work -- cat /in/src/file").ok().says("not live").stdout, "new\n");
}

#[test]
fn misuse_is_explained() {
    let s = Space::new();
    declare(&s, "true");
    s.drv("shell --build src").exits(2).says("`src` is not a build");
    s.drv("shell --build a dep").exits(2).says("one");
    s.drv("shell a --dir work").exits(2).says("--build");
    s.drv("shell --build a --toolchain").exits(2);
}
