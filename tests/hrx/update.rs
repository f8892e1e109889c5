//! `drv update` on the real manifests of hrx-rs. Only the server of hrx-system and the patches are stand-ins.

use serde_json::{Value, json};

use super::checkout::{OWN, checkout};
use super::{MANIFEST, MANIFEST_0_12};
use crate::support::*;
use crate::update::statuses;

const BASE_REVISION: &str = "patches/loom/base-revision";

struct Project {
    s: Space,
    _server: Server,
    /// Each is a commit of hrx-system, with the hash of its archive.
    versions: Vec<[String; 2]>,
    patches: Vec<String>,
}

fn edit_of(file: usize) -> String {
    format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-old\n+new\n")
}

/// Makes a checkout whose nth patch edits the file `n`. The new commit has the first patch, and breaks the second.
fn project(manifest: &str) -> Project {
    let s = checkout(manifest);
    let parsed: Value = serde_json::from_str(manifest).unwrap();
    let dependency = |key: &str, hash: &str| {
        format!("set(IREE_DEP_{key}_URLS\n  \"https://x.invalid/{key}\"\n)\nset(IREE_DEP_{key}_SHA256 \"{hash}\")\n")
    };
    let unchanged = dependency("GOOGLETEST", "1")
        + &dependency("VULKAN_HEADERS", parsed["downloads"]["vulkan_headers"]["sha256"].as_str().unwrap());
    s.write("system/MODULE.cmake.lock", &unchanged);
    s.write("new-lock", unchanged + &dependency("SPIRV_HEADERS", "2") + &dependency("MIMALLOC", "3"));
    let versions = git(
        &s,
        r#"mkdir www; new system; publish() { rev=$(save); git archive --prefix=top/ -o ../www/$rev --format=tgz $rev; echo $rev $(sha256sum < ../www/$rev); }
        for n in $(seq 0 20); do echo old > $n; done; publish
        echo new > 0; echo other > 1; cp ../new-lock MODULE.cmake.lock; publish"#,
    );
    let versions: Vec<_> = versions.lines().map(|line| [line[..40].to_owned(), line[41..105].to_owned()]).collect();
    let server = Server::files(s.path("www"));

    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let download = &parsed["downloads"]["hrx-system"];
    let mut manifest = (s.read(OWN).replace(&text(&download["url"]), &server.url(&versions[0][0])))
        .replace(&text(&parsed["hrx"]["revision"]), &versions[0][0])
        .replace(&text(&download["sha256"]), &versions[0][1])
        .replace(&format!("{}", parsed["hrx"]["repository"]), &format!("{:?}", s.path("system")));
    let patches =
        sh(s.dir(), "LC_ALL=C ls patches/loom/*.patch; grep -o 'native/amdf/.*patch' native/release-inputs.json || :");
    for (n, path) in patches.lines().enumerate() {
        manifest = manifest.replace(&sha256(path), &sha256(edit_of(n)));
        s.write(path, edit_of(n));
    }
    s.write(OWN, manifest);
    s.write(BASE_REVISION, format!("{}\r\n", versions[0][0]));
    Project { s, _server: server, versions, patches: patches.lines().map(Into::into).collect() }
}

#[test]
fn one_command_moves_the_revision_the_url_and_the_hash_and_nothing_else() {
    for manifest in [MANIFEST, MANIFEST_0_12, &MANIFEST_0_12.replace('\n', "\r\n")] {
        let Project { s, versions, patches, .. } = &project(manifest);
        s.drv("realise hrx-system").ok();
        let before = s.read(OWN);
        s.drv(format!("update hrx --to {}", "a".repeat(40))).fails().says("404");
        let report = s.drv("update hrx-system --to main --dry-run --json").ok().json();
        assert_eq!([s.read(OWN), s.read(BASE_REVISION)], [before.clone(), format!("{}\r\n", versions[0][0])]);

        let fits: Vec<_> = statuses(&report).iter().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect();
        assert_eq!(fits, [vec!["upstream", "fails"], vec!["applies"; patches.len() - 2]].concat());
        let wanted = report["downloads"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!([it["key"], it["url"], it["pinned"].is_string()]));
        let expected = json!([
            ["mimalloc", "https://x.invalid/MIMALLOC", false],
            ["spirv_headers", "https://x.invalid/SPIRV_HEADERS", true]
        ]);
        assert_eq!(Value::from_iter(wanted), expected);

        let text = s.drv(format!("update hrx --to {}", versions[1][0])).ok().stdout;
        assert!(text.contains("drv update spirv_headers --to") && text.contains("hrx-libraries, hrx,"), "{text}");
        assert_eq!(
            s.read(OWN),
            before.replace(&versions[0][0], &versions[1][0]).replace(&versions[0][1], &versions[1][1])
        );
        assert_eq!(s.read(BASE_REVISION), format!("{}\r\n", versions[1][0]));
    }
}

#[test]
fn with_no_target_it_accepts_edited_new_and_removed_patches() {
    for manifest in [MANIFEST, MANIFEST_0_12] {
        let Project { s, patches, .. } = &project(manifest);
        let before = s.read(OWN);
        let last = patches.len() - 1;
        s.write(&patches[last], edit_of(19));
        s.write("patches/loom/0006-zz.patch", edit_of(20));
        std::fs::remove_file(s.path(&patches[0])).unwrap();
        s.drv("realise hrx-system").fails().says("`drv update pins/hrx-system");
        s.drv("update hrx --offline").ok().says("the patches were not tried");
        s.drv("realise hrx-system").ok();
        assert_eq!(sh(s.path("result"), &format!("cat 0 {last} 19 20")), "old\nold\nnew\nnew\n");

        // The same command undoes it, and then every byte is as it was.
        s.write(&patches[last], edit_of(last));
        s.write(&patches[0], edit_of(0));
        std::fs::remove_file(s.path("patches/loom/0006-zz.patch")).unwrap();
        let report = s.drv("update hrx-system --json").ok().json();
        assert_eq!((report["changes"].as_array().unwrap().len(), statuses(&report).len()), (3, patches.len()));
        assert_eq!(s.read(OWN), before);
    }
}

#[test]
fn another_download_moves_with_its_upstream_hash_and_its_archive_name() {
    let Project { s, _server: server, .. } = &project(MANIFEST);
    let hash = sh(s.dir(), "tar czf www/zlib-9.tar.gz patches; sha256sum < www/zlib-9.tar.gz | cut -c-64");
    let before: Value = serde_json::from_str(&s.read(OWN)).unwrap();
    s.drv(format!("update pins/zlib --to {}", server.url("zlib-9.tar.gz"))).ok();
    let mut expected = before;
    let zlib = &mut expected["downloads"]["zlib"];
    zlib["url"] = server.url("zlib-9.tar.gz").into();
    zlib["archive"] = "zlib-9.tar.gz".into();
    zlib["sha256"] = hash.trim().into();
    zlib["upstream_hash"]["sha256"] = hash.trim().into();
    assert_eq!(serde_json::from_str::<Value>(&s.read(OWN)).unwrap(), expected);
}

#[test]
fn a_file_that_cannot_be_saved_leaves_the_other_as_it_was() {
    let Project { s, versions, _server, .. } = project(MANIFEST_0_12);
    let s = s.unprivileged();
    let before = s.read(OWN);
    sh(s.dir(), "chmod -R a+rwX .; chmod a-w patches/loom");
    s.drv(format!("update hrx --to {}", versions[1][0])).fails().says("every file is as it was");
    assert_eq!((s.read(OWN), sh(s.dir(), "ls -A native")), (before, "amdf\nrelease-inputs.json\n".into()));
}

#[test]
fn bisect_searches_the_commits_behind_the_archive() {
    let Project { s, versions, _server, .. } = &project(MANIFEST_0_12);
    let revs = git(
        s,
        &format!(
            "cd system; git reset -q --hard {}; for n in 1 2 3 4 5 6; do echo $n > count; save; done
            git archive --prefix=top/ --format=tgz -o ../www/$(git rev-parse HEAD) HEAD",
            versions[0][0]
        ),
    );
    git(s, "git init -q; git add native patches scripts bundle.json; git commit -qm x");
    s.drv("update hrx --to main").ok();
    git(s, "git commit -qam x");
    let check = "! grep -q '[456]' /opt/rocm/count && grep -q new /opt/rocm/0";
    let found = s.drv("bisect hrx-system --good HEAD~ --bad HEAD --json -- sh -c").arg(check).ok().json();
    assert_eq!(found["commit"], revs.lines().nth(3).unwrap());
}
