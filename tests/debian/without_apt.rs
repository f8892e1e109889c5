//! Locking on a host that has no apt, and the distribution's public servers, for which loopback servers stand in.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

#[test]
fn the_public_mirror_comes_first_then_the_old_releases_and_then_the_snapshots() {
    let s = locked();
    sh(s.dir(), &format!("mkdir www/late; mv www/snapshots/{TIME} www/late/20260910T000000Z"));
    let server = Server::files(s.path("www"));
    let realise = |store: &str, urls: [&str; 3]| {
        let [mirror, old, snapshot] = urls.map(|url| if url == "off" { url.into() } else { server.url(url) });
        let before = server.requests().len();
        let drv = s.drv("realise a --store").arg(store).env("PATH", s.path("nothing"));
        drv.env("DRV_SNAPSHOTS", format!("debian/mirror={mirror} debian/old={old} debian/snapshot={snapshot}")).ok();
        let asked = server.requests().split_off(before);
        asked.iter().map(|request| request.path.split("/pool").next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(realise("1", ["debian", "old", "late"]), ["/debian"]);
    assert_eq!(realise("2", ["off", "debian", "late"]), ["/debian"]);
    assert_eq!(
        realise("3", ["new", "old", "late"]),
        ["/new", "/old", &format!("/late/{TIME}"), "/late/20260910T000000Z"]
    );
}

#[test]
fn a_busy_server_is_waited_for_and_when_that_fails_the_hint_names_archives() {
    let s = locked();
    let tarball = std::fs::read(s.path("www/debian").join(TARBALL)).unwrap();
    let count = AtomicUsize::new(0);
    // This outlasts the quick tries of two runs.
    let server = Server::start(move |_, stream| match count.fetch_add(1, Relaxed) {
        0..8 => reply(stream, 429, &[("Retry-After", "0")], ""),
        _ => reply(stream, 200, &[], &tarball),
    });
    let realise = || s.drv("realise a").env("DRV_ARCHIVES", format!("debian={}", server.url("debian")));
    let output = realise().env("DRV_RETRY_TIMEOUT", "1s").fails();
    assert!(!output.says("HTTP 429").says("`[archives]`").stderr.contains("drv lock"));
    realise().env("DRV_RETRY_TIMEOUT", "").ok().says("tries again in 2");
}

#[test]
fn a_wait_that_would_pass_the_timeout_is_not_begun() {
    let s = locked();
    let server = Server::start(|_, stream| reply(stream, 503, &[("Retry-After", "86400")], ""));
    let drv = s.drv("realise a").env("DRV_ARCHIVES", format!("debian={}", server.url("debian")));
    drv.env("DRV_RETRY_TIMEOUT", "").fails().says("HTTP 503");
    assert_eq!(server.requests().len(), 1);
}

/// drv with nothing on its `PATH`. The real mirror is the last one, since it supplies apt itself.
pub fn without_apt(s: &Space, mirrors: &[&str], arguments: &str) -> Drv {
    let real = real_mirror();
    let archives: Vec<_> = mirrors.iter().chain([&real.as_str()]).map(|url| format!("debian={url}")).collect();
    s.drv(arguments).env("PATH", s.path("nothing")).env("DRV_ARCHIVES", archives.join(" "))
}

#[test]
#[ignore = "needs apt, and Debian's packages"]
fn an_ordinary_user_without_apt_gets_the_lock_that_the_hosts_apt_gives() {
    let s = Space::new().unprivileged();
    toolchain(&s, "packages = ['clang', 'mawk', 'git']\n[source.b]\ndebian = 'zlib'\n[source.c]\ndebs = ['hello']");
    without_apt(&s, &[], "lock --store 'my störe:1'").ok();
    let lock = s.read("derivations/drv.lock");
    assert!(lock.contains("pool/main/g/glibc/libc6_") && lock.contains(".orig.tar.") && lock.contains("/hello_"));
    std::fs::remove_file(s.path("derivations/drv.lock")).unwrap();
    s.drv("lock").ok();
    assert_eq!(s.read("derivations/drv.lock"), lock);
}

#[test]
#[ignore = "needs gpg, and Debian's packages"]
fn without_apt_only_a_signed_and_current_index_is_believed() {
    let s = Space::new();
    let url = archive(&s).url("debian");
    toolchain(&s, "packages = ['tool++']");
    // The first run gets apt. Later ones have no mirror but the test's own.
    without_apt(&s, &[&url], "lock").fails().says("Unable to locate package");
    let lock = || without_apt(&s, &[], "lock").env("DRV_ARCHIVES", format!("debian={url}"));
    lock().fails().says("not signed by a trusted key").says("drv/keyrings");

    let gpg = |script: &str| {
        let setup = "export GNUPGHOME=$PWD/gnupg; trap 'gpgconf --kill gpg-agent' EXIT; d=www/debian/dists/bookworm";
        sh(s.dir(), &format!("{setup}; {script}"))
    };
    gpg("mkdir -p home/.config/drv/keyrings; gpg --export --armor > home/.config/drv/keyrings/a.asc
        cp $d/InRelease signed; gpg --decrypt signed > plain");
    for (change, why) in [
        ("sed 's/^Components: main/& more/' signed > $d/InRelease", "not signed by a trusted key"),
        ("cp plain $d/InRelease", "not signed by a trusted key"),
        ("sed s/bookworm/trixie/ plain | gpg --clearsign > $d/InRelease", "another suite"),
        ("sed '1a Valid-Until: Sat, 01 Jan 2000 00:00:00 UTC' plain | gpg --clearsign > $d/InRelease", "expired"),
        ("cp signed $d/InRelease; cp $d/main/binary-amd64/Packages .; echo >> $d/main/binary-amd64/Packages", "match"),
    ] {
        gpg(change);
        lock().fails().says(why);
    }
    gpg("cp Packages $d/main/binary-amd64");
    lock().ok();
    let lock = s.read("derivations/drv.lock");
    assert!(lock.contains("\"lib\"") && lock.contains(INDEX_DATE) && !lock.contains("extra"), "{lock}");
}
