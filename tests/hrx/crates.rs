//! A bare `drv realise hrx` in the real crates of hrx-rs.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::stand_ins::{Crate, unpack_crate};
use crate::support::*;

const VERSIONS: [&str; 2] = ["0.12.0", "0.3.0"];
const TAG: &str = "native-next";

#[test]
#[ignore = "needs the crate hrx-rs through cargo"]
fn each_crate_plans_its_own_downloads_and_patches() {
    // These are the first and the last release of each shape, with the number of its patches.
    for (version, count) in [("0.3.0", 8), ("0.7.1", 8), ("0.8.0", 7), ("0.12.0", 15)] {
        let s = Space::new();
        let dir = s.path("crate");
        unpack_crate("hrx-rs", version, &dir);
        let plan = s.drv("realise hrx --dry-run --offline --json").within(&dir).ok();
        plan.says(format!("using the built-in recipes, with the checkout of hrx-rs {version} in `.`\n"));
        assert!(!plan.stderr.contains("warning"), "{}", plan.stderr);

        let manifest: Value = serde_json::from_str(&s.read("crate/native/release-inputs.json")).unwrap();
        let is_amdf = manifest["native_patches"].is_object();
        let planned = |name: String| plan.stdout.contains(&format!("\"pins/{name}\""));
        for key in manifest["downloads"].as_object().unwrap().keys() {
            let for_hsa = ["hrx-system", "amdgpu_isa_xml", "upstream-deps.tar.zst"].contains(&key.as_str());
            assert_eq!(planned(key.clone()), is_amdf || for_hsa || key.ends_with("_headers"), "{key}");
        }
        let tables = [&manifest["hrx"]["patches"], &manifest["native_patches"]];
        let patches = tables.into_iter().filter_map(Value::as_object).flat_map(|table| table.keys());
        assert_eq!(patches.filter(|key| planned(format!("patches/{key}"))).count(), count, "{version}");

        if version == "0.12.0" {
            assert_eq!(s.read("crate/native/release-inputs.json").trim_end(), super::MANIFEST_0_12.trim_end());
        }
    }
}

#[test]
#[ignore = "needs crates, a wheel, Debian's packages, docker-registry and skopeo"]
fn an_ordinary_user_with_no_apt_builds_and_releases_both_crates() {
    rehearse(Space::new().unprivileged(), |_, _| {});
}

#[test]
#[ignore = "also compiles the `hrx` tool of both crates"]
fn slow_the_crates_own_tool_accepts_the_bundle_and_the_release() {
    for s in [Space::new().unprivileged(), Space::new()] {
        rehearse(s, the_tool_accepts_them);
    }
}

struct Rehearsal<'a> {
    s: &'a Space,
    version: &'a str,
    checkout: Crate,
    /// With no apt, drv cannot find this machine's Debian mirror by itself.
    archives: String,
}

impl Rehearsal<'_> {
    /// Runs drv in the crate, with no program on its `PATH`.
    fn realise(&self, arguments: &str) -> Drv {
        let drv = self.s.drv(format!("realise --json --no-link {arguments}"));
        drv.within(&self.checkout.dir).env("PATH", self.s.path("nothing")).env("DRV_ARCHIVES", &self.archives)
    }

    fn release(&self) -> PathBuf {
        self.realise(&format!("hrx-dist --set hrx_release_tag={TAG}")).ok().path()
    }

    /// Loads a library by its path, as hrx-rs does, and returns what its function `answer` returns.
    fn answer(&self, library: PathBuf) -> String {
        let main = r#"#include <dlfcn.h>
            #include <stdio.h>
            int main(int, char **argv) { printf("%s", ((char *(*)()) dlsym(dlopen(argv[1], RTLD_NOW), "answer"))()); }"#;
        self.checkout.upstream.write("main.cc", main);
        sh(self.checkout.upstream.dir(), &format!("c++ main.cc -ldl; ./a.out {library:?}"))
    }
}

/// `check` gets each crate's rehearsal and its bundle.
fn rehearse(s: Space, check: fn(&Rehearsal, &Path)) {
    let images = Space::new();
    let (_registry, image) = super::image::serve(&images);
    for version in VERSIONS {
        let checkout = Crate::new(version, s.path(version), &image);
        let mut run = Rehearsal { s: &s, version, checkout, archives: format!("debian={}", real_mirror()) };
        let bundle = the_bundle_is_the_crates_own(&run);
        check(&run, &bundle);
        a_release_leaves_nothing_to_edit(&run);
        a_line_added_to_a_patch_is_refused_and_then_built(&run);
        a_moved_pin_says_what_to_review(&mut run);
        if version == "0.12.0" {
            the_bridge_and_its_script_are_inputs(&run);
        }
        a_locked_patch_that_does_not_apply_fails_the_build(&mut run);
    }
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Returns the hash of each file in `dir`, in the form of `files` in `bundle.json`.
fn hashes(dir: &Path) -> Value {
    sh(dir, "sha256sum *").lines().map(|line| (&line[66..], &line[..64])).collect()
}

fn the_bundle_is_the_crates_own(run: &Rehearsal) -> PathBuf {
    let output = run.realise("hrx").ok();
    let bundle = output.path();
    let published = run.checkout.json("bundle.json")["files"].take();
    let built = hashes(&bundle);
    let names = |files: &Value| Vec::from_iter(files.as_object().unwrap().keys().cloned());
    assert_eq!(names(&built), names(&published));
    assert_eq!(sh(&bundle, "find * ! -type f"), "");
    let is_same = |name: &String| built[name] == published[name];
    assert!(names(&built).iter().filter(|name| name.starts_with("LICENSE-") || *name == "NOTICE").all(is_same));

    let loomc = run.answer(bundle.join("libloomc.so"));
    if run.version == "0.3.0" {
        assert_eq!(loomc, "gfx1151 2");
        assert_eq!(run.checkout.real, ["bzip2", "elfutils"]);
        // Four of AMD's libraries in the wheel are the reviewed bytes. The other six are from another build.
        assert_eq!(names(&built).iter().filter(|name| name.starts_with("lib") && is_same(name)).count(), 4);
        output.says("`libhsa-runtime64.so.1` of upstream-deps has the SHA-256");
    } else {
        assert_eq!(loomc, "gfx906+gfx1151 2");
        assert_eq!(run.checkout.real.len(), 10);
    }

    let source = run.realise("hrx-system").ok().path();
    let patches =
        run.checkout.patches().iter().map(|path| format!("{:?} ", run.checkout.dir.join(path))).collect::<String>();
    let script = format!(
        "cp -R trees/hrx-system expected; cd expected
        for file in {patches}; do patch -s -p1 --fuzz=0 --no-backup-if-mismatch <\"$file\"; done; diff -r . {source:?}"
    );
    sh(run.checkout.upstream.dir(), &script);
    bundle
}

fn a_release_leaves_nothing_to_edit(run: &Rehearsal) {
    run.realise("hrx-dist").fails().says("--set hrx_release_tag=TAG");
    let release = run.release();
    let s = &run.checkout.upstream;
    let archive = "hrx-linux-x86_64-gfx1151.tar.gz";
    let sources = "hrx-native-sources.tar.gz";
    sh(
        s.dir(),
        &format!(
            "mkdir bundle sources; tar xf {release:?}/{archive} -C bundle; tar xf {release:?}/{sources} -C sources"
        ),
    );

    let url = |file: &str| format!("https://github.com/zacharydenton/hrx-rs/releases/download/{TAG}/{file}");
    let hash = |file: &str| sha256(std::fs::read(release.join(file)).unwrap());
    let manifest = read_json(release.join("bundle.json"));
    assert_eq!(manifest["url"], url(archive));
    assert_eq!(manifest["archive_sha256"], hash(archive));
    assert_eq!(manifest["files"], hashes(&s.path("bundle")));
    assert!(s.read("bundle/NOTICE").contains(&format!("{}\nSHA-256: {}\n", url(sources), hash(sources))));
    for name in ["THIRD-PARTY.json", "provenance.json"] {
        let named = read_json(s.path("bundle").join(name))["corresponding_source"].take();
        assert_eq!(named, serde_json::json!({ "url": url(sources), "sha256": hash(sources) }));
    }
    for path in run.checkout.patches().iter().map(String::as_str).chain(["native/release-inputs.json"]) {
        assert_eq!(s.read(format!("sources/{path}")), run.checkout.read(path));
    }
    assert!(s.read("sources/build-packages.txt").contains("\nclang\t"));

    // Once the checkout has the new records, nothing is left to review, and the same tag gives the same release.
    let lines = run.checkout.read("NOTICE").lines().count();
    assert!(s.read(release.join("REVIEW.txt")).contains("`downloads.hrx-system` has moved"));
    sh(&run.checkout.dir, &format!("cp -R --no-preserve=mode {release:?}/checkout/. ."));
    assert_eq!(run.checkout.read("NOTICE").lines().count(), lines);
    let again = run.release();
    assert_eq!(s.read(again.join("REVIEW.txt")), "");
    assert_eq!(read_json(again.join("bundle.json")), manifest);

    assert!(run.realise("hrx-release").ok().path().join(archive).exists());
}

fn a_line_added_to_a_patch_is_refused_and_then_built(run: &Rehearsal) {
    let path = run.checkout.patches().pop().unwrap();
    let old = run.checkout.read(&path);
    let new = format!(
        "{old}diff --git a/added b/added\nnew file mode 100644\n--- /dev/null\n+++ b/added\n@@ -0,0 +1 @@\n+a\n"
    );
    run.checkout.write(&path, &new);
    run.realise("hrx").fails().says(&path);
    // Root unpacked the crate, and an ordinary user may be the one who updates it.
    sh(&run.checkout.dir, "chmod -R a+w .");
    run.s.drv("update hrx").within(&run.checkout.dir).ok();
    let output = run.realise("hrx").ok();
    assert!(output.built().contains(&"hrx-libraries".into()));
    assert!(run.s.read(output.path().join("provenance.json")).contains(&sha256(new)));
}

fn a_moved_pin_says_what_to_review(run: &mut Rehearsal) {
    let old = run.checkout.read("patches/loom/base-revision").trim().to_owned();
    let new = "b".repeat(40);
    run.checkout.edit_manifest(&old, &new);
    run.checkout.write("patches/loom/base-revision", &new);
    run.checkout.upstream.write("trees/hrx-system/LICENSE", "new terms");
    run.checkout.publish_tree("hrx-system");
    // The manifest's other loopback URLs hold the revision too.
    sh(
        run.checkout.upstream.path("www"),
        &format!("for dir in *; do [ -e $dir/{new} ] || mv $dir/{old} $dir/{new}; done"),
    );

    let output = run.realise("hrx --set gpu_targets=gfx942").ok();
    output.says("`downloads.hrx-system` has moved").says("`LICENSE-HRX.txt` differs");
    let bundle = output.path();
    assert_eq!(run.s.read(bundle.join("LICENSE-HRX.txt")), "new terms");
    assert_eq!(sh(&bundle, &format!("grep -l {old} * || :")), "");
    let expected = if run.version == "0.3.0" { "gfx942 2" } else { "gfx906+gfx1151+gfx942 2" };
    assert_eq!(run.answer(bundle.join("libloomc.so")), expected);
}

fn the_bridge_and_its_script_are_inputs(run: &Rehearsal) {
    run.checkout.write("native/amdf/gpu.c", "edited");
    let script = run.checkout.read("scripts/build-amdf.sh").replace("gfx906;", "gfx900;");
    run.checkout.write("scripts/build-amdf.sh", script);
    let bundle = run.realise("hrx").ok().path();
    assert_eq!(run.answer(bundle.join("libhrx_fabric.so")), sha256("edited"));
    assert_eq!(run.answer(bundle.join("libloomc.so")), "gfx900+gfx1151 2");
    assert_eq!(read_json(bundle.join("provenance.json"))["bridge_inputs"]["native/amdf/gpu.c"], sha256("edited"));
}

fn a_locked_patch_that_does_not_apply_fails_the_build(run: &mut Rehearsal) {
    let key = if run.version == "0.3.0" { "flatcc" } else { "cxx" };
    run.checkout.upstream.write(format!("trees/{key}/include/locked.h"), "#define LOCKED \"3\"\n");
    run.checkout.publish_tree(key);
    run.realise("hrx").fails().says(format!("does not apply to the download `{key}`"));
}

/// Returns the crate's own `hrx` program, which is compiled once and kept.
fn tool(version: &str) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hrx-tool");
    let program = dir.join(format!("hrx-{version}"));
    if !program.exists() {
        sh("/", &format!("rm -rf {dir:?}/source; mkdir -p {dir:?}"));
        unpack_crate("hrx-rs", version, &dir.join("source"));
        let build = match version {
            "0.3.0" => "cargo build -q --bin hrx --no-default-features --features runner",
            // The client of a model hub brings 250 more crates, and the program does not use it.
            _ => "cargo remove -q hf-hub; : >src/artifacts/hf.rs; cargo build -q --bin hrx",
        };
        let settings = "export CARGO_TARGET_DIR=../target CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0";
        sh(dir.join("source"), &format!("{settings}; {build}; mv ../target/debug/hrx {program:?}"));
    }
    program
}

/// `hrx pack` checks the inventory. `hrx prepare` checks an archive, or a directory, against a `bundle.json`.
fn the_tool_accepts_them(run: &Rehearsal, bundle: &Path) {
    let s = Space::new();
    let hrx = format!("HRX_OFFLINE=1 XDG_CACHE_HOME=$PWD/cache {:?}", tool(run.version));
    let release = run.release();
    let archive = "hrx-linux-x86_64-gfx1151.tar.gz";
    sh(s.dir(), &format!("{hrx} pack {bundle:?} packed https://example.org/{archive} revision gfx1151"));
    assert_eq!(read_json(s.path("packed/bundle.json"))["files"], hashes(bundle));
    for dir in [s.path("packed"), release.clone()] {
        sh(s.dir(), &format!("HRX_BUNDLE_MANIFEST={dir:?}/bundle.json {hrx} prepare {dir:?}/{archive}"));
    }
    let script = format!(
        "mkdir staged; tar xf {release:?}/{archive} -C staged; cp {release:?}/bundle.json staged/manifest.json
        {hrx} pack staged repacked https://example.org/{archive} revision gfx1151
        HRX_RUNTIME_DIR=staged {hrx} prepare; echo >>staged/NOTICE; HRX_RUNTIME_DIR=staged {hrx} prepare 2>&1 || :"
    );
    assert!(sh(s.dir(), &script).contains("runtime integrity check failed"));
}
