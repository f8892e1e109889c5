//! How `hrx` finds a checkout of hrx-rs, and what it refuses there. Nothing here builds.

use serde_json::{Value, json};

use super::{MANIFEST, MANIFEST_0_12};
use crate::recipes::listed;
use crate::support::*;

pub const OWN: &str = "native/release-inputs.json";
const LOOM_PATCH: &str = "patches/loom/0005-materialize-encoding-config.patch";

/// Returns a checkout with this manifest. Each patch is a file that holds its own path, and has that file's hash.
pub fn checkout(manifest: &str) -> Space {
    let s = Space::new();
    let parsed: Value = serde_json::from_str(manifest).unwrap();
    let mut text = manifest.to_owned();
    for (dir, table) in [("patches/loom/", &parsed["hrx"]["patches"]), ("", &parsed["native_patches"])] {
        for (key, pin) in table.as_object().into_iter().flatten() {
            let path = format!("{dir}{key}");
            text = text.replace(pin.as_str().unwrap(), &sha256(&path));
            s.write(&path, &path);
        }
    }
    s.write(OWN, text);
    s.write("patches/loom/base-revision", format!("{}\r\n", parsed["hrx"]["revision"].as_str().unwrap()));
    s.write("Cargo.toml", "[package]\nname = 'hrx-rs'\nversion = '9.9.9'\n");
    s.write("bundle.json", "{}");
    s.write("scripts/build-amdf.sh", "");
    s
}

fn edit(s: &Space, change: impl FnOnce(&mut Value)) {
    let mut manifest = serde_json::from_str(&s.read(OWN)).unwrap();
    change(&mut manifest);
    s.write(OWN, manifest.to_string());
}

fn patch_set(s: &Space, flags: &str) -> Drv {
    s.drv(format!("realise hrx-system/patches --offline {flags}"))
}

#[test]
fn the_first_message_says_which_hrx_rs_is_built() {
    let first_line = |drv: Drv| drv.ok().stderr.lines().next().unwrap().to_owned();
    let elsewhere = Space::new();
    for (name, release) in [("hrx", "0.3.0"), ("hrx-0.12.0", "0.12.0")] {
        let line = first_line(elsewhere.drv(format!("realise {name} --dry-run --offline")));
        assert_eq!(line, format!("using the built-in recipes, with hrx-rs {release} as released"));
    }
    let s = checkout(MANIFEST_0_12);
    let line = first_line(s.drv("realise hrx --dry-run --offline").within(s.path("patches/loom")));
    assert_eq!(line, "using the built-in recipes, with the checkout of hrx-rs 9.9.9 in `../..`");
    assert_eq!(first_line(s.drv("realise rocm --dry-run --offline")), "using the built-in recipes");
    assert_eq!(listed(&s, "hrx-0.12.0", "id"), listed(&elsewhere, "hrx-0.12.0", "id"));
}

#[test]
fn written_recipes_and_an_override_find_the_checkout_too() {
    let s = checkout(MANIFEST_0_12);
    let elsewhere = Space::new();
    let expected = listed(&s, "pins/bridge hrx-system", "id");
    assert_eq!(
        listed(&elsewhere, &format!("pins/bridge hrx-system --override pins={:?}", s.path(OWN)), "id"),
        expected
    );
    s.drv("init --builtin").ok();
    assert_eq!(listed(&s, "pins/bridge hrx-system", "id"), expected);
    assert!(!s.drv("list hrx").ok().stderr.contains("warning"));
}

#[test]
fn a_recipe_that_keeps_to_its_own_copy_of_the_manifest_warns() {
    let s = checkout(MANIFEST_0_12);
    s.write("derivations/hrx/release-inputs.json", MANIFEST);
    s.write("derivations/r.toml", "import.pins.file = 'hrx/release-inputs.json'");
    let remedy = format!("--override pins={OWN}");
    s.drv("list hrx-system").ok().says("using `derivations/hrx/release-inputs.json`").says(&remedy);
    // Such a recipe applies the native patches itself.
    assert_eq!(s.read(patch_set(&s, &remedy).ok().path().join("series")).lines().count(), 11);
}

#[test]
fn only_the_bundles_files_of_a_checkout_are_inputs() {
    let s = checkout(MANIFEST_0_12);
    let id = |name: &str| listed(&s, name, "id")[name].clone();
    let before = id("hrx-rs");
    s.write("target/debug/hrx", "");
    s.write("src/lib.rs", "");
    assert_eq!(id("hrx-rs"), before);

    s.write("native/amdf/gpu.c", "edited");
    assert_eq!(s.read(s.drv("realise pins/bridge --offline").ok().path().join("native/amdf/gpu.c")), "edited");
}

#[test]
fn native_patches_follow_the_others_in_the_manifests_order() {
    let s = checkout(MANIFEST_0_12);
    let series = s.read(patch_set(&s, "").ok().path().join("series"));
    let last = ["0021-gfx906-descriptor-regressions", "build", "cache-policy", "queue-ring", "gfx906"];
    assert_eq!(Vec::from_iter(series.lines().skip(10)), last.map(|name| format!("{name}.patch")));
}

#[test]
fn a_new_download_reaches_cmake() {
    for (manifest, has_flatcc) in [(MANIFEST, true), (MANIFEST_0_12, false)] {
        let s = checkout(manifest);
        let download = json!({ "url": "https://example.org/extra.tar.gz", "sha256": sha256("") });
        edit(&s, |manifest| manifest["downloads"]["extra"] = download);
        let inputs = listed(&s, "hrx-libraries", "kind");
        assert!(inputs.contains_key("pins/extra") && inputs.contains_key("pins/spirv_headers"));
        assert_eq!(inputs.contains_key("pins/flatcc"), has_flatcc);
    }
}

#[test]
fn an_edited_patch_is_refused_by_a_warm_store_and_an_empty_one_until_it_is_accepted() {
    for (manifest, path) in [(MANIFEST, LOOM_PATCH), (MANIFEST_0_12, "native/amdf/gfx906.patch")] {
        let s = checkout(manifest);
        let old = patch_set(&s, "").ok().path();
        s.write(path, "edited");
        let warm = patch_set(&s, "").fails();
        warm.says(format!("`{path}` has changed")).says("`drv update pins/hrx-system`");
        assert_eq!(patch_set(&s, "").env("DRV_STORE", s.path("empty")).fails().stderr, warm.stderr);
        s.drv("realise hrx --dry-run --offline").fails().says(path);
        s.drv("list").ok().says(format!("warning: `{path}` has changed"));

        let key = path.trim_start_matches("patches/loom/");
        let overridden = patch_set(&s, &format!("--override pins/patches/{key}={path}")).ok().path();
        s.drv("update hrx --offline").ok();
        let new = patch_set(&s, "").ok().path();
        assert!(new != old && new == overridden);
    }
}

#[test]
fn an_edited_patch_is_refused_in_any_folder_of_patches() {
    let s = Space::new();
    let hrx = json!({ "repository": "r", "revision": "a".repeat(40), "patches": { "a.patch": sha256("old") } });
    s.write("m.json", json!({ "hrx": hrx, "downloads": {} }).to_string());
    s.write("derivations/r.toml", "import.pins = { file = '../m.json', patch_urls = 'fixes' }");
    s.write("fixes/a.patch", "old");
    patch_set(&s, "").ok();
    s.write("fixes/a.patch", "new");
    patch_set(&s, "").fails().says("fixes/a.patch` has changed");
    s.drv("update hrx-system --offline").ok();
    assert!(s.read("m.json").contains(&sha256("new")));
}

#[test]
fn new_and_removed_patches_are_all_named_at_once() {
    let s = checkout(MANIFEST_0_12);
    patch_set(&s, "").ok();
    for path in ["patches/loom/0099-new.patch", "native/amdf/new.patch", "patches/loom/._0099-new.patch"] {
        s.write(path, "new");
    }
    std::fs::remove_file(s.path(LOOM_PATCH)).unwrap();
    for flags in [String::new(), format!("-f {OWN}")] {
        let output = patch_set(&s, &flags).fails();
        output.says("0099-new.patch` is new").says("native/amdf/new.patch` is new");
        output.says("0005-materialize-encoding-config.patch`, which is not there").says("`drv update ");
        assert!(!output.stderr.contains("._0099"));
    }
    s.drv("list rocm").ok();
    s.drv("list hrx --override hrx-system=scripts").ok();
}

#[test]
fn the_three_copies_of_the_revision_must_agree() {
    let old = super::manifest()["hrx"]["revision"].as_str().unwrap().to_owned();
    let new = "b".repeat(40);
    // Each bit of `moved` says whether one copy has the new revision.
    for moved in 0..8 {
        let copy = |bit: u8| if moved & bit == 0 { &old } else { &new };
        let s = checkout(MANIFEST);
        s.write("patches/loom/base-revision", copy(1));
        edit(&s, |manifest| {
            manifest["hrx"]["revision"] = copy(2).clone().into();
            manifest["downloads"]["hrx-system"]["url"] = format!("https://example.org/{}.tar.gz", copy(4)).into();
        });
        if matches!(moved, 0 | 7) {
            s.drv("list hrx").ok();
        } else {
            let output = s.drv("list hrx").fails();
            output.says(format!("{}  `patches/loom/base-revision`", copy(1)));
            output.says(format!("{}  `hrx.revision`", copy(2)));
            output.says(format!("{}  `downloads.hrx-system.url`", copy(4)));
        }
    }
}

#[test]
fn a_manifest_of_another_shape_stops_hrx_alone() {
    for (manifest, key, value, words) in [
        (MANIFEST, "build_image", Value::Null, "has no entry `build_image`"),
        (MANIFEST, "native_patches", json!({}), "has both"),
        (MANIFEST_0_12, "native_patches", Value::Null, "has neither"),
        (MANIFEST_0_12, "downloads", json!([]), "expected an object"),
    ] {
        let s = checkout(manifest);
        edit(&s, |manifest| manifest[key] = value);
        s.drv("realise hrx --dry-run --offline").fails().says(words).says(OWN);
        s.drv("list rocm").ok();
    }
    let s = checkout(MANIFEST_0_12);
    edit(&s, |manifest| manifest["runtime_patches"] = json!({}));
    s.drv("list hrx").ok().says("has the key `runtime_patches`");
}
