//! The model of the loader against the host's own, on generated layouts of libraries.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::installation::Installation;
use super::loader::Loader;
use crate::archive::elf;
use crate::fuzz::{self, Rng};
use crate::tree::{Memory, TreePath};

const INTERPRETER: &str = "/lib64/ld-linux-x86-64.so.2";
const LIBRARIES: [&str; 3] = ["libdrva.so", "libdrvb.so", "libdrvc.so"];
const DIRS: [&str; 5] = ["lib", "lib", "lib", "lib/deep", "other"];
/// `alias` is a symlink to `lib/deep`, so `alias/..` is `lib`.
const SEARCH_PATHS: [&str; 9] = [
    "$ORIGIN/../lib",
    "$ORIGIN/../lib",
    "$ORIGIN",
    "${ORIGIN}/../other",
    "$ORIGIN/../lib/deep",
    "$ORIGIN/..",
    "$ORIGIN/../alias",
    "$ORIGIN/../alias/..",
    "$ORIGIN/../absent/../lib",
];

/// Links a file with no code. It needs `libraries`, and has an RPATH, a RUNPATH or neither.
fn link(rng: &mut Rng, stubs: &Path, file: &Path, flags: &[&str], libraries: &[&str]) {
    let mut arguments = vec!["empty.o", "--no-as-needed", "-z", "noseparate-code", "-o", file.to_str().unwrap()];
    let entries = Vec::from_iter((0..rng.below(5)).map(|_| rng.pick(&SEARCH_PATHS))).join(":");
    if !entries.is_empty() {
        arguments.extend([rng.pick(&["--enable-new-dtags", "--disable-new-dtags"]), "-rpath", &entries]);
    }
    fuzz::run(stubs, "ld", &[&arguments, flags, libraries].concat());
}

fn link_program(rng: &mut Rng, stubs: &Path, file: &Path, libraries: &[&str]) {
    link(rng, stubs, file, &["-pie", "-e", "0", "-dynamic-linker", INTERPRETER], libraries);
}

/// Puts something at `path` that has a library's name and is no usable library.
fn put_decoy(rng: &mut Rng, stubs: &Path, path: &Path) {
    let with_byte = |offset: usize, byte: u8| {
        let mut bytes = fs::read(stubs.join(path.file_name().unwrap())).unwrap();
        bytes[offset] = byte;
        fs::write(path, bytes).unwrap();
    };
    let ei_class = 4;
    let e_machine = 18;
    match rng.below(7) {
        0 => fs::write(path, "INPUT(libother.so)\n".repeat(20)).unwrap(),
        1 => symlink("absent", path).unwrap(),
        2 => symlink(path.file_name().unwrap(), path).unwrap(),
        3 => fs::create_dir(path).unwrap(),
        4 => link_program(rng, stubs, path, &LIBRARIES[..1]),
        5 => with_byte(ei_class, 1),
        _ => with_byte(e_machine, 183),
    }
}

fn generate(rng: &mut Rng, stubs: &Path, root: &Path) {
    for dir in ["bin", "lib/deep", "other"] {
        fs::create_dir_all(root.join(dir)).unwrap();
    }
    symlink("lib/deep", root.join("alias")).unwrap();
    let mut direct = vec![LIBRARIES[0]];
    direct.extend(LIBRARIES[1..].iter().filter(|_| rng.one_in(4)));
    link_program(rng, stubs, &root.join("bin/program"), &direct);
    for library in LIBRARIES {
        let needs = Vec::from_iter(LIBRARIES.into_iter().filter(|other| *other != library && rng.one_in(2)));
        let entry = root.join(rng.pick(&DIRS)).join(library);
        let mut file = entry.clone();
        if rng.one_in(3) {
            let target = format!("{}/{library}.1", rng.pick(&DIRS));
            let up = "../".repeat(entry.strip_prefix(root).unwrap().components().count() - 1);
            symlink(format!("{up}{target}"), &entry).unwrap();
            file = root.join(target);
        }
        // A library may go by another's name, which then needs no search.
        let soname = if rng.one_in(8) { rng.pick(&LIBRARIES) } else { library };
        link(rng, stubs, &file, &["-shared", "-soname", soname], &needs);
        let decoy = root.join(rng.pick(&DIRS)).join(library);
        if rng.one_in(2) && decoy != entry {
            put_decoy(rng, stubs, &decoy);
        }
    }
}

/// Returns the libraries that the host's loader loads for the program, or `None` if it would not start.
fn load_for_real(root: &Path) -> Option<BTreeSet<PathBuf>> {
    let mut command = Command::new(root.join("bin/program"));
    let output = command.env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    if !output.status.success() || listing.contains("not found") {
        return None;
    }
    let paths = listing.lines().filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0));
    Some(paths.map(|path| fs::canonicalize(path).unwrap()).filter(|path| path.starts_with(root)).collect())
}

fn load_in_model(root: &Path) -> Option<BTreeSet<PathBuf>> {
    let installation = Installation::new(vec![(root.into(), fuzz::from_disk(root, &Memory::default()))], "/opt/rocm");
    let program = TreePath::parse("bin/program").unwrap();
    let dynamic = elf::dynamic(&program.under(root)).unwrap().unwrap();
    let process = Loader::new(&installation, &[]).load(&program, &dynamic).unwrap();
    process.failures.is_empty().then(|| process.loaded[1..].iter().map(|loaded| loaded.file.under(root)).collect())
}

#[test]
fn fuzz_the_model_loads_the_files_that_the_real_loader_does() {
    const ROUNDS: usize = 120;
    let stubs = tempfile::tempdir().unwrap();
    fuzz::run(stubs.path(), "as", &["-o", "empty.o", "/dev/null"]);
    for library in LIBRARIES {
        fuzz::run(stubs.path(), "ld", &["-shared", "empty.o", "-soname", library, "-o", library]);
    }
    let started = Arc::new(AtomicUsize::new(0));
    let counter = started.clone();
    fuzz::rounds(ROUNDS as u64, move |rng| {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap().join("in/a/place");
        generate(rng, stubs.path(), &root);
        let real = load_for_real(&root);
        counter.fetch_add(real.is_some().into(), Relaxed);
        assert_eq!(load_in_model(&root), real);
    });
    assert!(started.load(Relaxed) > ROUNDS / 20, "too few layouts start for the comparison to mean much");
}
