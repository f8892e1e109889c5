//! Caches that are down, damaged or half written.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;

use super::servers::*;
use super::*;

/// Asserts that a reader with `broken` before a good cache pulls from the good one, and one with only `broken` builds.
#[track_caller]
fn costs_one_warning(broken: &str, cause: &str) {
    let alice = Member::new("alice");
    alice.push("app");
    let alone = alice.reader_of(broken);
    let first = alice.reader_of(broken);
    first.drv(format!("cache add {}", alice.cache())).ok();
    std::thread::scope(|scope| {
        let built = scope.spawn(|| miss(&alone, ""));
        for output in [pull(&first, "app"), built.join().unwrap()] {
            assert_eq!(warnings(output.says(cause)), 1, "{}", output.stderr);
        }
    });
}

#[test]
fn a_cache_that_refuses_the_connection_costs_one_warning() {
    // The socket is bound, so that no other test can take the port, but it does not listen.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    costs_one_warning(&format!("http://{}", socket.local_addr().unwrap()), "refused");
}

#[test]
fn a_cache_that_gives_5xx_costs_one_warning() {
    let (sender, arrivals) = std::sync::mpsc::channel();
    let server = Server::start(move |_, stream| {
        _ = sender.send(std::time::Instant::now());
        reply(stream, 503, &[("Retry-After", "20")], "");
    });
    costs_one_warning(&server.url(""), "503");
    let arrivals: Vec<_> = arrivals.try_iter().collect();
    assert!((arrivals[arrivals.len() - 1] - arrivals[0]).as_secs() < 20, "a reader waited as long as it was told to");
}

#[test]
fn a_cache_that_gives_a_web_page_costs_one_warning() {
    let page = "\u{feff}\n<!DOCTYPE html><title>Log in</title>";
    costs_one_warning(&Server::start(move |_, stream| reply(stream, 200, &[], page)).url(""), "web page");
}

#[test]
fn a_cache_that_never_answers_is_waited_for_once() {
    let waiting = AtomicUsize::new(0);
    let rounds = std::sync::Arc::new(AtomicUsize::new(0));
    let counted = rounds.clone();
    let server = Server::start(move |_, stream| {
        counted.fetch_add((waiting.fetch_add(1, SeqCst) == 0).into(), SeqCst);
        _ = stream.read(&mut [0]);
        waiting.fetch_sub(1, SeqCst);
    });
    costs_one_warning(&server.url(""), "stalled for 8.0s");
    assert!(rounds.load(SeqCst) <= 2, "each of the two readers waits once");
}

#[test]
fn a_cache_that_stumbled_is_asked_again_before_a_build() {
    let alice = Member::new("alice");
    alice.push("app");
    let dir = alice.path("cache");
    let count = AtomicUsize::new(0);
    // A `Retry-After` past the reader's limit ends its own retries, so the first request fails for good.
    let server = Server::start(move |request, stream| match count.fetch_add(1, SeqCst) {
        0 => reply(stream, 503, &[("Retry-After", "2")], ""),
        _ => answer(&dir, request, stream),
    });
    let output = realise(&alice.reader_of(&server.url("")), "lib").ok();
    assert_eq!(output.names("substituted"), ["lib"]);
    assert_eq!(warnings(output.says("503").says("asked again later")), 1);
}

#[test]
fn transient_faults_and_broken_or_short_ranges_are_retried() {
    let alice = Member::new("alice");
    alice.push("app");
    let dir = alice.path("cache");
    let count = AtomicUsize::new(0);
    let ranges = AtomicUsize::new(0);
    let server = Server::start(move |request, stream| match range(request) {
        _ if count.fetch_add(1, SeqCst) == 0 => reply(stream, 503, &[], ""),
        Some((first, last)) if last - first > 10_000 => {
            let bytes = fs::read(dir.join(&request.path[1..])).unwrap();
            let end = first + (last - first) * 6 / 10;
            let claimed = if ranges.fetch_add(1, SeqCst).is_multiple_of(2) { last } else { end };
            let length = claimed + 1 - first;
            let size = bytes.len();
            let head = format!("Content-Length: {length}\r\nContent-Range: bytes {first}-{claimed}/{size}");
            write!(stream, "HTTP/1.1 206 X\r\nConnection: close\r\n{head}\r\n\r\n").unwrap();
            stream.write_all(&bytes[first..=end]).unwrap();
        }
        _ => answer(&dir, request, stream),
    });
    assert_eq!(warnings(&pull(&alice.reader_of(&server.url("")), "app")), 0);
    assert!(server.requests().iter().filter(|request| range(request).is_some()).count() > 5);
}

#[test]
fn a_403_for_an_absent_key_is_a_miss_for_that_key_only() {
    let alice = Member::new("alice");
    alice.push("lib");
    let bucket = |dir: PathBuf| {
        Server::start(move |request, stream| match dir.join(&request.path[1..]).exists() {
            true => answer(&dir, request, stream),
            false => reply(stream, 403, &[], "<Error><Code>AccessDenied</Code></Error>"),
        })
    };
    let url = |server: &Server| format!("s3://cache?endpoint={}", server.url(""));
    let partly = miss(&alice.reader_of(&url(&bucket(alice.dir().into()))), "");
    assert_eq!((partly.names("substituted"), warnings(&partly)), (vec!["lib".into()], 0));
    let never = miss(&alice.reader_of(&url(&bucket(alice.path("absent")))), "");
    assert_eq!(warnings(never.says("credentials").says("AWS_ACCESS_KEY_ID")), 1);
}

#[test]
fn a_miss_lasts_one_run() {
    let alice = Member::new("alice");
    let server = Server::files(alice.path("cache"));
    let bob = alice.reader_of(&server.url(""));
    let name = alice.hash_name("app");
    realise(&bob, &name).fails();
    assert!(would_build(&bob));
    alice.push("app");
    assert_eq!(hash_name(&pull(&bob, "app")), name);
}

#[test]
fn a_damaged_file_is_a_miss_that_registers_nothing_and_the_next_push_heals_it() {
    let truncate = |path: &Path| edit(path, |bytes| bytes.truncate(bytes.len() / 2));
    let damages: [fn(&Path); 3] = [flip, truncate, |path| fs::remove_file(path).unwrap()];
    let alice = Member::new("alice");
    let name = alice.hash_name("lib");
    for (dir, damage) in ["packs", "objects", "records"].into_iter().flat_map(|dir| damages.map(|it| (dir, it))) {
        _ = fs::remove_dir_all(alice.path("cache"));
        alice.push("lib");
        for file in alice.cached(dir) {
            damage(&file);
        }
        let bob = alice.reader();
        if dir != "records" {
            realise(&bob, &name).fails();
            assert!(stored(&bob).is_empty());
        }
        let built = realise(&bob, "lib").ok();
        assert!(built.built().contains(&"lib".into()) && hash_name(&built) == name, "{dir}");
        assert!(dir != "packs" || built.stderr.contains("`v1/packs/"), "{}", built.stderr);
        alice.push("lib");
        assert_eq!(hash_name(&pull(&alice.reader(), "lib")), name);
    }
}

/// Pushes through a server that stops answering at the request that `is_last` picks, and kills the push there.
/// Returns false if the push ended first.
fn push_killed_at(alice: &Member, arguments: &str, is_last: impl Fn(&Request) -> bool + Send + Sync + 'static) -> bool {
    let dir = alice.path("cache");
    let (reached, news) = mpsc::channel();
    let is_open = parking_lot::Mutex::new(true);
    let server = Server::start(move |request, stream: &mut TcpStream| {
        let mut is_open = is_open.lock();
        if *is_open && !is_last(request) {
            return answer(&dir, request, stream);
        }
        *is_open = false;
        _ = reached.send(());
        _ = stream.read(&mut [0]);
    });
    let mut push = alice.push_to(&server.url(""), arguments).spawn();
    wait_until(|| news.try_recv().is_ok() || push.try_wait().unwrap().is_some());
    push.kill().unwrap();
    let output = Output::of(push);
    assert!(matches!(output.status.code(), None | Some(0)), "{}", output.stderr);
    !output.status.success()
}

#[test]
fn a_push_killed_at_any_request_leaves_a_sound_cache_that_the_next_completes() {
    let alice = Member::new("alice");
    let name = alice.hash_name("app");
    for fatal in 0.. {
        _ = fs::remove_dir_all(alice.path("cache"));
        let count = AtomicUsize::new(0);
        if !push_killed_at(&alice, "app", move |_| count.fetch_add(1, SeqCst) == fatal) {
            return assert!(fatal > 15);
        }
        assert!(alice.cached("records").is_empty() || alice.cached("objects").len() == 2, "records come last");
        if !alice.cached("").is_empty() {
            alice.drv("cache verify ./cache").ok();
        }
        let bob = alice.reader();
        let is_hit = Output::of(realise(&bob, &name).spawn()).status.success();
        assert_eq!(stored(&bob).len(), if is_hit { 2 } else { 0 });
        alice.push("app");
        assert_eq!(hash_name(&pull(&bob, "app")), name);
    }
}

#[test]
fn a_resumed_push_sends_no_pack_again() {
    let alice = Member::with("alice", "[source.data]\npath = '../data'");
    alice.write("data/file", noise("", 40 << 20));
    assert!(push_killed_at(&alice, "data", |request| request.method == "PUT" && request.path.contains("objects")));
    let packs = alice.cached("packs");
    let pushed = alice.push("data");
    assert_eq!((&pushed["objects"], &pushed["bytes"], packs.len()), (&1.into(), &0.into(), 2));
}

#[test]
fn a_damaged_local_object_stops_a_push_with_nothing_published() {
    let alice = Member::new("alice");
    for (name, file) in [("lib", "lib/numbers"), ("app", "copy")] {
        let file = realise(&alice, name).ok().path().join(file);
        // A failing disk changes neither the mode nor the time, so only a read of the bytes finds this.
        let flip = |file: &Path| {
            let before = file.metadata().unwrap();
            fs::set_permissions(file, PermissionsExt::from_mode(0o644)).unwrap();
            flip(file);
            fs::File::open(file).unwrap().file().set_modified(before.modified().unwrap()).unwrap();
            fs::set_permissions(file, before.permissions()).unwrap();
        };
        flip(&file);
        alice.push_to(&alice.cache(), "app").fails().says("is damaged").says("drv verify --repair");
        assert!(alice.cached("").is_empty());
        flip(&file);
    }
}

#[test]
fn a_push_that_cannot_write_fails_before_it_builds() {
    let alice = Member::new("alice");
    let server = Serve::writable(&alice, "");
    for command in ["push app --to", "realise app --push"] {
        alice.drv(format!("{command} {} --key key", server.url)).fails().says("401").says("DRV_PUSH_TOKEN");
    }
    assert!(files(&alice.store().join("records")).is_empty());
}

#[test]
fn a_reply_without_end_is_refused_at_the_limit() {
    let server = Server::start(|_, stream| {
        _ = stream.write_all(b"HTTP/1.1 200 X\r\n\r\n");
        while stream.write_all(&[0; 1 << 16]).is_ok() {}
    });
    let bob = Member::new("alice").reader_of(&server.url(""));
    assert_eq!(warnings(miss(&bob, "").says("past the limit of 16.0 MiB").says("limits.reply_size")), 1);
}

#[test]
fn a_listing_past_a_limit_is_refused_before_any_file_is_written() {
    let alice = Member::new("alice");
    alice.push("lib");
    for (limit, value) in [("LISTING_SIZE", "100"), ("ENTRIES", "3"), ("UNPACKED_SIZE", "1K"), ("PATH_DEPTH", "1")] {
        let bob = alice.reader();
        let variable = format!("DRV_LIMIT_{limit}");
        realise(&bob, &alice.hash_name("lib")).env(&variable, value).fails().says(variable);
        assert!(stored(&bob).is_empty());
    }
}
