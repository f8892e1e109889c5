//! `[toolchain]`: an image, locked packages, or packages on top of an image.

use super::scope::{ABOUT, Scope};
use super::upstream;
use crate::derivation::{Action, Role};
use crate::recipe::Result;
use crate::recipe::catalog::{Catalog, Work};
use crate::recipe::lock::{Part, Query, check_snapshot};
use crate::recipe::syntax::document::Text;
use crate::recipe::syntax::table::{Table, Value};

/// bookworm no longer changes, so its locks stay valid, and its C library is old enough for most hosts.
const DEFAULT_SUITE: &str = "bookworm";

pub fn declare(catalog: &mut Catalog, scope: &Scope, name: Text, value: Value) -> Result<()> {
    let mut table = value.table("a toolchain", &[&["packages", "image", "suite", "snapshot"], ABOUT])?;
    let head = scope.head(name, &mut table)?;
    let packages = table.list("packages")?.into_iter().map(package_name).collect::<Result<Vec<_>>>()?;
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
            let at = table.take("snapshot", |value| value.text()?.parse(check_snapshot))?;
            let query =
                Query { packages: packages.into_iter().collect(), suite: suite(&mut table)?, at, ..Query::default() };
            Work::Locked { entry: head.name.clone(), query: query.into(), part: Part::Packages }
        }
    };
    table.finish("an `image` that has no `packages`")?;
    catalog.add(head, work, base.into_iter().map(|base| (Role::Base, base)).collect()).map(drop)
}

/// Puts each base image's digest into its toolchain's query, so that another image needs another lock entry.
pub fn note_images(catalog: &mut Catalog) -> Result<()> {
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

pub fn suite(table: &mut Table) -> Result<String> {
    Ok(table.take("suite", |value| apt_word(value.text()?, "a suite"))?.unwrap_or_else(|| DEFAULT_SUITE.into()))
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
