//! Reads `[merge]`, which makes one tree of several closures.

use std::collections::BTreeSet;

use globset::Glob;

use super::scope::{ABOUT, Scope};
use crate::derivation::{Action, Merge, Role};
use crate::recipe::Result;
use crate::recipe::catalog::Catalog;
use crate::recipe::syntax::document::Text;
use crate::recipe::syntax::table::Value;

pub fn declare(catalog: &mut Catalog, scope: &Scope, name: Text, value: Value) -> Result<()> {
    let mut table =
        value.table("a merge", &[&["from", "include", "exclude", "needed_by", "prefer", "runtime"], ABOUT])?;
    let head = scope.head(name, &mut table)?;
    let mut inputs = scope.inputs(table.need("from", Value::texts)?, |_| Role::From);
    inputs.extend(scope.inputs(table.list("prefer")?, Role::Prefer));
    inputs.extend(scope.inputs(table.list("runtime")?, |_| Role::Runtime));
    let merge = Merge {
        include: globs(table.list("include")?)?,
        exclude: globs(table.list("exclude")?)?,
        needed_by: globs(table.list("needed_by")?)?,
    };
    catalog.add(head, Action::Merge(merge), inputs).map(drop)
}

fn globs(globs: Vec<Text>) -> Result<BTreeSet<String>> {
    let checked = globs.into_iter().map(|glob| {
        if glob.text.starts_with('/') || glob.text.starts_with("./") || glob.text.ends_with('/') {
            return Err((glob.at.error(format!("`{}` can match no file", glob.text)))
                .with_hint("a glob is matched against a file's whole path in the tree, as in `lib/**`"));
        }
        glob.parse(Glob::new).map(|_| glob.text)
    });
    checked.collect()
}
