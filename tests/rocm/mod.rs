//! The built-in recipes, on real sources and toolchains.

mod doctor;
mod hip;
mod sdk;
mod stack;
mod thunk;

use std::path::{Path, PathBuf};

use crate::support::*;

/// What a result may take from the host.
const RUNTIMES: [&str; 4] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"];

/// The libraries that `file` loads from `prefix`. Asserts that any other is a C or C++ runtime.
#[track_caller]
fn libraries_from(prefix: &Path, file: &Path) -> Vec<String> {
    let listing = sh("/", &format!("ldd {file:?}"));
    let mut ours = Vec::new();
    for (name, place) in listing.lines().filter_map(|line| line.trim().split_once(" => ")) {
        let place = Path::new(place.split(" (0x").next().unwrap()).canonicalize();
        if place.is_ok_and(|place| place.starts_with(prefix.canonicalize().unwrap())) {
            ours.push(name.split(".so").next().unwrap().to_owned());
        } else {
            assert!(RUNTIMES.contains(&name), "{file:?} takes `{name}` from the host:\n{listing}");
        }
    }
    ours.sort();
    ours
}

/// An ordinary user with a store in memory, and so on another file system than the shared one.
struct Stranger {
    space: Space,
}

impl Stranger {
    fn new() -> Self {
        let space = Space::new().unprivileged();
        let store = Path::new("/dev/shm").join(space.dir().file_name().unwrap());
        Self { space: space.with_store(store) }
    }

    /// With another umask, time zone and number of jobs than anyone else's.
    fn realise(&self, names: &str) -> Output {
        use std::os::unix::process::CommandExt;
        let mut command = self.space.drv(format!("realise {names} -j 3")).env("TZ", "Asia/Tokyo").command();
        // SAFETY: the call is safe after `fork`.
        unsafe { command.pre_exec(|| Ok(_ = nix::libc::umask(0o077))) };
        let piped = std::process::Stdio::piped;
        let output = Output::of(command.stdout(piped()).stderr(piped()).spawn().unwrap());
        assert!(output.status.success(), "{}", output.stderr);
        assert_ne!(sh(self.space.store(), "stat -c %d ."), sh(Space::real().store(), "stat -c %d ."));
        output
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        sh("/", &format!("if [ -e {0:?} ]; then chmod -R u+w {0:?}; rm -r {0:?}; fi", self.space.store()));
    }
}

/// The `HASH-NAME` of each path that `realise` printed.
fn hash_names(output: &Output) -> Vec<&str> {
    output.stdout.lines().map(|path| path.rsplit('/').next().unwrap()).collect()
}

/// Adds a line to a file that no earlier run on the shared store has seen.
fn add_comment(space: &Space, file: &str, start: &str) {
    space.write(file, format!("{}{start} {}\n", space.read(file), space.dir().display()));
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read_recipe(file: &str) -> toml::Table {
    fs_err::read_to_string(repository(&format!("derivations/{file}.toml"))).unwrap().parse().unwrap()
}

#[test]
fn every_component_is_described_locked_tested_and_in_the_manual() {
    let manual = fs_err::read_to_string(repository("docs/rocm.md")).unwrap();
    let lock = fs_err::read_to_string(repository("derivations/drv.lock")).unwrap();
    let mut tested = Vec::new();
    for file in ["tests", "hip-tests", "sdk-tests", "math-tests"] {
        let recipe = read_recipe(file);
        tested.extend(recipe["test"].as_table().unwrap().values().map(|test| test["of"].as_str().unwrap().to_owned()));
    }
    for file in [
        "libraries",
        "rocm",
        "rocm-tools",
        "example-kernel",
        "hip",
        "hip-libraries",
        "hip-math",
        "hip-tools",
        "prebuilt",
    ] {
        for (name, build) in read_recipe(file)["build"].as_table().unwrap() {
            let [_, version, license] = ["description", "version", "license"].map(|key| build[key].as_str().unwrap());
            assert!(manual.contains(&format!("| `{name}` | {version} | {license} |")), "docs/rocm.md lacks {name}");
            assert!(lock.contains(version) || name == "example-kernel", "{name} is not locked at {version}");
            assert!(tested.contains(name), "{name} has no test");
        }
    }
}

#[test]
fn every_built_in_recipe_resolves_with_the_built_in_lock() {
    let names = "rocm-tools example-kernel rocm-sdk no-compiler newer-host hipblas hipblaslt hipfft hipfort hipsolver \
                 hipsparse miopen openblas rccl rocalution";
    let listed = Space::new().drv(format!("list {names} --json")).ok().json();
    assert!(listed.as_array().unwrap().iter().all(|derivation| derivation["id"].is_string()));
}
