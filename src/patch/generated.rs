//! Finding shipped files that were generated from a file that a patch changes.
//!
//! After GNU patch, make regenerates such a file, because its source is newer. A tree has no times, so in a build make
//! takes the old file to be up to date, and the patch has no effect.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bstr::ByteSlice;

use crate::tree::{Dir, Name, Node, Source, TreePath, diff};

/// The endings of a source's name and of a file that the usual tools generate from it.
const SUFFIX_RULES: [(&str, &str); 14] = [
    ("configure.ac", "configure"),
    (".am", ".in"),
    (".in", ""),
    (".y", ".c"),
    (".y", ".tab.c"),
    (".yy", ".cc"),
    (".l", ".c"),
    (".ll", ".cc"),
    (".gperf", ".h"),
    (".rl", ".c"),
    (".pyx", ".c"),
    (".pyx", ".cpp"),
    (".proto", ".pb.cc"),
    (".texi", ".info"),
];
/// Larger makefiles are generated ones, whose rules the suffixes cover.
const MAX_MAKEFILE_BYTES: u64 = 1 << 20;

/// Returns each file that the patches left alone, with a file that they edited and that it is generated from.
pub fn stale_files(before: &Dir, after: &Dir, source: &dyn Source) -> io::Result<BTreeMap<TreePath, TreePath>> {
    let mut edited = BTreeMap::<TreePath, BTreeSet<Name>>::new();
    let trees = [Node::from(before.clone()), Node::from(after.clone())];
    for change in diff(&trees[0], &trees[1]) {
        if let Some(Node::File(old)) = change.old
            && let Some(Node::File(new)) = change.new
            && old.hash != new.hash
        {
            edited.entry(change.path.parent().unwrap_or_default()).or_default().extend(change.path.file_name());
        }
    }
    let mut stale = BTreeMap::new();
    for (dir, names) in &edited {
        let mut rules = suffix_rules(names);
        for makefile in ["GNUmakefile", "makefile", "Makefile"] {
            if let Some(Node::File(file)) = after.get(&dir.join(&Name::new(makefile)?))
                && file.size <= MAX_MAKEFILE_BYTES
            {
                rules.extend(explicit_rules(&source.read(file)?, names));
            }
        }
        for (target, prerequisite) in rules {
            let Ok(target) = Name::new(target) else { continue };
            let target = dir.join(&target);
            if matches!(after.get(&target), Some(Node::File(_))) && after.get(&target) == before.get(&target) {
                stale.insert(target, dir.join(prerequisite));
            }
        }
    }
    Ok(stale)
}

/// Returns the names that the usual tools would generate from `sources`, each with its source.
fn suffix_rules(sources: &BTreeSet<Name>) -> Vec<(Vec<u8>, &Name)> {
    let mut rules = Vec::new();
    for source in sources {
        for (source_ending, target_ending) in SUFFIX_RULES {
            if let Some(stem) = source.as_bytes().strip_suffix(source_ending.as_bytes()) {
                rules.push(([stem, target_ending.as_bytes()].concat(), source));
            }
        }
    }
    rules
}

/// Returns the targets of a makefile that have one of `sources` as a prerequisite. Variables are not expanded.
fn explicit_rules<'a>(makefile: &[u8], sources: &'a BTreeSet<Name>) -> Vec<(Vec<u8>, &'a Name)> {
    let mut rules = Vec::new();
    for line in makefile.replace("\\\n", " ").lines() {
        let Some((targets, prerequisites)) = line.split_once_str(":") else { continue };
        let is_rule = !matches!(line, [b'\t' | b'#', ..]) && !line.contains(&b'=');
        if is_rule && let Some(source) = prerequisites.fields().find_map(|name| sources.get(name)) {
            rules.extend(targets.fields().map(|target| (target.to_vec(), source)));
        }
    }
    rules
}
