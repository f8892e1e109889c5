//! Tests of what a change costs in bytes, and what a large object costs in memory and requests.

use std::io::Read;

use nix::libc;

use super::servers::*;
use super::*;

const DATA: &str = "[source.data]\npath = '../data'";

/// Returns what `change` adds to the cache, and what a reader of the first version downloads, as shares of the first push.
fn cost_of(alice: &Member, change: impl FnOnce()) -> [f64; 2] {
    alice.push("data");
    let server = Serve::start(alice, "");
    let bob = Space::new();
    let first = size_of(&alice.path("cache"));
    let meter = Meter::before(server.port);
    let download = || {
        pull(&bob, &format!("{} --cache {}", alice.hash_name("data"), meter.url));
        meter.take().1
    };
    assert!(download() > first * 9 / 10);
    change();
    // The push uses another store, so that only the cache can tell what it has.
    alice.push_to(&alice.cache(), "data --store other").ok();
    let costs = [size_of(&alice.path("cache")) - first, download()];
    bob.drv("verify").ok();
    println!("the first push took {first} bytes; the second added, and a reader downloaded, {costs:?}");
    costs.map(|bytes| bytes as f64 / first as f64)
}

fn insertion(bytes: Vec<u8>) -> [f64; 2] {
    let alice = Member::with("alice", DATA);
    let middle = bytes.len() / 2;
    let file = alice.write("data/file", bytes);
    cost_of(&alice, || edit(&file, |bytes| _ = bytes.splice(middle..middle, [b'x'; 100])))
}

#[test]
fn an_insertion_costs_the_chunks_around_it() {
    assert!(insertion(noise("", 40 << 20)).iter().all(|&share| share < 0.06));
}

#[test]
#[ignore = "needs 3 GB of disk"]
fn slow_an_insertion_into_500_mb_of_binaries_costs_at_most_one_percent() {
    let mut bytes = Vec::new();
    let list = "find \"$(rustc --print sysroot)\" -type f -size +1M ! -path '*/share/*' | sort";
    for file in sh(env!("CARGO_MANIFEST_DIR"), list).lines() {
        fs::File::open(file).unwrap().take(500_000_000 - bytes.len() as u64).read_to_end(&mut bytes).unwrap();
    }
    assert_eq!(bytes.len(), 500_000_000);
    assert!(insertion(bytes).iter().all(|&share| share <= 0.01));
}

#[test]
fn a_changed_small_file_costs_its_group_and_the_listing() {
    let alice = Member::with("alice", DATA);
    let write = |name: usize, seed: usize| alice.write(format!("data/{name}"), noise(&seed.to_string(), 20_000));
    for name in 0..1000 {
        write(name, name);
    }
    assert!(cost_of(&alice, || _ = write(500, 1000)).iter().all(|&share| share < 0.15));
}

#[test]
fn a_reader_takes_chunks_from_a_version_that_it_made_itself_unless_they_are_damaged() {
    let alice = Member::with("alice", DATA);
    let first = noise("", 20 << 20);
    alice.write("data/file", [b"new", &first[..]].concat());
    alice.push("data");
    let server = Serve::start(&alice, "");
    let meter = Meter::before(server.port);
    for is_damaged in [false, true] {
        let bob = alice.reader_of(&meter.url);
        bob.write("data/file", &first);
        let own = realise(&bob, "data").ok().path().join("file");
        if is_damaged {
            sh(bob.dir(), &format!("chmod u+w {}", own.display()));
            flip(&own);
        }
        let pulled = pull(&bob, &alice.hash_name("data")).path();
        assert!(fs::read(pulled.join("file")).unwrap()[3..] == first);
        assert!(is_damaged || meter.take().1 < 3 << 20);
    }
}

/// Returns the peak memory, in bytes, of a run that must succeed. The kernel includes this process's own peak, so run
/// such a test alone.
#[expect(clippy::zombie_processes, reason = "`wait4` reaps it")]
fn peak_memory(drv: Drv) -> u64 {
    let child = drv.command().stdout(std::process::Stdio::null()).spawn().unwrap();
    // SAFETY: `rusage` is plain integers, and both pointers are to this function's own variables.
    let (status, usage) = unsafe {
        let mut status = 0;
        let mut usage = std::mem::zeroed::<libc::rusage>();
        assert!(libc::wait4(child.id() as i32, &mut status, 0, &mut usage) > 0);
        (status, usage)
    };
    assert_eq!(status, 0);
    usage.ru_maxrss as u64 * 1024
}

#[test]
#[ignore = "needs SeaweedFS and 30 GB of disk"]
fn slow_a_9_gb_object_takes_flat_memory_and_tens_of_requests_a_gib() {
    let script = "head -c 6000000000 /dev/urandom > $out/large; for n in 1 2 3; do head -c 1000000000 /dev/urandom > $out/$n; done";
    let alice = Member::with("alice", &format!("[build.big]\ntemplate = 'sh'\nscript = '{script}'"));
    let name = alice.hash_name("big");
    let round_trip = |url: &str| {
        let bob = Space::new();
        S3::log_in(&alice, "ci");
        S3::log_in(&bob, "ci");
        let peaks = [alice.push_to(url, "big"), realise(&bob, &format!("{name} --cache {url}"))].map(peak_memory);
        println!("through {url}, pushing and pulling took {peaks:?} bytes of memory");
        assert!(peaks.iter().all(|&peak| peak < 256_000_000) && stored(&bob) == ["big"]);
    };
    round_trip(&alice.cache());
    fs::remove_dir_all(alice.path("cache")).unwrap();
    let s3 = S3::start();
    let meter = Meter::before(s3.port);
    round_trip(&format!("s3://team?endpoint={}", meter.url));
    let requests = meter.take().0;
    println!("and {requests} requests");
    assert!(requests < 2 * 100 * 9_000_000_000 / (1 << 30), "under 100 a GiB each way");
}
