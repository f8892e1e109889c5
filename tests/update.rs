//! `drv update` on recipes. `hrx/update.rs` has the manifests.

use serde_json::{Value, json};

use crate::support::*;

const RECIPE: &str = "derivations/test.toml";

fn patch(file: &str, old: &str, new: &str) -> String {
    format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-{old}\n+{new}\n")
}

pub fn statuses(report: &Value) -> Vec<String> {
    let line = |patch: &Value| format!("{} {}", patch["name"].as_str().unwrap(), patch["status"].as_str().unwrap());
    report["patches"].as_array().unwrap().iter().map(line).collect()
}

/// Serves two versions of an archive, in `1/` and `2/`.
fn two_archives(s: &Space) -> (Server, [Vec<u8>; 2]) {
    sh(s.dir(), "for n in 1 2; do mkdir -p top www/$n; echo $n > top/file; tar czf www/$n/z-$n.tgz top; done");
    (Server::files(s.path("www")), [1, 2].map(|n| std::fs::read(s.path(format!("www/{n}/z-{n}.tgz"))).unwrap()))
}

#[test]
fn a_git_pin_moves_to_a_branch_a_tag_or_a_commit_and_no_other_byte_changes() {
    let s = Space::new();
    let revs = git(
        &s,
        "new r; for n in 1 2 3 4; do echo $n > file; save; done; git tag -am x v2 HEAD~2; git tag twin HEAD~; git branch twin",
    );
    let revs: Vec<_> = revs.lines().collect();
    let text = |rev: &str| {
        format!(
            "\u{feff}# {0}\r\n[source.other]\r\ngit='r'\r\nrev='{0}'\r\n\r\n[ source . a ]  # ü\r\nrev\t=  '{rev}' # keep\r\n  git = \"r\"",
            revs[0]
        )
    };
    s.write("dotfiles/real.toml", text(revs[0]));
    sh(s.dir(), "chmod 640 dotfiles/real.toml; mkdir derivations; ln -s ../dotfiles/real.toml derivations/test.toml");
    for (to, rev) in [("main", 3), ("v2", 1), (revs[0], 0), (&revs[2][..9], 2), ("refs/heads/twin", 3)] {
        s.drv(format!("update a --to {to}")).ok();
        assert_eq!(s.read("dotfiles/real.toml"), text(revs[rev]), "{to}");
    }
    assert_eq!(sh(s.dir(), "stat -c %a dotfiles/*; ls -A dotfiles"), "640\nreal.toml\n");
    assert!(s.drv("update a").ok().stdout.contains("up to date"));

    s.drv("update a --to v2 --dry-run").ok().says("nothing was written");
    s.drv("update a --to nowhere").fails().says("no commit, branch or tag `nowhere`");
    s.drv("update a --to twin").fails().says("refs/tags/twin");
    s.drv(format!("update a --to {}", "1".repeat(40))).fails().says("has no commit");
    assert_eq!(s.read(RECIPE), text(revs[3]));
}

#[test]
fn each_patch_is_judged_and_the_rebuilds_come_with_their_time() {
    let s = Space::new();
    let old =
        git(&s, "new r; for f in a b c; do echo old > $f; done; save; echo new > a; echo other > b; save > /dev/null");
    for file in ["a", "b", "c"] {
        s.write(format!("derivations/{file}.patch"), patch(file, "old", "new"));
    }
    s.recipe(format!(
        "[source.src]\ngit = 'r'\nrev = '{old}'\npatches = ['./a.patch', './b.patch', './c.patch']\n\
         [build.lib]\ntemplate = 'sh'\ninputs.src = 'src'\nscript = 'cp $src/a $out'\n\
         [build.app]\ntemplate = 'sh'\ndeps = ['lib']\nscript = ':'\n[build.apart]\ntemplate = 'sh'\nscript = ':'"
    ));
    s.drv("realise lib").ok();
    s.drv("update app --to main").fails().says("`drv update src");
    let report = s.drv("update src --to main --json --dry-run").ok().json();
    assert_eq!(statuses(&report), ["a.patch upstream", "b.patch fails", "c.patch applies"]);
    assert!(report["rebuild"][0]["name"] == "lib" && report["rebuild"][0]["seconds"].is_f64(), "{report}");
    assert_eq!(report["rebuild"][1], json!({"name": "app", "seconds": null}));
    let text = s.drv("update src --to main").ok().stdout;
    assert!(
        text.contains("upstream  a.patch") && text.contains("FAILS     b.patch") && text.contains("hunk 1"),
        "{text}"
    );
    assert!(text.lines().last().unwrap().starts_with("will rebuild lib, app (about "), "{text}");
}

#[test]
fn a_download_takes_every_hash_in_the_form_that_it_had_and_is_downloaded_once() {
    use sha2::Digest;
    let s = Space::new();
    let (server, archives) = two_archives(&s);
    let text = |n: usize| {
        let url = server.url(&format!("{n}/z-{n}.tgz"));
        let sha256 = sha256(&archives[n - 1]);
        let sha512 = data_encoding::BASE64.encode(&sha2::Sha512::digest(&archives[n - 1]));
        let mirror = server.url(&format!("mirror/{n}/z-{n}.tgz"));
        format!(
            "source.a = {{ urls = [\"{url}\", '{mirror}'], sha512 = 'sha512-{sha512}', sha256 = '{sha256}', version = '1.tgz' }}\n"
        )
    };
    s.write(RECIPE, text(1));
    s.drv(format!("update a --to {}", server.url("2/z-2.tgz"))).ok().says("is untried").says("`version` still says");
    assert_eq!(s.read(RECIPE), text(2));
    s.drv("realise a").ok();
    assert_eq!((s.read("result/top/file").as_str(), server.requests().len()), ("2\n", 1));

    s.write("www/page", "<!DOCTYPE html><html>Sign in</html>");
    for (to, cause) in [(server.url("3/z-3.tgz"), "404"), (server.url("page"), "web page"), ("v3".into(), "no URL")] {
        s.drv(format!("update a --to {to}")).fails().says(cause);
        assert_eq!(s.read(RECIPE), text(2));
    }
}

#[test]
fn with_no_target_the_pin_follows_a_url_that_was_edited_by_hand() {
    let s = Space::new();
    let (server, archives) = two_archives(&s);
    let url = server.url("2/z-2.tgz");
    let zeros = "0".repeat(64);
    s.write(RECIPE, format!("[source.a]\nurls = '{url}'\nstrip = 1\ntree_hash = '{zeros}'\n[fetch.b]\nurls = ['{url}']\nsha256 = '{zeros}'\n"));
    s.drv("update a").ok();
    s.drv("update b").ok();
    assert!(s.read(RECIPE).ends_with(&format!("sha256 = '{}'\n", sha256(&archives[1]))));
    s.drv("realise a --store empty").ok();
    assert_eq!(s.read("result/file"), "2\n");
}

#[test]
fn a_kill_or_an_edit_during_the_download_leaves_the_file_alone() {
    let s = Space::new();
    let (release, held) = crossbeam_channel::unbounded::<()>();
    let server = Server::start(move |_, stream| {
        _ = held.recv();
        reply(stream, 200, &[], "new");
    });
    let text = format!("[fetch.a]\nurls = '{}'\nsha256 = '{}'\n", server.url("a"), sha256("old"));
    s.write(RECIPE, &text);
    let mut killed = s.drv("update a").spawn();
    wait_until(|| server.requests().len() == 1);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert_eq!((s.read(RECIPE), sh(s.dir(), "ls -A derivations")), (text.clone(), "test.toml\n".into()));

    let running = s.drv("update a").spawn();
    wait_until(|| server.requests().len() == 2);
    s.write(RECIPE, format!("{text}# mine\n"));
    drop(release);
    Output::of(running).says("was changed while drv was working");
    assert_eq!(s.read(RECIPE), format!("{text}# mine\n"));
}

#[test]
fn a_built_in_pin_is_refused_before_anything_is_fetched() {
    Space::new().drv("update hrx-rs --to main --offline").fails().says("drv init --builtin");
}

#[test]
#[ignore = "needs docker-registry and skopeo"]
fn an_image_moves_to_a_tag() {
    let s = Space::new();
    let (_registry, port) = docker_registry(&s);
    let push = |tag: &str, text: &str| {
        let copy = "skopeo --insecure-policy copy -q --dest-tls-verify=false --digestfile digest";
        sh(
            s.dir(),
            &format!(
                "echo {text} > f; tar czf l.tgz f; {copy} tarball:l.tgz docker://127.0.0.1:{port}/base:{tag}; cat digest"
            ),
        )
    };
    let text =
        |tag: &str, digest: &str| format!("[toolchain.a]\nimage = '127.0.0.1:{port}/base:{tag}@{digest}' # pinned\n");
    s.write(RECIPE, text("1", &push("1", "one")));
    let second = push("2", "two");
    s.drv("update a --to 2").ok();
    assert_eq!(s.read(RECIPE), text("2", &second));
    let moved = push("2", "three");
    s.drv("update a").ok();
    s.drv("update a --to 3").fails().says("404");
    s.drv("update a --to ../x").fails().says("not an image's tag");
    assert_eq!(s.read(RECIPE), text("2", &moved));
    s.drv("realise a").ok();
    assert_eq!(s.read("result/f"), "three\n");

    let manifest = |digest| format!(r#"{{"build_image": "127.0.0.1:{port}/base@{digest}", "downloads": {{}}}}"#);
    s.write("m.json", manifest(&second));
    s.drv("update image -f m.json").fails().says("--to TAG");
    s.drv("update image -f m.json --to 2").ok();
    assert_eq!(s.read("m.json"), manifest(&moved));
}
