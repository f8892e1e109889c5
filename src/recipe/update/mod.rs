//! Moving a pin: finding where it is written, and working out the edits. Nothing here saves a file.
//!
//! `table` and `entry` edit one table of a recipe and one entry of a manifest, `lock` edits one entry of the lock, and
//! `hrx` knows what else must move with hrx-system.

mod entry;
mod hrx;
mod lock;
mod table;
mod values;

pub use hrx::WantedDownload;

use super::catalog::{Declaration, Work};
use super::declare::upstream;
use super::lock::{Part, check_snapshot};
use super::manifest::HRX;
use super::{Edits, Error, Recipes, Result};
use crate::derivation::{Action, Role};
use crate::fetch::{Fetched, Fetcher, NewPin};
use crate::watch::Watch;
use entry::Entry;
use table::Table;

/// A pin that can be moved.
pub struct Movable {
    /// This step has the pin. It is a download, or it takes its files from the lock.
    pub step: String,
    /// This is the unpatched tree that the pin gives. An image or a toolchain has none that is worth fetching.
    pub tree: Option<String>,
    pub is_locked: bool,
    /// The packages of a lock entry go on top of this image.
    pub image: Option<String>,
    /// The user named the download itself, and not the source around it.
    is_exact: bool,
}

/// What one move works with.
struct Move<'a> {
    declaration: &'a Declaration,
    to: Option<&'a str>,
    fetcher: &'a Fetcher<'a>,
    edits: &'a mut Edits,
    watch: &'a Watch,
}

impl Recipes {
    /// Finds the pin of `name`. What is built from a manifest of hrx-rs, and each of its patches, stands for hrx-system.
    pub fn movable(&self, name: &str, to: Option<&str>) -> Result<Movable> {
        let named = &self.catalog.declarations[self.catalog.find(name)?];
        let is_patch = named
            .head
            .at
            .entry()
            .is_some_and(|entry| entry.starts_with("hrx.patches") || entry.starts_with("native_patches"));
        let source = match named.head.name.rsplit_once("patches/") {
            Some((prefix, _)) if is_patch => format!("{prefix}{HRX}"),
            _ => named.head.name.trim_end_matches("/tree").trim_end_matches("/patches").to_owned(),
        };
        let hrx = self.manifest_import(name).map(|import| format!("{import}/{HRX}"));
        let mut sources = [source].into_iter().chain(hrx);
        sources.find_map(|source| self.pin_of(&source, to)).ok_or_else(|| {
            let mut pins = self.links.reach(&Vec::from_iter(self.catalog.find(name))).into_iter().rev();
            let below = pins.find_map(|index| {
                let head = &self.catalog.declarations[index].head;
                self.pin_of(&head.name, None).filter(|pin| pin.tree.is_some()).map(|_| &head.name)
            });
            named.head.at.error(format!("`{}` has no pin of its own", named.head.name)).with_hint(match below {
                Some(source) => format!("name one of its sources, as in `drv update {source}`"),
                None => "name a download, a git source, an image, a Debian source or a toolchain".into(),
            })
        })
    }

    fn pin_of(&self, source: &str, to: Option<&str>) -> Option<Movable> {
        let part = |part: &str| Some(&self.catalog.declarations[self.catalog.get(&format!("{source}{part}"))?]);
        let moves_image = to.is_some_and(|to| check_snapshot(to).is_err()) || part("")?.action().is_some();
        let has_pin = |declared: &&Declaration| match &declared.work {
            Work::Locked { part, .. } => !matches!(part, Part::Patches(_)),
            _ => declared.action().is_some_and(Action::is_download),
        };
        let image = part("/image").filter(|_| moves_image);
        let pinned = [image, part("/tree"), part(""), part("/archive")].into_iter().flatten().find(has_pin)?;
        let is_toolchain = matches!(pinned.work, Work::Locked { part: Part::Packages, .. })
            || matches!(pinned.action(), Some(Action::Image(_)));
        let base = pinned.inputs.iter().find(|(role, _)| *role == Role::Base && is_toolchain);
        Some(Movable {
            step: pinned.head.name.clone(),
            tree: (!is_toolchain).then(|| part("/tree").unwrap_or(pinned).head.name.clone()),
            is_locked: matches!(pinned.work, Work::Locked { .. }),
            image: base.map(|(_, image)| image.text.clone()),
            is_exact: source.ends_with("/archive"),
        })
    }

    /// Adds to `edits` what moves the pin in its recipe or manifest. Returns the new file, if one had to be downloaded.
    pub fn move_pin(
        &self,
        pin: &Movable,
        to: Option<&str>,
        fetcher: &Fetcher,
        edits: &mut Edits,
        watch: &Watch,
    ) -> Result<Option<Fetched>> {
        let declaration = &self.catalog.declarations[self.catalog.find(&pin.step)?];
        let at = &declaration.head.at;
        if to.is_some() || !pin.is_locked {
            // A file that cannot be edited is refused before anything is downloaded.
            edits.edit(&at.document.place, |_| Ok(()))?;
        }
        let mut step = Move { declaration, to, fetcher, edits, watch };
        match at.entry() {
            None => step.in_recipe(&Table::at(at)?),
            Some(_) if hrx::is_source(declaration) => step.hrx_system(&self.catalog.patch_fixes, pin.is_exact),
            Some(path) => step.in_manifest(path),
        }
    }

    /// Returns the names of the pin's steps and of all that needs them, but for tests.
    pub fn dependants(&self, pin: &Movable) -> Result<Vec<String>> {
        let declarations = &self.catalog.declarations;
        let mut roots = vec![self.catalog.find(&pin.step)?];
        if let Work::Locked { entry: moved, .. } = &declarations[roots[0]].work {
            let shares_entry =
                |index: &usize| matches!(&declarations[*index].work, Work::Locked { entry, .. } if entry == moved);
            roots.extend((0..declarations.len()).filter(shares_entry));
        }
        let dependants = self.links.dependants(&roots).into_iter().map(|index| &declarations[index]);
        let is_test = |declared: &&Declaration| declared.action().is_some_and(Action::is_test);
        Ok(dependants.filter(|declared| !is_test(declared)).map(|declared| declared.head.name.clone()).collect())
    }
}

impl Move<'_> {
    fn in_recipe(&mut self, table: &Table) -> Result<Option<Fetched>> {
        match (self.declaration.action(), self.to) {
            (Some(Action::Git(_)), _) => table.set(self.edits, "rev", &self.commit()?)?,
            (Some(Action::Image(_)), _) => table.set(self.edits, "image", &self.image(&table.texts("image")?[0])?)?,
            (Some(old), _) => return self.download_in_recipe(old, table).map(Some),
            (None, Some(to)) if check_snapshot(to).is_ok() => table.set(self.edits, "snapshot", to)?,
            (None, Some(to)) => table.set(self.edits, "suite", to)?,
            (None, None) => {}
        }
        Ok(None)
    }

    fn download_in_recipe(&mut self, old: &Action, table: &Table) -> Result<Fetched> {
        let urls = table.texts("urls")?;
        let url = self.url(&urls[0])?;
        let (pin, fetched) = self.fetcher.repin(old, &url, self.watch)?;
        table.set(self.edits, "urls", &url)?;
        for (position, mirror) in urls.iter().enumerate().skip(1).filter(|_| url != urls[0]) {
            let moved = values::follow(mirror, &urls[0], &url);
            let what = if moved == *mirror { "was left as it is" } else { "was moved alike, and is untried" };
            self.watch.warn(format!("the other URL `{}` {what}", crate::http::redact(&moved)));
            table.set_item(self.edits, "urls", position, &moved)?;
        }
        match pin {
            NewPin::Tree(hash) => table.set(self.edits, "tree_hash", &hash.to_string())?,
            NewPin::File(pin) => {
                for (algorithm, hex) in pin.digests() {
                    table.set(
                        self.edits,
                        algorithm,
                        &values::digest_like(&table.texts(algorithm)?[0], algorithm, &hex),
                    )?;
                }
            }
        }
        if let Some(version) = &self.declaration.head.about.version
            && urls[0].contains(version)
            && !url.contains(version)
        {
            self.watch.warn(format!("`version` still says {version}, at {}", self.declaration.head.at));
        }
        Ok(fetched)
    }

    fn in_manifest(&mut self, path: &str) -> Result<Option<Fetched>> {
        let document = &self.declaration.head.at.document;
        match self.declaration.action() {
            Some(Action::Image(_)) => {
                let root = Entry::new(document, &[])?;
                root.set(self.edits, path, &self.image(root.text(path).unwrap_or_default())?)?;
            }
            Some(Action::Git(_)) => {
                let keys: Vec<_> = path.split(['.', '[', ']']).filter(|key| !key.is_empty()).collect();
                let key = if path.ends_with(']') { "pin_sha" } else { "the_rock_commit" };
                Entry::new(document, &keys)?.set(self.edits, key, &self.commit()?)?;
            }
            _ => {
                let entry = Entry::new(document, &["downloads", path.trim_start_matches("downloads.")])?;
                let url = self.url(entry.text("url").unwrap_or_default())?;
                return self.download_in_manifest(&entry, &url).map(Some);
            }
        }
        Ok(None)
    }

    fn download_in_manifest(&mut self, entry: &Entry, url: &str) -> Result<Fetched> {
        let old = self.declaration.action().ok_or_else(|| Error::new("a manifest has no lock entries"))?;
        let (pin, fetched) = self.fetcher.repin(old, url, self.watch)?;
        if let Some(archive) = entry.text("archive") {
            entry.set(self.edits, "archive", &values::follow(archive, entry.text("url").unwrap_or_default(), url))?;
        }
        entry.set(self.edits, "url", url)?;
        let NewPin::File(pin) = pin else { return Ok(fetched) };
        for hashes in [Some(entry.clone()), entry.below("upstream_hash")].into_iter().flatten() {
            for (algorithm, hex) in pin.digests() {
                let Some(key) = hashes.keys().find(|key| key.eq_ignore_ascii_case(algorithm)) else { continue };
                let Some(old) = hashes.text(key) else { continue };
                hashes.set(self.edits, key, &values::digest_like(old, algorithm, &hex))?;
            }
        }
        Ok(fetched)
    }

    fn url(&self, old: &str) -> Result<String> {
        match self.to {
            Some(to) if !to.contains("://") => {
                Err(Error::new(format!("`{}` is a download, and `{to}` is no URL", self.declaration.head.name))
                    .with_hint("give `--to` the whole URL of the new file"))
            }
            to => Ok(to.unwrap_or(old).into()),
        }
    }

    fn commit(&self) -> Result<String> {
        let Declaration { head, .. } = self.declaration;
        let git =
            if let Some(Action::Git(git)) = self.declaration.action() { Some(git) } else { head.about.commit.as_ref() };
        match (git, self.to) {
            (Some(git), Some(to)) => Ok(self.fetcher.resolve_revision(git, to, self.watch)?),
            (Some(git), None) => Ok(git.rev.clone()),
            (None, Some(to)) if upstream::is_commit(to) => Ok(to.to_ascii_lowercase()),
            (None, _) => Err(head
                .at
                .error(format!("`{}` names no repository", head.name))
                .with_hint("give `--to` a full commit hash")),
        }
    }

    /// Returns the new text of `REPOSITORY[:TAG]@sha256:HEX`. It has a tag if the old text has one.
    fn image(&self, old: &str) -> Result<String> {
        let head = &self.declaration.head;
        let Some(Action::Image(image)) = self.declaration.action() else { return Ok(old.into()) };
        let old_tag = old.split('@').next().and_then(|name| name.strip_prefix(&image.repository)?.strip_prefix(':'));
        let Some(tag) = self.to.or(old_tag) else {
            return Err(head
                .at
                .error(format!("the image of `{}` has no tag to follow", head.name))
                .with_hint("name one with `--to TAG`"));
        };
        let digest = self.fetcher.resolve_tag(&image.repository, tag, self.watch)?.hex();
        let shown_tag = old_tag.map(|_| format!(":{tag}")).unwrap_or_default();
        Ok(format!("{}{shown_tag}@sha256:{digest}", image.repository))
    }
}
