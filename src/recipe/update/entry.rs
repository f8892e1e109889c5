//! One object of a manifest, edited so that the rest of the file keeps its bytes.

use std::ops::Range;
use std::sync::Arc;

use jsonc_parser::ast::Value as Node;
use jsonc_parser::common::Ranged;
use jsonc_parser::parse_to_ast;
use serde_json::{Value, json};

use super::values::is_same;
use crate::recipe::place::Place;
use crate::recipe::syntax::document::Document;
use crate::recipe::syntax::json;
use crate::recipe::{Edits, Error, Result};

#[derive(Clone)]
pub struct Entry {
    place: Place,
    /// Each part is a key, or a position in a list.
    path: Vec<String>,
    /// This is the object as it was before any edit. It is null if the manifest lacks it.
    value: Value,
}

impl Entry {
    pub fn new(document: &Arc<Document>, path: &[&str]) -> Result<Self> {
        let root = Self { place: document.place.clone(), path: Vec::new(), value: json::parse(document)? };
        Ok(path.iter().fold(root, |entry, key| entry.child(key)))
    }

    fn child(&self, key: &str) -> Self {
        let value = self.value.get(key).or_else(|| self.value.get(key.parse::<usize>().ok()?));
        let path = self.path.iter().cloned().chain([key.into()]).collect();
        Self { place: self.place.clone(), path, value: value.cloned().unwrap_or_default() }
    }

    pub fn below(&self, key: &str) -> Option<Self> {
        Some(self.child(key)).filter(|child| child.value.is_object())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.value.get(key)?.as_str()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.value.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
    }

    /// Sets a string. A new key goes last.
    pub fn set(&self, edits: &mut Edits, key: &str, new: &str) -> Result<()> {
        self.change(edits, key, Some(new), |_| false)
    }

    /// Sets or removes a string. A new key goes before the first key that `follows` accepts, or else last.
    pub fn change(
        &self,
        edits: &mut Edits,
        key: &str,
        new: Option<&str>,
        follows: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let old = self.text(key);
        if old.zip(new).is_some_and(|(old, new)| is_same(old, new)) {
            return Ok(());
        }
        edits.note(&self.place, self.child(key).path.join("."), old, new);
        edits.edit(&self.place, |text| {
            let parsed = parse_to_ast(text, &Default::default(), &Default::default())
                .map_err(|error| Error::new(error.to_string()))?;
            let path: Vec<_> = self.path.iter().map(String::as_str).chain([key]).collect();
            let found = parsed.value.and_then(|root| replacement(text, &root, &path, new, &follows));
            let (span, new) =
                found.ok_or_else(|| Error::new(format!("`{}` has no `{}`", self.place, self.path.join("."))))?;
            text.replace_range(span, &new);
            Ok(())
        })
    }
}

/// Returns the bytes to replace, and their replacement, so that `path` below `node` has the value `new`.
fn replacement(
    text: &str,
    node: &Node,
    path: &[&str],
    new: Option<&str>,
    follows: &dyn Fn(&str) -> bool,
) -> Option<(Range<usize>, String)> {
    let nested = |path: &[&str]| {
        Some(path.iter().rev().fold(Value::from(new?), |inner, key| json!({ *key: inner })).to_string())
    };
    let (members, key, below) = match (node, path) {
        (Node::Array(list), [key, below @ ..]) => {
            return replacement(text, list.elements.get(key.parse::<usize>().ok()?)?, below, new, follows);
        }
        (Node::Object(object), [key, below @ ..]) => (&object.properties, *key, below),
        _ => return Some((node.start()..node.end(), nested(path)?)),
    };
    // Keys are compared as the manifest's reader compares them, without surrounding spaces.
    if let Some(position) = members.iter().position(|member| member.name.as_str().trim() == key) {
        let member = &members[position];
        let removed = match (members.get(position + 1), members[..position].last()) {
            _ if new.is_some() || !below.is_empty() => return replacement(text, &member.value, below, new, follows),
            (Some(next), _) => member.start()..next.start(),
            (None, Some(previous)) => previous.end()..member.end(),
            (None, None) => member.start()..member.end(),
        };
        return Some((removed, String::new()));
    }
    let Some(last) = members.last() else { return Some((node.start()..node.end(), nested(path)?)) };
    // A new member is laid out as the last one is.
    let space = &text[text[..last.start()].trim_end().len()..last.start()];
    let member = format!("{}{}{}", Value::from(key), &text[last.name.end()..last.value.start()], nested(below)?);
    Some(match members.iter().find(|other| follows(other.name.as_str())) {
        Some(next) => (next.start()..next.start(), format!("{member},{space}")),
        None => (last.end()..last.end(), format!(",{space}{member}")),
    })
}
