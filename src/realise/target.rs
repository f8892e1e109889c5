//! What a name on the command line stands for: a derivation's step, or an object by its store path.

use std::path::{Path, PathBuf};

use super::Result;
use super::run::Outcome;
use crate::derivation::{Graph, Step};
use crate::recipe::DIRECTORY;
use crate::store::{self, Object, Store};
use crate::tree::{Hash, Short};
use crate::watch::Watch;

#[derive(Clone)]
pub enum Target {
    Step(Step),
    Object(StorePath),
}

impl Target {
    pub fn step(&self) -> Option<Step> {
        match self {
            Self::Step(step) => Some(*step),
            Self::Object(_) => None,
        }
    }
}

/// A store path as the user gave it. It may be another store's, so only its `HASH-NAME` counts.
#[derive(Clone)]
pub struct StorePath {
    pub text: String,
    pub hash: Short,
    pub name: String,
}

impl StorePath {
    /// Accepts a store path, a bare `HASH-NAME`, or a symlink that leads to a store path.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_literal(text).or_else(|| {
            let link = Some(trimmed(text)).filter(|path| path.is_symlink())?;
            Self::of(text, &link.canonicalize().ok()?)
        })
    }

    /// Works like [`parse`](Self::parse), but follows no symlink.
    pub(super) fn parse_literal(text: &str) -> Option<Self> {
        Self::of(text, trimmed(text))
    }

    fn of(text: &str, path: &Path) -> Option<Self> {
        let (hash, name) = store::split_store_path(path)?;
        Some(Self { text: text.into(), hash, name: name.into() })
    }

    /// Returns the object, if this store has it.
    pub fn find(&self, store: &Store, watch: &Watch) -> Result<Option<Object>> {
        let Some(hash) = store.find(&self.hash)? else { return Ok(None) };
        let Some(object) = store.object(&hash)? else { return Ok(None) };
        Ok(Some(store.labelled(&object, &self.name, watch)?))
    }
}

fn trimmed(text: &str) -> &Path {
    Path::new(text.trim().trim_end_matches('/'))
}

/// Returns whether `text` can only be a path, because no derivation's name has this form.
pub fn is_path(text: &str) -> bool {
    text.starts_with(['.', '/']) || text.ends_with('/')
}

/// Returns the recipes that `text` leads to. A stored tree is compared as files, even if it holds recipes.
pub fn recipes_at(text: &str) -> Option<PathBuf> {
    let path = Some(Path::new(text)).filter(|_| StorePath::parse(text).is_none())?;
    let ends = |path: &Path, wanted: &str| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case(wanted));
    let holds_recipes = path.read_dir().into_iter().flatten().flatten().any(|entry| ends(&entry.path(), "toml"));
    let is_one = path.is_file() && (ends(path, "toml") || ends(path, "json"));
    Some(path.join(DIRECTORY)).filter(|dir| dir.is_dir()).or((holds_recipes || is_one).then(|| path.into()))
}

/// Some names, with one target each. The graph holds what the steps among them need.
pub struct Resolved {
    pub graph: Graph,
    pub targets: Vec<Target>,
}

impl Resolved {
    pub fn steps(&self) -> Vec<Step> {
        self.targets.iter().filter_map(Target::step).collect()
    }
}

/// Some names, whose objects are now present. `targets` and `objects` have one entry for each name.
pub struct Realised {
    pub graph: Graph,
    pub targets: Vec<Target>,
    pub objects: Vec<Object>,
    /// These store paths among the names came from a cache.
    pub pulled: Vec<String>,
    pub outcome: Outcome,
}

impl Realised {
    pub fn steps(&self) -> Vec<Step> {
        self.targets.iter().filter_map(Target::step).collect()
    }

    pub fn hashes(&self) -> Vec<Hash> {
        self.objects.iter().map(|object| object.hash).collect()
    }

    /// Returns the derivation's name where there is one, because an object's label depends on who made it first.
    pub fn name(&self, nth: usize) -> &str {
        match self.targets[nth] {
            Target::Step(step) => &self.graph[step].name,
            Target::Object(_) => &self.objects[nth].name,
        }
    }

    /// Returns the derivation's full name, or else the text that named the store path.
    pub fn full_name(&self, nth: usize) -> &str {
        match &self.targets[nth] {
            Target::Step(step) => &self.graph[*step].name,
            Target::Object(path) => &path.text,
        }
    }

    /// Returns the pinned downloads that a target was made from. Its root keeps those too.
    pub fn downloads(&self, store: &Store, nth: usize) -> Result<Vec<Hash>> {
        match self.targets[nth] {
            Target::Step(step) => Ok(self.outcome.downloads(&self.graph, step)),
            Target::Object(_) => Ok(store.downloads_of(&self.objects[nth].hash)?),
        }
    }
}
