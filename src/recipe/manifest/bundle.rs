//! The two shapes of the native build of hrx-rs, and the inputs that the `hrx` recipe takes from each.
//!
//! Both shapes declare the same three trees, some of them empty, so that one recipe serves both.

use super::checkout::BRIDGE;
use super::{HRX, Manifest};
use crate::derivation::{Action, Role, Unpack};
use crate::recipe::Result;
use crate::recipe::catalog::Head;
use crate::recipe::declare::source::Tree;
use crate::recipe::declare::upstream;
use crate::recipe::syntax::document::Text;
use crate::recipe::syntax::json::Json;
use crate::tree::TreePath;

/// This download holds AMD's prebuilt runtime libraries.
const PREBUILT: &str = "upstream-deps.tar.zst";

/// These downloads record how AMD built those libraries. So does every `.tar.zst`. No compile reads them, some are
/// large, and TheRock's artifacts expire.
const PREBUILT_SOURCES: &[&str] = &[
    "bzip2",
    "elfutils",
    "fmt",
    "glog",
    "libdrm",
    "liblzma",
    "numactl",
    "rocm-systems.tar.gz",
    "therock.tar.gz",
    "upstream-deps.manifest.json",
    "zlib",
    "zstd",
];

/// Some revisions of hrx-system from the time of hrx-rs 0.3 download flatcc, which no manifest lists.
const FLATCC_URL: &str = "https://github.com/dvidelabs/flatcc/archive/9362cd00f0007d8cbee7bff86e90fb4b6b227ff3.tar.gz";
const FLATCC_SHA256: &str = "f77f842e996f5bbfa25305a7b38b40d1325fb44154f2bf9880c58356ece92c62";

const KNOWN_KEYS: &[&str] = &["schema", "hrx", "build_image", "downloads", "therock", "native_patches"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// hrx-rs 0.3 to 0.7 build libhrx, and ship AMD's HSA runtime beside it.
    Hsa,
    /// hrx-rs 0.8 to 0.12 build libamdf and a bridge, with their own `scripts/build-amdf.sh`.
    Amdf,
}

impl Shape {
    pub fn of(root: &Json, prefix: &str) -> Result<Self> {
        let refuse = |fault: &str| {
            let manifest = &root.at().document.place;
            Err((root.at().error(format!("the manifest `{manifest}` {fault}"))).with_hint(format!(
                "drv builds the bundles of hrx-rs 0.3 to 0.12; `drv list -f {manifest}` shows this one's pins, for a \
                 recipe of your own"
            )))
        };
        if root.get("build_image")?.is_none() {
            return refuse(&format!("has no entry `build_image` for `{prefix}image`, as in hrx-rs before 0.3"));
        }
        root.need("hrx")?.need("revision")?;
        let has_prebuilt = root.need("downloads")?.get(PREBUILT)?.is_some();
        match (has_prebuilt, root.get("native_patches")?.is_some()) {
            (true, false) => Ok(Self::Hsa),
            (false, true) => Ok(Self::Amdf),
            (true, true) => refuse(&format!("has both `downloads.{PREBUILT}` and `native_patches`")),
            (false, false) => refuse(&format!("has neither `downloads.{PREBUILT}` nor `native_patches`")),
        }
    }

    fn gives_to_cmake(self, key: &str) -> bool {
        let is_about_prebuilt = PREBUILT_SOURCES.contains(&key) || key.ends_with(".tar.zst");
        key != HRX && !(self == Self::Hsa && is_about_prebuilt)
    }
}

/// Returns a warning for each top-level key that no known shape has.
pub fn unknown_keys(root: &Json, value: &serde_json::Value) -> Vec<String> {
    let keys = value.as_object().into_iter().flat_map(|object| object.keys());
    let unknown = keys.filter(|key| !KNOWN_KEYS.contains(&key.as_str()));
    unknown.map(|key| format!("`{}` has the key `{key}`, which this drv does not build from", root.at())).collect()
}

impl Manifest<'_> {
    /// Declares `cmake-downloads`, `prebuilt` and `bridge`. `hrx_rs` names the source that holds the bridge.
    pub(super) fn bundle_inputs(&mut self, root: &Json, shape: Shape, hrx_rs: &Text) -> Result<()> {
        let downloads = root.need("downloads")?;
        let mut for_cmake = Vec::new();
        let mut prebuilt = Vec::new();
        let mut bridge = Vec::new();
        for (key, entry) in root.entries("downloads")? {
            let name = key.with(self.named(&key.text, &entry).name);
            if key.text == PREBUILT {
                prebuilt.push((key.with("upstream_deps"), name));
            } else if shape.gives_to_cmake(&key.text) {
                for_cmake.push((key, name));
            }
        }
        if shape == Shape::Hsa && downloads.get("flatcc")?.is_none() {
            for_cmake.push((hrx_rs.with("flatcc"), self.flatcc(hrx_rs)?));
        }
        if shape == Shape::Amdf {
            for path in [BRIDGE, "scripts/build-amdf.sh"].map(|path| hrx_rs.with(path)) {
                let head = self.named("bridge", root).part(&path.text).internal();
                let select = Action::Select(path.parse(|path| TreePath::parse(path))?);
                bridge.push((path, self.catalog.add(head, select, vec![(Role::Base, hrx_rs.clone())])?));
            }
        }
        for (name, members) in [("cmake-downloads", for_cmake), ("prebuilt", prebuilt), ("bridge", bridge)] {
            let mut paths = Vec::new();
            let mut inputs = Vec::new();
            for (path, member) in members {
                paths.push(path.parse(|path| TreePath::parse(path))?);
                inputs.push((Role::File(inputs.len()), member));
            }
            self.catalog.add(self.named(name, &downloads).internal(), Action::Files(paths), inputs)?;
        }
        Ok(())
    }

    /// Declares flatcc. Errors point at `origin`, since the manifest has no entry for it.
    fn flatcc(&mut self, origin: &Text) -> Result<Text> {
        let download = upstream::download(&[origin.with(FLATCC_URL)], &origin.at)?;
        let pin = upstream::pin(Some(&origin.with(FLATCC_SHA256)), None, &origin.at, &download)?;
        let unpack = Unpack { strip: 1, ..Unpack::default() };
        let tree = Tree::Unpacked { archive: Action::Fetch { pin, download }.into(), unpack };
        let head = Head::new(format!("{}flatcc", self.prefix), origin.at.clone());
        self.catalog.add_source(head, tree, Vec::new(), Vec::new())
    }
}
