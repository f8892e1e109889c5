//! A look inside two versions of a file.

use std::collections::HashMap;
use std::io;

use serde::Serialize;

use super::likely_cause::{self, LikelyCause};
use super::lines;
use crate::archive::elf;
use crate::limit::show_size;
use crate::tree::{File, Hash, Node, Source};

/// Both versions are held in memory, so a larger file is described from its listing alone.
const MAX_BYTES: u64 = 512 << 20;

#[derive(Debug, Default, Serialize)]
pub struct Inspection {
    #[serde(flatten)]
    pub detail: Option<Detail>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspect: Option<LikelyCause>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// Texts differ by these hunks of a unified diff.
    Lines(String),
    Sections(Parts),
    Members(Parts),
    /// Other files first differ at this offset.
    FirstDifference(usize),
}

#[derive(Debug, Default, Serialize)]
pub struct Parts {
    pub changed: Vec<String>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub reordered: bool,
}

impl Parts {
    pub(super) fn between(old: &[(String, Hash)], new: &[(String, Hash)]) -> Self {
        // A name may occur many times, so all the contents under it count as one.
        fn by_name(parts: &[(String, Hash)]) -> HashMap<&String, Vec<Hash>> {
            let mut contents = HashMap::<_, Vec<_>>::new();
            for (name, hash) in parts {
                contents.entry(name).or_default().push(*hash);
            }
            contents.values_mut().for_each(|hashes| hashes.sort_unstable());
            contents
        }
        let mut before = by_name(old);
        let mut after = by_name(new);
        let mut parts = Self::default();
        let shared = |(name, _): &&(String, Hash)| before.get(name).is_some_and(|all| Some(all) == after.get(name));
        parts.reordered = old.iter().filter(shared).ne(new.iter().filter(shared));
        for (name, _) in new.iter().chain(old) {
            match (before.remove(name), after.remove(name)) {
                (None, Some(_)) => parts.added.push(name.clone()),
                (Some(_), None) => parts.removed.push(name.clone()),
                (old, new) if old != new => parts.changed.push(name.clone()),
                _ => {}
            }
        }
        parts
    }

    pub fn are_the_same(&self) -> bool {
        self.changed.is_empty() && self.added.is_empty() && self.removed.is_empty()
    }
}

pub fn inspect([(old, before), (new, after)]: [(&File, &dyn Source); 2]) -> io::Result<Inspection> {
    if old.hash == new.hash || old.size.max(new.size) > MAX_BYTES {
        return Ok(Inspection::default());
    }
    let old = before.read(old)?;
    let new = after.read(new)?;
    let detail = if let Some((before, after)) = elf::parts(&old).zip(elf::parts(&new)) {
        let wrap = if new.starts_with(b"\x7fELF") { Detail::Sections } else { Detail::Members };
        wrap(Parts::between(&before, &after))
    } else if let Some(hunks) = lines::hunks(&old, &new, 2) {
        Detail::Lines(hunks)
    } else {
        Detail::FirstDifference(likely_cause::common_prefix(&old, &new))
    };
    Ok(Inspection { suspect: likely_cause::find(&old, &new, &detail), detail: Some(detail) })
}

/// Describes an entry in a few words.
pub fn describe(node: &Node) -> String {
    match node {
        Node::File(File { hash, size, executable }) => {
            format!("{hash:.12} {}{}", show_size(*size), if *executable { " executable" } else { "" })
        }
        Node::Symlink(target) => format!("symlink to {}", target.as_path().display()),
        Node::Dir(_) => "empty directory".into(),
    }
}
