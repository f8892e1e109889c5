//! The shapes of an imported manifest, and what can be wrong with one.

use serde_json::json;

use super::*;
use crate::hrx::{MANIFEST, manifest};

fn space(manifest: impl ToString) -> Space {
    let s = Space::new();
    s.write("m.json", manifest.to_string());
    s
}

#[test]
fn key_order_indentation_and_line_ends_change_no_id() {
    let before = ids(&space(MANIFEST), "-f m.json");
    let upper = MANIFEST.replace("cee76d2ab6cd", "CEE76D2AB6CD").replace("5c9bfa94", " 5C9BFA94");
    // `Value` sorts its keys, and the file does not.
    for saved in [manifest().to_string(), format!("\u{feff}{:#}\n", manifest()).replace('\n', "\r\n"), upper] {
        assert_eq!(ids(&space(saved), "-f m.json"), before);
    }
}

#[test]
fn a_changed_patch_reaches_only_the_patched_tree() {
    let mut edited = manifest();
    edited["hrx"]["patches"]["0003-smem-storage-reuse-drain.patch"] = HASH.into();
    let names = changed(&ids(&space(MANIFEST), "-f m.json"), &ids(&space(edited), "-f m.json"));
    assert_eq!(names, ["hrx-system", "hrx-system/patches", "manifest", "patches/0003-smem-storage-reuse-drain.patch"]);
}

#[test]
fn each_download_has_both_hashes_and_is_unpacked_as_its_name_says() {
    let s = space(MANIFEST);
    let attributes = |name: &str| s.drv(format!("show -f m.json --json {name}")).ok().json()["attributes"].take();
    let bzip2 = &manifest()["downloads"]["bzip2"];
    assert_eq!(
        attributes("bzip2/archive"),
        json!({ "sha256": bzip2["sha256"], "sha512": bzip2["upstream_hash"]["sha512"] })
    );
    assert_eq!(attributes("bzip2"), json!({ "strip": "1" }));
    assert_eq!(attributes("amdgpu_isa_xml"), json!({}));
    assert_eq!(attributes("upstream-deps"), json!({}));
    assert_eq!(attributes("core-runtime_run_generic"), json!({ "format": "therock" }));
    assert_eq!(listed(&s, "-f m.json", "kind")["upstream-deps.manifest.json"], "fetch");
    let patches: Vec<_> = manifest()["hrx"]["patches"].as_object().unwrap().keys().cloned().collect();
    assert_eq!(attributes("hrx-system/patches")["names"], json!(patches));
}

#[test]
fn older_and_newer_shapes_import() {
    let mut first = manifest();
    first.as_object_mut().unwrap().remove("build_image");
    let s = space(&first);
    assert_eq!(listed(&s, "-f m.json", "pin").values().filter(|pin| pin.is_string()).count(), 40);
    s.drv("list --override pins=m.json").fails().says("`pins/image`").says("the manifest `m.json` has no entry");

    let s = space(json!({
        "schema": 1,
        "hrx": { "repository": "https://example.org/hrx", "revision": COMMIT, "patches": {} },
        "downloads": { "header": { "url": "https://example.org/a.h", "archive": "header.h", "sha256": HASH } },
        "native_patches": { "native/amdf/build.patch": HASH },
    }));
    let kinds = json!({
        "header": "fetch", "hrx-system": "git", "manifest": "path", "patches/native/amdf/build.patch": "fetch",
        "sources": "files",
    });
    assert_eq!(json!(listed(&s, "-f m.json", "kind")), kinds);
}

#[test]
fn therocks_own_manifest_imports() {
    let mut therock = manifest()["therock"].take();
    therock["submodules"][0]["pin_sha"] = Value::Null;
    let pins = listed(&space(&therock), "-f m.json", "pin");
    assert_eq!(pins["submodules/llvm-project/tree"], COMMIT);
    assert_eq!(pins["therock"], therock["the_rock_commit"]);
    assert!(!pins.contains_key("submodules/half"));
}

#[test]
fn a_fault_names_the_manifests_entry() {
    for (pointer, value, entry, words) in [
        ("/downloads/zlib/sha256", json!(HASH), "downloads.zlib", "no file can meet both"),
        ("/downloads/fmt/sha256", json!("95f89f"), "downloads.fmt.sha256", "expected 64 hex digits"),
        ("/downloads/fmt/sha256", json!(null), "downloads.fmt", "`drv hash https://"),
        ("/downloads/fmt/url", json!(null), "downloads.fmt", "`url` is missing"),
        ("/downloads/fmt/archive", json!("../x"), "downloads.fmt.archive", "../x"),
        ("/downloads/fmt/archive", json!("therock.tar.gz"), "downloads.therock.tar.gz", "two downloads"),
        ("/downloads/zlib/upstream_hash", json!({ "md5": "0" }), "downloads.zlib.upstream_hash.md5", "cannot check"),
        ("/therock/submodules/2/pin_sha", json!("main"), "therock.submodules[2].pin_sha", "full commit hash"),
        ("/hrx/patches", json!([]), "hrx.patches", "expected an object"),
        ("/build_image", json!("ubuntu:26.04"), "build_image", "not pinned by a digest"),
        ("/schema", json!(2), "schema", "use a newer drv"),
    ] {
        let mut wrong = manifest();
        *wrong.pointer_mut(pointer).unwrap() = value;
        space(wrong).drv("list -f m.json").fails().says(format!("--> m.json: {entry}\n")).says(words);
    }
    space("{}").drv("list -f m.json").fails().says("this is not a manifest");
    space(MANIFEST.replace("\"glog\"", "\"fmt\"")).drv("list -f m.json").fails().says("`fmt` is given twice");
}

#[test]
fn a_truncated_manifest_names_the_entry_that_was_cut() {
    let s = space(&MANIFEST[..MANIFEST.find("bb329a0a").unwrap()]);
    let output = s.drv("realise hrx --offline --override pins=m.json").fails();
    output.says("ends too early, in `downloads.zlib.upstream_hash.sha256`").says("m.json:").says("download it again");
}
