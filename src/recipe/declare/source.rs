//! `[fetch]` and `[source]`: a download, and the steps from it to a patched tree.

use std::collections::{BTreeSet, HashSet};

use super::scope::{ABOUT, Reference, Scope};
use super::{toolchain, upstream};
use crate::derivation::{Action, Download, Format, Git, PatchFile, Role, Submodules, Unpack};
use crate::recipe::Result;
use crate::recipe::catalog::{Catalog, Head, Inputs, Work};
use crate::recipe::error::listed;
use crate::recipe::lock::{Part, Query};
use crate::recipe::syntax::document::Text;
use crate::recipe::syntax::table::{Table, Value};
use crate::tree::TreePath;

const ORIGINS: &[&str] = &["urls", "git", "path", "debian", "from", "debs"];
const KEYS: &[&str] = &[
    "sha256",
    "sha512",
    "tree_hash",
    "strip",
    "format",
    "rev",
    "submodules",
    "suite",
    "debian_patches",
    "components",
    "patches",
    "runtime",
];

/// How a source gets its unpatched tree.
pub enum Tree {
    Unpacked { archive: Work, unpack: Unpack },
    Whole(Work, Inputs),
}

pub struct Patch {
    pub file: PatchFile,
    /// The derivation that is, or holds, the file.
    pub holder: Text,
}

impl Patch {
    pub fn within(holder: Text, path: TreePath) -> Self {
        let whole = || holder.text.rsplit('/').next().unwrap_or_default().into();
        let name = path.file_name().map_or_else(whole, |name| name.to_string());
        Self { file: PatchFile { name, path }, holder }
    }
}

impl Catalog {
    /// Declares `NAME`, and those of `NAME/archive`, `NAME/tree` and `NAME/patches` that the source needs.
    pub fn add_source(&mut self, head: Head, tree: Tree, patches: Vec<Patch>, references: Inputs) -> Result<Text> {
        let (work, mut inputs) = match tree {
            Tree::Whole(work, inputs) => (work, inputs),
            Tree::Unpacked { archive, unpack } => {
                let archive = self.add(head.part("archive"), archive, Vec::new())?;
                (Action::Unpack(unpack).into(), vec![(Role::Archive, archive)])
            }
        };
        let tree_head = head.part("tree");
        if patches.is_empty() {
            inputs.extend(references);
            let name = self.add(head, work, inputs)?;
            self.alias(tree_head.name, &name.text);
            return Ok(name);
        }
        let base = self.add(tree_head, work, inputs)?;
        let set = self.add_patches(head.part("patches"), patches)?;
        self.add(
            head,
            Action::Patch,
            [(Role::Base, base), (Role::Patches, set)].into_iter().chain(references).collect(),
        )
    }

    pub fn add_patches(&mut self, head: Head, patches: Vec<Patch>) -> Result<Text> {
        let mut taken = HashSet::new();
        let numbered = patches.into_iter().enumerate().map(|(position, Patch { mut file, holder })| {
            while !taken.insert(file.name.clone()) {
                file.name = format!("{}-{}", position + 1, file.name);
            }
            (file, (Role::Patch(position), holder))
        });
        let (files, inputs) = numbered.unzip();
        self.add(head, Action::Patches(files), inputs)
    }
}

pub fn declare_fetch(catalog: &mut Catalog, scope: &Scope, name: Text, value: Value) -> Result<()> {
    let mut table = value.table("a fetch", &[&["urls", "sha256", "sha512"], ABOUT])?;
    let head = scope.head(name, &mut table)?;
    let download = download(&mut table)?;
    catalog.add(head, pinned(&mut table, download)?, Vec::new()).map(drop)
}

pub fn declare(catalog: &mut Catalog, scope: &Scope, name: Text, value: Value) -> Result<()> {
    let mut table = value.table("a source", &[ORIGINS, KEYS, ABOUT])?;
    let head = scope.head(name, &mut table)?;
    let Some(&origin) = ORIGINS.iter().find(|key| table.has(key)) else {
        return Err(head.at.error(format!("the source `{}` needs one of {}", head.name, listed(ORIGINS))));
    };
    let mut patches = Vec::new();
    let tree = match origin {
        "urls" => archive(&mut table)?,
        "git" => Tree::Whole(git(&mut table)?.into(), Vec::new()),
        "path" => Tree::Whole(Work::Files(scope.dir.join(table.need("path", Value::text)?.text)), Vec::new()),
        "debian" => debian(catalog, &head, &mut table, &mut patches)?,
        "debs" => debs(&head, &mut table)?,
        _ => match scope.reference(table.need("from", Value::text)?)? {
            Reference::Files(place) => Tree::Whole(Work::Files(place), Vec::new()),
            Reference::Within(archive, path) if path.is_root() && (table.has("strip") || table.has("format")) => {
                Tree::Whole(Action::Unpack(unpack(&mut table)?).into(), vec![(Role::Archive, archive)])
            }
            Reference::Within(base, path) => Tree::Whole(Action::Select(path).into(), vec![(Role::Base, base)]),
        },
    };
    let has_debian_patches = !patches.is_empty();
    for text in table.list("patches")? {
        patches.push(patch(catalog, scope, &head, text, patches.len())?);
    }
    let references = scope.inputs(table.list("runtime")?, |_| Role::Runtime);
    table.finish(&format!("`{origin}`"))?;
    catalog.add_source(head.clone(), tree, patches, references)?;
    if has_debian_patches {
        follow_source_format(catalog, &head);
    }
    Ok(())
}

/// Makes `NAME/patches` consult the lock, since only the package's files tell where Debian's patches are.
fn follow_source_format(catalog: &mut Catalog, source: &Head) {
    let [Some(tree), Some(set)] = ["tree", "patches"].map(|part| catalog.get(&source.part(part).name)) else { return };
    if let Work::Locked { entry, query, .. } = &catalog.declarations[tree].work
        && let Some(Action::Patches(files)) = catalog.declarations[set].action()
    {
        let work = Work::Locked { entry: entry.clone(), query: query.clone(), part: Part::Patches(files.clone()) };
        catalog.declarations[set].work = work;
    }
}

fn download(table: &mut Table) -> Result<Download> {
    upstream::download(&table.need("urls", Value::texts)?, &table.at)
}

fn pinned(table: &mut Table, download: Download) -> Result<Action> {
    let sha256 = table.take("sha256", Value::text)?;
    let sha512 = table.take("sha512", Value::text)?;
    Ok(Action::Fetch { pin: upstream::pin(sha256.as_ref(), sha512.as_ref(), &table.at, &download)?, download })
}

fn unpack(table: &mut Table) -> Result<Unpack> {
    let format = table.take("format", |value| value.choice(&[("auto", Format::Auto), ("therock", Format::TheRock)]))?;
    Ok(Unpack { strip: table.take("strip", Value::count)?.unwrap_or(0), format: format.unwrap_or_default() })
}

fn archive(table: &mut Table) -> Result<Tree> {
    let download = download(table)?;
    let unpack = unpack(table)?;
    match table.take("tree_hash", Value::text)? {
        None => Ok(Tree::Unpacked { archive: pinned(table, download)?.into(), unpack }),
        Some(pin) if table.has("sha256") || table.has("sha512") => Err((pin.at.error("this source has two pins"))
            .with_hint("keep `sha256` to pin the archive's bytes, or `tree_hash` to pin what they unpack to")),
        Some(pin) => Ok(Tree::Whole(
            Action::FetchTree { tree_hash: pin.parse(str::parse)?, download, unpack }.into(),
            Vec::new(),
        )),
    }
}

fn git(table: &mut Table) -> Result<Action> {
    let url = table.need("git", Value::text)?.text;
    let rev = table.need("rev", Value::text).map_err(|error| error.with_hint("`rev` is the full hash of a commit"))?;
    let submodules = table.take("submodules", |value| {
        if value.is_flag() {
            return Ok(if value.flag()? { Submodules::All } else { Submodules::None });
        }
        let paths = value.texts()?.into_iter().map(|path| Ok(path.parse(|text| TreePath::parse(text))?.to_string()));
        let paths = paths.collect::<Result<BTreeSet<_>>>()?;
        Ok(if paths.is_empty() { Submodules::None } else { Submodules::Only(paths) })
    })?;
    Ok(Action::Git(Git { rev: upstream::commit(&rev, &url)?, url, submodules: submodules.unwrap_or_default() }))
}

/// Declares a Debian source. Its `debian` directory is `NAME/debian`, which is fetched only if something names it.
fn debian(catalog: &mut Catalog, head: &Head, table: &mut Table, patches: &mut Vec<Patch>) -> Result<Tree> {
    let source = toolchain::package_name(table.need("debian", Value::text)?)?;
    let query = Box::new(Query { source: Some(source), suite: toolchain::suite(table)?, ..Query::default() });
    let locked = |part| Work::Locked { entry: head.name.clone(), query: query.clone(), part };
    let mut add = |name, part, inputs| catalog.add(head.part(name).internal(), locked(part), inputs);
    let archive = add("debian/archive", Part::PackagingArchive, Vec::new())?;
    let packaging = add("debian", Part::Packaging, vec![(Role::Archive, archive)])?;
    if table.take("debian_patches", Value::flag)? == Some(true) {
        patches.push(Patch::within(packaging.clone(), packaging.parse(|_| TreePath::parse("patches/series"))?));
    }
    let archive = add("archive", Part::MainArchive, Vec::new())?;
    catalog.alias(head.part("debian/tree").name, &packaging.text);
    let tree = Part::Tree { unpack: unpack(table)?, components: table.take("components", Value::texts)? };
    Ok(Tree::Whole(locked(tree), vec![(Role::Archive, archive)]))
}

/// Declares the files of some binary packages, without those of their dependencies.
fn debs(head: &Head, table: &mut Table) -> Result<Tree> {
    let debs = table.list("debs")?.into_iter().map(toolchain::package_name).collect::<Result<BTreeSet<_>>>()?;
    if debs.is_empty() {
        return Err(head.at.error("`debs` is empty").with_hint("list the names of binary packages"));
    }
    let query = Box::new(Query { debs, suite: toolchain::suite(table)?, ..Query::default() });
    let strip = table.take("strip", Value::count)?.unwrap_or(0);
    let part = Part::Debs(Unpack { strip, ..Unpack::default() });
    Ok(Tree::Whole(Work::Locked { entry: head.name.clone(), query, part }, Vec::new()))
}

fn patch(catalog: &mut Catalog, scope: &Scope, source: &Head, text: Text, position: usize) -> Result<Patch> {
    let place = match scope.reference(text.clone())? {
        Reference::Within(holder, path) => return Ok(Patch::within(holder, path)),
        Reference::Files(place) => place,
    };
    let at = text.at.clone();
    let name = text.text.rsplit('/').next().unwrap_or_default();
    let head = Head { at, ..source.part(&format!("patches/{}/{name}", position + 1)).internal() };
    // A series names the files around it, so its whole directory is taken.
    let (place, path) = match name {
        "series" => (place.parent().join("."), text.parse(|_| TreePath::parse(name))?),
        _ => (place, TreePath::default()),
    };
    Ok(Patch::within(catalog.add(head, Work::Files(place), Vec::new())?, path))
}
