//! Git sources, against the real `git`.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::downloads::assert_absent;
use crate::downloads::proxy::{Company, keeps_to_no_proxy};
use crate::support::*;

fn pin(s: &Space, url: impl AsRef<std::path::Path>, rev: &str, more: &str) {
    s.write("derivations/a.toml", format!("[source.a]\ngit = {:?}\nrev = '{rev}'\n{more}", url.as_ref()));
}

fn listing(s: &Space) -> String {
    sh(s.path("result"), "find . -mindepth 1 ! -name .gitmodules | cut -c3- | LC_ALL=C sort | xargs")
}

/// `git http-backend` over the space's repositories. With `authorization` it wants that header.
fn smart_server(s: &Space, authorization: Option<&'static str>) -> Server {
    let root = s.dir().to_owned();
    Server::start(move |request, stream| {
        if authorization.is_some() && request.header("authorization") != authorization {
            return reply(stream, 401, &[("WWW-Authenticate", "Basic realm=\"r\"")], "");
        }
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut backend = Command::new("git");
        backend.arg("http-backend").env("GIT_PROJECT_ROOT", &root).env("GIT_HTTP_EXPORT_ALL", "1");
        backend.envs([("PATH_INFO", path), ("QUERY_STRING", query), ("REQUEST_METHOD", &request.method)]);
        // `Git-Protocol` is not passed on, so this speaks version 0 and refuses a commit that is no tip.
        for (variable, header) in [("CONTENT_TYPE", "content-type"), ("HTTP_CONTENT_ENCODING", "content-encoding")] {
            backend.env(variable, request.header(header).unwrap_or_default());
        }
        let mut child = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        _ = child.stdin.take().unwrap().write_all(&request.body);
        let output = child.wait_with_output().unwrap().stdout;
        let status = if output.starts_with(b"Status: 404") { 404 } else { 200 };
        _ = stream.write_all(&[format!("HTTP/1.1 {status} X\r\nConnection: close\r\n").into_bytes(), output].concat());
    })
}

#[test]
fn the_tree_is_the_raw_blobs_whatever_the_settings() {
    let s = Space::new();
    let rev = git(
        &s,
        r#"new r; echo '$Format:%H$ $Id$' > text; printf '#!/bin/sh\n' > run; chmod +x run; : > empty
        ln -s run link; mkdir dir; seq 5000 > "dir/$(printf 'new\nline \377')"; git add -A
        printf '* export-subst export-ignore ident eol=crlf filter=shout\n' > .gitattributes
        git add .gitattributes; git commit -qm x; git rev-parse HEAD"#,
    );
    s.write("hooks/reference-transaction", format!("#!/bin/sh\ntouch {:?}\n", s.path("hooked")));
    sh(s.dir(), "chmod +x hooks/*");
    let settings = format!("[core]\nautocrlf = true\nsymlinks = false\nhooksPath = {:?}\n", s.path("hooks"));
    s.write(
        "home/.gitconfig",
        settings
            + "[filter \"shout\"]\nsmudge = tr a-z A-Z\n[safe]\nbareRepository = explicit\n\
                    [init]\ndefaultObjectFormat = sha256\n",
    );
    pin(&s, s.path("r"), &rev, "");
    s.drv("realise a").env("GIT_DIR", s.path("other")).env("GIT_OBJECT_DIRECTORY", s.path("other")).ok();
    sh(s.dir(), "diff -r --no-dereference -x .git r result/; test -x result/run; test ! -x result/text");
    assert!(!s.path("hooked").exists() && !s.path("other").exists());
}

#[test]
fn a_private_repository_is_reached_as_the_users_git_would_and_never_by_a_prompt() {
    let s = Space::new();
    let rev = git(&s, "new r; echo private > x; save");
    let server = smart_server(&s, Some("Basic bWU6aHVudGVyMg=="));
    pin(&s, server.url("r"), &rev, "");
    s.drv("realise a").fails().says("terminal prompts disabled").says("git ls-remote");

    pin(&s, "company:r", &rev, "");
    let helper = "[credential]\nhelper = \"!f() { echo username=me; echo password=hunter2; }; f\"\n";
    s.write("home/.gitconfig", format!("{helper}[url {:?}]\ninsteadOf = company:\n", server.url("")));
    s.drv("realise a").ok();
    assert_eq!(s.read("result/x"), "private\n");

    s.write("home/.gitconfig", "");
    pin(&s, server.url("r").replace("://", "://me:hunter2@"), &rev, "");
    s.drv("realise a --store second").ok();
    assert_absent(&s.path("second"), "hunter2");
}

#[test]
fn a_commit_on_no_tip_is_found_by_ever_deeper_fetches() {
    let s = Space::new();
    let revs = git(
        &s,
        "new r; echo oldest > x; save
        for n in $(seq 110); do git commit -q --allow-empty -m $n; done
        echo recent > x; save; echo tip > x; save > /dev/null
        git checkout -q --detach; echo review > x; save; git commit -q --allow-empty -m y
        git update-ref refs/pull/1/head HEAD; git checkout -q main",
    );
    let revs: Vec<_> = revs.lines().collect();
    let server = smart_server(&s, None);
    for (rev, text) in [(revs[1], "recent\n"), (revs[0], "oldest\n"), (revs[2], "review\n")] {
        pin(&s, server.url("r"), rev, "");
        s.drv("realise a").ok();
        assert_eq!(s.read("result/x"), text);
    }
    pin(&s, server.url("r"), &"1".repeat(40), "");
    s.drv("realise a").fails().says("has no commit 1111").says("check `rev`");
    pin(&s, server.url("typo"), &"1".repeat(40), "");
    s.drv("realise a").fails().says("not found");
}

#[test]
fn the_next_commit_costs_only_what_changed_and_no_history_comes() {
    let s = Space::new();
    let revs = git(
        &s,
        "new r; head -c 1000000 /dev/urandom > past; save > /dev/null; rm past
        head -c 1000000 /dev/urandom > large; save; echo 2 > small; save",
    );
    for rev in revs.lines() {
        pin(&s, format!("file://{}", s.path("r").display()), rev, "");
        s.drv("realise a").ok();
    }
    assert_eq!(listing(&s), "large small\n");
    let fetched: u64 = sh(s.store(), "cat downloads/git-*/objects/pack/*.pack | wc -c").trim().parse().unwrap();
    assert!((1_000_000..1_010_000).contains(&fetched), "{fetched}");
}

/// `top` has `lib/mid` by a relative URL, which has `leaf` by another; both lie behind `ssh`.
fn nested(s: &Space) -> String {
    s.write(
        "home/.gitconfig",
        format!("[core]\nsshCommand = sh {}\n[ssh]\nvariant = simple\n", s.path("ssh").display()),
    );
    s.write("ssh", format!("cd {:?} && eval \"git ${{2#git-}}\"", s.dir()));
    git(
        s,
        "leaf=$(new other/leaf.git; echo leaf > l; save)
        mid=$(new other/mid.git; echo mid > m; link leaf $leaf; declare_at leaf ../leaf.git; save)
        new org/top.git; link lib/mid $mid; declare_at lib/mid ../../other/mid.git
        link scp $leaf; declare_at scp me@forge.invalid:other/leaf.git
        link private $leaf; declare_at private ../gone.git; note private.update none
        declare_at stale ../gone.git; link stray $leaf; save",
    )
}

const TOP: &str = "me@forge.invalid:org/top.git";

#[test]
fn submodules_follow_the_gitlinks_and_each_parents_url() {
    let s = Space::new();
    let rev = nested(&s);
    let with = |submodules| {
        pin(&s, TOP, &rev, &format!("submodules = {submodules}"));
        s.drv("realise a")
    };
    with("true").ok().says("`stray`");
    assert_eq!(listing(&s), "lib lib/mid lib/mid/leaf lib/mid/leaf/l lib/mid/m private scp scp/l stray\n");
    with("false").ok();
    assert_eq!(listing(&s), "lib lib/mid private scp stray\n");
    with("['lib/mid']").ok();
    assert_eq!(listing(&s), "lib lib/mid lib/mid/leaf lib/mid/m private scp stray\n");
    with("['lib/mid/leaf']").ok();
    assert_eq!(listing(&s), "lib lib/mid lib/mid/leaf lib/mid/leaf/l lib/mid/m private scp stray\n");
    with("['stale']").fails().says("no submodule `stale`").says("`lib/mid`");
    with("['private']").fails().says("the submodule `private`").says("org/gone.git");
}

#[test]
fn a_repository_from_elsewhere_cannot_name_a_local_one() {
    let s = Space::new();
    let rev = git(&s, "own=$(new own; echo own > x; save); new r; link sub $own; declare_at sub $PWD/../own; save");
    pin(&s, smart_server(&s, None).url("r"), &rev, "submodules = true");
    s.drv("realise a").fails().says("may not name one of this machine");
    pin(&s, s.path("r"), &rev, "submodules = true");
    s.drv("realise a --offline").ok();
    assert_eq!(s.read("result/sub/x"), "own\n");
}

#[test]
fn a_repository_from_elsewhere_cannot_name_a_remote_helper() {
    let s = Space::new();
    s.write("bin/git-remote-odd", format!("#!/bin/sh\ntouch {:?}\n", s.path("ran")));
    sh(s.dir(), "chmod +x bin/*");
    let path = format!("{}:{}", s.path("bin").display(), std::env::var("PATH").unwrap());
    for url in ["odd::x", "odd://x"] {
        let rev = git(&s, &format!("new r; link sub {}; declare_at sub {url}; save", "1".repeat(40)));
        pin(&s, smart_server(&s, None).url("r"), &rev, "submodules = true");
        s.drv("realise a").env("PATH", &path).fails().says("transport 'odd' not allowed");
    }
    assert!(!s.path("ran").exists());
}

#[test]
fn no_file_of_this_machine_has_a_say_in_the_submodules() {
    let s = Space::new();
    let included = s.write("included", "[submodule \"sub\"]\nupdate = none\n");
    let script = "own=$(new own; echo own > x; save); new r; link sub $own; declare_at sub ../own";
    let rev = git(&s, &format!("{script}; git config -f .gitmodules include.path {included:?}; save"));
    pin(&s, s.path("r"), &rev, "submodules = true");
    s.drv("realise a").env("GIT_CONFIG", included).ok();
    assert_eq!(s.read("result/sub/x"), "own\n");
}

#[test]
fn an_export_holds_each_commit_and_is_checked_when_read() {
    let s = Space::new();
    pin(&s, TOP, &nested(&s), "submodules = true");
    let path = s.drv("realise a").ok().path();
    s.drv("export a --format sources -o out").ok();
    sh(s.dir(), "rm -r org other");
    s.drv("realise a --store second --offline").fails().says("top.git");
    assert_eq!(s.drv("realise a --store second --offline --mirror out").ok().path().file_name(), path.file_name());
    s.drv("export a --format sources -o again --store third --mirror").arg(Server::files(s.path("out")).url("")).ok();
    sh(s.dir(), "diff -r out again; set -- out/git/*; [ $# = 3 ]; mv $1 x; mv $2 $1; mv $3 $2; mv x $3");
    s.drv("realise a --store fourth --mirror out").fails().says("does not hold all of the commit");
}

#[test]
fn pointers_are_named_and_left_as_they_are() {
    let s = Space::new();
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
    s.write("r/kernel.bin", pointer);
    pin(&s, s.path("r"), &git(&s, "new r; echo 'outs: []' > db.dvc; save"), "");
    s.drv("realise a").ok().says("`db.dvc`, `kernel.bin`");
    assert_eq!(s.read("result/kernel.bin"), pointer);
}

#[test]
fn a_sha256_repository_a_tag_and_many_files_are_read_within_the_limits() {
    let s = Space::new();
    let rev = git(
        &s,
        "new r --object-format=sha256; for n in $(seq 1200); do echo $n > $n; done; save > /dev/null
        git tag -am v v; git rev-parse v",
    );
    pin(&s, s.path("r"), &rev, "");
    s.drv("realise a").env("DRV_LIMIT_ENTRIES", "1000").fails().says("`limits.entries`");
    s.drv("realise a").ok();
    sh(s.dir(), "diff -r -x .git r result/");
}

#[test]
fn what_a_killed_git_or_a_bad_disk_left_does_not_stick() {
    let s = Space::new();
    let revs = git(&s, "new r; head -c 99999 /dev/urandom > large; save; echo 2 > x; save");
    let (first, second) = revs.split_once('\n').unwrap();
    pin(&s, s.path("r"), first, "");
    s.drv("realise a").ok();
    sh(
        s.store(),
        "cd downloads/git-*; touch shallow.lock; chmod u+w objects/pack/*
        dd if=/dev/zero of=$(echo objects/pack/*.pack) bs=1 seek=50000 count=99 conv=notrunc",
    );
    pin(&s, s.path("r"), second, "");
    s.drv("realise a").fails().says("was damaged");
    s.drv("realise a").ok();
    sh(s.dir(), "diff -r -x .git r result/");
}

#[test]
fn a_silent_server_ends_in_a_time_out_and_an_interrupt_ends_git() {
    let s = Space::new();
    let (hung_up, hang_ups) = std::sync::mpsc::channel();
    let silent = Server::start(move |_, stream| _ = hung_up.send(std::io::Read::read(stream, &mut [0]).is_ok()));
    pin(&s, silent.url("r"), &"1".repeat(40), "");
    let child = s.drv("realise a").spawn();
    wait_until(|| !silent.requests().is_empty());
    sh(s.dir(), &format!("kill -INT {}", child.id()));
    assert!(!Output::of(child).status.success());
    wait_until(|| hang_ups.try_recv().is_ok());
    s.drv("realise a").env("DRV_STALL_TIMEOUT", "100ms").fails().says("stalled for 0.4s");
}

#[test]
fn a_proxy_serves_all_but_the_hosts_in_no_proxy() {
    let s = Space::new();
    pin(&s, smart_server(&s, None).url("r"), &git(&s, "new r; echo x > x; save"), "");
    keeps_to_no_proxy(|| s.drv("realise a"));
}

#[test]
#[ignore = "needs openssl"]
fn a_company_proxy_and_authority_serve_git_even_from_a_plain_web_server() {
    let s = Space::new();
    let rev = git(&s, "new r; echo inside > x; save; git update-server-info");
    let company = Company::serving(&s, "r");
    pin(&s, company.url(".git"), &rev, "");
    company.behind(s.drv("realise a")).ok();
    assert_eq!(s.read("result/x"), "inside\n");
}
