//! `why`, `diff`, `realise --check`, `graph` and `report`.

mod check;
mod diff;
mod graph;
mod report;
mod why;

use serde_json::Value;

use crate::support::*;

/// Markup of every format that drv writes, in what may still be a derivation's name.
const MARKUP: &str = r#"<img/src>&lt;"]|`x`*y*[z](u)\N#35;"#;

/// Replaces text that is sure to be in a file.
#[track_caller]
fn edit(space: &Space, file: &str, old: &str, new: &str) {
    let text = space.read(file);
    assert!(text.contains(old), "`{old}` is not in {file}");
    space.write(file, text.replacen(old, new, 1));
}

#[track_caller]
fn edit_recipe(space: &Space, old: &str, new: &str) {
    edit(space, "derivations/test.toml", old, new);
}

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is not in:\n{text}");
}

/// The given fields of each item of a JSON array, as one line an item.
fn fields(items: &Value, keys: &[&str]) -> Vec<String> {
    let line = |item: &Value| keys.iter().map(|&key| item[key].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ");
    items.as_array().unwrap().iter().map(line).collect()
}

/// A build of the `sh` template, with more keys in `rest`.
fn build(name: &str, script: &str, rest: &str) -> String {
    format!("[build.'{name}']\ntemplate = 'sh'\nscript = '''\n{script}\n'''\n{rest}\n")
}
