//! Moving hrx-system: the copies of its revision, its archive, its patches, and the downloads that it wants.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::Entry;
use super::values::is_same;
use super::{Movable, Move};
use crate::derivation::Action;
use crate::fetch::Fetched;
use crate::recipe::catalog::Declaration;
use crate::recipe::manifest::HRX;
use crate::recipe::manifest::checkout::Checkout;
use crate::recipe::manifest::stale::{PatchFix, PatchTable, commit_in};
use crate::recipe::{Recipes, Result};

/// A download that hrx-system's own lock file lists, and that the manifest lacks or pins differently.
#[derive(Serialize)]
pub struct WantedDownload {
    pub key: String,
    pub url: Option<String>,
    pub sha256: String,
    /// The manifest has this pin for it.
    pub pinned: Option<String>,
}

pub fn is_source(declaration: &Declaration) -> bool {
    declaration.head.at.entry().is_some_and(|entry| entry == "hrx" || entry.strip_prefix("downloads.") == Some(HRX))
}

impl Move<'_> {
    /// Edited patches are accepted whether or not the source moves, since it cannot be built with their old pins.
    pub(super) fn hrx_system(&mut self, fixes: &[PatchFix], is_archive_named: bool) -> Result<Option<Fetched>> {
        let document = &self.declaration.head.at.document;
        let fixes: Vec<_> = fixes.iter().filter(|fix| fix.manifest == document.place).collect();
        for PatchFix { table, key, sha256, .. } in &fixes {
            // Loom's patches apply in the order of their names, and the native ones as they are listed.
            let follows = |other: &str| *table == PatchTable::Loom && other > key.as_str();
            let path: Vec<_> = table.name().split('.').collect();
            Entry::new(document, &path)?.change(self.edits, key, sha256.as_deref(), follows)?;
        }
        let download = Entry::new(document, &["downloads", HRX])?;
        let (old_url, to) = match (download.text("url"), self.to) {
            (Some(url), Some(to)) => (url, to),
            (Some(url), None) if fixes.is_empty() || is_archive_named => {
                return self.download_in_manifest(&download, url).map(Some);
            }
            (None, Some(_)) => return self.set_revision(&self.commit()?).map(|()| None),
            (_, None) => return Ok(None),
        };
        let url = if to.contains("://") {
            to.to_owned()
        } else {
            let old = commit_in(old_url).ok_or_else(|| {
                let error = self.declaration.head.at.error("the URL of hrx-system has no commit in it to replace");
                error.with_hint("give `--to` the whole URL of the new archive")
            })?;
            old_url.replace(old, &self.commit()?)
        };
        let Some(commit) = commit_in(&url) else {
            let error =
                self.declaration.head.at.error("the new URL has no commit in it, so `hrx.revision` cannot follow");
            return Err(error.with_hint("give `--to` a commit, or the URL of a commit's archive"));
        };
        self.set_revision(commit)?;
        self.download_in_manifest(&download, &url).map(Some)
    }

    fn set_revision(&mut self, commit: &str) -> Result<()> {
        let document = &self.declaration.head.at.document;
        if let Some(hrx) = Entry::new(document, &[])?.below("hrx") {
            hrx.set(self.edits, "revision", commit)?;
        }
        let file = Checkout::of(&document.place).map(|checkout| checkout.base_revision());
        let Some(file) = file.filter(|file| file.exists()) else { return Ok(()) };
        let old = self.edits.document(&file)?.text.trim().to_owned();
        if is_same(&old, commit) {
            return Ok(());
        }
        self.edits.note(&file, "revision", Some(&old), Some(commit));
        self.edits.edit(&file, |text| {
            *text = text.replacen(&old, commit, 1);
            Ok(())
        })
    }
}

impl Recipes {
    /// Compares the manifest with the `MODULE.cmake.lock` of the new source. That file lists much that the bundle does
    /// not need, so a download that the old source listed too is left out unless the manifest has it.
    pub fn wanted_downloads(
        &self,
        pin: &Movable,
        old_lock: Option<&str>,
        new_lock: &str,
    ) -> Result<Vec<WantedDownload>> {
        let source = &self.catalog.declarations[self.catalog.find(&pin.step)?];
        let Some((prefix, _)) = source.head.name.rsplit_once(HRX).filter(|_| is_source(source)) else {
            return Ok(Vec::new());
        };
        let action = |name: String| self.catalog.declarations[self.catalog.get(&format!("{prefix}{name}"))?].action();
        let goes_to_cmake = |key: &str| match action("cmake-downloads".into()) {
            Some(Action::Files(paths)) => paths.iter().any(|path| path.as_bytes() == key.as_bytes()),
            _ => true,
        };
        let old = old_lock.map(variables).unwrap_or_default();
        let new = variables(new_lock);
        let mut wanted = Vec::new();
        for (variable, sha256) in new.iter().filter(|(_, value)| !value.is_empty()) {
            let Some(name) = variable.strip_suffix("_SHA256") else { continue };
            let key = name.to_ascii_lowercase();
            let pinned = ["/archive", ""].iter().find_map(|part| action(format!("{key}{part}"))?.pin());
            let pinned = pinned.filter(|_| goes_to_cmake(&key));
            if pinned.as_ref().map_or(!old.contains_key(variable), |pinned| !is_same(pinned, sha256)) {
                let url = new.get(&*format!("{name}_URLS")).map(|url| (*url).to_owned());
                wanted.push(WantedDownload { key, url, sha256: (*sha256).into(), pinned });
            }
        }
        Ok(wanted)
    }
}

/// Reads each `set(IREE_DEP_NAME "VALUE" …)` of the generated lock file as its name and its first value.
fn variables(lock: &str) -> BTreeMap<&str, &str> {
    let statements = lock.split("set(IREE_DEP_").skip(1);
    let pairs = statements.filter_map(|statement| statement.split_once(char::is_whitespace));
    pairs.filter_map(|(name, values)| Some((name, values.trim_start().strip_prefix('"')?.split('"').next()?))).collect()
}
