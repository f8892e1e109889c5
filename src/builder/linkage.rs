//! The check of an output's ELF files against what its derivation declares.
//!
//! Without it, a program that was linked against a toolchain's library silently loads the host's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rayon::prelude::*;

use super::{Error, Job, Result};
use crate::archive::elf;
use crate::derivation::{Build, Role};
use crate::store::{Staged, Store};
use crate::tree::{Node, TreePath};

/// The C and C++ runtimes, by the part of their names before `.so`.
const RUNTIMES: [&str; 13] = [
    "ld-linux-x86-64",
    "ld-linux-aarch64",
    "libc",
    "libm",
    "libmvec",
    "libdl",
    "libpthread",
    "librt",
    "libutil",
    "libresolv",
    "libstdc++",
    "libgcc_s",
    "libatomic",
];

/// A header and one segment's entry.
const SMALLEST_ELF: u64 = 120;

pub fn check(store: &Store, job: &Job, build: &Build, output: &Staged) -> Result<()> {
    let mut files = output.tree().files();
    files.retain(|(_, file)| file.size >= SMALLEST_ELF);
    let read = |(path, _): (TreePath, _)| Ok((elf::dynamic(&output.path().join(path.as_path()))?, path));
    let linked = files.into_par_iter().with_min_len(32).map(read).collect::<Result<Vec<_>>>()?;

    // Each library that is still unaccounted for, with the first file that needs it.
    let mut needs = BTreeMap::new();
    for (dynamic, file) in linked.into_iter().filter_map(|(dynamic, file)| Some((dynamic?, file))) {
        let is_fixed = |runpath: &&String| {
            ["/build", "/in", "/out", &build.prefix].iter().any(|dir| Path::new(runpath).starts_with(dir))
        };
        if let Some(runpath) = dynamic.runpaths.iter().find(is_fixed).filter(|_| !build.allow_absolute_runpaths) {
            return Err(Error::Runpath { file, runpath: runpath.clone() });
        }
        let is_runtime = |name: &str| name.split_once(".so").is_some_and(|(stem, _)| RUNTIMES.contains(&stem));
        for name in dynamic.needed.into_iter().filter(|name| !is_runtime(name) && !build.host_libraries.contains(name))
        {
            needs.entry(name).or_insert_with(|| file.clone());
        }
    }
    strike(&mut needs, output.tree());
    for reference in store.require_closure(&job.references())? {
        if !needs.is_empty() {
            strike(&mut needs, &store.listing(&reference.hash)?);
        }
    }
    if needs.is_empty() { Ok(()) } else { Err(undeclared(store, job, build, needs)?) }
}

/// Removes the libraries that `tree` has, and says whether it had any.
fn strike(needs: &mut BTreeMap<String, TreePath>, tree: &Node) -> bool {
    let before = needs.len();
    tree.walk(|path, node| {
        if let (Some(Ok(name)), None) = (path.parts().next_back().map(str::from_utf8), node.as_dir()) {
            needs.remove(name);
        }
    });
    needs.len() < before
}

fn undeclared(store: &Store, job: &Job, build: &Build, mut left: BTreeMap<String, TreePath>) -> Result<Error> {
    let needs = left.iter().map(|(library, file)| format!("\n  `{file}` needs `{library}`")).collect();
    let mut remedies = Vec::new();
    for dep in store.require_closure(&job.hashes(|role| *role == Role::Dep))? {
        if strike(&mut left, &store.listing(&dep.hash)?) {
            remedies.push(format!("add \"{}\" to `runtime`, since `deps` are for the build only", dep.name));
        }
    }
    if !left.is_empty() {
        let names: BTreeSet<_> = left.keys().chain(&build.host_libraries).collect();
        let line = format!("host_libraries = {:?}", Vec::from_iter(names));
        remedies.push(format!("name a derivation that provides it in `runtime`, or take the host's with `{line}`"));
    }
    Ok(Error::Undeclared { needs, remedy: remedies.join("; ") })
}
