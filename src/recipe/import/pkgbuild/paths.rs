//! The paths through which an imported recipe finds the PKGBUILD and the other recipes.

use std::path::{Path, PathBuf};

use crate::recipe::place::Place;
use crate::recipe::{Error, Recipes, Result};

/// Returns the name, key and value of the import through which the recipe at `output` sees `recipes`. It needs none
/// if it is in their directory.
pub fn import_of(
    recipes: &Recipes,
    output: Option<&Path>,
) -> Result<Option<(&'static str, &'static str, toml_edit::Value)>> {
    let Place::Disk(path) = &recipes.place else { return Ok(Some(("builtin", "builtin", true.into()))) };
    let joins = |file: &Path| real(file).is_ok_and(|file| file.parent() == path.canonicalize().ok().as_deref());
    if path.is_dir() && output.is_none_or(joins) {
        return Ok(None);
    }
    Ok(Some(("base", "file", relative(path, output)?.display().to_string().into())))
}

/// Returns the path of `file` relative to the recipe at `output`, with a leading dot. Without `output` it is absolute.
pub fn relative(file: &Path, output: Option<&Path>) -> Result<PathBuf> {
    let to = real(file)?;
    let Some(output) = output else { return Ok(to) };
    let mut from = real(output)?;
    from.pop();
    let shared = to.iter().zip(&from).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    let start = (from.iter().count() == shared).then_some(".".as_ref());
    Ok(start.into_iter().chain(up).chain(to.iter().skip(shared)).collect())
}

/// Returns an absolute path with no symlink among its directories, which need not exist yet.
fn real(path: &Path) -> Result<PathBuf> {
    let path =
        std::path::absolute(path).map_err(|cause| Error::new(format!("cannot find `{}`: {cause}", path.display())))?;
    let mut dirs = path.ancestors().skip(usize::from(!path.is_dir()));
    let found = dirs.find_map(|dir| Some(dir.canonicalize().ok()?.join(path.strip_prefix(dir).ok()?)));
    Ok(found.map_or(path.clone(), |found| found.components().collect()))
}
