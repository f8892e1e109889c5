//! The faults that do not fail a build, and the one warning that lists them.

use std::path::Path;

use super::installation::{Installation, Unresolved};
use super::loader::Failure;
use crate::archive::elf;
use crate::text::number;
use crate::tree::{Node, TreePath};

/// A warning lists at most this many findings of each kind.
const MAX_SHOWN: usize = 10;

/// Findings of one kind have the same remedy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Library,
    SearchPath,
    Symlink,
    FixedPath,
}

impl Kind {
    fn hint(self) -> &'static str {
        match self {
            Self::Library => {
                "install the library where the RUNPATH leads, or link with `-Wl,-rpath,'$ORIGIN/../lib'`; if the host or \
                 the loading program provides it, name it in `host_libraries`"
            }
            Self::SearchPath => "start each entry with `$ORIGIN`, in single quotes, and leave no `:` at either end",
            Self::Symlink => "make the link relative, and name what provides its target in `runtime`",
            Self::FixedPath => {
                "configure with `$prefix` and not `$out`; write `${pcfiledir}/../..` in a `.pc` file, and \
                 `#!/usr/bin/env NAME` in a script"
            }
        }
    }
}

pub struct Finding {
    kind: Kind,
    text: String,
}

impl Finding {
    /// `fault` is the rest of a sentence whose subject is `file`.
    pub fn new(kind: Kind, file: &TreePath, fault: String) -> Self {
        Self { kind, text: format!("`{file}` {fault}").replace(char::is_control, "?") }
    }

    pub fn of_load(failure: Failure, installation: &Installation) -> Self {
        let Failure { root, needed_by, library, bad_file } = failure;
        let why = match bad_file {
            Some(file) => format!("but `{file}` is not a shared library"),
            None => why_not_found(&library, installation),
        };
        let through = if root == needed_by { String::new() } else { format!("loads `{needed_by}`, which ") };
        Self::new(Kind::Library, &root, format!("{through}needs `{library}`, {why}"))
    }
}

/// Explains why the loader does not find a library, although the installation has an entry of that name.
fn why_not_found(library: &str, installation: &Installation) -> String {
    let mut entries = Vec::new();
    Node::from(installation.tree().clone()).walk(|path, _| {
        if path.parts().next_back() == Some(library.as_bytes()) {
            entries.push(path.clone());
        }
    });
    let entry = entries.into_iter().next().unwrap_or_default();
    let is_foreign = |file: &Path| elf::is_foreign(file).unwrap_or(false);
    match installation.resolve(&TreePath::default(), entry.as_path()) {
        Ok(file) if installation.file(&file).as_deref().is_some_and(is_foreign) => {
            format!("but `{entry}` is for another machine")
        }
        Ok(_) => format!("but its RUNPATH does not lead to `{entry}`"),
        Err(Unresolved::Missing | Unresolved::Loop) => format!("but `{entry}` is a link to nothing"),
        Err(Unresolved::Outside) => format!("but `{entry}` is a link that leaves the output"),
    }
}

/// Returns the warning for a build's findings, if it has any.
pub fn report(name: &str, mut findings: Vec<Finding>) -> Option<String> {
    if findings.is_empty() {
        return None;
    }
    findings.sort_by_key(|finding| finding.kind);
    let mut text = format!("the output of `{name}` may not work outside its sandbox:");
    for group in findings.chunk_by(|a, b| a.kind == b.kind) {
        for finding in group.iter().take(MAX_SHOWN) {
            text += &format!("\n  {}", finding.text);
        }
        if group.len() > MAX_SHOWN {
            text += &format!("\n  and {} more", number(group.len() - MAX_SHOWN));
        }
        text += &format!("\n  hint: {}", group[0].kind.hint());
    }
    Some(text)
}
