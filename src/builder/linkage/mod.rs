//! The check of references: whether an output can work where it will be used, merged with the closure of its `runtime`.
//!
//! Two faults fail the build: a library that the recipe does not declare, which would silently come from the host, and
//! a RUNPATH into the sandbox. Every other finding is a warning, because recipes that have it have always built.
//! The check never changes a byte of the output.

mod finding;
mod installation;
mod loader;
pub mod needed;
mod paths;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rayon::prelude::*;

use super::{Error, Job, Result};
use crate::archive::elf::{self, Dynamic};
use crate::derivation::{Build, Role};
use crate::store::{Object, Store};
use crate::tree::{Node, TreePath};
use finding::Finding;
use installation::Installation;
use loader::Loader;

/// The host provides these C and C++ runtimes. Each is given by the part of its name before `.so`.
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

/// These directories exist only in the sandbox.
const SANDBOX_DIRS: [&str; 3] = ["/build", "/in", "/out"];

/// An ELF file has at least a header and one segment's entry.
const MIN_ELF_SIZE: u64 = 120;

/// A dynamically linked file of the output.
type Linked = (TreePath, Dynamic);

/// Checks a build's output. Returns the text of a warning, if there are findings that do not fail the build.
pub fn check(store: &Store, job: &Job, build: &Build, output: &Object) -> Result<Option<String>> {
    let tree = store.listing(&output.hash)?;
    let linked = read_linked_files(&output.path, &tree)?;
    refuse_sandbox_runpaths(&linked, build)?;

    let mut findings = Vec::new();
    let text_paths = paths::in_text_files(&output.path, &tree, build)?;
    let mut has_symlinks = false;
    tree.walk(|_, node| has_symlinks |= matches!(node, Node::Symlink(_)));
    // Most small outputs have nothing to resolve, and then the listings of their references are not read.
    if linked.is_empty() && text_paths.is_empty() && !has_symlinks {
        return Ok(None);
    }
    let installation = Installation::of(store, output, &tree, &build.prefix)?;
    let file_names = file_names(&installation.tree().clone().into());
    refuse_undeclared_libraries(store, job, build, &linked, &file_names)?;

    for failure in Loader::new(&installation, &linked).load_all()? {
        // A library that the installation does not have at all is the host's, and its user has declared that.
        let is_left_to_host = is_from_host(&failure.library, build) || !file_names.contains(&failure.library);
        if failure.bad_file.is_some() || !is_left_to_host {
            findings.push(Finding::of_load(failure, &installation));
        }
    }
    findings.extend(paths::in_elf_files(&linked, build));
    findings.extend(paths::in_symlinks(&tree, &installation, build));
    findings.extend(text_paths.into_iter().filter_map(|path| path.judge(&installation, build)));
    Ok(finding::report(job.name, findings))
}

fn read_linked_files(root: &Path, tree: &Node) -> Result<Vec<Linked>> {
    let mut files = tree.files();
    files.retain(|(_, file)| file.size >= MIN_ELF_SIZE);
    let read = |(path, _): (TreePath, _)| Ok(elf::dynamic(&path.under(root))?.map(|dynamic| (path, dynamic)));
    let linked = files.into_par_iter().with_min_len(32).map(read).collect::<Result<Vec<_>>>()?;
    Ok(linked.into_iter().flatten().collect())
}

fn is_in_sandbox(path: &Path) -> bool {
    SANDBOX_DIRS.iter().any(|dir| path.starts_with(dir))
}

fn refuse_sandbox_runpaths(linked: &[Linked], build: &Build) -> Result<()> {
    if build.allow_absolute_runpaths {
        return Ok(());
    }
    for (file, dynamic) in linked {
        for runpath in dynamic.rpath.iter().chain(dynamic.runpath.iter().flatten()) {
            if is_in_sandbox(runpath.as_ref()) || Path::new(runpath).starts_with(&build.prefix) {
                return Err(Error::Runpath { file: file.clone(), runpath: runpath.clone() });
            }
        }
    }
    Ok(())
}

fn is_runtime(library: &str) -> bool {
    library.split_once(".so").is_some_and(|(stem, _)| RUNTIMES.contains(&stem))
}

fn is_from_host(library: &str, build: &Build) -> bool {
    is_runtime(library) || build.host_libraries.contains(library)
}

/// Returns the names of all files and symlinks in a tree.
fn file_names(tree: &Node) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    tree.walk(|path, node| {
        if node.as_dir().is_none() {
            names.extend(path.file_name().map(|name| name.to_string()));
        }
    });
    names
}

fn refuse_undeclared_libraries(
    store: &Store,
    job: &Job,
    build: &Build,
    linked: &[Linked],
    provided: &BTreeSet<String>,
) -> Result<()> {
    // Each undeclared library is listed with the first file that needs it.
    let mut undeclared = BTreeMap::new();
    for (file, dynamic) in linked {
        for library in dynamic.needed.iter().filter(|name| !is_from_host(name, build) && !provided.contains(*name)) {
            undeclared.entry(library).or_insert(file);
        }
    }
    if undeclared.is_empty() {
        return Ok(());
    }
    let needs = undeclared.iter().map(|(library, file)| format!("\n  `{file}` needs `{library}`")).collect();
    let mut remedies = Vec::new();
    for dep in store.require_closure(&job.hashes(|role| *role == Role::Dep))? {
        let names = file_names(&store.listing(&dep.hash)?);
        let count = undeclared.len();
        undeclared.retain(|library, _| !names.contains(*library));
        if undeclared.len() < count {
            remedies.push(format!("add \"{}\" to `runtime`, since `deps` are for the build only", dep.name));
        }
    }
    if !undeclared.is_empty() {
        let names: BTreeSet<_> = undeclared.into_keys().chain(&build.host_libraries).collect();
        let line = format!("host_libraries = {:?}", Vec::from_iter(names));
        remedies.push(format!("name a derivation that provides it in `runtime`, or take the host's with `{line}`"));
    }
    Err(Error::Undeclared { needs, remedy: remedies.join("; ") })
}
