//! What a build sees and cannot see, how it ends, and machines that make this hard.

mod lifetime;
mod machines;
mod view;
mod walls;

use crate::support::*;

/// Runs `test` as whoever runs the tests and, if that is root, again as an ordinary user.
pub fn as_each_user(test: impl Fn(&Space)) {
    test(&Space::new());
    if is_root() {
        test(&Space::new().unprivileged());
    }
}

/// Declares the build `a`, with more `keys`. What its script prints lands in `result/said`.
fn declare(space: &Space, keys: &str, script: &str) {
    space.recipe(format!("[build.a]\ntemplate = 'sh'\nscript = '''\nexec > \"$out/said\"\n{script}\n'''\n{keys}"));
}

#[track_caller]
fn said(space: &Space, keys: &str, script: &str) -> String {
    declare(space, keys, script);
    space.drv("realise a").ok();
    space.read("result/said")
}

/// Whether a process has `word` among its arguments.
pub fn is_running(word: &str) -> bool {
    let mut commands =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    commands.any(|command| command.split(|&byte| byte == 0).any(|argument| argument == word.as_bytes()))
}

/// A time for `sleep`, by which that process can be told from all others.
pub fn long_nap() -> String {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static NEXT: AtomicU32 = AtomicU32::new(900);
    format!("{}.{}", NEXT.fetch_add(1, Relaxed), std::process::id())
}

pub fn signal(child: &std::process::Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}
