//! Fuzz tests of recipes, manifests and lock files. Reading must not panic or hang, and every error must name a file.

use std::path::Path;

use super::catalog::Work;
use super::lock::Lock;
use super::place::Place;
use super::{Options, Recipes};
use crate::fuzz::{Rng, rounds};
use crate::store::Store;
use crate::watch::Watch;

const RECIPE: &str = r#"params = { gpus = ["gfx942", 1], who = "ü" }
fetch.notes = { urls = "file:///notes", sha256 = "sha256-yj0WO6sFU4GCciYUBWjzvvfqrBh869doeOC2Pp5EI1Y=" }
source.a = { git = "a", rev = "5c9bfa94a37c59923dee3c55942566db7904b659", submodules = ["x/y"], patches = ["notes"] }
source.b = { debian = "zlib", suite = "trixie", strip = 1, debian_patches = true, patches = "a:one.patch" }
source.c = { from = "b:sub/dir", runtime = "a" }
toolchain.sh = { packages = ["dash"], description = "café" }
toolchain.more = { image = "a/b:1@sha256:ca3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442356", packages = "cc" }
template.t = { toolchain = "sh", env = { x = true }, script = "make", memory = "8G", jobserver = "fifo" }

[build.lib]
template = "t"
inputs = { src = "c", part = "a:x" }
params = ["gpus"]
pins.p = "a"
writable = "src"
prefix = "/usr"

[merge.all]
from = ["lib", "b"]
exclude = ["**/*.{a,la}"]
"#;

const LOCK: &str = r#"version = 1
[locked.sh]
query.suite = "bookworm"
query.packages = ["dash"]
snapshot = "20260909T000000Z"
files = [["dash", "1:0\u007f", "debian", "pool/d_1.deb", 9, "ca3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442356"]]
[locked."b/c"]
query = { suite = "trixie", source = "zlib" }
snapshot = "20260909T000000Z"
files = [
  ["zlib", "1", "debian", "pool/z.orig.tar.gz", 9, "ca3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442356"],
  ["zlib", "1", "debian", "pool/z.debian.tar.xz", 9, "ba3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442356"],
]
"#;

/// Mutated bytes mostly break the syntax, so half of the rounds replace one quoted string with another.
fn mutate(rng: &mut Rng, original: &str) -> Vec<u8> {
    if rng.one_in(2) {
        return rng.mutate(original.as_bytes());
    }
    let mut pieces: Vec<_> = original.split('"').collect();
    // The pieces at odd positions are the contents of quoted strings.
    let to = 2 * rng.below(pieces.len() / 2) + 1;
    let from = 2 * rng.below(pieces.len() / 2) + 1;
    pieces[to] = rng.pick(&[pieces[from], pieces[from], "", " ", "é", ":", "a:", "a/", "lib", "all", "\\u0000"]);
    pieces.join("\"").into()
}

/// Returns whether the recipes at `file` can be lowered to a graph.
fn read(file: &Path, store: &Store) -> bool {
    let options = Options { file: Some(file.into()), ..Options::default() };
    let graph = Recipes::load(&options, &Watch::default()).and_then(|recipes| {
        // A mutated name may have become a path to any directory, which the test must not scan.
        let scans = recipes.catalog.declarations.iter().any(|declared| matches!(declared.work, Work::Files(_)));
        if scans { Ok(()) } else { recipes.graph(&[], store, &Watch::default()).map(drop) }
    });
    let dir = file.parent().unwrap().display().to_string();
    graph.inspect_err(|error| assert!(error.to_string().contains(&dir), "{error}")).is_ok()
}

/// Mutates the file `mutated` for `count` rounds, and reads the recipes at `entry_point` after each.
fn fuzz(count: u64, entry_point: &'static str, mutated: &'static str, original: &'static str) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("store")).unwrap();
    let write = |dir: &Path, name: &str, bytes: &[u8]| std::fs::write(dir.join(name), bytes).unwrap();
    for (name, text) in [("r.toml", RECIPE), ("drv.lock", LOCK), (mutated, original)] {
        write(dir.path(), name, text.as_bytes());
    }
    assert!(read(&dir.path().join(entry_point), &store));
    rounds(count, move |rng| {
        write(dir.path(), mutated, &mutate(rng, original));
        read(&dir.path().join(entry_point), &store);
        let lock_file = Place::Disk(dir.path().join("drv.lock"));
        if mutated == "drv.lock"
            && let Ok(lock) = Lock::read(&lock_file, &Default::default())
        {
            write(dir.path(), mutated, lock.to_string().as_bytes());
            assert_eq!(Lock::read(&lock_file, &Default::default()).unwrap().entries, lock.entries);
        }
    });
}

#[test]
fn mutated_recipes() {
    fuzz(400, "r.toml", "r.toml", RECIPE);
}

#[test]
fn mutated_locks_are_also_saved_as_they_were_read() {
    fuzz(300, "r.toml", "drv.lock", LOCK);
}

#[test]
fn mutated_manifests() {
    fuzz(200, "m.json", "m.json", include_str!("../../derivations/hrx/release-inputs.json"));
}
