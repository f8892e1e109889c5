//! Resolving one entry of the lock again. The other entries keep their bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Movable, table};
use crate::fetch::Fetcher;
use crate::recipe::edits::with_line_ends_of;
use crate::recipe::lock::{Lock, LockEntry, Section};
use crate::recipe::place::Place;
use crate::recipe::{Edits, Recipes, Result};
use crate::tree::{Dir, Source};
use crate::watch::Watch;

impl Recipes {
    /// Adds to `edits` today's answer to the pin's query. `base` is the tree of its image.
    pub fn move_lock_entry(
        &self,
        pin: &Movable,
        base: Option<(&Dir, &dyn Source)>,
        fetcher: &Fetcher,
        edits: &mut Edits,
        watch: &Watch,
    ) -> Result<()> {
        let new = self.resolve_entry(&pin.step, base, fetcher, watch)?;
        let (name, query, _) = self.query(&pin.step)?;
        let current = self.entry(name, query);
        if current.is_some_and(|current| current.files == new.files) {
            return Ok(());
        }
        let place = Place::Disk(self.lock_file.clone());
        let old_versions = current.or(self.lock.entries.get(name)).map(versions).unwrap_or_default();
        let new_versions = versions(&new);
        for package in BTreeSet::from_iter(old_versions.keys().chain(new_versions.keys())) {
            let [old, new] = [&old_versions, &new_versions].map(|versions| versions.get(package).copied());
            if old != new {
                edits.note(&place, format!("{name}.{package}"), old, new);
            }
        }
        if old_versions == new_versions {
            edits.note(&place, format!("{name}.snapshot"), current.map(|it| it.snapshot.as_str()), Some(&new.snapshot));
        }
        edits.edit(&place, |text| {
            if text.is_empty() {
                *text = Lock::default().to_string();
            }
            let section = Section(name, &new);
            match span_of(text, name)? {
                Some(span) => text.replace_range(span, &with_line_ends_of(text, &section.to_string())),
                None => *text += &with_line_ends_of(text, &format!("\n{section}\n")),
            }
            Ok(())
        })
    }
}

fn versions(entry: &LockEntry) -> BTreeMap<&str, &str> {
    entry.files.iter().map(|file| (file.name.as_str(), file.version.as_str())).collect()
}

/// Returns the bytes from an entry's heading to the end of its files.
fn span_of(text: &str, name: &str) -> Result<Option<Range<usize>>> {
    let root = table::parse(text)?;
    let find = || {
        let (key, entry) = root.get("locked")?.get_ref().as_table()?.get_key_value(name)?;
        let start = text[..key.span().start].rfind('\n').map_or(0, |newline| newline + 1);
        Some(start..entry.get_ref().get("files")?.span().end)
    };
    Ok(find())
}
