//! Paths that an output has written down and that will lead nowhere: in ELF headers, symlinks, scripts and the files
//! that other builds read to find it.

use std::io::{self, Read};
use std::path::Path;

use rayon::prelude::*;

use super::finding::{Finding, Kind};
use super::installation::{Installation, Unresolved};
use super::loader::after_origin;
use super::{Linked, is_in_sandbox};
use crate::derivation::Build;
use crate::tree::{File, Node, TreePath};

/// Only this much of a text file is searched. What lies beyond it in a script is an embedded archive.
const MAX_TEXT_SIZE: u64 = 256 << 10;

/// A build's `/tmp` is its own, and on a user's machine anybody can put files there.
fn is_temporary(path: &Path) -> bool {
    path.starts_with("/tmp") || path.starts_with("/var/tmp")
}

pub fn in_elf_files(linked: &[Linked], build: &Build) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (file, dynamic) in linked {
        let (tag, entries) = match &dynamic.runpath {
            Some(runpath) => ("RUNPATH", runpath),
            None => ("RPATH", &dynamic.rpath),
        };
        for entry in entries {
            let fault = if entry.is_empty() {
                format!("has an empty {tag} entry, so it loads libraries from the working directory")
            } else if !entry.starts_with('/') && after_origin(entry).is_none() {
                format!("has the {tag} `{entry}`, which is relative to the working directory")
            } else if is_temporary(entry.as_ref()) && !build.allow_absolute_runpaths {
                format!("has the {tag} `{entry}`, where any user can put a library")
            } else {
                continue;
            };
            findings.push(Finding::new(Kind::SearchPath, file, fault));
        }
        if let Some(interpreter) = &dynamic.interpreter
            && (is_in_sandbox(interpreter.as_ref()) || is_temporary(interpreter.as_ref()))
        {
            let fault = format!("has the ELF interpreter `{interpreter}`, which only the sandbox has");
            findings.push(Finding::new(Kind::FixedPath, file, fault));
        }
    }
    findings
}

pub fn in_symlinks(output: &Node, installation: &Installation, build: &Build) -> Vec<Finding> {
    let mut findings = Vec::new();
    output.walk(|link, node| {
        if let Node::Symlink(target) = node
            && let Some(fault) = symlink_fault(link, target.as_path(), installation, build)
        {
            findings.push(Finding::new(
                Kind::Symlink,
                link,
                format!("is a link to `{}`, {fault}", target.as_path().display()),
            ));
        }
    });
    findings
}

fn symlink_fault(link: &TreePath, target: &Path, installation: &Installation, build: &Build) -> Option<&'static str> {
    let has = |path: &Path| installation.tree().resolve(path.as_os_str().as_encoded_bytes()).is_some();
    if target.is_absolute() {
        if is_in_sandbox(target) || (is_temporary(target) && !has(target)) {
            return Some("which only the sandbox has");
        }
        if !target.starts_with(&build.prefix) {
            // Other absolute links are meant for the host, or for an output that is a root file system.
            let is_own_file = !has(target) && target.strip_prefix("/usr").is_ok_and(has);
            return is_own_file.then_some("which is the host's file and not this output's");
        }
        if !build.allow_absolute_runpaths {
            return Some("so it works only at that prefix");
        }
    }
    match installation.resolve(&link.parent()?, target) {
        Ok(_) => None,
        Err(Unresolved::Missing) => Some("which does not exist"),
        Err(Unresolved::Loop) => Some("which is a loop of links"),
        // The path may pass through another link that is absolute, and that one is judged by itself.
        Err(Unresolved::Outside) => {
            let ups = target.components().take_while(|part| part.as_os_str() == "..").count();
            (ups >= link.parts().count()).then_some("which is outside the output")
        }
    }
}

/// A path into the sandbox or the prefix, found in a text file.
pub struct TextPath {
    file: TreePath,
    path: String,
    is_interpreter: bool,
}

impl TextPath {
    pub fn judge(self, installation: &Installation, build: &Build) -> Option<Finding> {
        let path = Path::new(&self.path);
        let why = if is_in_sandbox(path) || !path.starts_with(&build.prefix) {
            "which only the sandbox has"
        } else if build.allow_absolute_runpaths {
            return None;
        } else if self.is_interpreter && installation.resolve(&TreePath::default(), path).is_err() {
            // With a prefix such as `/usr`, an interpreter that the installation lacks is the host's.
            return None;
        } else {
            "so it works only at that prefix"
        };
        let verb = if self.is_interpreter { "has a `#!` line with" } else { "names" };
        Some(Finding::new(Kind::FixedPath, &self.file, format!("{verb} `{}`, {why}", self.path)))
    }
}

/// Finds the first doubtful path of each script, pkg-config file, libtool archive and CMake file.
pub fn in_text_files(root: &Path, output: &Node, build: &Build) -> io::Result<Vec<TextPath>> {
    let search = |(path, file): (TreePath, File)| in_text_file(root, path, &file, build);
    let found = output.files().into_par_iter().with_min_len(32).map(search).collect::<io::Result<Vec<_>>>()?;
    Ok(found.into_iter().flatten().collect())
}

fn in_text_file(root: &Path, path: TreePath, file: &File, build: &Build) -> io::Result<Option<TextPath>> {
    let extension = path.as_path().extension().and_then(|extension| extension.to_str());
    let lists_flags = matches!(extension, Some("pc" | "la"));
    let is_build_file = lists_flags || extension == Some("cmake");
    if !is_build_file && !file.executable {
        return Ok(None);
    }
    let mut reader = fs_err::File::open(path.under(root))?;
    let mut bytes = Vec::new();
    reader.by_ref().take(2).read_to_end(&mut bytes)?;
    if !is_build_file && bytes != b"#!" {
        return Ok(None);
    }
    reader.take(MAX_TEXT_SIZE).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);

    let is_fixed = |path: &Path| is_in_sandbox(path) || path.starts_with(&build.prefix);
    if let Some(line) = text.lines().next().and_then(|line| line.strip_prefix("#!"))
        && let Some(found) = absolute_paths(line).find(|path| is_fixed(path.as_ref()) || is_temporary(path.as_ref()))
    {
        return Ok(Some(TextPath { file: path, path: found.into(), is_interpreter: true }));
    }
    // Code often has the prefix as a default, and joins `/build` to another path. So only `$out` and inputs count there.
    let out = format!("/out{}", build.prefix);
    let is_doubtful = |path: &&str| match lists_flags {
        true => is_fixed(path.as_ref()),
        false => Path::new(path).starts_with(&out) || path.starts_with("/in/"),
    };
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let found = lines.flat_map(absolute_paths).find(is_doubtful);
    Ok(found.map(|found| TextPath { file: path, path: found.into(), is_interpreter: false }))
}

/// Returns the words of a line that are absolute paths, alone or after a compiler's flag such as `-I`.
fn absolute_paths(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || "=;,:(\"'".contains(c)).filter_map(|word| {
        let (flag, path) = word.split_at(word.find('/')?);
        let is_flag = flag.strip_prefix('-').is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphabetic()));
        (flag.is_empty() || is_flag).then(|| path.trim_end_matches(')'))
    })
}
