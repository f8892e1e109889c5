//! The `hrx` recipe and the pins of its manifest. No test reaches a real upstream host.

mod checkout;
mod crates;
mod image;
mod preimage;
mod rehearsal;
mod stand_ins;
mod update;
mod upstream;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::recipes::listed;
use crate::support::*;
use upstream::Upstream;

pub const MANIFEST: &str = include_str!("../../derivations/hrx/release-inputs.json");

const MANIFEST_0_12: &str = include_str!("../../derivations/hrx/release-inputs-0.12.0.json");

pub fn manifest() -> Value {
    serde_json::from_str(MANIFEST).unwrap()
}

fn values(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().unwrap().values()
}

#[test]
fn all_41_pins_are_listed() {
    let manifest = manifest();
    let pins = values(&manifest["downloads"])
        .map(|download| &download["sha256"])
        .chain(values(&manifest["hrx"]["patches"]))
        .chain(manifest["therock"]["submodules"].as_array().unwrap().iter().map(|module| &module["pin_sha"]))
        .chain([&manifest["build_image"]]);
    let pins: BTreeSet<_> = pins.map(|pin| pin.as_str().unwrap().rsplit(':').next().unwrap()).collect();
    let listed = listed(&Space::new(), "", "pin");
    let listed = listed
        .iter()
        .filter(|(name, _)| name.starts_with("pins/") && !name.contains("flatcc"))
        .filter_map(|(_, pin)| pin.as_str());
    assert_eq!((pins.len(), listed.collect()), (41, pins));
}

#[test]
fn offline_names_every_missing_input_and_no_other_pin() {
    let manifest = manifest();
    let output = Space::new().drv("realise hrx --offline").fails();
    let needed = "upstream-deps.tar.zst hrx-system spirv_headers vulkan_headers hsa_runtime_headers amdgpu_isa_xml";
    for (key, download) in manifest["downloads"].as_object().unwrap() {
        for fact in [&download["url"], &download["sha256"]] {
            let named = output.stderr.contains(fact.as_str().unwrap());
            assert_eq!(named, needed.split(' ').any(|name| name == key), "{key} in:\n{}", output.stderr);
        }
    }
    values(&manifest["hrx"]["patches"]).for_each(|pin| _ = output.says(pin.as_str().unwrap()));
    output.says(manifest["build_image"].as_str().unwrap()).says("hrx-rs.git").says("hrx-toolchain").says("flatcc");
    assert!(!output.stderr.contains("llvm-project"));
}

#[test]
fn a_script_can_warn_of_what_must_be_reviewed() {
    let s = Space::new();
    s.recipe("build.a = { template = 'sh', script = 'echo warning: noise; seq -f \"drv-warning: %g\" 101' }");
    let output = s.drv("realise a").ok();
    output.says("warning: `a`: 1\n").says("warning: `a`: 100\n").says("`a` has more warnings");
    assert!(!output.stderr.contains("noise") && !output.stderr.contains("`a`: 101"));
}

const OWN: &str = "-f release/native/release-inputs.json";

#[test]
fn every_pin_of_a_manifest_can_be_realised() {
    let upstream = Upstream::new();
    let s = &upstream.space;
    let names = listed(s, OWN, "kind").into_keys().filter(|name| name != "image").collect::<Vec<_>>();
    let paths = s.drv(format!("realise {OWN} --json --no-link {}", names.join(" "))).ok().json()["paths"].take();
    let read = |name: &str, file: &str| s.read(format!("{}/{file}", paths[name].as_str().unwrap()));
    assert!(read("hrx-system", "libhrx/src/libhrx/hrx.c").contains("#define PATCHES 8\n"));
    assert_eq!(read("submodules/llvm-project", "version.h"), "#define PATCHES 2\n");
    assert_eq!(read("submodules/half", "version.h"), "#define PATCHES 0\n");
    assert_eq!(read("base_lib_generic.tar.zst", "lib/name"), "base_lib_generic.tar.zst");
    assert_eq!(read("amdgpu_isa_xml", "isa.xml"), "1151");
    assert_eq!(read("zlib", "include/zlib.h"), "#define zlib 1\n");
    assert_eq!(sh(paths["sources"].as_str().unwrap(), "ls").lines().count(), 17);
}

#[test]
fn a_download_folder_serves_as_a_mirror_whatever_its_names() {
    let upstream = Upstream::new();
    let s = &upstream.space;
    sh(s.dir(), "mkdir -p work/sources; cp www/zlib work/sources/renamed; cp www/fmt work/zlib-1.3.2.tar.gz");
    s.drv(format!("realise {OWN} zlib fmt --offline --mirror work")).ok();
    assert!(upstream.server.requests().is_empty());
}

#[test]
fn each_failure_names_the_manifests_entry_and_the_next_step() {
    let mut upstream = Upstream::new();
    let fails = |upstream: &Upstream, name: &str, entry: &str| {
        let output = upstream.space.drv(format!("realise {OWN} {name}")).fails();
        output.says(format!("release/native/release-inputs.json: {entry}")).says("hint: ");
        output
    };
    upstream.space.write("www/zlib", "other bytes");
    fails(&upstream, "zlib", "downloads.zlib").says(sha256("other bytes"));

    upstream.manifest["downloads"]["bzip2"]["upstream_hash"] = serde_json::json!({ "sha512": "ab".repeat(64) });
    upstream.save();
    fails(&upstream, "bzip2", "downloads.bzip2").says("ab".repeat(64));

    std::fs::remove_file(upstream.space.path("www/base_lib_generic.tar.zst")).unwrap();
    fails(&upstream, "base_lib_generic", "downloads.base_lib_generic.tar.zst").says("404").says("--mirror");

    upstream.set_patch(2, "no such line", "3");
    fails(&upstream, "hrx-system", "hrx.patches").says("0003-smem-storage-reuse-drain.patch").says("hrx.c");
}

#[test]
#[ignore = "needs Debian's sources, and the crate hrx-rs through cargo"]
fn the_real_bytes_within_reach_meet_the_users_pins() {
    let s = Space::new();
    stand_ins::unpack_crate("hrx-rs", "0.3.0", &s.path("mirror"));
    for (name, bytes) in stand_ins::debian_tarballs() {
        s.write(format!("mirror/{name}"), bytes);
    }
    assert_eq!(serde_json::from_str::<Value>(&s.read("mirror/native/release-inputs.json")).unwrap(), manifest());

    let realise = |arguments: &str| s.drv(format!("realise --offline --mirror mirror {arguments}"));
    assert!(realise("pins/bzip2").ok().path().join("bzlib.h").exists());
    assert!(realise("pins/elfutils").ok().path().join("libelf/libelf.h").exists());
    let set = realise("pins/hrx-system/patches").ok().path();
    assert_eq!(s.read(set.join("series")).lines().count(), 8);

    // Each is parsed whole before it is applied. With no hrx-system to apply it to, it gets as far as its first file.
    s.write("empty/file", "");
    for name in s.read(set.join("series")).lines() {
        s.write("r.toml", format!("source.a = {{ path = 'empty', patches = {:?} }}", set.join(name)));
        let files = sh(&set, &format!("git apply --numstat {name} | cut -f3"));
        let output = realise("a -f r.toml").fails();
        assert!(files.lines().any(|file| output.stderr.contains(file)), "{}", output.stderr);
    }
}
