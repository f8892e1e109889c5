//! Servers that break off, refuse, dawdle or fall silent.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{body, gets_body, pinning, serving};
use crate::support::*;

/// 60% of the body.
const CUT: usize = 360_000;

/// Answers the first request in one way and the rest in another.
fn first_then(
    first: impl Fn(&mut TcpStream) + Send + Sync + 'static,
    then: impl Fn(&Request, &mut TcpStream) + Send + Sync + 'static,
) -> Server {
    let count = AtomicUsize::new(0);
    Server::start(
        move |request, stream| if count.fetch_add(1, Relaxed) == 0 { first(stream) } else { then(request, stream) },
    )
}

fn begin(stream: &mut TcpStream, headers: &str, part: &[u8]) {
    let head = format!("HTTP/1.1 200 X\r\nContent-Length: {}\r\n{headers}\r\n", body().len());
    _ = stream.write_all(&[head.as_bytes(), part].concat());
}

fn break_off(stream: &mut TcpStream) {
    begin(stream, "", &body()[..CUT]);
}

fn fall_silent(stream: &mut TcpStream) {
    _ = stream.read(&mut [0]);
}

fn start_of(request: &Request) -> Option<usize> {
    request.header("range")?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
}

fn part(stream: &mut TcpStream, range: std::ops::Range<usize>) {
    let stated = format!("bytes {}-{}/{}", range.start, range.end - 1, body().len());
    reply(stream, 206, &[("Content-Range", &stated)], &body()[range]);
}

fn ranges(request: &Request, stream: &mut TcpStream) {
    match start_of(request) {
        Some(start) => part(stream, start..body().len()),
        None => reply(stream, 200, &[], body()),
    }
}

fn starts(server: &Server) -> Vec<Option<usize>> {
    server.requests().iter().map(start_of).collect()
}

#[test]
fn a_broken_download_is_resumed_or_restarted_and_never_doubled() {
    type Answer = fn(usize, &mut TcpStream);
    let answers: [(Answer, &[Option<usize>]); 5] = [
        (|start, stream| part(stream, start..600_000), &[]),
        (|_, stream| reply(stream, 200, &[], body()), &[]),
        (|_, stream| reply(stream, 416, &[], ""), &[None]),
        (|start, stream| part(stream, start - 1000..600_000), &[None]),
        (|start, stream| part(stream, start..600_000.min(start + 200_000)), &[Some(560_000)]),
    ];
    for (answer, later) in answers {
        let server = first_then(break_off, move |request, stream| match start_of(request) {
            Some(start) => answer(start, stream),
            None => reply(stream, 200, &[], body()),
        });
        let s = pinning(&[server.url("a")]);
        gets_body(s.drv("realise a"));
        assert_eq!(starts(&server), [&[None, Some(CUT)], later].concat());
        assert_eq!(sh(s.store(), "ls downloads"), "");
    }
}

#[test]
fn a_spoilt_first_part_is_not_blamed_on_the_pin() {
    let server = first_then(|stream| begin(stream, "", &[7; 1000]), ranges);
    gets_body(pinning(&[server.url("a")]).drv("realise a"));
    assert_eq!(starts(&server), [None, Some(1000), None]);
}

#[test]
fn the_next_run_carries_on_after_a_kill_or_an_interrupt() {
    for (signal, code) in [("KILL", None), ("INT", Some(130))] {
        let server = first_then(|stream| (break_off(stream), fall_silent(stream)).1, ranges);
        let s = pinning(&[server.url("a")]);
        let child = s.drv("realise a").spawn();
        wait_until(|| sh(s.dir(), "cat store/downloads/*/bytes 2>/dev/null | wc -c").trim() == CUT.to_string());
        sh(s.dir(), &format!("kill -{signal} {}", child.id()));
        assert!([None, code].contains(&Output::of(child).status.code()));
        gets_body(s.drv("realise a"));
        assert_eq!(starts(&server), [None, Some(CUT)]);
    }
}

fn hashes_to_body(server: &Server) {
    assert!(Space::new().drv("hash").arg(server.url("a")).ok().stdout.contains(&sha256(body())));
}

#[test]
fn with_no_pin_only_a_strong_validator_allows_a_resume() {
    let (then, later) = ("Sun, 06 Nov 1994 08:49:37 GMT", "Sun, 06 Nov 1994 08:49:38 GMT");
    for (headers, validator) in [
        ("ETag: \"1\"\r\n".into(), Some("\"1\"")),
        (format!("Last-Modified: {then}\r\nDate: {later}\r\n"), Some(then)),
        (format!("Last-Modified: {then}\r\nDate: {then}\r\n"), None),
        (format!("ETag: W/\"1\"\r\nLast-Modified: {then}\r\nDate: {later}\r\n"), None),
        (String::new(), None),
    ] {
        let server = first_then(move |stream| begin(stream, &headers, &body()[..CUT]), ranges);
        hashes_to_body(&server);
        assert_eq!(starts(&server), [None, validator.map(|_| CUT)]);
        assert_eq!(server.requests()[1].header("if-range"), validator);
    }
}

#[test]
fn a_part_of_another_version_or_of_no_known_file_is_not_joined() {
    for (tag, range, length) in [
        ("\"2\"", "bytes 360000-599999/600000", 240_000),
        ("\"1\"", "bytes 360000-360999/*", 1000),
        ("\"1\"", "lines 360000-599999/600000", 240_000),
        ("\"1\"", "bytes 360000-360999/1000", 1000),
    ] {
        let first = |stream: &mut TcpStream| begin(stream, "ETag: \"1\"\r\n", &body()[..CUT]);
        hashes_to_body(&first_then(first, move |request, stream| match start_of(request) {
            Some(_) => reply(stream, 206, &[("ETag", tag), ("Content-Range", range)], vec![7; length]),
            None => reply(stream, 200, &[], body()),
        }));
    }
}

#[test]
fn a_server_may_send_every_range_short() {
    let server = Server::start(|request, stream| {
        let start = start_of(request).unwrap_or(0);
        part(stream, start..start + 50_000);
    });
    gets_body(pinning(&[server.url("a")]).drv("realise a"));
    assert_eq!(server.requests().len(), 12);
    Space::new().drv("hash").arg(server.url("a")).fails().says("only part of the file");
}

#[test]
fn a_success_with_no_file_is_no_empty_file() {
    for status in [202, 204] {
        let server = Server::start(move |_, stream| reply(stream, status, &[], ""));
        Space::new().drv("hash").arg(server.url("a")).fails().says(format!("HTTP {status}"));
    }
}

#[test]
fn a_redirect_may_be_relative_but_not_go_round_or_lead_to_a_local_file() {
    let server = Server::start(|request, stream| match &*request.path {
        "/dir/a" => reply(stream, 303, &[("Location", "../b")], ""),
        "/b" => reply(stream, 200, &[], body()),
        "/local" => reply(stream, 302, &[("Location", "file:///no/such")], ""),
        path => reply(stream, 308, &[("Location", path)], ""),
    });
    gets_body(pinning(&[server.url("dir/a")]).drv("realise a"));
    let output = pinning(&[server.url("round"), server.url("local")]).drv("realise a").fails();
    output.says("too many redirects").says("`file:` is neither");
}

#[test]
fn retry_after_is_kept_to_within_bounds() {
    let server = first_then(|stream| reply(stream, 429, &[("Retry-After", "1")], ""), ranges);
    let start = Instant::now();
    gets_body(pinning(&[server.url("a")]).drv("realise a"));
    assert!(start.elapsed() >= Duration::from_secs(1));

    let tomorrow = Server::start(|_, stream| reply(stream, 429, &[("Retry-After", "86400")], ""));
    let failing = Server::start(|_, stream| reply(stream, 503, &[], ""));
    let breaking = Server::start(|_, stream| break_off(stream));
    let by_its_clock = [("Date", "Sun, 06 Nov 1994 08:49:37 GMT"), ("Retry-After", "Mon, 07 Nov 1994 08:49:37 GMT")];
    let dated = Server::start(move |_, stream| reply(stream, 503, &by_its_clock, ""));
    let [undefined, unable] = [529, 501].map(|status| Server::start(move |_, stream| reply(stream, status, &[], "")));
    let servers = [tomorrow, failing, breaking, dated, undefined, unable, serving(body())];
    gets_body(pinning(&servers.each_ref().map(|server| server.url("a"))).drv("realise a"));
    assert_eq!(servers.map(|server| server.requests().len()), [1, 4, 4, 1, 4, 1, 1]);
}

#[test]
fn only_a_stall_times_out() {
    let steady = Server::start(|_, stream| {
        begin(stream, "", b"");
        for piece in body().chunks(10_000) {
            std::thread::sleep(Duration::from_millis(50));
            _ = stream.write_all(piece);
        }
    });
    gets_body(pinning(&[steady.url("a")]).drv("realise a").env("DRV_STALL_TIMEOUT", "2s"));
    assert_eq!(starts(&steady), [None]);

    let stalling = first_then(|stream| (break_off(stream), fall_silent(stream)).1, ranges);
    gets_body(pinning(&[stalling.url("a")]).drv("realise a").env("DRV_STALL_TIMEOUT", "1s"));
    assert!(starts(&stalling).contains(&Some(CUT)));

    let silent = Server::start(|_, stream| fall_silent(stream));
    pinning(&[silent.url("a")]).drv("realise a").env("DRV_STALL_TIMEOUT", "100ms").fails().says("stalled for 0.1s");
}
