//! Reads a set of recipes and all that it imports.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::catalog::{Catalog, Declaration, Work};
use super::declare::build::{Draft, Drafts};
use super::declare::params::Params;
use super::declare::scope::{ABOUT, Scope};
use super::declare::{merge, source, toolchain};
use super::footprint::Footprint;
use super::lock::{self, Lock, Part};
use super::manifest::checkout::Checkout;
use super::manifest::{self, Import};
use super::pin_values::PinValues;
use super::place::Place;
use super::refusal::Refusal;
use super::syntax::document::Text;
use super::syntax::table::Value;
use super::{Error, Options, Result};
use crate::derivation::Role;
use crate::text::ends_with_part;

/// The top-level tables, in the order of reading. Imports come last, so that a file's own errors are reported first.
const TABLES: &[&str] = &["params", "fetch", "source", "toolchain", "template", "build", "test", "merge", "import"];

/// This limit is above any real use, and low enough that imports which multiply exponentially are refused quickly.
const MAX_IMPORTS: usize = 256;

#[derive(Default)]
pub struct Read {
    pub catalog: Catalog,
    /// The locks of imported recipes.
    pub locks: Vec<Lock>,
    /// The imports, by their full names.
    pub imports: HashMap<String, Imported>,
    pub refusals: Vec<Refusal>,
    /// Pairs of the prefix of an import's names and a warning about that import.
    pub warnings: Vec<(String, String)>,
    /// The imports that feed a bundle of hrx-rs.
    pub bundles: Vec<Bundle>,
    pub footprint: Footprint,
}

pub struct Imported {
    pub place: Place,
    /// The parsed JSON, if the import is a manifest.
    pub manifest: Option<serde_json::Value>,
}

/// An import of a manifest that has the key `hrx_rs`.
pub struct Bundle {
    pub prefix: String,
    pub manifest: Place,
    /// The name of the source of hrx-rs.
    pub source: Text,
    /// The checkout that replaces that source.
    pub checkout: Option<Checkout>,
}

impl Bundle {
    /// Says which hrx-rs the bundle is built from.
    pub fn describe(&self, catalog: &Catalog) -> String {
        let source = catalog.get(&self.source.text).map(|index| &catalog.declarations[index]);
        if let Some(Work::Files(dir)) = source.map(|source| &source.work) {
            return format!("hrx-rs in `{dir}` and the manifest `{}`", self.manifest);
        }
        let release = match source.and_then(|source| source.head.about.version.as_ref()) {
            Some(version) => format!("hrx-rs {version}"),
            None => "hrx-rs".into(),
        };
        match (&self.checkout, &self.manifest) {
            (Some(checkout), _) => format!("the checkout of {release} in `{}`", checkout.root()),
            (None, Place::Disk(_)) => format!("{release} and the manifest `{}`", self.manifest),
            (None, Place::BuiltIn(_)) => format!("{release} as released"),
        }
    }
}

struct Reader<'a> {
    options: &'a Options,
    read: Read,
    params: Params,
    drafts: Drafts,
    /// The recipes being read, outermost first.
    open: Vec<Place>,
    /// The names of the overrides that replaced an import's file.
    used_overrides: HashSet<&'a str>,
}

pub fn read(place: &Place, options: &Options) -> Result<Read> {
    let mut reader = Reader {
        options,
        read: Read::default(),
        params: Params::default(),
        drafts: Drafts::default(),
        open: Vec::new(),
        used_overrides: HashSet::new(),
    };
    if is_manifest(place) {
        reader.manifest("", place, &Import::default())?;
    } else {
        reader.recipes("", place)?;
    }
    reader.finish()
}

fn is_manifest(place: &Place) -> bool {
    place.has_extension("json") && !place.is_dir()
}

/// Returns the location of the lock file for the recipes at `place`.
pub fn lock_beside(place: &Place) -> Place {
    if place.is_dir() { place.join(lock::FILE_NAME) } else { place.parent().join(lock::FILE_NAME) }
}

impl Reader<'_> {
    fn recipes(&mut self, prefix: &str, place: &Place) -> Result<()> {
        let files = place.recipe_files().map_err(|cause| Error::Read { file: place.to_string(), cause })?;
        self.read.footprint.note_listing(place, &files);
        if files.is_empty() {
            return Err(Error::new(format!("`{place}` holds no `*.toml` recipe"))
                .with_hint("`drv init` writes a first one, and `-f` names recipes elsewhere"));
        }
        self.open.push(place.identity());
        for file in files {
            let scope = Scope { prefix: prefix.into(), dir: file.parent() };
            let document = self.options.edits.document(&file)?;
            self.read.footprint.note_text(&file, Some(document.hash()));
            let mut recipe = Value::parse(&document)?.table("a recipe", &[TABLES])?;
            for &kind in TABLES {
                for (name, value) in recipe.take(kind, Value::entries)?.into_iter().flatten() {
                    self.declare(&scope, kind, name, value)?;
                }
            }
        }
        self.open.pop();
        Ok(())
    }

    fn declare(&mut self, scope: &Scope, kind: &str, name: Text, value: Value) -> Result<()> {
        let catalog = &mut self.read.catalog;
        match kind {
            "params" => self.params.declare(scope, name, value),
            "fetch" => source::declare_fetch(catalog, scope, name, value),
            "source" => source::declare(catalog, scope, name, value),
            "toolchain" => toolchain::declare(catalog, scope, name, value),
            "template" => self.drafts.add_template(Draft::read(catalog, scope, "a template", name, value)?),
            "build" => Draft::read(catalog, scope, "a build", name, value).map(|build| self.drafts.add_build(build)),
            "test" => Draft::read_test(catalog, scope, name, value).map(|test| self.drafts.add_build(test)),
            "merge" => merge::declare(catalog, scope, name, value),
            "import" => self.import(scope, name, value),
            _ => unreachable!("each of `TABLES` has an arm"),
        }
    }

    fn import(&mut self, scope: &Scope, name: Text, value: Value) -> Result<()> {
        let mut table = value.table("an import", &[&["file", "builtin"], Import::KEYS, ABOUT])?;
        let head = scope.head(name, &mut table)?;
        let declared = match table.take("builtin", Value::flag)? {
            Some(true) => Place::built_in(),
            _ => scope.dir.join(table.need("file", Value::text)?.text),
        };
        let replacement = self.options.overrides.iter().rfind(|(name, _)| ends_with_part(&head.name, name));
        if let Some((name, _)) = replacement {
            self.used_overrides.insert(name);
        }
        let mut place = replacement.map_or_else(|| declared.clone(), |(_, path)| Place::Disk(path.clone()));
        let prefix = format!("{}/", head.name);

        match self.read.imports.get(&head.name) {
            // Several files of one directory may import the same recipes under the same name.
            Some(first) if first.manifest.is_none() && first.place.identity() == place.identity() => return Ok(()),
            Some(first) => {
                return Err((head.at.error(format!("`{}` is the import of `{}` already", head.name, first.place)))
                    .with_hint("rename one"));
            }
            None if self.open.contains(&place.identity()) => {
                return Err((head.at.error(format!("`{place}` imports itself")))
                    .with_hint("the recipes of one directory see each other with no import"));
            }
            None if self.open.len() + self.read.imports.len() > MAX_IMPORTS => {
                return Err(head.at.error(format!("the recipes have more than {MAX_IMPORTS} imports")));
            }
            None => {}
        }
        let manifest = if is_manifest(&declared) {
            let import = Import::read(scope, &mut table)?;
            match Checkout::nearest(&self.options.dir).filter(|_| replacement.is_none()) {
                Some(checkout) if import.checkout => self.checkout_manifest(&prefix, &mut place, &checkout, &import),
                Some(checkout) => {
                    self.warn_of_ignored_checkout(&head.name, &place, &checkout);
                    self.manifest(&prefix, &place, &import)
                }
                None => self.manifest(&prefix, &place, &import),
            }
            .map(Some)
        } else {
            table.finish(if declared == Place::built_in() { "`builtin`" } else { "a `file` of recipes" })?;
            let lock = Lock::read(&lock_beside(&place), &self.options.edits)?;
            self.read.footprint.note_text(&lock_beside(&place), lock.text_hash);
            self.read.locks.push(lock);
            self.recipes(&prefix, &place).map(|()| None)
        };
        let manifest = manifest.map_err(|error| match error {
            Error::Read { .. } if replacement.is_some() => Error::new(format!("`--override {}`: {error}", head.name)),
            Error::Read { .. } => head.at.error(error).with_hint("`file` is relative to the recipe's own file"),
            error => error,
        })?;
        self.read.imports.insert(head.name, Imported { place, manifest });
        Ok(())
    }

    fn manifest(&mut self, prefix: &str, place: &Place, import: &Import) -> Result<serde_json::Value> {
        if let Place::Disk(_) = place {
            // A manifest is compared with the patches and other files around it.
            self.read.footprint.mark_partial();
        }
        let declared = manifest::declare(&mut self.read.catalog, prefix, place, import, &self.options.edits)?;
        self.read.refusals.extend(declared.refusals);
        self.read.warnings.extend(declared.warnings.into_iter().map(|warning| (prefix.into(), warning)));
        if let Some(source) = import.hrx_rs.clone() {
            let checkout = Checkout::of(place).filter(|checkout| import.checkout && checkout.has_notices());
            self.read.bundles.push(Bundle { prefix: prefix.into(), manifest: place.clone(), source, checkout });
        }
        Ok(declared.json)
    }

    /// Imports the manifest of `checkout`, and sets `place` to it. If that manifest cannot be imported, the one at
    /// `place` declares the names that the recipes refer to, and each of them is refused with the checkout's error.
    fn checkout_manifest(
        &mut self,
        prefix: &str,
        place: &mut Place,
        checkout: &Checkout,
        import: &Import,
    ) -> Result<serde_json::Value> {
        let Err(error) =
            manifest::declare(&mut Catalog::default(), prefix, &checkout.manifest(), import, &self.options.edits)
        else {
            *place = checkout.manifest();
            return self.manifest(prefix, place, import);
        };
        let first = self.read.catalog.declarations.len();
        let declared = manifest::declare(&mut self.read.catalog, prefix, place, import, &self.options.edits)?;
        self.read.refusals.push(Refusal::of_all(first..self.read.catalog.declarations.len(), &error));
        Ok(declared.json)
    }

    /// Warns if the import `name` reads another copy of the manifest than that of the checkout around it.
    fn warn_of_ignored_checkout(&mut self, name: &str, used: &Place, checkout: &Checkout) {
        let own = checkout.manifest();
        if used.path().file_name() == own.path().file_name() && used.identity() != own.identity() {
            let warning =
                format!("using `{used}`, not this checkout's `{own}`; `--override {name}={own}` takes that one");
            self.read.warnings.push((format!("{name}/"), warning));
        }
    }

    fn finish(mut self) -> Result<Read> {
        for (name, value) in &self.options.set {
            self.params.set(name, value)?;
        }
        let Read { catalog, imports, refusals, bundles, .. } = &mut self.read;
        let overrides: Vec<_> =
            self.options.overrides.iter().filter(|(name, _)| !self.used_overrides.contains(&**name)).collect();
        let mut checkouts = Vec::new();
        for bundle in &*bundles {
            let source = catalog.resolve(&bundle.source)?;
            if let Some(checkout) = &bundle.checkout {
                checkout.replace_source(catalog, source)?;
                checkouts.push(source);
            }
        }
        let values = PinValues { imports, overrides: &overrides, checkouts: &checkouts };
        self.drafts.finish(catalog, &self.params, |catalog, name| values.get(catalog, name))?;
        toolchain::note_images(catalog)?;
        declare_package_lists(catalog)?;
        for (name, path) in overrides {
            let index = replace(catalog, name, path)?;
            // The user's own file is not out of date.
            refusals.retain(|refusal| refusal.declarations != (index..index + 1));
        }
        Ok(self.read)
    }
}

/// Declares `NAME/packages` for each toolchain that has packages.
fn declare_package_lists(catalog: &mut Catalog) -> Result<()> {
    for index in 0..catalog.declarations.len() {
        let Declaration { head, work, .. } = &catalog.declarations[index];
        let list = head.part("packages").internal();
        if matches!(work, Work::Locked { part: Part::Packages, .. }) && catalog.get(&list.name).is_none() {
            let toolchain = Text { text: head.name.clone(), at: head.at.clone() };
            catalog.add(list, Work::PackageList { toolchain: index }, vec![(Role::Base, toolchain)])?;
        }
    }
    Ok(())
}

/// Applies `--override NAME=PATH`, and returns the index of the declaration, which keeps its runtime references.
fn replace(catalog: &mut Catalog, name: &str, path: &Path) -> Result<usize> {
    let index = catalog.find(name)?;
    if let Err(cause) = path.metadata() {
        return Err(Error::new(format!("`--override {name}`: cannot read `{}`: {cause}", path.display()))
            .with_hint("the path is relative to the current directory"));
    }
    let declaration = &mut catalog.declarations[index];
    declaration.work = Work::Files(Place::Disk(path.into()));
    declaration.inputs.retain(|(role, _)| *role == Role::Runtime);
    Ok(index)
}
