//! `choices`: the values that a build accepts for a parameter, so that any other is refused before anything is built.

use crate::derivation::Build;
use crate::recipe::error::listed;
use crate::recipe::syntax::document::{At, Text};
use crate::recipe::syntax::table::Value;
use crate::recipe::{Error, Result};

/// The accepted words of one variable.
#[derive(Clone)]
pub struct Choices {
    variable: Text,
    accepted: Vec<String>,
}

/// The reason that a build cannot run with its parameters. It is an error only for a command that needs that build.
#[derive(Debug)]
pub struct Refusal {
    pub build: String,
    at: At,
    message: String,
    hint: String,
}

impl Choices {
    pub fn read(table: Value) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (variable, words) in table.entries()? {
            let accepted: Vec<_> = words.texts()?.into_iter().map(|word| word.text).collect();
            if accepted.is_empty() {
                let error = variable.at.error(format!("`{}` has no choices", variable.text));
                return Err(error.with_hint("list the values that the build accepts"));
            }
            all.push(Self { variable, accepted });
        }
        Ok(all)
    }

    /// Compares each word of the variable's value, up to any `:`, with the accepted words.
    pub fn check(&self, build: &str, Build { params, env, .. }: &Build) -> Result<Option<Refusal>> {
        let name = self.variable.text.as_str();
        let Some(value) = params.get(name).or_else(|| env.get(name)) else {
            let error = self.variable.at.error(format!("`{name}` is not in the `params` or `env` of `{build}`"));
            return Err(error.suggesting(name, params.keys().chain(env.keys()).map(String::as_str)));
        };
        let is_accepted = |word: &&str| self.accepted.iter().any(|choice| word.split(':').next() == Some(choice));
        let refused: Vec<_> = value.split_whitespace().filter(|word| !is_accepted(word)).collect();
        let message = if value.trim().is_empty() {
            format!("`{build}` cannot be built with an empty `{name}`")
        } else if !refused.is_empty() {
            format!("`{build}` cannot be built with {} in `{name}`", listed(refused))
        } else {
            return Ok(None);
        };
        let hint = format!("the choices are {}", self.accepted.join(", "));
        Ok(Some(Refusal { build: build.into(), at: self.variable.at.clone(), message, hint }))
    }
}

impl Refusal {
    pub fn error(&self) -> Error {
        self.at.error(&self.message).with_hint(&self.hint)
    }
}
