//! `[toolchain]`: an image, locked packages, packages on top of an image, or another toolchain with more packages.

use super::scope::{ABOUT, Scope};
use super::upstream;
use crate::derivation::{Action, Role};
use crate::recipe::Result;
use crate::recipe::catalog::{Catalog, Work, cycle};
use crate::recipe::lock::{Part, Query, check_snapshot};
use crate::recipe::syntax::document::Text;
use crate::recipe::syntax::table::{Table, Value};

/// bookworm no longer changes, so its locks stay valid, and its C library is old enough for most hosts.
const DEFAULT_SUITE: &str = "bookworm";

/// A toolchain's `extends`. It is resolved once all recipes are read, since the parent may be declared later.
#[derive(Debug)]
pub struct Extension {
    parent: Text,
    /// The toolchain's own `suite`, which overrides the parent's.
    suite: Option<String>,
}

pub fn declare(catalog: &mut Catalog, scope: &Scope, name: Text, value: Value) -> Result<()> {
    let mut table = value.table("a toolchain", &[&["packages", "image", "suite", "snapshot", "extends"], ABOUT])?;
    let head = scope.head(name, &mut table)?;
    let packages = table.list("packages")?.into_iter().map(package_name).collect::<Result<Vec<_>>>()?;
    if let Some(parent) = table.take("extends", Value::text)? {
        let extension = Extension { parent: scope.qualify(parent), suite: own_suite(&mut table)? };
        let query = Query { packages: packages.into_iter().collect(), at: snapshot(&mut table)?, ..Query::default() };
        table.finish("`extends`")?;
        catalog.extensions.insert(catalog.declarations.len(), extension);
        let work = Work::Locked { entry: head.name.clone(), query: query.into(), part: Part::Packages };
        return catalog.add(head, work, Vec::new()).map(drop);
    }
    let base = match table.take("image", Value::text)? {
        None => None,
        Some(image) if !image.text.contains([':', '@']) => Some(scope.qualify(image)),
        Some(image) if packages.is_empty() => {
            table.finish("an `image` that has no `packages`")?;
            return catalog.add(head, Action::Image(upstream::image(&image)?), Vec::new()).map(drop);
        }
        Some(image) => Some(catalog.add(head.part("image"), Action::Image(upstream::image(&image)?), Vec::new())?),
    };
    let work = match (&base, packages.is_empty()) {
        (None, true) => {
            return Err(head.at.error(format!("the toolchain `{}` needs `packages` or `image`", head.name)));
        }
        (Some(_), true) => Action::Toolchain.into(),
        (_, false) => {
            let at = snapshot(&mut table)?;
            let query =
                Query { packages: packages.into_iter().collect(), suite: suite(&mut table)?, at, ..Query::default() };
            Work::Locked { entry: head.name.clone(), query: query.into(), part: Part::Packages }
        }
    };
    table.finish("an `image` that has no `packages`")?;
    catalog.add(head, work, base.into_iter().map(|base| (Role::Base, base)).collect()).map(drop)
}

/// Gives each toolchain that has `extends` its parent's packages, suite, snapshot and image.
fn resolve_extensions(catalog: &mut Catalog) -> Result<()> {
    while let Some(first) = catalog.extensions.pop_first() {
        // Each item is a toolchain that waits for the next one, its parent.
        let mut chain = vec![first];
        while let Some((index, extension)) = chain.last() {
            let parent = catalog.resolve(&extension.parent)?;
            if let Some(waiting) = catalog.extensions.remove(&parent) {
                chain.push((parent, waiting));
            } else if let Some(start) = chain.iter().position(|(waiting, _)| *waiting == parent) {
                let names = chain[start..].iter().map(|(index, _)| catalog.declarations[*index].head.name.as_str());
                return Err(cycle(names.collect(), &extension.parent.at));
            } else {
                inherit(catalog, *index, parent, extension)?;
                chain.pop();
            }
        }
    }
    Ok(())
}

fn inherit(catalog: &mut Catalog, index: usize, parent: usize, extension: &Extension) -> Result<()> {
    let name = &extension.parent;
    let parent = &catalog.declarations[parent];
    let no_packages = || Query { suite: DEFAULT_SUITE.into(), ..Query::default() };
    let (inherited, inputs) = match (&parent.work, parent.action()) {
        (Work::Locked { query, part: Part::Packages, .. }, _) => (Query::clone(query), parent.inputs.clone()),
        (_, Some(Action::Toolchain)) => (no_packages(), parent.inputs.clone()),
        (_, Some(Action::Image(_))) => (no_packages(), vec![(Role::Base, name.clone())]),
        _ => {
            let error = name.at.error(format!("`{}` is not a toolchain of packages or an image", name.text));
            return Err(error.with_hint("`extends` names another `[toolchain]`"));
        }
    };
    let toolchain = &mut catalog.declarations[index];
    toolchain.inputs = inputs;
    if let Work::Locked { query, .. } = &mut toolchain.work {
        query.packages.extend(inherited.packages);
        query.suite = extension.suite.clone().unwrap_or(inherited.suite);
        query.at = query.at.take().or(inherited.at);
        if query.packages.is_empty() {
            toolchain.work = Action::Toolchain.into();
        }
    }
    Ok(())
}

/// Completes the queries of toolchains once all recipes are read. A query holds its base image's digest, so that another
/// image needs another lock entry.
pub fn note_images(catalog: &mut Catalog) -> Result<()> {
    resolve_extensions(catalog)?;
    for index in 0..catalog.declarations.len() {
        let toolchain = &catalog.declarations[index];
        let (Work::Locked { .. }, [(Role::Base, base)]) = (&toolchain.work, &toolchain.inputs[..]) else { continue };
        let unpinned = "an image is written `REPOSITORY@sha256:…`, or is the name of a derivation that is one";
        let found = catalog.resolve(base).map_err(|error| error.with_hint(unpinned))?;
        let Some(Action::Image(image)) = catalog.declarations[found].action() else {
            return Err(base.at.error(format!("`{}` is not an image", base.text)).with_hint(unpinned));
        };
        let digest = format!("sha256:{}", image.digest.hex());
        if let Work::Locked { query, .. } = &mut catalog.declarations[index].work {
            query.image = Some(digest);
        }
    }
    Ok(())
}

fn snapshot(table: &mut Table) -> Result<Option<String>> {
    table.take("snapshot", |value| value.text()?.parse(check_snapshot))
}

fn own_suite(table: &mut Table) -> Result<Option<String>> {
    table.take("suite", |value| apt_word(value.text()?, "a suite"))
}

pub fn suite(table: &mut Table) -> Result<String> {
    Ok(own_suite(table)?.unwrap_or_else(|| DEFAULT_SUITE.into()))
}

pub fn package_name(name: Text) -> Result<String> {
    apt_word(name, "a Debian package").map_err(|error| error.with_hint("write each package as a string of its own"))
}

/// Checks a word that is passed to `apt`, which must not read it as an option or a pattern. Versions need `=`, `:` and
/// `~`.
fn apt_word(word: Text, what: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "+-.=:~".contains(c);
    if word.text.starts_with(|c: char| c.is_ascii_alphanumeric()) && word.text.chars().all(allowed) {
        return Ok(word.text);
    }
    Err(word.at.error(format!("`{}` is not the name of {what}", word.text)))
}
