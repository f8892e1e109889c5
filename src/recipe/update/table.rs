//! One table of a recipe, edited by replacing the bytes of single values.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::values::is_same;
use crate::recipe::edits::with_line_ends_of;
use crate::recipe::syntax::document::At;
use crate::recipe::{Edits, Error, Result};

pub struct Table<'a> {
    at: &'a At,
    /// These are its kind and its name, as in `source` and `zlib`.
    path: [String; 2],
}

impl<'a> Table<'a> {
    /// Finds the table whose name is written at `at`.
    pub fn at(at: &'a At) -> Result<Self> {
        let root = parse(&at.document.text)?;
        let names = root.iter().filter_map(|(kind, tables)| Some((kind, tables.get_ref().as_table()?)));
        let mut names = names.flat_map(|(kind, tables)| tables.keys().map(move |name| [kind, name]));
        let path = names.find(|[_, name]| Some(&name.span()) == at.span()).ok_or_else(|| not_written_here(at))?;
        Ok(Self { at, path: path.map(|key| key.get_ref().to_string()) })
    }

    /// Returns the strings under a key, as they were before any edit. There is at least one.
    pub fn texts(&self, key: &str) -> Result<Vec<String>> {
        let root = parse(&self.at.document.text)?;
        let items = self.within(&root)?.get(key).map(items).unwrap_or_default();
        let texts: Vec<_> = items.iter().filter_map(|item| Some(item.get_ref().as_str()?.trim().to_owned())).collect();
        if texts.is_empty() { Err(not_written_here(self.at)) } else { Ok(texts) }
    }

    /// Sets a string, or the first item of a list. A key that the table lacks is added.
    pub fn set(&self, edits: &mut Edits, key: &str, new: &str) -> Result<()> {
        self.set_item(edits, key, 0, new)
    }

    pub fn set_item(&self, edits: &mut Edits, key: &str, position: usize, new: &str) -> Result<()> {
        let old = self.texts(key).unwrap_or_default().into_iter().nth(position);
        if old.as_ref().is_some_and(|old| is_same(old, new)) {
            return Ok(());
        }
        let place = &self.at.document.place;
        edits.note(place, format!("{}.{key}", self.path.join(".")), old.as_deref(), Some(new));
        edits.edit(place, |text| {
            let (span, replacement) = self.replacement(text, key, position, new)?;
            text.replace_range(span, &replacement);
            Ok(())
        })
    }

    fn replacement(&self, text: &str, key: &str, position: usize, new: &str) -> Result<(Range<usize>, String)> {
        let root = parse(text)?;
        let table = self.within(&root)?;
        let quoted = serde_json::Value::from(new).to_string();
        if let Some(item) = table.get(key).and_then(|value| items(value).get(position).copied()) {
            let stays_literal =
                text[item.span()].starts_with('\'') && !new.contains(|c: char| c == '\'' || c.is_control());
            return Ok((item.span(), if stays_literal { format!("'{new}'") } else { quoted }));
        }
        // The new key goes after the last one, in the same style.
        let (last_key, last) =
            table.iter().max_by_key(|(key, _)| key.span().start).ok_or_else(|| not_written_here(self.at))?;
        let end = last.span().end;
        if text[end..].trim_start().starts_with([',', '}']) {
            return Ok((end..end, format!(", {key} = {quoted}")));
        }
        let before_key = text[..last_key.span().start].rsplit('\n').next().unwrap_or_default();
        let line_end = text[end..].find(['\r', '\n']).map_or(text.len(), |length| end + length);
        Ok((line_end..line_end, with_line_ends_of(text, &format!("\n{before_key}{key} = {quoted}"))))
    }

    fn within<'t, 'i>(&self, root: &'t DeTable<'i>) -> Result<&'t DeTable<'i>> {
        let found = self.path.iter().try_fold(root, |table, key| table.get(key.as_str())?.get_ref().as_table());
        found.ok_or_else(|| not_written_here(self.at))
    }
}

pub fn parse(text: &str) -> Result<DeTable<'_>> {
    Ok(DeTable::parse(text).map_err(|error| Error::new(error.to_string()))?.into_inner())
}

/// A single string counts as a list of one.
fn items<'t, 'i>(value: &'t Spanned<DeValue<'i>>) -> Vec<&'t Spanned<DeValue<'i>>> {
    value.get_ref().as_array().map_or_else(|| vec![value], |items| items.iter().collect())
}

fn not_written_here(at: &At) -> Error {
    at.error("this pin is drv's own, and no recipe has it")
        .with_hint("an entry of the same name in the manifest replaces it")
}
