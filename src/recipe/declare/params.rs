//! Reads `[params]`, and applies `--set` to them.

use std::collections::BTreeMap;

use super::build::check_variable;
use super::scope::Scope;
use crate::recipe::catalog::twice;
use crate::recipe::error::listed;
use crate::recipe::syntax::document::{At, Text};
use crate::recipe::syntax::table::Value;
use crate::recipe::{Error, Result};
use crate::text::ends_with_part;

struct Param {
    value: String,
    is_list: bool,
    at: At,
}

/// The parameters by their full names. An import's are called `NAME/KEY`.
#[derive(Default)]
pub struct Params(BTreeMap<String, Param>);

impl Params {
    pub fn declare(&mut self, scope: &Scope, name: Text, value: Value) -> Result<()> {
        check_variable(&name)?;
        let Text { text, at } = scope.qualify(name);
        let param = Param { is_list: value.is_list(), value: value.variable()?, at: at.clone() };
        match self.0.insert(text.clone(), param) {
            Some(first) => Err(twice(&text, &first.at, &at)),
            None => Ok(()),
        }
    }

    /// Changes the parameter in the recipes and in every import that has it.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.trim();
        if !self.0.keys().any(|full| ends_with_part(full, name)) {
            return Err(self.unknown(Error::new(format!("`--set` names `{name}`, which is not a parameter")), name));
        }
        let items: Vec<_> = value.split([',', ' ']).filter(|item| !item.is_empty()).collect();
        for (_, param) in self.0.iter_mut().filter(|(full, _)| ends_with_part(full, name)) {
            param.value = if param.is_list { items.join(" ") } else { value.into() };
        }
        Ok(())
    }

    /// Returns the variable's name and its value. A recipe's own parameter wins over that of an import.
    pub fn get(&self, name: &Text) -> Result<(Text, String)> {
        let full = name.text.as_str();
        let variable = full.rsplit('/').next().unwrap_or(full);
        let prefixes = [""].into_iter().chain(full.match_indices('/').map(|(slash, _)| &full[..=slash]));
        let found = prefixes.filter_map(|prefix| self.0.get(&format!("{prefix}{variable}"))).next();
        let unknown = || self.unknown(name.at.error(format!("no parameter is called `{full}`")), full);
        Ok((name.with(variable), found.ok_or_else(unknown)?.value.clone()))
    }

    fn unknown(&self, error: Error, name: &str) -> Error {
        if self.0.is_empty() {
            return error.with_hint("a recipe declares its parameters under `[params]`");
        }
        let names = || self.0.keys().map(String::as_str);
        error.suggesting(name, names()).with_hint(format!("the parameters are {}", listed(names())))
    }
}
