//! A git checkout or an unpacked crate of hrx-rs.

use std::path::{Path, PathBuf};

use crate::derivation::{Action, Role};
use crate::recipe::Result;
use crate::recipe::catalog::{Catalog, Work};
use crate::recipe::place::{Place, nearest};
use crate::recipe::syntax::document::Document;
use crate::tree::TreePath;

pub const MANIFEST: &str = "native/release-inputs.json";
pub const LOOM_PATCHES: &str = "patches/loom";
/// This directory holds the C source of `libhrx_fabric.so`, and the `native_patches`.
pub const BRIDGE: &str = "native/amdf";

/// These are the parts of a checkout that a bundle is made from. The rest is never scanned, because an unpacked crate
/// has no `.gitignore` that would keep out `target` and the work directories of its own scripts.
const PARTS: &[&str] = &[
    "LICENSE",
    "NOTICE",
    "THIRD-PARTY.json",
    "bundle.json",
    "native/RELEASE.md",
    "native/licenses",
    "scripts",
    MANIFEST,
    BRIDGE,
    LOOM_PATCHES,
];

#[derive(Clone, Debug)]
pub struct Checkout {
    root: PathBuf,
}

impl Checkout {
    /// Finds the checkout that holds `dir`.
    pub fn nearest(dir: &Path) -> Option<Self> {
        Self::of(&Place::Disk(nearest(dir, MANIFEST, Path::is_file)?))
    }

    /// Returns the checkout whose own manifest is `manifest`.
    pub fn of(manifest: &Place) -> Option<Self> {
        let Place::Disk(path) = manifest else { return None };
        let path = if path.ends_with(MANIFEST) { path.clone() } else { std::path::absolute(path).ok()? };
        let root = path.parent()?.parent()?.to_owned();
        path.ends_with(MANIFEST).then_some(Self { root })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn manifest(&self) -> Place {
        Place::Disk(self.path(MANIFEST))
    }

    /// This file holds the commit of hrx-system that the patches were made for.
    pub fn base_revision(&self) -> Place {
        Place::Disk(self.path(LOOM_PATCHES).join("base-revision"))
    }

    /// Returns whether the checkout has notices and licences of its own, rather than only a manifest and patches.
    pub fn has_notices(&self) -> bool {
        self.path("bundle.json").exists() || self.path("native/licenses").exists()
    }

    pub fn root(&self) -> Place {
        Place::Disk(self.root.clone()).join(".")
    }

    /// Returns the crate's version. It is used only in messages, so a `Cargo.toml` that cannot be read is no error.
    fn version(&self) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct CargoToml {
            package: Package,
        }
        #[derive(serde::Deserialize)]
        struct Package {
            version: String,
        }
        let document = Document::read(&Place::Disk(self.path("Cargo.toml"))).ok()?;
        Some(toml::from_str::<CargoToml>(&document.text).ok()?.package.version)
    }

    /// Makes the declaration at `index`, which pins a commit of hrx-rs, a tree of this checkout's files.
    pub fn replace_source(&self, catalog: &mut Catalog, index: usize) -> Result<()> {
        let head = catalog.declarations[index].head.clone();
        let mut paths = Vec::new();
        let mut inputs = Vec::new();
        for part in PARTS.iter().filter(|part| self.path(part).exists()) {
            let files = Work::Files(Place::Disk(self.path(part)));
            let name = catalog.add(head.part(part).internal(), files, Vec::new())?;
            paths.push(name.parse(|_| TreePath::parse(part))?);
            inputs.push((Role::File(inputs.len()), name));
        }
        let source = &mut catalog.declarations[index];
        source.head.about.version = self.version();
        source.work = Action::Files(paths).into();
        source.inputs = inputs;
        Ok(())
    }
}
