//! Sharing through binary caches.

mod builders;
mod faults;
mod forgery;
mod protocol;
mod real;
pub mod servers;
mod serving;
mod settings;
mod sharing;
mod sizes;
mod team_ci;
mod trust;
mod upkeep;
mod withdrawal;

use std::ops::Deref;
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::support::*;

/// `app` needs `lib` to run, and `tool` only to be built.
const RECIPE: &str = r#"
[params]
word = "one"

[build.tool]
template = "sh"
script = "echo tool > $out/tool"

[build.lib]
template = "sh"
script = "mkdir $out/lib $out/empty; seq 100000 > $out/lib/numbers; ln -s numbers $out/lib/link; : > $out/nothing"

[build.app]
template = "sh"
deps = ["tool"]
runtime = ["lib"]
params = ["word"]
script = "mkdir $out/bin; echo $word | tee $out/copy > $out/bin/app; chmod +x $out/bin/app"
"#;

/// A user with a key of their own, and a cache in their directory `cache`.
struct Member {
    space: Space,
    key: String,
    recipe: String,
}

impl Deref for Member {
    type Target = Space;

    fn deref(&self) -> &Space {
        &self.space
    }
}

impl Member {
    fn new(name: &str) -> Self {
        Self::with(name, RECIPE)
    }

    fn with(name: &str, recipe: &str) -> Self {
        let member = Self::in_space(name, Space::new());
        member.recipe(recipe);
        Self { recipe: recipe.into(), ..member }
    }

    fn in_space(name: &str, space: Space) -> Self {
        let key = space.drv(format!("key generate {name} --out key")).ok().stdout.trim().into();
        Self { space, key, recipe: String::new() }
    }

    fn cache(&self) -> String {
        format!("file://{}", self.path("cache").display())
    }

    fn push_to(&self, url: &str, arguments: &str) -> Drv {
        self.drv(format!("push {arguments} --to '{url}' --key key --json"))
    }

    /// Pushes to the member's own cache, and returns the report.
    #[track_caller]
    fn push(&self, arguments: &str) -> serde_json::Value {
        self.push_to(&self.cache(), arguments).ok().json()
    }

    #[track_caller]
    fn hash_name(&self, arguments: &str) -> String {
        hash_name(&self.drv(format!("realise {arguments} --no-link")).ok())
    }

    /// Makes a user with the same recipes and an empty store, whose settings read `url` and trust this member.
    fn reader_of(&self, url: &str) -> Space {
        let reader = Space::new();
        reader.recipe(&self.recipe);
        reader.drv(format!("cache add '{url}' --trust {}", self.key)).ok();
        reader
    }

    fn reader(&self) -> Space {
        self.reader_of(&self.cache())
    }

    /// Lists the files under a directory of the member's cache.
    fn cached(&self, dir: &str) -> Vec<PathBuf> {
        files(&self.path("cache/v1").join(dir))
    }
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| if path.is_dir() { files(&path) } else { vec![path] };
    let mut files: Vec<_> = fs::read_dir(dir).into_iter().flatten().flat_map(|it| below(it.unwrap().path())).collect();
    files.sort();
    files
}

fn size_of(dir: &Path) -> u64 {
    files(dir).iter().map(|file| file.metadata().unwrap().len()).sum()
}

fn hash_name(output: &Output) -> String {
    output.path().file_name().unwrap().to_str().unwrap().into()
}

/// Lists the names of a store's objects, without the prefixes behind result links.
fn stored(space: &Space) -> Vec<String> {
    let objects = fs::read_dir(space.store().join("objects")).unwrap();
    let mut names: Vec<String> = objects.map(|it| it.unwrap().file_name().to_str().unwrap()[33..].into()).collect();
    names.sort();
    names
}

fn realise(space: &Space, arguments: &str) -> Drv {
    space.drv(format!("realise {arguments} --no-link --json"))
}

/// Realises `arguments`, and asserts that nothing was built.
#[track_caller]
fn pull(space: &Space, arguments: &str) -> Output {
    let output = realise(space, arguments).ok();
    assert!(output.built().is_empty(), "{:?} ran\n{}", output.built(), output.stderr);
    output
}

/// Realises `app`, and asserts that no cache supplied it.
#[track_caller]
fn miss(space: &Space, arguments: &str) -> Output {
    let output = realise(space, &format!("app {arguments}")).ok();
    assert!(output.built().contains(&"app".into()), "`app` was not built\n{}", output.stderr);
    output
}

fn would_build(space: &Space) -> bool {
    space.drv("realise app --dry-run").ok().stdout.contains("build app")
}

fn warnings(output: &Output) -> usize {
    output.stderr.matches("warning:").count()
}

/// Returns incompressible bytes.
fn noise(seed: &str, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn flip(path: &Path) {
    edit(path, |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0x55;
    });
}
