//! An export appears whole or not at all, and takes the place of nothing unasked.

use std::io::Read;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

fn simple() -> Space {
    let s = Space::new();
    s.write("tree/file", "text");
    s.write("derivations/test.toml", "[source.a]\npath = '../tree'");
    s
}

#[test]
fn what_is_there_is_replaced_only_with_force() {
    let s = simple();
    s.write("out/a.tgz", "mine");
    s.write("out/dir/mine", "mine");
    let before = described(s.path("out"));
    s.drv("export a -o out/a.tgz").fails().says("a.tgz` exists").says("`--force`");
    s.drv("export a --format dir -o out/dir").fails().says("all that it holds");
    s.drv("export a --format tar.gz -o out/dir --force").fails().says("is a directory");
    s.drv("export absent --format dir -o out/dir --force").fails();
    assert_eq!(described(s.path("out")), before);

    s.drv("export a -o out/a.tgz --force").ok();
    s.drv("export a --format dir -o out/dir/ --force").ok();
    assert_eq!(sh(s.path("out"), "tar -tf a.tgz; ls -A . dir"), "file\n.:\na.tgz\ndir\n\ndir:\nfile\n");
}

#[test]
fn even_force_spares_the_store_and_the_working_directory() {
    let s = simple();
    s.drv("realise a").ok();
    for (path, why) in [("result", "lies in the store"), ("result/new", "lies in the store"), (".", "not replaced")] {
        s.drv("export a --format dir --force -o").arg(path).fails().says(why);
    }
    s.drv("verify").ok();
}

#[test]
fn an_empty_directory_is_filled_where_its_parent_cannot_be_written() {
    let s = simple().unprivileged();
    s.write("opt/mon é/.keep", "");
    sh(s.dir(), "rm opt/*/.keep; chmod 555 opt");
    s.drv("export a --format dir -o 'opt/mon é'").ok();
    assert_eq!(sh(s.dir(), "ls -A opt/*"), "file\n");
    s.drv("export a --format dir -o opt/other").fails().says("`opt/other` cannot be written: permission denied");
}

#[test]
fn a_damaged_file_leaves_no_export_and_the_old_one_whole() {
    let s = simple();
    sh(s.drv("realise a").ok().path(), "chmod u+w file; printf evil > file; chmod u-w file; touch -d @315532800 file");
    s.write("out/old", "mine");
    for format in ["dir", "tar.zst", "tar.gz", "tar.xz", "therock", "oci", "txz", "nar"] {
        s.drv(format!("export a --format {format} -o out/old --force")).fails().says("is damaged");
        assert_eq!(sh(s.path("out"), "ls -A; cat old"), "old\nmine");
    }
}

#[test]
fn an_export_that_is_stopped_leaves_nothing_and_one_that_is_killed_is_swept_up() {
    let s = simple();
    let server = Server::start(|_, stream| _ = stream.read(&mut [0]));
    s.write(
        "derivations/slow.toml",
        format!("[fetch.slow]\nurls = ['{}']\nsha256 = '{}'", server.url("x"), sha256("x")),
    );
    for (round, signal, drafts) in [(0, Signal::SIGINT, 0), (1, Signal::SIGKILL, 1)] {
        let child = s.drv("export slow -o out/slow.tgz").spawn();
        wait_until(|| server.requests().len() > round);
        // Another export into that directory leaves a living one's draft alone.
        s.drv("export a -o out/a.tgz --force").ok();
        assert_eq!(sh(s.dir(), "ls -A out").lines().count(), 2);
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert!(!Output::of(child).status.success());
        assert_eq!(sh(s.dir(), "ls -A out").lines().count(), 1 + drafts);
    }
    s.drv("export a -o out/a.tgz --force").ok();
    assert_eq!(sh(s.dir(), "ls -A out"), "a.tgz\n");
}

#[test]
fn a_stream_has_the_files_bytes_and_may_be_closed_early() {
    let s = simple();
    s.write("tree/large", vec![7; 4 << 20]);
    s.drv("export a -o a.nar").ok();
    let streamed = s.drv("export a --format nar -o -").command().output().unwrap();
    assert!(streamed.stdout == std::fs::read(s.path("a.nar")).unwrap());

    sh(s.dir(), "mkfifo pipe");
    let child = s.drv("export a --format nar -o pipe").spawn();
    assert!(std::fs::read(s.path("pipe")).unwrap() == streamed.stdout && Output::of(child).status.success());

    let mut child = s.drv("export a --format nar -o -").spawn();
    drop(child.stdout.take());
    assert!(!Output::of(child).stderr.contains("rror"));
}

#[test]
fn misuse_is_told_before_any_work() {
    let s = simple();
    s.drv("export a -o out").exits(2).says("add `--format` with one of dir, tar.zst");
    s.drv("export a -o a.tgz --base a").exits(2).says("`--base` means nothing for the format `tar.gz`");
    s.drv("export a -o a.tgz --prefix ../x").exits(2).says("leads outside");
    s.drv("export a --format oci -o image.tar").exits(2).says("`oci` is a directory").says("would mislead");
    s.drv("export a --format tar.xz -o a.tgz").exits(2).says("another kind of file");
    s.drv("export a --format oci -o image --base debian:12").exits(2).says("`[toolchain]`");
    s.drv(format!("export {}-a --format sources -o out", "0".repeat(32))).exits(2).says("is a store path");
    s.drv("export a --format oci -o -").exits(2).says("is a directory");
}
