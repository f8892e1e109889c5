//! The generic form in which a derivation is hashed, and from which a rebuild is explained.
//!
//! Attributes that have their default are left out, so a new optional attribute changes no existing id.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Action, Build, DebianSource, Derivation, Format, Merge, Purpose, Step, Submodules, Unpack};
use crate::tree::Hash;

pub const SYSTEM: &str = if cfg!(target_arch = "aarch64") { "aarch64-linux" } else { "x86_64-linux" };

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub kind: String,
    /// See [`Action::version`].
    pub version: u32,
    pub attributes: BTreeMap<String, Value>,
    /// Each role with its input's hash, sorted. An id hashes the inputs' ids, and a record key hashes their objects.
    pub inputs: Vec<(String, Hash)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    Text(String),
    List(Vec<String>),
}

impl Shape {
    /// An id says what a recipe asks for, and scripts may keep it. It stays the same when drv corrects a kind's results,
    /// so it is always hashed with version 1.
    pub fn id(&self) -> Hash {
        Hash::tagged("drv derivation 1", &(&self.kind, 1u32, &self.attributes, &self.inputs))
    }

    pub fn key(&self) -> Hash {
        Hash::tagged("drv record key 1", self)
    }
}

impl Derivation {
    /// Returns the shape, with the hash that `hash_of` gives for each input.
    /// It returns `None` while one of those hashes, or a lock entry, is missing.
    pub fn shape(&self, hash_of: impl Fn(Step) -> Option<Hash>) -> Option<Shape> {
        let inputs = self.inputs.iter().map(|input| Some((input.role.to_string(), hash_of(input.step)?)));
        let mut inputs = inputs.collect::<Option<Vec<_>>>()?;
        inputs.sort_unstable();
        inputs.dedup();
        let attributes = attributes(&self.action)?;
        let version = if self.has_simple_patches { 1 } else { self.action.version() };
        Some(Shape { kind: self.action.kind().into(), version, attributes, inputs })
    }
}

#[derive(Default)]
struct Attributes(BTreeMap<String, Value>);

impl Attributes {
    fn text(&mut self, key: impl Into<String>, value: impl ToString) {
        self.0.insert(key.into(), Value::Text(value.to_string()));
    }

    fn list(&mut self, key: &str, values: impl IntoIterator<Item = impl ToString>) {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        if !values.is_empty() {
            self.0.insert(key.into(), Value::List(values));
        }
    }

    fn unpack(&mut self, &Unpack { strip, format }: &Unpack) {
        if strip != 0 {
            self.text("strip", strip);
        }
        if format == Format::TheRock {
            self.text("format", "therock");
        }
    }
}

fn attributes(action: &Action) -> Option<BTreeMap<String, Value>> {
    let mut all = Attributes::default();
    match action {
        Action::Fetch { pin, .. } => {
            for (algorithm, hex) in pin.digests() {
                all.text(algorithm, hex);
            }
        }
        Action::FetchTree { tree_hash, unpack, .. } => {
            all.text("tree_hash", tree_hash);
            all.unpack(unpack);
        }
        Action::Git(git) => {
            all.text("rev", &git.rev);
            match &git.submodules {
                Submodules::None => {}
                Submodules::All => all.text("submodules", true),
                Submodules::Only(paths) => all.list("submodules", paths),
            }
        }
        Action::Image(image) => {
            all.text("digest", image.digest.hex());
            // The digest of an index leads to another image on each system.
            all.text("system", SYSTEM);
        }
        Action::Local(local) => all.text("tree_hash", local.tree.hash()),
        Action::Unpack(unpack) => all.unpack(unpack),
        Action::Select(path) => all.text("path", path),
        Action::Files(paths) => all.list("paths", paths),
        Action::Patches(patches) => {
            all.list("names", patches.iter().map(|patch| &patch.name));
            all.list("paths", patches.iter().map(|patch| &patch.path));
        }
        Action::Patch | Action::Toolchain => {}
        Action::DebianSource(DebianSource::Components { names, in_top_dir }) => {
            all.list("components", names);
            all.text("in_top_dir", in_top_dir);
        }
        Action::DebianSource(DebianSource::Packaging) => all.text("step", "packaging"),
        Action::DebianSource(DebianSource::DiffSeries) => all.text("step", "diff-series"),
        Action::Build(build) => {
            // Every field is named, so that a new one cannot be left out of the id by accident.
            let Build {
                script,
                prefix,
                env,
                params,
                writable,
                host_libraries,
                allow_absolute_runpaths,
                purpose,
                hints: _,
            } = &**build;
            all.text("system", SYSTEM);
            all.text("script", script);
            if prefix != Build::DEFAULT_PREFIX {
                all.text("prefix", prefix);
            }
            for (name, value) in env {
                all.text(format!("env.{name}"), value);
            }
            for (name, value) in params {
                all.text(format!("params.{name}"), value);
            }
            if *purpose == Purpose::GpuTest {
                all.text("gpu", true);
            }
            all.list("writable", writable);
            all.list("host_libraries", host_libraries);
            if *allow_absolute_runpaths {
                all.text("allow_absolute_runpaths", true);
            }
        }
        Action::Merge(Merge { include, exclude, needed_by }) => {
            all.list("include", include);
            all.list("exclude", exclude);
            all.list("needed_by", needed_by);
        }
        Action::Unlocked { .. } => return None,
    }
    Some(all.0)
}
