//! An action made again from its shape, for a step of a saved run or for a mixture of two steps.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Action, Build, DebianSource, Download, Format, Git, Image, Merge, PatchFile, Pin, Purpose, Shape, Submodules,
    Unpack, Value,
};
use crate::tree::TreePath;

impl Shape {
    /// Returns the action that has this shape. Local files have none, since a shape holds only their hash.
    ///
    /// What is not hashed comes from `like`, the same step in other recipes. A file's URLs would lead to other bytes, so
    /// a restored download has none, and must come from the store, a cache or a mirror.
    pub fn action(&self, like: Option<&Action>) -> Option<Action> {
        let paths = |key| self.list(key).map(|path| TreePath::parse(path).ok()).collect::<Option<Vec<_>>>();
        Some(match self.kind.as_str() {
            "fetch" => Action::Fetch {
                pin: Pin::parse(self.text("sha256"), self.text("sha512")).ok()?,
                download: Download::default(),
            },
            "fetch-tree" => Action::FetchTree {
                tree_hash: self.text("tree_hash")?.parse().ok()?,
                download: Download::default(),
                unpack: self.unpack()?,
            },
            "git" => {
                let url = if let Some(Action::Git(git)) = like { git.url.clone() } else { String::new() };
                let submodules = match self.attributes.get("submodules") {
                    None => Submodules::None,
                    Some(Value::Text(_)) => Submodules::All,
                    Some(Value::List(_)) => Submodules::Only(self.set("submodules")),
                };
                Action::Git(Git { url, rev: self.text("rev")?.into(), submodules })
            }
            "image" => {
                let repository =
                    if let Some(Action::Image(image)) = like { image.repository.clone() } else { String::new() };
                Action::Image(Image { repository, digest: Pin::parse(self.text("digest"), None).ok()? })
            }
            "unpack" => Action::Unpack(self.unpack()?),
            "select" => Action::Select(TreePath::parse(self.text("path")?).ok()?),
            "files" => Action::Files(paths("paths")?),
            "patches" => {
                let files = self.list("names").zip(paths("paths")?);
                Action::Patches(files.map(|(name, path)| PatchFile { name: name.clone(), path }).collect())
            }
            "patch" => Action::Patch,
            "toolchain" => Action::Toolchain,
            "debian-source" => Action::DebianSource(match self.text("step") {
                Some("packaging") => DebianSource::Packaging,
                Some(_) => DebianSource::DiffSeries,
                None => {
                    let names = self.list("components").cloned().collect();
                    DebianSource::Components { names, in_top_dir: self.text("in_top_dir")? == "true" }
                }
            }),
            "build" | "test" => Action::Build(self.build(like)?.into()),
            "merge" => Action::Merge(Merge {
                include: self.set("include"),
                exclude: self.set("exclude"),
                needed_by: self.set("needed_by"),
            }),
            _ => return None,
        })
    }

    fn build(&self, like: Option<&Action>) -> Option<Build> {
        let purpose = match self.text("gpu") {
            Some(_) => Purpose::GpuTest,
            None if self.kind == "test" => Purpose::Test,
            None => Purpose::Build,
        };
        Some(Build {
            script: self.text("script")?.into(),
            prefix: self.text("prefix").unwrap_or(Build::DEFAULT_PREFIX).into(),
            env: self.variables("env."),
            params: self.variables("params."),
            writable: self.set("writable"),
            host_libraries: self.set("host_libraries"),
            allow_absolute_runpaths: self.text("allow_absolute_runpaths").is_some(),
            purpose,
            hints: if let Some(Action::Build(build)) = like { build.hints } else { Default::default() },
        })
    }

    fn unpack(&self) -> Option<Unpack> {
        let format = if self.text("format").is_some() { Format::TheRock } else { Format::Auto };
        Some(Unpack { strip: self.text("strip").unwrap_or("0").parse().ok()?, format })
    }

    fn text(&self, key: &str) -> Option<&str> {
        if let Value::Text(text) = self.attributes.get(key)? { Some(text) } else { None }
    }

    fn list(&self, key: &str) -> impl Iterator<Item = &String> {
        if let Some(Value::List(list)) = self.attributes.get(key) { list.iter() } else { [].iter() }
    }

    fn set(&self, key: &str) -> BTreeSet<String> {
        self.list(key).cloned().collect()
    }

    fn variables(&self, prefix: &str) -> BTreeMap<String, String> {
        self.attributes
            .keys()
            .filter_map(|key| Some((key.strip_prefix(prefix)?.into(), self.text(key)?.into())))
            .collect()
    }
}
