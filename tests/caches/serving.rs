//! Tests of `drv serve`.

use std::io::{Read, Write};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::servers::*;
use super::*;

const BEARER: &str = "Authorization: Bearer open-sesame\r\n";

#[test]
fn it_is_read_only_unless_told_otherwise() {
    let alice = Member::new("alice");
    alice.drv("serve cache").fails().says("holds no cache");
    alice.push("lib");
    let server = Serve::start(&alice, "");
    pull(&alice.reader_of(&server.url), "lib");
    alice.push_to(&server.url, "app").env("DRV_PUSH_TOKEN", TOKEN).fails().says("read-only");
    assert_eq!(server.ask("DELETE /v1/signers", BEARER, "").0, 405);
    assert_eq!(server.header("DELETE /v1/signers", "", "allow"), "GET, HEAD");
    assert!(alice.drv("serve --help").ok().stdout.contains("127.0.0.1:7373"));
}

#[test]
fn writing_takes_the_token() {
    let space = Space::new();
    let server = Serve::writable(&space, "");
    for wrong in ["", "Authorization: Bearer\r\n", "Authorization: Bearer open\r\n", "Authorization: open-sesame\r\n"] {
        assert_eq!(
            [server.ask("PUT /v1/signers", wrong, "x").0, server.ask("DELETE /v1/signers", wrong, "").0],
            [401; 2]
        );
    }
    assert!(server.header("DELETE /v1/signers", "", "www-authenticate").starts_with("Bearer "));
    assert!(files(&space.path("cache")).is_empty());
    assert_eq!(server.ask("PUT /v1/signers", BEARER, "x").0, 201);
    assert_eq!(server.ask("GET /v1/signers", "", ""), (200, b"x".into()));
    assert_eq!(server.ask("DELETE /v1/signers", BEARER, "").0, 204);
    assert_eq!(server.ask("GET /v1/signers", "", "").0, 404);
    space.write("blank", " \r\n");
    space.drv("serve cache --write-token-file blank").fails().says("holds no token");
}

#[test]
fn reading_may_take_a_token_that_cannot_write() {
    let alice = Member::new("alice");
    alice.write("read", "let-me-see\n");
    let server = Serve::writable(&alice, "--read-token-file read");
    alice.push_to(&server.url, "app").env("DRV_PUSH_TOKEN", "let-me-see").fails().says("403");
    alice.push_to(&server.url, "app").env("DRV_PUSH_TOKEN", TOKEN).ok();
    assert_eq!(["/v1/signers", "/v1/", "/"].map(|path| server.ask(&format!("GET {path}"), "", "").0), [401; 3]);
    assert_eq!(warnings(miss(&alice.reader_of(&server.url), "").says("401").says(".netrc")), 1);

    let by_netrc = alice.reader_of(&server.url);
    by_netrc.write("home/.netrc", "machine 127.0.0.1 login drv password let-me-see\n");
    pull(&by_netrc, "app");
    let by_url = alice.reader_of(&server.url.replace("//", "//drv:let-me-see@"));
    pull(&by_url, "app");
    assert!(!by_url.drv("cache list").ok().stdout.contains("let-me-see"));
}

#[test]
fn the_token_to_push_goes_to_no_cache_that_is_only_read() {
    let alice = Member::new("alice");
    let own = Serve::writable(&alice, "");
    let other = Server::files(alice.path("absent"));
    alice
        .push_to(&own.url, &format!("app --cache {} --trust {}", other.url(""), alice.key))
        .env("DRV_PUSH_TOKEN", TOKEN)
        .ok();
    assert!(!other.requests().is_empty() && other.requests().iter().all(|it| it.header("authorization").is_none()));
}

#[test]
fn no_path_leads_out_of_its_directory() {
    let space = Space::new();
    let secret = space.write("secret", "private");
    space.write("cache/stray", "private");
    sh(space.dir(), "mkdir -p cache/v1/packs cache/v1/records; cd cache/v1; mkfifo packs/pipe");
    sh(space.path("cache/v1"), "ln -s ../../../secret packs/link; ln -s ../../.. records/up");
    let server = Serve::writable(&space, "");
    let absolute = format!("/{}", secret.display());
    let paths = [
        "/../secret",
        "/v1/../../secret",
        "/v1/packs/../../../secret",
        "/v1/packs/%2e%2e/%2e%2e/%2e%2e/secret",
        "/v1/packs/..%2f..%2f..%2fsecret",
        "/v1/records/../..",
        "/v1/packs/a%00",
        "/v1/packs/link",
        "/v1/packs/pipe",
        "/v1/records/up/secret",
        "/v1/records/up/new",
        "/stray",
        &absolute,
    ];
    for (method, body) in [("GET", ""), ("PUT", "x"), ("DELETE", "")] {
        for path in paths {
            assert_eq!(server.ask(&format!("{method} {path}"), BEARER, body).0, 404, "{method} {path}");
        }
    }
    assert!(space.read("secret") == "private" && !space.path("new").exists());
}

#[test]
fn ranges_are_as_http_has_them() {
    let space = Space::new();
    space.write("cache/v1/packs/a", "0123456789");
    let server = Serve::start(&space, "");
    let get = |range: &str| server.ask("GET /v1/packs/a", &format!("Range: bytes={range}\r\n"), "");
    for (range, body) in [("2-4", "234"), ("7-", "789"), ("-2", "89"), ("8-99", "89"), ("0-0", "0")] {
        assert_eq!(get(range), (206, body.into()), "{range}");
    }
    assert_eq!(get("10-").0, 416);
    assert_eq!(server.header("GET /v1/packs/a", "Range: bytes=10-\r\n", "content-range"), "bytes */10");
    assert_eq!(server.ask("HEAD /v1/packs/a", "Range: bytes=2-4\r\n", ""), (200, Vec::new()));

    let [tag, date] = ["etag", "last-modified"].map(|name| server.header("HEAD /v1/packs/a", "", name));
    assert_eq!(get(&format!("2-4\r\nIf-Range: {tag}")), (206, "234".into()));
    let whole = (200, "0123456789".into());
    for range in
        ["-99", "0-1,5-6", "2-4\r\nIf-Range: \"old\"", "10-\r\nIf-Range: \"old\"", &format!("2-4\r\nIf-Range: {date}")]
    {
        assert_eq!(get(range), whole, "{range}");
    }
    assert_eq!(server.ask("GET /v1/packs/a", "Range: lines=1-2\r\n", ""), whole);
    let unless_changed = format!("If-None-Match: {tag}\r\n");
    assert_eq!(server.ask("GET /v1/packs/a", &unless_changed, "").0, 304);
    assert_eq!(server.header("GET /v1/packs/a", &unless_changed, "cache-control"), "max-age=86400");
}

#[test]
fn a_partial_or_conditional_write_changes_nothing() {
    let space = Space::new();
    space.write("cache/v1/signers", "whole");
    let server = Serve::writable(&space, "");
    assert_eq!(server.ask("PUT /v1/signers", &format!("{BEARER}Content-Range: bytes 0-0/5\r\n"), "x").0, 400);
    assert_eq!(server.ask("PUT /v1/signers", &format!("{BEARER}If-None-Match: *\r\n"), "x").0, 501);
    assert_eq!(server.ask("DELETE /v1/signers", &format!("{BEARER}If-Match: \"old\"\r\n"), "").0, 501);
    assert_eq!(space.read("cache/v1/signers"), "whole");
}

#[test]
fn an_upload_that_is_too_large_cut_short_or_misnamed_leaves_nothing() {
    let space = Space::new();
    space.write("home/.config/drv/config.toml", "[limits]\nreply_size = '1K'");
    let server = Serve::writable(&space, "");
    assert_eq!(server.ask("PUT /v1/packs/a", &format!("{BEARER}Content-Length: {}\r\n", (64 << 20) + 1), "").0, 413);
    assert_eq!(server.ask("PUT /v1/packs/a", BEARER, "x").0, 422);
    let chunked = format!("{BEARER}Transfer-Encoding: chunked\r\n\r\n800\r\n{}\r\n0\r\n", "x".repeat(0x800));
    assert_eq!(server.ask("PUT /v1/signers", &chunked, "").0, 413);

    let mut stream = server.connect();
    write!(stream, "PUT /v1/signers HTTP/1.1\r\nHost: x\r\n{BEARER}Content-Length: 9\r\n\r\nhalf").unwrap();
    wait_until(|| !files(&space.path("cache")).is_empty());
    drop(stream);
    wait_until(|| files(&space.path("cache")).is_empty());
}

#[test]
fn an_idle_connection_is_dropped_to_make_room_for_the_next() {
    let space = Space::new();
    space.write("cache/v1/packs/a", vec![0; 60 << 20]);
    let server = Serve::writable(&space, "--idle-timeout 500ms --max-connections 1");
    let stalled_upload = format!("PUT /v1/signers HTTP/1.1\r\n{BEARER}Content-Length: 9\r\n\r\nhalf");
    let kept_alive = "GET / HTTP/1.1\r\n\r\n";
    let unread = "GET /v1/packs/a HTTP/1.1\r\n\r\n";
    for said in ["", "GET / HT", kept_alive, &stalled_upload, unread] {
        let mut idle = server.connect();
        let mut heard = Vec::new();
        idle.write_all(said.as_bytes()).unwrap();
        assert_eq!(server.ask("GET /", "", "").0, 200);
        _ = idle.read_to_end(&mut heard);
        assert!(heard.len() < 60 << 20);
    }
}

#[test]
fn a_signal_lets_an_upload_end_and_then_exits_cleanly() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let space = Space::new();
        let mut server = Serve::writable(&space, "");
        let _idle = server.connect();
        let mut upload = server.connect();
        let mut answer = String::new();
        write!(upload, "PUT /v1/signers HTTP/1.1\r\nHost: x\r\n{BEARER}Content-Length: 9\r\n\r\nhalf").unwrap();
        wait_until(|| !files(&space.path("cache")).is_empty());
        kill(Pid::from_raw(server.daemon.0.id() as i32), signal).unwrap();
        wait_until(|| std::net::TcpStream::connect(("127.0.0.1", server.port)).is_err());
        upload.write_all(b" done").unwrap();
        upload.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 201") && space.read("cache/v1/signers") == "half done");
        assert_eq!(server.daemon.0.wait().unwrap().code(), Some(0));
    }
}

#[test]
#[ignore = "needs openssl"]
fn tls_comes_from_certificate_files() {
    let alice = Member::new("alice");
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key";
    sh(alice.dir(), &format!("{new} -subj /CN=ca -keyout ca.key -out ca.pem"));
    sh(alice.dir(), &format!("{new} -subj /CN=cache -keyout tls.key -out tls.pem {leaf}"));
    alice.drv("serve . --tls-cert tls.pem --tls-key ca.key").fails().says("does not fit");
    alice.drv("serve . --tls-cert tls.key --tls-key tls.pem").fails().says("holds no certificate");

    let server = Serve::writable(&alice, "--tls-cert tls.pem --tls-key tls.key");
    let authority = alice.path("ca.pem");
    assert!(server.url.starts_with("https://"));
    alice.push_to(&server.url, "app").env("DRV_PUSH_TOKEN", TOKEN).env("SSL_CERT_FILE", &authority).ok();
    assert!(realise(&alice.reader_of(&server.url), "app").env("SSL_CERT_FILE", &authority).ok().built().is_empty());
    miss(&alice.reader_of(&server.url), "").says("SSL_CERT_FILE");
}
