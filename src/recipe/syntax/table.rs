//! TOML values that remember their line, taken apart key by key.

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::{At, Document, Text};
use crate::recipe::error::listed;
use crate::recipe::{Error, Result};

pub struct Value<'a> {
    value: DeValue<'a>,
    pub at: At,
}

pub struct Table<'a> {
    entries: DeTable<'a>,
    pub at: At,
}

impl<'a> Value<'a> {
    pub fn parse(document: &'a Arc<Document>) -> Result<Self> {
        let table = DeTable::parse(&document.text).map_err(|error| document.syntax_error(&error))?;
        Ok(Self { value: DeValue::Table(table.into_inner()), at: document.at(0..0) })
    }

    fn new(value: Spanned<DeValue<'a>>, within: &At) -> Self {
        Self { at: within.document.at(value.span()), value: value.into_inner() }
    }

    fn expected(&self, what: &str) -> Error {
        let found = self.value.type_str();
        self.at
            .error(format!("expected {what}, found {} {found}", if found.starts_with(['a', 'i']) { "an" } else { "a" }))
    }

    pub fn is_list(&self) -> bool {
        self.value.is_array()
    }

    pub fn is_flag(&self) -> bool {
        self.value.is_bool()
    }

    /// Reads a string exactly as written, such as a script or a variable's value.
    pub fn verbatim(self) -> Result<Text> {
        match self.value {
            DeValue::String(text) if text.contains('\0') => Err(self.at.error("a string cannot hold a NUL")),
            DeValue::String(text) => Ok(Text { text: text.into_owned(), at: self.at }),
            _ => Err(self.expected("a string")),
        }
    }

    /// Reads a string, without the leading and trailing spaces that pasting may have added.
    pub fn text(self) -> Result<Text> {
        let text = self.verbatim()?;
        Ok(if text.text.trim() == text.text { text } else { text.with(text.text.trim()) })
    }

    /// Reads a list of strings. A single string counts as a list of one.
    pub fn texts(self) -> Result<Vec<Text>> {
        match self.value {
            DeValue::Array(items) => items.into_iter().map(|item| Self::new(item, &self.at).text()).collect(),
            DeValue::String(_) => Ok(vec![self.text()?]),
            _ => Err(self.expected("a list of strings")),
        }
    }

    /// Reads a value as a script sees it, with a list's items joined by spaces.
    pub fn variable(self) -> Result<String> {
        match self.value {
            DeValue::String(_) => Ok(self.verbatim()?.text),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|error| self.at.error(error)),
            DeValue::Array(items) => {
                let items = items.into_iter().map(|item| Self::new(item, &self.at).variable());
                Ok(items.collect::<Result<Vec<_>>>()?.join(" "))
            }
            _ => Err(self.expected("a string, an integer, a boolean or a list").with_hint("put it in quotes")),
        }
    }

    pub fn flag(self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("`true` or `false`"))
    }

    pub fn count(self) -> Result<usize> {
        let number = self.value.as_integer().ok_or_else(|| self.expected("a whole number"))?;
        usize::from_str_radix(number.as_str(), number.radix())
            .map_err(|_| self.at.error(format!("`{number}` is out of range")))
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let names = || choices.iter().map(|(name, _)| *name);
        let what = format!("one of {}", listed(names()));
        let text = self.value.as_str().ok_or_else(|| self.expected(&what))?.trim();
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let unknown = || self.at.error(format!("`{text}` is not {what}")).suggesting(text, names());
        chosen.map(|(_, value)| *value).ok_or_else(unknown)
    }

    /// Reads one key of another program's table, and does not check its other keys.
    pub fn field(self, key: &str) -> Result<Option<Self>> {
        Ok(self.entries()?.find(|(name, _)| name.text == key).map(|(_, value)| value))
    }

    /// Reads a table whose keys are the user's own names.
    pub fn entries(self) -> Result<impl Iterator<Item = (Text, Value<'a>)>> {
        let DeValue::Table(entries) = self.value else { return Err(self.expected("a table")) };
        Ok(entries.into_iter().map(move |(key, value)| {
            let at = self.at.document.at(key.span());
            (Text { text: key.into_inner().into_owned(), at }, Self::new(value, &self.at))
        }))
    }

    /// Reads a table that may have only these keys. They are checked first, so a misspelt key is not reported as missing.
    pub fn table(self, what: &str, keys: &[&[&str]]) -> Result<Table<'a>> {
        let DeValue::Table(entries) = self.value else { return Err(self.expected("a table")) };
        let known = || keys.iter().flat_map(|keys| keys.iter().copied());
        match entries.keys().find(|key| !known().any(|known| known == key.get_ref())) {
            None => Ok(Table { entries, at: self.at }),
            Some(key) => Err((self.at.document.at(key.span()).error(format!("{what} has no key `{key}`")))
                .suggesting(key.get_ref(), known())
                .with_hint(format!("its keys are {}", listed(known())))),
        }
    }
}

impl<'a> Table<'a> {
    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Takes `key` out and reads it as `read` says.
    pub fn take<T>(&mut self, key: &str, read: impl FnOnce(Value<'a>) -> Result<T>) -> Result<Option<T>> {
        match self.entries.remove(key) {
            Some(value) => read(Value::new(value, &self.at)).map(Some),
            None => Ok(None),
        }
    }

    pub fn need<T>(&mut self, key: &str, read: impl FnOnce(Value<'a>) -> Result<T>) -> Result<T> {
        self.take(key, read)?.ok_or_else(|| self.at.error(format!("`{key}` is missing")))
    }

    pub fn string(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key, |value| Ok(value.text()?.text))
    }

    pub fn list(&mut self, key: &str) -> Result<Vec<Text>> {
        Ok(self.take(key, Value::texts)?.unwrap_or_default())
    }

    /// Refuses any key that was not taken, because it has no meaning beside `chosen`.
    pub fn finish(self, chosen: &str) -> Result<()> {
        let Some(key) = self.entries.keys().next() else { return Ok(()) };
        let at = self.at.document.at(key.span());
        Err(at.error(format!("`{key}` does not go with {chosen}")).with_hint("remove one of them"))
    }
}
