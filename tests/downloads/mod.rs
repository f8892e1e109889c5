//! Files over HTTP and from disk: pins, broken connections, credentials and mirrors.

mod mirrors;
pub mod proxy;
mod transfers;

use crate::support::*;

/// Bytes in which no part repeats, so that a doubled or lost one shows.
fn body() -> Vec<u8> {
    (0..150_000_u32).flat_map(u32::to_le_bytes).collect()
}

fn pin(s: &Space, urls: &[String], bytes: impl AsRef<[u8]>) {
    s.write("derivations/a.toml", format!("[fetch.a]\nurls = {urls:?}\nsha256 = \"{}\"\n", sha256(bytes)));
}

fn pinning(urls: &[String]) -> Space {
    let s = Space::new();
    pin(&s, urls, body());
    s
}

fn serving(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Server {
    Server::start(move |_, stream| reply(stream, 200, &[], &bytes))
}

#[track_caller]
fn gets_body(drv: Drv) -> Output {
    let output = drv.ok();
    assert!(std::fs::read(output.path()).unwrap() == body());
    output
}

/// Fails if any file under `dir` holds `secret`.
#[track_caller]
pub fn assert_absent(dir: &std::path::Path, secret: &str) {
    assert_eq!(sh(dir, &format!("grep -rlaF '{secret}' . || [ $? = 1 ]")), "");
}

#[test]
fn a_pin_is_met_by_the_bytes_on_the_wire() {
    let s = Space::new();
    sh(s.dir(), "echo text > x && tar czf x.tar.gz x");
    let wire = std::fs::read(s.path("x.tar.gz")).unwrap();
    let sent = wire.clone();
    let server = Server::start(move |_, stream| reply(stream, 200, &[("Content-Encoding", "gzip")], &sent));
    pin(&s, &[server.url("x.tar.gz")], &wire);
    assert_eq!(std::fs::read(s.drv("realise a").ok().path()).unwrap(), wire);
    let [request] = &server.requests()[..] else { panic!("not one request") };
    assert_eq!((&*request.method, request.header("accept-encoding")), ("GET", Some("identity")));
}

#[test]
fn a_web_page_in_place_of_the_file_is_named_and_not_stored() {
    let page = "x".repeat(1204);
    let expected = format!("{}  (1,204 bytes of text/html)", sha256(&page));
    let server =
        Server::start(move |_, stream| reply(stream, 200, &[("Content-Type", "text/html; charset=utf-8")], &page));
    let s = pinning(&[server.url("a")]);
    let output = s.drv("realise a").fails();
    output.says("`a`").says("a.toml").says(format!("expected sha256 {}", sha256(body()))).says(expected);
    output.says("hint: the server sent a web page");
    assert_absent(&s.store(), "xxxxxxxx");
}

#[test]
fn both_hashes_must_be_met() {
    let s = Space::new();
    let url = format!("file://{}", s.write("é b/file", body()).display());
    let sha512 = sh(s.dir(), "sha512sum < 'é b/file' | cut -c-128").trim().to_owned();
    let with = |hashes: String| s.write("derivations/a.toml", format!("[fetch.a]\nurls = [{url:?}]\n{hashes}"));
    with(format!("sha256 = '{}'\nsha512 = '{}'", sha256(body()), "0".repeat(128)));
    let output = s.drv("realise a --offline").fails();
    assert!(!output.says(format!("got      sha512 {sha512}")).stderr.contains("expected sha256"));
    with(format!("sha512 = '{}'", sha512.to_uppercase()));
    gets_body(s.drv("realise a --offline"));
}

#[test]
fn a_file_larger_than_all_the_buffers_arrives_whole() {
    let s = Space::new();
    sh(s.dir(), "seq 2000000 > large");
    pin(&s, &[format!("file://{}", s.path("large").display())], s.read("large"));
    assert!(s.read(s.drv("realise a").ok().path()) == s.read("large"));
    s.drv("verify").ok();
}

#[test]
fn the_next_url_follows_any_failure_and_an_error_lists_them_all() {
    let (gone, wrong) = (Server::start(|_, stream| reply(stream, 404, &[], "")), serving("other"));
    let mut urls = vec![gone.url("a"), "file:///dev/zero".into(), "file:///no/such".into(), wrong.url("a")];
    let s = pinning(&urls);
    let output = s.drv("realise a").fails();
    output.says("HTTP 404").says("/dev/zero: not a file").says("/no/such: no such file").says(sha256("other"));
    urls.push(serving(body()).url("a"));
    pin(&s, &urls, body());
    gets_body(s.drv("realise a")).says(format!("{} does not match the pin", wrong.url("a")));
}

#[test]
fn credentials_stay_with_their_origin_and_out_of_the_store() {
    let elsewhere = serving(body());
    let target = elsewhere.url("a");
    let origin = Server::start(move |request, stream| match request.header("authorization") {
        Some(_) if request.path.starts_with("/a") => reply(stream, 302, &[("Location", &target)], ""),
        _ => reply(stream, 401, &[], ""),
    });
    let with_password = |path| origin.url(path).replace("://", "://me:hunter2@");
    for (url, netrc) in
        [(origin.url("a"), "machine 127.0.0.1 login me password hunter2"), (with_password("a?token=hunter2"), "")]
    {
        let s = pinning(&[url]);
        s.write("home/.netrc", netrc);
        assert!(!gets_body(s.drv("realise a")).stderr.contains("hunter2"));
        assert_absent(&s.store(), "hunter2");
    }
    assert!(origin.requests().iter().all(|request| request.header("authorization") == Some("Basic bWU6aHVudGVyMg==")));
    assert!(elsewhere.requests().iter().all(|request| !format!("{request:?}").contains("hunter2")));
    assert!(elsewhere.requests().iter().all(|request| request.header("authorization").is_none()));

    let s = pinning(&[with_password("denied?token=hunter2")]);
    assert!(!s.drv("realise a").fails().says("401").stderr.contains("hunter2"));
    assert_absent(&s.store(), "hunter2");
}

#[test]
fn the_default_login_goes_only_to_a_server_that_asks_for_one() {
    let open = serving(body());
    let closed = Server::start(|request, stream| match request.header("authorization") {
        Some("Basic bWU6aHVudGVyMg==") => reply(stream, 200, &[], body()),
        _ => reply(stream, 401, &[], ""),
    });
    for server in [&open, &closed] {
        let s = pinning(&[server.url("a")]);
        s.write("home/.netrc", "default login me password hunter2");
        gets_body(s.drv("realise a"));
    }
    assert!(open.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn a_new_url_with_the_old_hash_is_found_out_and_a_further_mirror_costs_nothing() {
    let (old, new) = (serving(body()), serving("version 2"));
    let s = pinning(&[old.url("a-1")]);
    gets_body(s.drv("realise a"));

    pin(&s, &[new.url("a-1"), old.url("a-1")], body());
    gets_body(s.drv("realise a"));
    assert_eq!((old.requests().len(), new.requests().len()), (1, 0));

    pin(&s, &[new.url("a-2")], body());
    gets_body(s.drv("realise a --offline")).says("warning").says("offline");
    s.drv("realise a").fails().says(sha256("version 2"));

    pin(&s, &[old.url("moved")], body());
    gets_body(s.drv("realise a"));
    gets_body(s.drv("realise a"));
    assert_eq!(old.requests().len(), 2);
}

#[test]
fn a_tree_pin_outlasts_recompression_and_a_byte_pin_does_not() {
    let s = Space::new();
    sh(s.dir(), "mkdir top && seq 9999 > top/x && tar cf a.tar top && gzip -1 < a.tar > old && gzip -9 < a.tar > new");
    let [old, new] = ["old", "new"].map(|name| sha256(std::fs::read(s.path(name)).unwrap()));
    let server = Server::files(s.dir());
    let with = |name, pin: String| {
        s.write("derivations/a.toml", format!("[source.a]\nurls = [{:?}]\nstrip = 1\n{pin}", server.url(name)))
    };
    with("new", format!("sha256 = '{old}'"));
    s.drv("realise a").fails().says(&old).says(&new).says("`tree_hash`");

    with("old", format!("tree_hash = '{}'", "0".repeat(64)));
    let said = s.drv("realise a").fails().stderr;
    with("new", format!("tree_hash = '{}'", &said.split_once("got      tree_hash ").unwrap().1[..64]));
    s.drv("realise a").ok();
    assert_eq!(s.read("result/x"), s.read("top/x"));

    s.drv("export a --format sources -o out").ok();
    s.drv("realise a --store second --offline --mirror out -o again").ok();
    assert_eq!(s.read("again/x"), s.read("top/x"));
}

#[test]
fn a_download_past_the_limit_is_refused_whether_or_not_it_states_its_length() {
    use std::io::Write;
    let endless = Server::start(|_, stream| {
        _ = stream.write_all(b"HTTP/1.1 200 X\r\n\r\n");
        while stream.write_all(&[b'z'; 4096]).is_ok() {}
    });
    for server in [endless, serving(body())] {
        let s = pinning(&[server.url("a")]);
        s.drv("realise a").env("DRV_LIMIT_DOWNLOAD_SIZE", "100kB").fails().says("`limits.download_size`");
        assert_eq!(sh(s.store(), "ls downloads"), "");
    }
}

#[test]
fn a_proxy_serves_all_but_the_hosts_in_no_proxy() {
    let s = pinning(&[serving(body()).url("a")]);
    proxy::keeps_to_no_proxy(|| s.drv("realise a"));
    let demanding = Server::start(|_, stream| reply(stream, 407, &[], ""));
    s.drv("realise a").env("HTTP_PROXY", demanding.url("")).fails().says("the proxy's login");
    gets_body(pinning(&[demanding.url("a")]).drv("realise a").env("HTTP_PROXY", serving(body()).url("")));
}

#[test]
#[ignore = "needs openssl"]
fn a_company_proxy_and_authority_serve_files() {
    let s = Space::new();
    s.write("www/a", body());
    let company = proxy::Company::serving(&s, "www");
    pin(&s, &[company.url("a")], body());
    s.drv("realise a").env("HTTPS_PROXY", company.proxy.url("")).fails().says("`SSL_CERT_FILE`");
    gets_body(company.behind(s.drv("realise a")));
}
