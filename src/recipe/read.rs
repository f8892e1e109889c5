//! Reads a set of recipes and all that it imports.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::build::{Draft, Drafts};
use super::catalog::{Catalog, Work, ends_with_part};
use super::document::{Document, Text};
use super::lock::{self, Lock};
use super::manifest::{self, Import};
use super::params::Params;
use super::place::Place;
use super::scope::{ABOUT, Scope};
use super::table::Value;
use super::{Error, Options, Result, merge, source, toolchain};
use crate::derivation::Role;

/// Imports come last, so that a file's own faults are reported before theirs.
const TABLES: &[&str] = &["params", "fetch", "source", "toolchain", "template", "build", "merge", "import"];

/// More than anyone means, and few enough that imports which multiply are refused quickly.
const MOST_IMPORTS: usize = 256;

/// The value of an entry of `pins` whose download `--override` has replaced.
const OVERRIDDEN: &str = "overridden";

pub struct Read {
    pub catalog: Catalog,
    /// The locks of imported recipes.
    pub locks: Vec<Lock>,
    /// The names of the imports that read a built-in manifest.
    pub built_in_manifests: Vec<String>,
}

struct Reader<'a> {
    options: &'a Options,
    read: Read,
    params: Params,
    drafts: Drafts,
    /// The recipes being read, outermost first.
    open: Vec<Place>,
    imports: usize,
    /// The names of the overrides that replaced an import's file.
    spent: HashSet<&'a str>,
}

pub fn read(place: &Place, options: &Options) -> Result<Read> {
    let mut reader = Reader {
        options,
        read: Read { catalog: Catalog::default(), locks: Vec::new(), built_in_manifests: Vec::new() },
        params: Params::default(),
        drafts: Drafts::default(),
        open: Vec::new(),
        imports: 0,
        spent: HashSet::new(),
    };
    if is_manifest(place) {
        manifest::declare(&mut reader.read.catalog, "", place, &Import::default())?;
    } else {
        reader.recipes("", place)?;
    }
    reader.finish()
}

fn is_manifest(place: &Place) -> bool {
    place.has_extension("json") && !place.is_dir()
}

/// Where the lock of the recipes at `place` lies.
pub fn lock_beside(place: &Place) -> Place {
    if place.is_dir() { place.join(lock::FILE_NAME) } else { place.parent().join(lock::FILE_NAME) }
}

impl Reader<'_> {
    fn recipes(&mut self, prefix: &str, place: &Place) -> Result<()> {
        let files = match place.is_dir() {
            true => place.recipes().map_err(|cause| Error::Read { file: place.to_string(), cause })?,
            false => vec![place.clone()],
        };
        if files.is_empty() {
            return Err(Error::new(format!("`{place}` holds no `*.toml` recipe"))
                .with_hint("`drv init` writes a first one, and `-f` names recipes elsewhere"));
        }
        self.open.push(identity(place));
        for file in files {
            let scope = Scope { prefix: prefix.into(), dir: file.parent() };
            let document = Document::read(&file)?;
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
            "merge" => merge::declare(catalog, scope, name, value),
            _ => self.import(scope, name, value),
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
        self.spent.extend(replacement.map(|(name, _)| name.as_str()));
        let place = replacement.map_or_else(|| declared.clone(), |(_, path)| Place::Disk(path.clone()));
        let prefix = format!("{}/", head.name);

        self.imports += 1;
        if self.open.contains(&identity(&place)) {
            return Err((head.at.error(format!("`{place}` imports itself")))
                .with_hint("the recipes of one directory see each other with no import"));
        } else if self.imports > MOST_IMPORTS {
            return Err(head.at.error(format!("the recipes have more than {MOST_IMPORTS} imports")));
        }
        let imported = if is_manifest(&declared) {
            if matches!(place, Place::BuiltIn(_)) {
                self.read.built_in_manifests.push(head.name.clone());
            }
            let import = Import::read(&mut table)?;
            manifest::declare(&mut self.read.catalog, &prefix, &place, &import)
        } else {
            table.finish(if declared == Place::built_in() {
                "builtin"
            } else {
                "file` naming recipes, not a `.json"
            })?;
            self.read.locks.push(Lock::read(&lock_beside(&place))?);
            self.recipes(&prefix, &place)
        };
        imported.map_err(|error| match error {
            Error::Read { .. } if replacement.is_some() => Error::new(format!("`--override {}`: {error}", head.name)),
            Error::Read { .. } => head.at.error(error).with_hint("`file` is relative to the recipe's own file"),
            error => error,
        })
    }

    fn finish(mut self) -> Result<Read> {
        for (name, value) in &self.options.set {
            self.params.set(name, value)?;
        }
        let catalog = &mut self.read.catalog;
        let overrides: Vec<_> =
            self.options.overrides.iter().filter(|(name, _)| !self.spent.contains(&**name)).collect();
        self.drafts.finish(catalog, &self.params, |catalog, name| pin_of(catalog, name, &overrides))?;
        toolchain::note_images(catalog)?;
        for (name, path) in overrides {
            replace(catalog, name, path)?;
        }
        Ok(self.read)
    }
}

fn identity(place: &Place) -> Place {
    match place {
        Place::Disk(path) => Place::Disk(path.canonicalize().unwrap_or_else(|_| path.clone())),
        Place::BuiltIn(_) => place.clone(),
    }
}

/// The pin of a download, or of the one that a source comes from.
fn pin_of(catalog: &Catalog, name: &Text, overrides: &[&(String, PathBuf)]) -> Result<String> {
    let parts = ["", "/tree", "/archive"].map(|part| catalog.get(&format!("{}{part}", name.text)));
    for index in parts.into_iter().flatten() {
        if overrides.iter().any(|(name, _)| catalog.find(name).is_ok_and(|found| found == index)) {
            return Ok(OVERRIDDEN.into());
        } else if let Some(pin) = catalog.declarations[index].action().and_then(|action| action.pin()) {
            return Ok(pin);
        }
    }
    let error = name.at.error(format!("no download with a pin in the recipes is called `{}`", name.text));
    Err(if parts[0].is_some() { error } else { error.suggesting(&name.text, catalog.shown_names()) })
}

/// `--override NAME=PATH`. What stands in for a derivation keeps its references.
fn replace(catalog: &mut Catalog, name: &str, path: &Path) -> Result<()> {
    let index = catalog.find(name)?;
    if let Err(cause) = path.metadata() {
        return Err(Error::new(format!("`--override {name}`: cannot read `{}`: {cause}", path.display()))
            .with_hint("the path is relative to the current directory"));
    }
    let declaration = &mut catalog.declarations[index];
    declaration.work = Work::Files(Place::Disk(path.into()));
    declaration.inputs.retain(|(role, _)| *role == Role::Runtime);
    Ok(())
}
