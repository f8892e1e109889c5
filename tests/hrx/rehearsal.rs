//! The shipped recipe from end to end, with only the manifest and hrx-rs replaced.

use std::path::Path;

use serde_json::Value;

use super::upstream::Upstream;
use crate::support::*;

fn realise(s: &Space, upstream: &Upstream, arguments: &str) -> Drv {
    let [pins, checkout] = ["release/native/release-inputs.json", "hrx-rs"].map(|path| upstream.space.path(path));
    let flatcc = upstream.space.path("trees/fmt");
    s.drv(format!("realise --json --override pins={pins:?} --override hrx-rs={checkout:?} {arguments}"))
        .arg(format!("--override=flatcc={}", flatcc.display()))
}

/// What a program gets from the bundle's libraries when it loads them by path, as hrx-rs does.
fn call(s: &Space, bundle: &Path) -> String {
    let main = r#"#include <dlfcn.h>
        #include <stdio.h>
        #define CALL(type, name) ((type (*)(void)) dlsym(dlopen("./lib" name ".so", RTLD_NOW), name))()
        int main(void) { printf("%d %s", CALL(int, "hrx"), CALL(char *, "loomc")); }"#;
    s.write("main.c", main);
    sh(s.dir(), &format!("cc main.c -ldl; cd {bundle:?}; {:?}", s.path("a.out")))
}

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
#[ignore = "needs Debian's packages, docker-registry and skopeo"]
fn the_shipped_recipe_makes_the_bundle_from_stand_ins() {
    let mut upstream = Upstream::new();
    let (_registry, image) = super::image::serve(&upstream.space);
    upstream.manifest["build_image"] = image.into();
    upstream.save();
    let s = Space::new();
    let first = realise(&s, &upstream, "hrx").ok().path();
    the_bundle_is_complete(&s, &upstream, &first);
    the_archives_hold_it_and_its_sources(&s, &upstream, &first);
    another_user_gets_the_same_from_the_written_recipes(&s, &upstream);
    only_what_a_change_reaches_runs_again(&s, &mut upstream);
    each_failure_explains_itself(&s, &mut upstream);
}

fn the_bundle_is_complete(s: &Space, upstream: &Upstream, bundle: &Path) {
    let files = upstream.reviewed["files"].as_object().unwrap();
    let expected: String = files.keys().map(|name| format!("f {name}\n")).collect();
    assert_eq!((files.len(), sh(bundle, "find * -printf '%y %p\n' | LC_ALL=C sort")), (38, expected));
    assert_eq!(call(s, bundle), "8 gfx1151 1151");

    let libhrx = sha256(std::fs::read(bundle.join("libhrx.so.0")).unwrap());
    assert_eq!(read_json(bundle.join("THIRD-PARTY.json"))["components"]["libhrx.so"]["sha256"], libhrx);
    let (provenance, manifest) = (read_json(bundle.join("provenance.json")), &upstream.manifest);
    assert_eq!(provenance["binary_sha256"]["libhrx.so"], libhrx);
    assert_eq!(provenance["binary_sha256"]["libhsa-runtime64.so.1"], files["libhsa-runtime64.so.1"]);
    assert_eq!(provenance["hrx"]["revision"], manifest["hrx"]["revision"]);
    assert_eq!(provenance["hrx"]["patches"], manifest["hrx"]["patches"]);
    assert_eq!(provenance["pins"]["upstream_deps"], manifest["downloads"]["upstream-deps.tar.zst"]["sha256"]);
    assert!(manifest["build_image"].as_str().unwrap().ends_with(provenance["pins"]["image"].as_str().unwrap()));
    assert!(provenance["compiler"].as_str().unwrap().contains("clang version"));

    let fetched: std::collections::BTreeSet<_> = upstream.server.requests().into_iter().map(|it| it.path).collect();
    let needed =
        "/amdgpu_isa_xml /hrx-system /hsa_runtime_headers /spirv_headers /upstream-deps.tar.zst /vulkan_headers";
    assert_eq!(Vec::from_iter(fetched).join(" "), needed);
}

fn the_archives_hold_it_and_its_sources(s: &Space, upstream: &Upstream, bundle: &Path) {
    realise(s, upstream, "hrx-release").ok();
    let release = "result/hrx-linux-x86_64-gfx1151.tar.gz";
    assert_eq!(sh(s.dir(), &format!("tar tf {release}")), sh(bundle, "LC_ALL=C ls"));
    sh(s.dir(), &format!("mkdir release; tar xf {release} -C release; diff -r release {bundle:?}"));

    realise(s, upstream, "hrx-sources").ok();
    sh(s.dir(), "mkdir sources; tar xf result/hrx-native-sources.tar.gz -C sources");
    for download in super::values(&upstream.manifest["downloads"]) {
        let name = download["archive"].as_str().unwrap();
        let hash = std::fs::read(s.path("sources/upstream").join(name)).ok().map(sha256);
        assert_eq!(hash.as_deref(), download["sha256"].as_str().filter(|_| !name.ends_with(".tar.zst")), "{name}");
    }
    let [patches, licences] = ["release/patches", "hrx-rs/native/licenses"].map(|path| upstream.space.path(path));
    sh(s.path("sources"), &format!("diff -r -x series patches {patches:?}; diff -r native/licenses {licences:?}"));
    assert_eq!(read_json(s.path("sources/native/release-inputs.json")), upstream.manifest);
    assert_eq!(s.read("sources/RELEASE.md"), "how to build");
}

fn another_user_gets_the_same_from_the_written_recipes(s: &Space, upstream: &Upstream) {
    assert!(s.read("home/.local/state/drv/drv.lock").contains("[locked.hrx-toolchain]"));
    let other = Space::new().unprivileged();
    s.drv("init --builtin").arg(other.dir()).ok();
    let [ours, theirs] = [s, &other].map(|s| {
        let paths = realise(s, upstream, "hrx hrx-release hrx-sources --locked --no-link").ok().json()["paths"].take();
        paths.to_string().replace(s.store().to_str().unwrap(), "")
    });
    assert_eq!(ours, theirs);
}

fn only_what_a_change_reaches_runs_again(s: &Space, upstream: &mut Upstream) {
    upstream.publish("zlib", b"a new version");
    upstream.manifest["therock"]["submodules"][2]["pin_sha"] = "a".repeat(40).into();
    upstream.save();
    assert_eq!(realise(s, upstream, "hrx").ok().built(), ["hrx", "hrx-review"]);

    upstream.set_patch(7, "7", "80");
    let output = realise(s, upstream, "hrx").ok();
    let patching = ["pins/hrx-system", "pins/hrx-system/patches", "pins/patches/0008-export-owned-gpu-dmabuf.patch"];
    assert_eq!(output.built(), [&["hrx", "hrx-libraries", "hrx-review"][..], &patching].concat());
    assert_eq!(call(s, &output.path()), "80 gfx1151 1151");

    upstream.set_licence("LICENSE-1.txt", "new terms");
    let output = realise(s, upstream, "hrx").ok();
    assert!(!output.built().contains(&"hrx-libraries".into()));
    assert_eq!(s.read("result/LICENSE-1.txt"), "new terms");

    let checkout = upstream.space.path("trees/hrx-system");
    let output =
        realise(s, upstream, &format!("hrx --set gpu_targets=gfx942,gfx1151 --override hrx-system={checkout:?}")).ok();
    assert_eq!(call(s, &output.path()), "0 gfx942+gfx1151 1151");
    assert_eq!(read_json(output.path().join("provenance.json"))["hrx"], "overridden");
}

fn each_failure_explains_itself(s: &Space, upstream: &mut Upstream) {
    let fails = |upstream: &Upstream, flags: &str| realise(s, upstream, &format!("hrx {flags}")).fails();
    fails(upstream, "--set hrx_cmake_flags=-DIREE_BUILD_TESTS=ON").says("wants to download `googletest`");

    upstream.space.write("hrx-rs/native/licenses/LICENSE-2.txt", "unreviewed");
    realise(s, upstream, "hrx").ok().says("`LICENSE-2.txt` differs from the text that bundle.json lists");
    assert_eq!(s.read("result/LICENSE-2.txt"), "unreviewed");

    let bz2 = upstream.reviewed["files"].as_object_mut().unwrap().remove("librocm_sysdeps_bz2.so").unwrap();
    upstream.reviewed["files"]["librocm_sysdeps_bz3.so"] = bz2;
    upstream.save();
    fails(upstream, "").says("`librocm_sysdeps_bz3.so` is in bundle.json, but not in downloads.upstream-deps.tar.zst");

    upstream.reviewed["files"].as_object_mut().unwrap().remove("librocm_sysdeps_bz3.so");
    upstream.set_licence("LICENSE-2.txt", "reviewed");
    fails(upstream, "").says("`libhsa-runtime64.so.1` needs `librocm_sysdeps_bz2.so`, which is neither");

    upstream.set_patch(7, "7", "1 / 0");
    fails(upstream, "").says("a warning stopped the compiler").says("IREE_ENABLE_WERROR_FLAG=OFF");
}
