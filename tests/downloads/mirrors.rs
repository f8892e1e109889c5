//! `--mirror`, `--offline`, and the export that feeds them.

use super::{body, gets_body, pin, pinning, serving};
use crate::support::*;

#[test]
fn a_folder_is_searched_by_hash_whatever_the_names() {
    let upstream = serving(body());
    let s = pinning(&[upstream.url("a.tar.gz")]);
    s.write("My Téléchargements/a.tar.gz", "an older one");
    sh(s.dir(), "cd My* && mkfifo pipe && ln -s . loop && ln -s nowhere dangling");
    s.drv("realise a --offline --mirror 'My Téléchargements' --mirror typo")
        .fails()
        .says(upstream.url("a.tar.gz"))
        .says("`typo` is not a folder");
    s.write("My Téléchargements/.deep/er/download (2)", body());
    gets_body(s.drv("realise a --offline --mirror 'My Téléchargements'"));
    assert!(upstream.requests().is_empty());
    assert_eq!(sh(s.dir(), "stat -c '%h %a' My*/.deep/er/* | cut -c-3"), "1 6\n");
}

#[test]
fn a_folder_is_hashed_once_until_a_file_changes() {
    use std::io::Read;
    let s = pinning(&[serving("other").url("a")]);
    s.write("m/large", vec![1; 32 << 20]);
    s.write("m/small", vec![1; body().len()]);
    std::thread::sleep(std::time::Duration::from_millis(50));
    // A process's counters last until it is reaped.
    let bytes_read = || {
        let mut child = s.drv("realise a --mirror m").spawn();
        child.stderr.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
        let counters = std::fs::read_to_string(format!("/proc/{}/io", child.id())).unwrap();
        assert!(!child.wait().unwrap().success());
        counters.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    assert!(bytes_read() > 32 << 20);
    assert!(bytes_read() < 8 << 20);

    sh(s.dir(), "touch -r m/small then");
    s.write("m/small", body());
    sh(s.dir(), "touch -r then m/small");
    gets_body(s.drv("realise a --mirror m"));
}

#[test]
fn a_server_is_asked_by_hash_and_then_by_name_but_not_offline() {
    let upstream = serving("other");
    let s = pinning(&[upstream.url("dir/a%20b+c.tar")]);
    s.write("www/m/a b+c.tar", body());
    let mirror = Server::files(s.path("www"));
    s.drv("realise a --offline --mirror").arg(mirror.url("m/")).fails();
    gets_body(s.drv("realise a --mirror").arg(mirror.url("m/")));
    let paths: Vec<_> = mirror.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, [format!("/m/sha256/{}", sha256(body())), "/m/a%20b%2Bc.tar".into()]);
    assert!(upstream.requests().is_empty());
}

#[test]
fn a_server_that_is_down_is_given_up_once() {
    let (down, upstream) = (Server::start(|_, _| {}), serving(body()));
    let s = pinning(&[upstream.url("a")]);
    let output = gets_body(s.drv("realise a --mirror").arg(down.url("")));
    assert_eq!((output.stderr.matches("is left out of this run").count(), down.requests().len()), (1, 4));
}

#[test]
fn an_export_serves_as_a_folder_and_behind_a_server() {
    let s = pinning(&[serving(body()).url("a")]);
    s.drv("export a --format sources -o out").ok();
    pin(&s, &[serving("other").url("renamed")], body());
    gets_body(s.drv("realise a --store second --offline --mirror out"));
    gets_body(s.drv("realise a --store third --mirror").arg(Server::files(s.path("out")).url("")));
}
