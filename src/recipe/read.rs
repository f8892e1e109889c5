//! Reads a set of recipes and all that it imports.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::catalog::{Catalog, Work, ends_with_part};
use super::declare::build::{Draft, Drafts};
use super::declare::params::Params;
use super::declare::scope::{ABOUT, Scope};
use super::declare::{merge, source, toolchain};
use super::lock::{self, Lock};
use super::manifest::{self, Import};
use super::place::Place;
use super::syntax::document::{Document, Text};
use super::syntax::table::Value;
use super::{Error, Options, Result};
use crate::derivation::Role;

/// The top-level tables, in the order of reading. Imports come last, so that a file's own errors are reported first.
const TABLES: &[&str] = &["params", "fetch", "source", "toolchain", "template", "build", "test", "merge", "import"];

/// This limit is above any real use, and low enough that imports which multiply exponentially are refused quickly.
const MAX_IMPORTS: usize = 256;

/// The value of an entry of `pins` whose download `--override` has replaced.
const OVERRIDDEN: &str = "overridden";

pub struct Read {
    pub catalog: Catalog,
    /// The locks of imported recipes.
    pub locks: Vec<Lock>,
    /// The imports, by their full names.
    pub imports: HashMap<String, Imported>,
}

pub struct Imported {
    pub place: Place,
    pub overridden: bool,
    /// The parsed JSON, if the import is a manifest.
    pub manifest: Option<serde_json::Value>,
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
        read: Read { catalog: Catalog::default(), locks: Vec::new(), imports: HashMap::new() },
        params: Params::default(),
        drafts: Drafts::default(),
        open: Vec::new(),
        used_overrides: HashSet::new(),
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

/// Returns the location of the lock file for the recipes at `place`.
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
        self.open.push(place.identity());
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
            "test" => Draft::read_test(catalog, scope, name, value).map(|test| self.drafts.add_build(test)),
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
        if let Some((name, _)) = replacement {
            self.used_overrides.insert(name);
        }
        let place = replacement.map_or_else(|| declared.clone(), |(_, path)| Place::Disk(path.clone()));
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
            let import = Import::read(&mut table)?;
            manifest::declare(&mut self.read.catalog, &prefix, &place, &import).map(Some)
        } else {
            table.finish(if declared == Place::built_in() { "`builtin`" } else { "a `file` of recipes" })?;
            self.read.locks.push(Lock::read(&lock_beside(&place))?);
            self.recipes(&prefix, &place).map(|()| None)
        };
        let manifest = manifest.map_err(|error| match error {
            Error::Read { .. } if replacement.is_some() => Error::new(format!("`--override {}`: {error}", head.name)),
            Error::Read { .. } => head.at.error(error).with_hint("`file` is relative to the recipe's own file"),
            error => error,
        })?;
        self.read.imports.insert(head.name, Imported { place, overridden: replacement.is_some(), manifest });
        Ok(())
    }

    fn finish(mut self) -> Result<Read> {
        for (name, value) in &self.options.set {
            self.params.set(name, value)?;
        }
        let Read { catalog, imports, .. } = &mut self.read;
        let overrides: Vec<_> =
            self.options.overrides.iter().filter(|(name, _)| !self.used_overrides.contains(&**name)).collect();
        self.drafts.finish(catalog, &self.params, |catalog, name| match name.text.split_once(':') {
            Some((import, entry)) => manifest_entry(imports, &name.with(import), entry),
            None => pin_of(catalog, name, &overrides),
        })?;
        toolchain::note_images(catalog)?;
        for (name, path) in overrides {
            replace(catalog, name, path)?;
        }
        Ok(self.read)
    }
}

/// Returns the pin of a download. For a source, it returns the pin of the download that the source comes from.
fn pin_of(catalog: &Catalog, name: &Text, overrides: &[&(String, PathBuf)]) -> Result<String> {
    let parts = ["", "/tree", "/archive"].map(|part| catalog.get(&format!("{}{part}", name.text)));
    for index in parts.into_iter().flatten() {
        if overrides.iter().any(|(name, _)| catalog.find(name).is_ok_and(|found| found == index)) {
            return Ok(OVERRIDDEN.into());
        } else if let Some(pin) = catalog.declarations[index].action().and_then(|action| action.pin()) {
            return Ok(pin);
        }
    }
    catalog.resolve(name)?;
    Err(name.at.error(format!("`{}` has no pin in the recipes", name.text)).with_hint("name a download or its source"))
}

/// Returns an entry of a manifest as text. A string is unquoted, a missing entry is empty, and any other value is JSON.
fn manifest_entry(imports: &HashMap<String, Imported>, import: &Text, entry: &str) -> Result<String> {
    let Some(manifest) = imports.get(&import.text).and_then(|imported| imported.manifest.as_ref()) else {
        let error = import.at.error(format!("no import of a manifest is called `{}`", import.text));
        return Err(error.suggesting(&import.text, imports.keys().map(String::as_str)));
    };
    Ok(match manifest.pointer(&format!("/{entry}")) {
        None | Some(serde_json::Value::Null) => String::new(),
        Some(serde_json::Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
    })
}

/// Applies `--override NAME=PATH`. The replacement keeps the derivation's runtime references.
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
