//! Real servers, and a real package.

use super::servers::*;
use super::*;

#[test]
#[ignore = "needs nginx, SeaweedFS and Debian's packages"]
fn a_second_user_gets_rocm_thunk_through_every_kind_of_cache() {
    let alice = Member::in_space("alice", Space::real());
    let name = alice.hash_name("rocm-thunk");
    let server = Serve::writable(&alice, "");
    let (_nginx, plain) = nginx(&alice);
    let s3 = S3::start();
    let directory = format!("file://{}", alice.path("shared").display());
    S3::log_in(&alice, "ci");
    for url in [&directory, &server.url, &s3.url("")] {
        alice.push_to(url, "rocm-thunk").env("DRV_PUSH_TOKEN", TOKEN).ok();
    }
    for url in [&directory, &server.url, &plain, &s3.url("")] {
        let bob = Space::new().unprivileged();
        S3::log_in(&bob, "guest");
        let pulled = pull(&bob, &format!("rocm-thunk --cache '{url}' --trust {}", alice.key));
        assert_eq!((hash_name(&pulled), warnings(&pulled)), (name.clone(), 0), "{url}");
        let objects = alice.drv("cache info ./shared --json").ok().json()["objects"].take();
        assert_eq!(objects, stored(&bob).len(), "only the closure came through {url}");
        assert!(!files(&bob.store().join("objects")).iter().any(|file| file.ends_with("bin/sh")));
    }
}

#[test]
#[ignore = "needs SeaweedFS"]
fn s3_takes_pushes_reads_and_upkeep() {
    let alice = Member::new("alice");
    let s3 = S3::start();
    let url = s3.url("a b+c/d");
    alice.push_to(&url, "app").fails().says("403").says("AWS_ACCESS_KEY_ID");
    S3::log_in(&alice, "guest");
    alice.push_to(&url, "app").fails().says("403");
    let as_ci = |drv: Drv| drv.env("AWS_ACCESS_KEY_ID", "ci").env("AWS_SECRET_ACCESS_KEY", "ci/secret+");
    alice.write("home/.netrc", "default login me password mine\n");
    as_ci(alice.push_to(&url, "app")).ok();

    let by_host = format!("s3://team/a b+c/d?style=virtual&endpoint=http://localhost:{}", s3.port);
    let bob = alice.reader_of(&by_host);
    S3::log_in(&bob, "guest");
    // As its own proxy, the server is reached without a name look-up for `team.localhost`.
    let pulled = realise(&bob, "app").env("http_proxy", format!("http://127.0.0.1:{}", s3.port)).ok();
    assert!(pulled.built().is_empty() && warnings(&pulled) == 0, "{}", pulled.stderr);
    let stranger = alice.reader_of(&url);
    S3::log_in(&stranger, "nobody");
    assert_eq!(warnings(miss(&stranger, "").says("InvalidAccessKeyId").says("credentials")), 1);

    // These are more files than one page of a listing holds.
    let many: String = (0..520).map(|n| format!("[source.n{n}]\npath = '../many/{n}'\n")).collect();
    alice.recipe(format!("{RECIPE}{many}"));
    for n in 0..520 {
        alice.write(format!("many/{n}/file"), n.to_string());
    }
    as_ci(alice.push_to(&url, &(0..520).map(|n| format!("n{n} ")).collect::<String>())).ok();
    let upkeep = |command: &str| as_ci(alice.drv(format!("cache {command} '{url}' --json"))).ok().json();
    let info = upkeep("info");
    assert!(info["objects"] == 522 && info["records"].as_u64().unwrap() > 520, "{info}");
    alice.drv(format!("cache gc '{url}' --dry-run")).fails().says("403");
    // About half of the objects must go, so that their pack is rewritten and not removed.
    let limit = info["size"].as_u64().unwrap() - 70_000;
    assert_eq!(upkeep(&format!("gc --max-size {limit}"))["rewritten_packs"], 1);
    assert!(upkeep("info")["size"].as_u64().unwrap() <= limit);
    assert!(upkeep("verify")["objects"].as_u64().unwrap() > 0);
}
