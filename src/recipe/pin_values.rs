//! The values of a build's `pins` table.

use std::collections::HashMap;
use std::path::PathBuf;

use super::Result;
use super::catalog::Catalog;
use super::read::Imported;
use super::syntax::document::Text;
use crate::derivation::Action;

/// The value for a download that `--override` has replaced.
const OVERRIDDEN: &str = "overridden";
/// The value for a source that a checkout of hrx-rs has replaced.
const CHECKOUT: &str = "checkout";

pub struct PinValues<'a> {
    pub imports: &'a HashMap<String, Imported>,
    pub overrides: &'a [&'a (String, PathBuf)],
    /// The indexes of the declarations that a checkout has replaced.
    pub checkouts: &'a [usize],
}

impl PinValues<'_> {
    pub fn get(&self, catalog: &Catalog, name: &Text) -> Result<String> {
        if let Some((import, entry)) = name.text.split_once(':') {
            return self.manifest_entry(&name.with(import), entry);
        }
        if let Some(pin) = self.pin(catalog, &name.text) {
            return Ok(pin);
        }
        let declaration = &catalog.declarations[catalog.resolve(name)?];
        let Some(Action::Files(paths)) = declaration.action() else {
            let error = name.at.error(format!("`{}` has no pin in the recipes", name.text));
            return Err(error.with_hint("name a download or its source"));
        };
        // A tree of downloads gives a JSON object with the pin of each.
        let members = paths.iter().zip(&declaration.inputs);
        let pins = members.map(|(path, (_, member))| (path.to_string(), self.pin(catalog, &member.text)));
        Ok(serde_json::Value::from_iter(pins).to_string())
    }

    /// Returns the pin of a download. For a source, it returns the pin of the download that the source comes from.
    fn pin(&self, catalog: &Catalog, name: &str) -> Option<String> {
        let is_overridden =
            |index| self.overrides.iter().any(|(name, _)| catalog.find(name).is_ok_and(|found| found == index));
        for index in ["", "/tree", "/archive"].iter().filter_map(|part| catalog.get(&format!("{name}{part}"))) {
            if is_overridden(index) {
                return Some(OVERRIDDEN.into());
            } else if self.checkouts.contains(&index) {
                return Some(CHECKOUT.into());
            } else if let Some(pin) = catalog.declarations[index].action().and_then(Action::pin) {
                return Some(pin);
            }
        }
        None
    }

    /// Returns an entry of a manifest as text. A string is unquoted, a missing entry is empty, and any other value is JSON.
    fn manifest_entry(&self, import: &Text, entry: &str) -> Result<String> {
        let Some(manifest) = self.imports.get(&import.text).and_then(|imported| imported.manifest.as_ref()) else {
            let error = import.at.error(format!("no import of a manifest is called `{}`", import.text));
            return Err(error.suggesting(&import.text, self.imports.keys().map(String::as_str)));
        };
        Ok(match manifest.pointer(&format!("/{entry}")) {
            None | Some(serde_json::Value::Null) => String::new(),
            Some(serde_json::Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
        })
    }
}
