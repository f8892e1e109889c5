//! Tests of the answers that HTTP and S3 allow a cache, and of what they require of its client.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::servers::*;
use super::*;
use crate::downloads::proxy::{Company, keeps_to_no_proxy};

fn bucket(server: &Server) -> String {
    format!("s3://cache?endpoint={}", server.url(""))
}

#[test]
fn a_token_follows_no_redirect_to_another_origin() {
    let alice = Member::new("alice");
    let dir = alice.path("cache");
    let elsewhere = Server::start(move |request, stream| answer(&dir, request, stream));
    let target = elsewhere.url("");
    let origin = Server::start(move |request, stream| {
        reply(stream, 307, &[("Location", &format!("{target}{}", &request.path[1..]))], "");
    });
    alice.push_to(&origin.url(""), "lib").env("DRV_PUSH_TOKEN", TOKEN).ok();
    let by_netrc = alice.reader_of(&origin.url(""));
    by_netrc.write("home/.netrc", format!("machine 127.0.0.1 login drv password {TOKEN}\n"));
    pull(&by_netrc, "lib");
    pull(&alice.reader_of(&origin.url("").replace("//", &format!("//drv:{TOKEN}@"))), "lib");

    assert!(origin.requests().iter().all(|request| request.header("authorization").is_some()));
    assert_eq!(origin.requests().len(), elsewhere.requests().len());
    assert!(elsewhere.requests().iter().all(|request| request.header("authorization").is_none()));
    assert!(elsewhere.requests().iter().all(|request| request.header("accept-encoding") == Some("identity")));
}

#[test]
fn an_upload_follows_no_redirect_that_may_change_its_meaning() {
    let alice = Member::new("alice");
    let server = Server::start(|request, stream| match &*request.method {
        "PUT" => reply(stream, 301, &[("Location", "/moved")], ""),
        _ => reply(stream, 404, &[], ""),
    });
    alice.push_to(&server.url(""), "lib").fails().says("HTTP 301").says("the URL that it leads to");
    assert!(server.requests().iter().all(|request| request.path != "/moved"));
}

#[test]
fn a_proxy_serves_all_but_the_hosts_in_no_proxy() {
    let alice = Member::new("alice");
    alice.push("lib");
    let bob = alice.reader_of(&Server::files(alice.path("cache")).url(""));
    let name = alice.hash_name("lib");
    keeps_to_no_proxy(|| realise(&bob, &name));
}

#[test]
#[ignore = "needs openssl"]
fn a_company_proxy_and_authority_serve_caches() {
    let alice = Member::new("alice");
    alice.push("lib");
    let company = Company::serving(&alice, "cache");
    company.behind(realise(&alice.reader_of(&company.url("")), &alice.hash_name("lib"))).ok();
}

#[test]
fn a_cache_that_asks_for_a_long_wait_is_not_asked_again() {
    let alice = Member::new("alice");
    let busy = || Server::start(|_, stream| reply(stream, 429, &[("Retry-After", "3600")], ""));
    let read = busy();
    let written = busy();
    realise(&alice.reader_of(&read.url("")), &alice.hash_name("lib")).fails().says("HTTP 429");
    alice.push_to(&written.url(""), "lib").fails().says("HTTP 429");
    assert_eq!([read, written].map(|server| server.requests().len()), [1, 1]);
}

/// Serves the member's cache with `drv serve`'s listing, and lets `alter` change each range that is requested.
fn altering_ranges(member: &Member, alter: fn(usize, usize) -> (usize, usize)) -> Server {
    let dir = member.path("cache");
    let list = Serve::start(member, "").ask("GET /v1/", "", "").1;
    Server::start(move |request, stream| {
        let mut request = request.clone();
        if let Some((first, last)) = range(&request).map(|(first, last)| alter(first, last)) {
            request.headers.insert("range".into(), format!("bytes={first}-{last}"));
        }
        if request.path == "/v1/" { reply(stream, 200, &[], &list) } else { answer(&dir, &request, stream) }
    })
}

#[test]
fn a_short_or_a_wrong_range_is_no_damage_for_a_repair_to_delete() {
    let alice = Member::with("alice", "[source.data]\npath = '../data'");
    alice.write("data/file", noise("", 100_000));
    alice.push("data");
    let repair = |server: &Server| alice.drv("cache verify --repair").arg(server.url(""));
    let short = altering_ranges(&alice, |first, last| (first, last.min(first + 999)));
    repair(&short).ok();
    assert!(short.requests().len() > 100);
    repair(&altering_ranges(&alice, |first, last| (first + 1, last))).fails().says("another range");
    pull(&alice.reader(), &alice.hash_name("data"));
}

#[test]
fn an_upload_that_s3_timed_out_is_sent_again() {
    let alice = Member::new("alice");
    let dir = alice.dir().to_owned();
    let packs = AtomicUsize::new(0);
    let server = Server::start(move |request, stream| {
        if request.method == "PUT" && request.path.contains("/packs/") && packs.fetch_add(1, SeqCst) == 0 {
            return reply(stream, 400, &[], "<Error><Code>RequestTimeout</Code></Error>");
        }
        answer(&dir, request, stream);
    });
    alice.push_to(&bucket(&server), "lib").ok();
    pull(&alice.reader(), "lib");
}

#[test]
fn a_listing_is_read_in_any_xml_namespace() {
    for attributes in ["", " xmlns='http://doc.s3.amazonaws.com/2006-03-01'"] {
        let file = "<Key>v1/packs/a</Key><Generation>1</Generation><MetaGeneration>1</MetaGeneration><Size>77</Size>";
        let listing = format!(
            "<?xml version='1.0' encoding='UTF-8'?><ListBucketResult{attributes}><Name>cache</Name>\
             <KeyCount>1</KeyCount><IsTruncated>false</IsTruncated><Contents>{file}</Contents></ListBucketResult>"
        );
        let server = Server::start(move |request, stream| match request.path.contains("list-type") {
            true => reply(stream, 200, &[], &listing),
            false => reply(stream, 404, &[], ""),
        });
        let info = Space::new().drv("cache info --json").arg(bucket(&server)).ok().json();
        assert_eq!([&info["packs"], &info["size"]], [1, 77]);
    }
}

#[test]
#[ignore = "needs openssl"]
fn s3_trusts_the_authorities_of_aws_ca_bundle() {
    let alice = Member::new("alice");
    alice.push("lib");
    let company = Company::serving(&alice, "");
    let bob = alice.reader_of(&format!("s3://cache?endpoint={}", company.url("")));
    let name = alice.hash_name("lib");
    let pull = || realise(&bob, &name).env("HTTPS_PROXY", company.proxy.url(""));
    pull().fails().says("TLS failed");
    pull().env("AWS_CA_BUNDLE", alice.path("key")).fails().says("holds no certificate");
    pull().env("AWS_CA_BUNDLE", alice.path("ca.pem")).ok();
}

#[test]
fn a_listing_whose_pages_never_end_is_refused_at_the_limit() {
    let pages = AtomicUsize::new(0);
    let server = Server::start(move |_, stream| {
        let next = format!("<NextContinuationToken>{}</NextContinuationToken>", pages.fetch_add(1, SeqCst));
        let start = r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#;
        reply(stream, 200, &[], format!("{start}<IsTruncated>true</IsTruncated>{next}</ListBucketResult>"));
    });
    let space = Space::new();
    space
        .drv("cache info")
        .arg(bucket(&server))
        .env("DRV_LIMIT_LISTING_SIZE", "2K")
        .fails()
        .says("`limits.listing_size`");
}
