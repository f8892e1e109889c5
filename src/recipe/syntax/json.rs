//! JSON values that know which entry of their document they are.

use std::fmt::{self, Write};
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::document::{At, Document, Text};
use crate::recipe::{Error, Result};

/// Parses into the form that does not depend on how the file was saved: keys sorted, strings trimmed, hashes in lower case.
pub fn parse(document: &Arc<Document>) -> Result<Value> {
    let mut reader = serde_json::Deserializer::from_str(&document.text);
    let mut entry = String::new();
    let parsed = Canonical(&mut entry).deserialize(&mut reader).and_then(|value| reader.end().map(|()| value));
    parsed.map_err(|error| {
        let at = document.at_line(error.line(), error.column());
        let within = entry.strip_prefix('.').map_or(String::new(), |entry| format!(", in `{entry:.200}`"));
        if error.is_eof() {
            return (at.error(format!("the manifest ends too early{within}")))
                .with_hint("it was cut short; copy or download it again");
        }
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        (at.error(format!("the manifest is not valid JSON{within}: {cause}")))
            .with_hint("mend that line, or copy the file again")
    })
}

/// A visitor that holds the path of the entry being read. After an error, that is the entry at fault.
struct Canonical<'a>(&'a mut String);

impl Canonical<'_> {
    fn below<T, E>(&mut self, step: fmt::Arguments, read: impl FnOnce(Canonical) -> Result<T, E>) -> Result<T, E> {
        let length = self.0.len();
        _ = self.0.write_fmt(step);
        read(Canonical(self.0)).inspect(|_| self.0.truncate(length))
    }
}

impl<'de> DeserializeSeed<'de> for Canonical<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Canonical<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        let mut text = text.trim().to_owned();
        let digest = text.rfind(':').map_or(0, |colon| colon + 1);
        if text.len() - digest >= 40 && text[digest..].bytes().all(|byte| byte.is_ascii_hexdigit()) {
            text[digest..].make_ascii_lowercase();
        }
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Value, A::Error> {
        let mut values = Vec::new();
        loop {
            let index = values.len();
            match self.below(format_args!("[{index}]"), |item| items.next_element_seed(item))? {
                Some(value) => values.push(value),
                None => return Ok(Value::Array(values)),
            }
        }
    }

    /// Refuses a key that is given twice, since the order of the keys would then decide which pin holds.
    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = serde_json::Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if map.contains_key(key.trim()) {
                return Err(de::Error::custom(format!("`{key}` is given twice")));
            }
            map.insert(key.trim().into(), self.below(format_args!(".{key}"), |value| entries.next_value_seed(value))?);
        }
        map.sort_keys();
        Ok(map.into())
    }
}

pub struct Json<'a> {
    value: &'a Value,
    path: String,
    document: &'a Arc<Document>,
}

impl<'a> Json<'a> {
    pub fn new(value: &'a Value, document: &'a Arc<Document>) -> Self {
        Self { value, path: String::new(), document }
    }

    pub fn at(&self) -> At {
        self.document.entry(self.path.trim_start_matches('.'))
    }

    fn below(&self, step: impl fmt::Display, value: &'a Value) -> Self {
        Self { value, path: format!("{}{step}", self.path), document: self.document }
    }

    fn expected(&self, what: &str) -> Error {
        self.at().error(format!("expected {what}")).with_hint("`docs/recipes.md` shows a manifest's shape")
    }

    fn object(&self) -> Result<&'a serde_json::Map<String, Value>> {
        self.value.as_object().ok_or_else(|| self.expected("an object"))
    }

    /// Returns the value under `key`. A `null` counts as absent.
    pub fn get(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.object()?.get(key).filter(|value| !value.is_null()).map(|value| self.below(format!(".{key}"), value)))
    }

    pub fn need(&self, key: &str) -> Result<Self> {
        self.get(key)?.ok_or_else(|| self.at().error(format!("`{key}` is missing")).with_hint("add it to that entry"))
    }

    pub fn text(&self) -> Result<Text> {
        let text = self.value.as_str().ok_or_else(|| self.expected("a string"))?;
        Ok(Text { text: text.into(), at: self.at() })
    }

    pub fn get_text(&self, key: &str) -> Result<Option<Text>> {
        match self.get(key)? {
            Some(value) => value.text().map(Some),
            None => Ok(None),
        }
    }

    pub fn is_one(&self) -> bool {
        *self.value == 1.0 || *self.value == "1"
    }

    /// Returns the entries of the object under `key`, if there is one, in the order of their keys.
    pub fn entries(&self, key: &str) -> Result<Vec<(Text, Self)>> {
        let Some(object) = self.get(key)? else { return Ok(Vec::new()) };
        let entries = object.object()?.iter().map(|(key, value)| (key, object.below(format!(".{key}"), value)));
        Ok(entries.map(|(key, value)| (Text { text: key.clone(), at: value.at() }, value)).collect())
    }

    /// Returns the items of the list under `key`, if there is one.
    pub fn items(&self, key: &str) -> Result<Vec<Self>> {
        let Some(list) = self.get(key)? else { return Ok(Vec::new()) };
        let items = list.value.as_array().ok_or_else(|| list.expected("a list"))?;
        Ok(items.iter().enumerate().map(|(index, item)| list.below(format!("[{index}]"), item)).collect())
    }
}
