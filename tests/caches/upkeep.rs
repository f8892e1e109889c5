//! Tests of `drv cache info`, `verify` and `gc`.

use std::sync::Once;

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::servers::*;
use super::*;

const MIB: u64 = 1 << 20;

/// Makes a member with a source of random bytes for each name, of the given size in MiB.
fn with_noise(sizes: &[(&str, usize)]) -> Member {
    let recipe: String = sizes.iter().map(|(name, _)| format!("[source.{name}]\npath = '../{name}'\n")).collect();
    let member = Member::with("alice", &recipe);
    for (name, size) in sizes {
        member.write(format!("{name}/file"), noise(name, size << 20));
    }
    member
}

#[track_caller]
fn upkeep(space: &Space, arguments: &str) -> Value {
    space.drv(format!("cache {arguments} ./cache --json")).ok().json()
}

fn has(member: &Member, name: &str) -> bool {
    let reader = Space::new();
    Output::of(realise(&reader, &format!("{} --cache {}", member.hash_name(name), member.cache())).spawn())
        .status
        .success()
}

fn age(path: &Path, days: u64) {
    std::fs::File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(days * 86400)).unwrap();
}

#[test]
fn info_counts_what_is_there_and_a_wrong_url_is_no_empty_cache() {
    let alice = Member::new("alice");
    for command in ["info", "verify", "gc"] {
        alice.drv(format!("cache {command} ./cache")).fails().says("holds no cache");
    }
    assert!(!alice.path("cache").exists());
    alice.push("app");
    let info = upkeep(&alice, "info");
    assert_eq!([&info["objects"], &info["packs"], &info["unused_size"]], [2, 1, 0]);
    assert_eq!(
        [&info["records"], &info["size"]],
        [alice.cached("records").len() as u64 / 2, size_of(&alice.path("cache"))]
    );
    assert!(alice.drv("cache info ./cache").ok().stdout.contains(&alice.key));
    let server = Serve::start(&alice, "");
    assert_eq!(alice.drv(format!("cache info {} --json", server.url)).ok().json(), info);
    alice.drv(format!("cache info {}", Server::files(alice.path("cache")).url(""))).fails().says("does not list");
}

#[test]
fn verify_finds_damage_that_left_no_trace_and_repair_lets_a_push_mend_it() {
    let alice = Member::new("alice");
    for dir in ["packs", "objects", "records"] {
        alice.push("app");
        assert_eq!(upkeep(&alice, "verify")["objects"], 2);
        let file = alice.cached(dir).into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
        flip(&file);
        age(&file, 1);
        let found = alice.drv("cache verify ./cache").fails();
        assert!(found.says("--repair").stdout.contains(file.file_name().unwrap().to_str().unwrap()));
        assert_eq!(found.stdout.contains(&alice.hash_name("app")[..32]), dir != "records", "{}", found.stdout);
        upkeep(&alice, "verify --repair");
        assert!(!file.exists());
        upkeep(&alice, "verify");
        alice.push("app");
        pull(&alice.reader(), "app");
    }
}

#[test]
fn gc_by_age_keeps_what_was_pushed_again_with_its_references() {
    let alice = Member::new("alice");
    alice.push("app tool");
    let before = alice.cached("");
    assert_eq!(upkeep(&alice, "gc --older-than 0s --dry-run")["objects"], 3);
    assert_eq!(alice.cached(""), before);
    assert_eq!(upkeep(&alice, "gc --older-than '2 weeks'")["freed"], 0);

    for manifest in alice.cached("objects") {
        // `pushed` follows the tree's hash, the references and the name.
        let mut bytes = zstd::decode_all(fs::File::open(&manifest).unwrap()).unwrap();
        let name = 40 + 32 * bytes[32] as usize;
        let pushed = name + 8 + bytes[name] as usize;
        bytes[pushed..][..8].fill(0);
        fs::write(manifest, zstd::encode_all(&bytes[..], 1).unwrap()).unwrap();
    }
    for record in alice.cached("records") {
        age(&record, 15);
    }
    alice.push("app");
    let collected = upkeep(&alice, "gc --older-than '2 weeks'");
    assert_eq!((&collected["garbage"], &collected["records"]), (&[alice.hash_name("tool")].into(), &0.into()));
    pull(&alice.reader(), "app");
    upkeep(&alice, "gc --older-than 0s");
    assert_eq!(alice.cached("").len(), 2, "only the signers and the collection's lock are left");
}

#[test]
fn gc_by_size_keeps_the_latest_and_rewrites_a_mostly_dead_pack() {
    let alice = with_noise(&[("old", 6), ("kept", 1), ("new", 2)]);
    alice.push("old kept");
    alice.push("kept new");
    let predicted = upkeep(&alice, "gc --max-size 8MiB --dry-run");
    let collected = upkeep(&alice, "gc --max-size 8MiB");
    assert_eq!((&collected["freed"], &collected["rewritten_packs"]), (&predicted["freed"], &1.into()));
    assert!(size_of(&alice.path("cache")).abs_diff(3 * MIB) < MIB / 10);
    assert_eq!(["old", "kept", "new"].map(|name| has(&alice, name)), [false, true, true]);
    assert_eq!(upkeep(&alice, "info")["unused_size"], 0);
    upkeep(&alice, "verify");
}

#[test]
fn a_mostly_live_pack_is_rewritten_only_when_the_size_demands_it() {
    let alice = with_noise(&[("old", 2), ("kept", 6)]);
    alice.push("old kept");
    alice.push("kept");
    fs::remove_file(alice.path("cache/v1/objects").join(&alice.hash_name("old")[..32])).unwrap();
    assert_eq!(upkeep(&alice, "gc")["rewritten_packs"], 0);
    assert_eq!(upkeep(&alice, "gc --max-size 7MiB")["rewritten_packs"], 1);
    assert!(size_of(&alice.path("cache")) <= 7 * MIB && has(&alice, "kept"));
}

#[test]
fn gc_spares_what_a_push_may_still_want_and_what_is_not_the_caches() {
    let alice = Member::new("alice");
    alice.push("app");
    let write = |path: &str, days| {
        let path = alice.write(format!("cache/{path}"), "x");
        age(&path, days);
        path
    };
    let spared = [write("v1/packs/young", 0), write("v1/tmp/young", 0), write("README", 9), write("v1/notes.txt", 9)];
    let swept = [write("v1/packs/old", 1), write("v1/tmp/old", 1)];
    upkeep(&alice, "gc");
    assert!(spared.iter().all(|path| path.exists()) && !swept.iter().any(|path| path.exists()));
}

#[test]
fn gc_deletes_nothing_when_it_cannot_read_a_manifest() {
    let alice = Member::new("alice");
    alice.push("app");
    let packs = alice.cached("packs");
    age(&packs[0], 1);
    alice.drv("cache gc ./cache").env("DRV_LIMIT_REPLY_SIZE", "150").fails().says("past the limit");
    assert_eq!(alice.cached("packs"), packs);
    alice.push("app");
}

/// Serves a member's cache, and collects it just before the first request that `is_trigger` picks.
fn collecting_at(member: &Member, arguments: &str, is_trigger: fn(&Request) -> bool) -> Server {
    let gc = parking_lot::Mutex::new(Some(member.drv(format!("cache gc ./cache {arguments}"))));
    let dir = member.path("cache");
    let once = Once::new();
    Server::start(move |request, stream| {
        if is_trigger(request) {
            once.call_once(|| _ = gc.lock().take().unwrap().ok());
        }
        answer(&dir, request, stream);
    })
}

#[test]
fn a_reader_follows_chunks_that_gc_moves_under_it() {
    let alice = with_noise(&[("old", 6), ("kept", 1)]);
    alice.push("old kept");
    alice.push("kept");
    let pack = alice.cached("packs").remove(0);
    let bob = Space::new();
    let server = collecting_at(&alice, "--max-size 2MiB", |request| request.path.contains("packs"));
    assert_eq!(warnings(&pull(&bob, &format!("{} --cache {}", alice.hash_name("kept"), server.url("")))), 0);
    assert!(!pack.exists());
}

#[test]
fn a_push_sends_again_what_gc_deletes_under_it() {
    let alice = Member::new("alice");
    alice.push("lib");
    let is_manifest = |request: &Request| request.method == "PUT" && request.path.contains("objects");
    let server = collecting_at(&alice, "--older-than 0s", is_manifest);
    alice.push_to(&server.url(""), "app").ok();
    assert!(alice.path("cache/v1/collection").exists());
    upkeep(&alice, "verify");
    pull(&alice.reader(), "app");
}

#[test]
fn pushes_and_collections_through_one_server_never_spoil_each_other() {
    let alice = Member::new("alice");
    let server = Serve::writable(&alice, "");
    let push =
        |word: usize| alice.push_to(&server.url, &format!("app --set word={word}")).env("DRV_PUSH_TOKEN", TOKEN).ok();
    push(0);
    std::thread::scope(|scope| {
        let pushers = [1, 2].map(|first| scope.spawn(move || (first..9).step_by(2).for_each(|word| _ = push(word))));
        while !pushers.iter().all(|pusher| pusher.is_finished()) {
            alice.drv(format!("cache gc {} --older-than 1h", server.url)).env("DRV_PUSH_TOKEN", TOKEN).ok();
            std::thread::sleep(Duration::from_millis(300));
        }
    });
    assert_eq!(upkeep(&alice, "verify")["objects"], 10);
}
