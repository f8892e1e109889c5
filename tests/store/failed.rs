//! The directories that `--keep-failed` keeps.

use super::*;

fn failing(word: &str) -> String {
    format!("build.app = {{ template = 'sh', script = 'echo {word} > work; false' }}")
}

#[test]
fn a_directory_stays_while_a_shell_is_in_it() {
    let s = Space::new();
    s.recipe(failing("first"));
    s.drv("realise app --keep-failed").fails();
    let script = ": > begun; while [ ! -e go ]; do sleep 0.05; done; cat work";
    let shell = s.drv("shell --build app -- sh -c").arg(script).spawn();
    wait_until(|| s.store().join("failed/app/build/begun").exists());

    s.drv("gc").ok();
    s.recipe(failing("second"));
    s.drv("realise app --keep-failed").fails().says("a shell is using");
    s.write("store/failed/app/build/go", "");
    assert_eq!(Output::of(shell).stdout, "first\n");
    s.drv("gc").ok();
    assert_eq!(entries(&s, "failed"), BTreeSet::new());
}

#[test]
fn a_shell_does_not_open_another_projects_directory() {
    let s = Space::new();
    s.recipe(failing("mine"));
    sh(s.dir(), "cp -r derivations other");
    s.drv("realise app --keep-failed").fails();
    assert_eq!(s.drv("shell --build app -- cat work").ok().stdout, "mine\n");
    let other = s.drv("shell --build app -f other -- ls").ok();
    assert_eq!(other.says("is from another project").stdout, "");
}
