//! Imports hrx-rs's `release-inputs.json` and TheRock's `therock_manifest.json`. Each pin becomes a derivation.
//!
//! Every release of hrx-rs says `"schema": 1`, so its shapes are told apart by their keys.

mod bundle;
pub mod checkout;
mod order;
pub mod stale;

use std::collections::BTreeMap;

use bundle::Shape;
use stale::{PatchTable, PinnedPatch};
use url::Url;

use super::Result;
use super::catalog::{Catalog, Head, check_name};
use super::declare::scope::Scope;
use super::declare::source::{Patch, Tree};
use super::declare::upstream;
use super::edits::Edits;
use super::import::therock;
use super::lower::in_memory;
use super::place::Place;
use super::refusal::Refusal;
use super::syntax::document::Text;
use super::syntax::json::{self, Json};
use super::syntax::table::{Table, Value};
use crate::derivation::{Action, Download, Format, Git, Role, Submodules, Unpack};
use crate::tree::{Name, TreePath};

/// The download that `hrx.patches` apply to.
pub const HRX: &str = "hrx-system";
/// The download that holds the submodules' patches.
const THEROCK: &str = "therock.tar.gz";
const THEROCK_REPOSITORY: &str = "https://github.com/ROCm/TheRock.git";

/// The number of leading directories to strip from an archive, by its extension, since a manifest does not say. Source
/// tarballs have one top directory. Zips and the binary `.tar.zst` have none.
const ARCHIVES: &[(&str, usize)] =
    &[(".tar.gz", 1), (".tgz", 1), (".tar.bz2", 1), (".tar.xz", 1), (".tar", 1), (".tar.zst", 0), (".zip", 0)];

/// The settings of an `[import]` of a manifest.
#[derive(Default)]
pub struct Import {
    patch_urls: Option<Vec<Text>>,
    strip: BTreeMap<String, usize>,
    /// The source of hrx-rs that the manifest belongs to. With it, the import declares the inputs of the bundle too.
    pub hrx_rs: Option<Text>,
    /// Whether a checkout around the current directory replaces the manifest and `hrx_rs`.
    pub checkout: bool,
    internal: bool,
}

impl Import {
    pub const KEYS: &[&str] = &["patch_urls", "strip", "hrx_rs", "checkout", "internal"];

    pub fn read(scope: &Scope, table: &mut Table) -> Result<Self> {
        let levels = |table: Value| table.entries()?.map(|(key, levels)| Ok((key.text, levels.count()?))).collect();
        Ok(Self {
            patch_urls: table.take("patch_urls", Value::texts)?,
            strip: table.take("strip", levels)?.unwrap_or_default(),
            hrx_rs: table.take("hrx_rs", Value::text)?.map(|name| scope.qualify(name)),
            checkout: table.take("checkout", Value::flag)?.unwrap_or_default(),
            internal: table.take("internal", Value::flag)?.unwrap_or_default(),
        })
    }

    /// Returns the URLs of the directories that hold the patches. The default is `patches/loom` of the manifest's checkout.
    fn patch_dirs(&self, manifest: &Place) -> Result<Vec<Url>> {
        let folder = |relative: &str| match manifest.parent().join(relative) {
            Place::Disk(path) => Url::from_directory_path(path.canonicalize().or(std::path::absolute(path)).ok()?).ok(),
            Place::BuiltIn(_) => None,
        };
        let Some(places) = &self.patch_urls else { return Ok(Vec::from_iter(folder("../patches/loom"))) };
        let mut urls = Vec::new();
        for place in places {
            if place.text.contains("://") {
                urls.push(upstream::url(place)?);
            } else if let Some(url) = folder(&place.text) {
                urls.push(url);
            }
        }
        Ok(urls)
    }
}

struct Manifest<'a> {
    catalog: &'a mut Catalog,
    prefix: &'a str,
    import: &'a Import,
    edits: &'a Edits,
    patch_dirs: Vec<Url>,
}

pub struct Declared {
    /// The parsed manifest, which does not depend on the file's formatting.
    pub json: serde_json::Value,
    pub refusals: Vec<Refusal>,
    pub warnings: Vec<String>,
}

/// Declares the manifest's pins.
pub fn declare(catalog: &mut Catalog, prefix: &str, place: &Place, import: &Import, edits: &Edits) -> Result<Declared> {
    let first = catalog.declarations.len();
    let document = edits.document(place)?;
    let value = json::parse(&document)?;
    let root = Json::new(&value, &document);
    let mut manifest = Manifest { catalog, prefix, import, edits, patch_dirs: import.patch_dirs(place)? };
    if let Some(schema) = root.get("schema")?.filter(|schema| !schema.is_one()) {
        return Err(schema.at().error("this drv reads only manifests of schema 1").with_hint("use a newer drv"));
    }
    let mut refusals = Vec::new();
    let mut warnings = Vec::new();
    if let Some(hrx_rs) = &import.hrx_rs {
        let shape = Shape::of(&root, prefix)?;
        refusals = manifest.release_inputs(&root)?;
        manifest.bundle_inputs(&root, shape, hrx_rs)?;
        warnings = bundle::unknown_keys(&root, &value);
    } else if root.get("downloads")?.is_some() {
        refusals = manifest.release_inputs(&root)?;
    } else if root.get("submodules")?.is_some() {
        manifest.submodules(&root)?;
    } else {
        return Err((root.at().error("this is not a manifest: it has neither `downloads` nor `submodules`"))
            .with_hint("drv imports hrx-rs's `release-inputs.json` and TheRock's `therock_manifest.json`"));
    }
    let canonical = in_memory(place.path(), format!("{value:#}\n").into_bytes());
    manifest.catalog.add(manifest.named("manifest", &root), Action::Local(canonical), Vec::new())?;
    manifest.catalog.note_manifest(prefix, place);
    for declaration in &mut catalog.declarations[first..] {
        declaration.head.internal |= import.internal;
    }
    Ok(Declared { json: value, refusals, warnings })
}

impl Manifest<'_> {
    fn named(&self, name: &str, entry: &Json) -> Head {
        Head::new(format!("{}{name}", self.prefix), entry.at())
    }

    fn head(&self, group: &str, key: &Text, entry: &Json) -> Result<Head> {
        check_name(key).map(|()| self.named(&format!("{group}{}", key.text), entry))
    }

    /// Declares the pins of a `release-inputs.json`, and returns a refusal for each that is out of date.
    fn release_inputs(&mut self, root: &Json) -> Result<Vec<Refusal>> {
        let hrx = root.get("hrx")?;
        let patches = self.patches(root)?;
        // A recipe that is not the bundle's applies the native patches itself, if it wants them.
        let applied = patches.iter().filter(|patch| patch.table == PatchTable::Loom || self.import.hrx_rs.is_some());
        let applied: Vec<_> = applied.map(|patch| Patch::within(patch.name.clone(), TreePath::default())).collect();
        let mut hrx_patches = Some(applied);
        let mut sources = BTreeMap::new();
        for (key, entry) in root.entries("downloads")? {
            let patches = hrx_patches.take_if(|_| key.text == HRX).unwrap_or_default();
            let commit = hrx.as_ref().filter(|_| key.text == HRX).and_then(archived_commit);
            let (name, file) = self.download(&key, &entry, commit, patches)?;
            if !name.as_bytes().ends_with(b".tar.zst") && sources.insert(name.clone(), file).is_some() {
                return Err(entry.at().error(format!("two downloads have the `archive` name `{name}`")));
            }
        }
        if let Some((hrx, patches)) = hrx.zip(hrx_patches) {
            let git = git(&hrx.need("repository")?.text()?, &hrx.need("revision")?.text()?)?;
            self.catalog.add_source(self.named(HRX, &hrx), git, patches, Vec::new())?;
        }
        self.hrx_patch_set(root)?;
        let files = sources.into_iter().enumerate();
        let (paths, inputs) =
            files.map(|(n, (name, file))| (TreePath::from_iter([name]), (Role::File(n), file))).unzip();
        self.catalog.add(self.named("sources", &root.need("downloads")?), Action::Files(paths), inputs)?;

        if let Some(image) = root.get("build_image")? {
            self.catalog.add(
                self.named("image", &image),
                Action::Image(upstream::image(&image.text()?)?),
                Vec::new(),
            )?;
        }
        if let Some(therock) = root.get("therock")? {
            self.submodules(&therock)?;
        }
        Ok(self.stale_pins(root, &patches))
    }

    /// Declares the patches, in the order in which they apply: `hrx.patches` by name, then `native_patches` as listed.
    fn patches(&mut self, root: &Json) -> Result<Vec<PinnedPatch>> {
        let mut patches = Vec::new();
        if let Some(hrx) = root.get("hrx")? {
            for (name, hash) in hrx.entries("patches")? {
                patches.push(self.patch(PatchTable::Loom, &name, &hash, &[vec![&name.text]])?);
            }
        }
        let mut native = root.entries("native_patches")?;
        let order = order::native_patches(&root.at().document.text);
        native.sort_by_key(|(path, _)| order.get(&path.text));
        for (path, hash) in native {
            // The path is relative to the root of the checkout, which is two levels above `patches/loom`.
            let in_checkout = ["..", ".."].into_iter().chain(path.text.split('/')).collect();
            let routes = [in_checkout, path.text.rsplit('/').take(1).collect()];
            patches.push(self.patch(PatchTable::Native, &path, &hash, &routes)?);
        }
        Ok(patches)
    }

    /// Makes the error of a failed patch point at `hrx.patches`. With no patches, it declares an empty patch set, so that
    /// recipes may always name it.
    fn hrx_patch_set(&mut self, root: &Json) -> Result<()> {
        let patched = self.named(HRX, root);
        let set = patched.part("patches");
        if self.catalog.get(&set.name).is_none() {
            return self.catalog.add_patches(set.internal(), Vec::new()).map(drop);
        }
        let has_native = self.import.hrx_rs.is_some() && root.get("native_patches")?.is_some();
        let entry = if has_native { "hrx.patches and native_patches" } else { "hrx.patches" };
        for index in [set, patched].map(|head| self.catalog.get(&head.name)).into_iter().flatten() {
            self.catalog.declarations[index].head.at = root.at().document.entry(entry);
        }
        Ok(())
    }

    /// Declares the download of one patch. `routes` are its possible paths, relative to a directory of patches.
    fn patch(&mut self, table: PatchTable, key: &Text, hash: &Json, routes: &[Vec<&str>]) -> Result<PinnedPatch> {
        let file_name = key.parse(|path| TreePath::parse(path))?.file_name().map(|name| name.to_string());
        let urls = self.patch_dirs.iter().flat_map(|dir| routes.iter().map(|route| upstream::follow(dir, route)));
        let urls: Vec<_> = urls.collect();
        let download = Download {
            urls: urls.iter().map(Url::to_string).collect(),
            file_name: file_name.unwrap_or_default(),
            ..Download::default()
        };
        let pin = upstream::pin(Some(&hash.text()?), None, &hash.at(), &download)?;
        let name = self.catalog.add(self.head("patches/", key, hash)?, Action::Fetch { pin, download }, Vec::new())?;
        Ok(PinnedPatch { table, key: key.clone(), name, pin, urls })
    }

    /// Declares one download. Returns its file name, and the name of the derivation that fetches the file.
    fn download(&mut self, key: &Text, entry: &Json, commit: Option<Git>, patches: Vec<Patch>) -> Result<(Name, Text)> {
        let mut head = self.head("", key, entry)?;
        head.about.commit = commit;
        let url = entry.need("url")?.text()?;
        let mut download = upstream::download(std::slice::from_ref(&url), &head.at)?;
        let published_as = download.file_name.clone();
        let file_name = entry.get_text("archive")?.unwrap_or_else(|| url.with(&published_as));
        download.file_name.clone_from(&file_name.text);
        let fetch = Action::Fetch { pin: pin(entry, &download)?, download };

        let archive = ARCHIVES.iter().find(|(ending, _)| file_name.text.to_ascii_lowercase().ends_with(ending));
        let unpack = match (self.import.strip.get(&key.text), archive) {
            (Some(&strip), _) => Some(Unpack { strip, format: Format::Auto }),
            _ if therock::is_artifact(&published_as) => Some(Unpack { strip: 0, format: Format::TheRock }),
            (None, archive) => archive.map(|&(_, strip)| Unpack { strip, format: Format::Auto }),
        };
        let file = match unpack {
            None if patches.is_empty() => self.catalog.add(head, fetch, Vec::new())?,
            unpack => {
                let file = key.with(head.part("archive").name);
                let tree = Tree::Unpacked { archive: fetch.into(), unpack: unpack.unwrap_or_default() };
                let name = self.catalog.add_source(head, tree, patches, Vec::new())?.text;
                if let Some(stem) = ARCHIVES.iter().find_map(|(ending, _)| name.strip_suffix(ending)) {
                    self.catalog.alias(stem.into(), &name);
                    self.catalog.alias(format!("{stem}/archive"), &file.text);
                }
                file
            }
        };
        Ok((file_name.parse(|name| Name::new(name))?, file))
    }

    fn submodules(&mut self, therock: &Json) -> Result<()> {
        for entry in therock.items("submodules")? {
            // TheRock lists a submodule that its run did not check out, with no commit.
            let Some(rev) = entry.get_text("pin_sha")? else { continue };
            let head = self.head("submodules/", &entry.need("submodule_name")?.text()?, &entry)?;
            let tree = git(&entry.need("submodule_url")?.text()?, &rev)?;
            let mut patches = Vec::new();
            for path in entry.items("patches")? {
                let path = path.text()?;
                patches.push(Patch::within(
                    path.with(self.therock_tree(therock)?),
                    path.parse(|path| TreePath::parse(path))?,
                ));
            }
            self.catalog.add_source(head, tree, patches, Vec::new())?;
        }
        Ok(())
    }

    /// Returns the name of TheRock's own source, which is the manifest's download of it, or else its git commit.
    fn therock_tree(&mut self, therock: &Json) -> Result<String> {
        let download = self.named(THEROCK, therock);
        let commit = self.named("therock", therock);
        if let Some(found) = [&download, &commit].into_iter().find(|head| self.catalog.get(&head.name).is_some()) {
            return Ok(found.name.clone());
        }
        let rev = therock.need("the_rock_commit")?.text()?;
        let tree = git(&rev.with(THEROCK_REPOSITORY), &rev)?;
        Ok(self.catalog.add_source(commit, tree, Vec::new(), Vec::new())?.text)
    }
}

/// Returns the commit that the archive of hrx-system was made from, if the table `hrx` names one.
fn archived_commit(hrx: &Json) -> Option<Git> {
    let [url, rev] = ["repository", "revision"].map(|key| hrx.get_text(key).ok().flatten());
    let rev = rev.filter(|rev| upstream::is_commit(&rev.text))?;
    Some(Git { url: url?.text, rev: rev.text, submodules: Submodules::None })
}

fn git(url: &Text, rev: &Text) -> Result<Tree> {
    let git = Git { url: url.text.clone(), rev: upstream::commit(rev, &url.text)?, submodules: Submodules::None };
    Ok(Tree::Whole(Action::Git(git).into(), Vec::new()))
}

/// Returns the pin of a download, which combines the entry's own hashes with its `upstream_hash`.
fn pin(entry: &Json, download: &Download) -> Result<crate::derivation::Pin> {
    let mut hashes = [("sha256", entry.get_text("sha256")?), ("sha512", entry.get_text("sha512")?)];
    for (algorithm, hash) in entry.entries("upstream_hash")? {
        let Some((name, own)) = hashes.iter_mut().find(|(name, _)| algorithm.text.eq_ignore_ascii_case(name)) else {
            return Err((algorithm.at.error(format!("drv cannot check a hash of the kind `{}`", algorithm.text)))
                .with_hint("give `sha256` or `sha512` instead"));
        };
        let hash = hash.text()?;
        if let Some(own) = own.replace(hash.clone()).filter(|own| own.text != hash.text) {
            let error =
                entry.at().error(format!("`{name}` and `upstream_hash.{name}` differ, so no file can meet both"));
            return Err(
                error.with_hint(format!("one is `{}` and the other `{}`; correct the wrong one", own.text, hash.text))
            );
        }
    }
    let [(_, sha256), (_, sha512)] = hashes;
    upstream::pin(sha256.as_ref(), sha512.as_ref(), &entry.at(), download)
}
