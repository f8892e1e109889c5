//! Changes to recipes, manifests and locks that are not saved yet. Recipes can be read as if they were.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::place::Place;
use super::syntax::document::Document;
use super::{Error, Result};
use crate::file;
use crate::http::redact;
use crate::text::without_bom;

#[derive(Clone, Debug, Default)]
pub struct Edits {
    /// The files are known by their real paths, so a symlink's target is replaced and the link stays.
    files: BTreeMap<PathBuf, Edited>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug)]
struct Edited {
    /// This is `None` if the file does not exist.
    old: Option<Vec<u8>>,
    new: String,
}

/// One value that has changed. What was added has no `old`, and what was removed has no `new`.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub file: String,
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Edits {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(super) fn document(&self, place: &Place) -> Result<Arc<Document>> {
        match place {
            Place::Disk(_)
                if !self.is_empty()
                    && let Some(edited) = self.files.get(place.identity().path()) =>
            {
                Document::parse(place, edited.new.as_bytes())
            }
            _ => Document::read(place),
        }
    }

    /// Lets `edit` change a file's text, which has its own line ends and no byte-order mark. A missing file is empty.
    pub(super) fn edit(&mut self, place: &Place, edit: impl FnOnce(&mut String) -> Result<()>) -> Result<()> {
        let Place::Disk(path) = place.identity() else {
            return Err(Error::new(format!("`{place}` is part of drv, and cannot be changed"))
                .with_hint("`drv init --builtin` writes the built-in recipes out as your own"));
        };
        let Edited { old, new: before } = match self.files.get(&path) {
            Some(edited) => edited.clone(),
            None => {
                let old = read(place)?;
                Edited { new: String::from_utf8_lossy(old.as_deref().unwrap_or_default()).into(), old }
            }
        };
        let (mark, text) = before.split_at(before.len() - without_bom(before.as_str()).len());
        let mut text = text.to_owned();
        edit(&mut text)?;
        self.files.insert(path, Edited { old, new: format!("{mark}{text}") });
        Ok(())
    }

    pub(super) fn note(&mut self, place: &Place, key: impl Into<String>, old: Option<&str>, new: Option<&str>) {
        self.changes.push(Change {
            file: place.to_string(),
            key: key.into(),
            old: old.map(redact),
            new: new.map(redact),
        });
    }

    /// Saves every file, or none.
    pub fn save(&self) -> Result<()> {
        let mut files = Vec::new();
        for (path, Edited { old, new }) in
            self.files.iter().filter(|(_, it)| it.old.as_deref() != Some(it.new.as_bytes()))
        {
            if read(&Place::Disk(path.clone()))? != *old {
                return Err(Error::new(format!("`{}` was changed while drv was working on it", path.display()))
                    .with_hint("nothing was written; run the command again"));
            }
            files.push(file::Replacement { path, old: old.as_deref(), new: new.as_bytes() });
        }
        file::replace_all(&files).map_err(|cause| {
            Error::new(format!("cannot save the change: {cause}")).with_hint("every file is as it was")
        })
    }
}

fn read(place: &Place) -> Result<Option<Vec<u8>>> {
    match place.read() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|cause| Error::Read { file: place.to_string(), cause }),
    }
}

/// Gives new text the line ends of the file that it goes into.
pub(super) fn with_line_ends_of(file: &str, text: &str) -> String {
    if file.contains("\r\n") { text.replace('\n', "\r\n") } else { text.into() }
}
