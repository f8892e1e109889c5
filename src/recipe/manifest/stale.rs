//! Finds the pins of a manifest that are out of date: patches that differ from the files on disk, and copies of the
//! revision that disagree.
//!
//! A download is identified by its pin alone. Without these checks, a store that has the old file would return the old
//! result, while an empty store would fail.

use std::path::{Path, PathBuf};

use url::Url;

use super::checkout::{BRIDGE, Checkout, LOOM_PATCHES};
use super::{HRX, Manifest};
use crate::derivation::{Pin, PinHasher};
use crate::limit;
use crate::recipe::place::Place;
use crate::recipe::refusal::Refusal;
use crate::recipe::syntax::document::{Document, Text};
use crate::recipe::syntax::json::Json;
use crate::recipe::{Error, Result};

/// One entry of `hrx.patches` or `native_patches`.
pub struct PinnedPatch {
    pub table: PatchTable,
    pub key: Text,
    /// The name of the derivation that fetches the patch.
    pub name: Text,
    pub pin: Pin,
    pub urls: Vec<Url>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PatchTable {
    Loom,
    Native,
}

impl PatchTable {
    fn name(self) -> &'static str {
        match self {
            Self::Loom => "hrx.patches",
            Self::Native => "native_patches",
        }
    }

    /// Returns the path, from the root of the checkout, of the patch that has this key.
    fn path(self, key: &str) -> String {
        match self {
            Self::Loom => format!("{LOOM_PATCHES}/{key}"),
            Self::Native => key.into(),
        }
    }
}

impl Manifest<'_> {
    /// Returns a refusal for each stale pin. They are deferred, so that they stop only the commands that need the pin.
    pub(super) fn stale_pins(&self, root: &Json, patches: &[PinnedPatch]) -> Vec<Refusal> {
        let checkout = Checkout::of(&root.at().document.place).filter(|checkout| self.takes_patches_from(checkout));
        let mut errors = Vec::new();
        for patch in patches {
            if let Err(error) = check_patch(patch, checkout.as_ref()) {
                errors.push((patch.name.text.clone(), error));
            }
        }
        let source = self.named(HRX, root);
        if let Some(checkout) = &checkout {
            for error in unpinned_patches(root, checkout, patches) {
                errors.push((source.part("patches").name, error));
            }
        }
        if let Err(error) = check_revision(root, checkout.as_ref()) {
            errors.push((source.part("tree").name, error));
        }
        errors.into_iter().filter_map(|(name, error)| Some(Refusal::of(self.catalog.get(&name)?, &error))).collect()
    }

    /// A directory with only a manifest is not compared, and nor is one whose import looks for patches elsewhere.
    fn takes_patches_from(&self, checkout: &Checkout) -> bool {
        let dir = checkout.path(LOOM_PATCHES);
        match dir.canonicalize() {
            Ok(dir) => self.patch_dirs.iter().any(|url| url.to_file_path().is_ok_and(|path| path == dir)),
            Err(_) => checkout.has_notices(),
        }
    }
}

fn check_patch(patch: &PinnedPatch, checkout: Option<&Checkout>) -> Result<()> {
    let PinnedPatch { table, key, pin, urls, .. } = patch;
    let entry = format!("`{}` in `{}`", table.name(), key.at.document.place);
    let files: Vec<PathBuf> = match checkout {
        Some(checkout) => {
            let file = checkout.path(&table.path(&key.text));
            if !file.is_file() {
                let error = key.at.error(format!("the manifest pins `{}`, which is not there", file.display()));
                return Err(error.with_hint(format!("to build without it, remove `{}` from {entry}", key.text)));
            }
            vec![file]
        }
        // A server may still have the pinned bytes.
        None if urls.iter().any(|url| url.scheme() != "file") => return Ok(()),
        None => urls.iter().filter_map(|url| url.to_file_path().ok()).filter(|file| file.is_file()).collect(),
    };
    let hashes = files.iter().map(|file| sha256(file)).collect::<Result<Vec<_>>>()?;
    if files.is_empty() || hashes.contains(&pin.hex()) {
        return Ok(());
    }
    let error = key.at.error(format!("`{}` has changed, and does not match its pin", files[0].display()));
    Err(error.with_hint(format!("to build it, write `\"{}\": \"{}\"` under {entry}", key.text, hashes[0])))
}

/// Returns an error for each `*.patch` of the checkout that the manifest lacks.
fn unpinned_patches(root: &Json, checkout: &Checkout, pinned: &[PinnedPatch]) -> Vec<Error> {
    let document = root.at().document;
    let mut errors = Vec::new();
    for (table, dir) in [(PatchTable::Loom, LOOM_PATCHES), (PatchTable::Native, BRIDGE)] {
        let files = match Place::Disk(checkout.path(dir)).files_with_extension("patch") {
            Ok(files) => files,
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => continue,
            Err(cause) => return vec![Error::Read { file: checkout.path(dir).display().to_string(), cause }],
        };
        for file in files {
            let name = file.path().file_name().unwrap_or_default().display();
            let key = if table == PatchTable::Loom { name.to_string() } else { format!("{dir}/{name}") };
            if pinned.iter().any(|patch| patch.table == table && patch.key.text == key) {
                continue;
            }
            let error =
                document.entry(table.name()).error(format!("`{file}` is new, and the manifest does not pin it"));
            errors.push(match sha256(file.path()) {
                Ok(hash) => error.with_hint(format!(
                    "to build it, add `\"{key}\": \"{hash}\"` to `{}` in `{}`",
                    table.name(),
                    document.place
                )),
                Err(unreadable) => unreadable,
            });
        }
    }
    errors
}

fn sha256(file: &Path) -> Result<String> {
    let bytes = std::fs::File::open(file).and_then(|file| limit::PATCH_SIZE.read(file));
    let mut hasher = PinHasher::sha256();
    hasher.update(&bytes.map_err(|cause| Error::Read { file: file.display().to_string(), cause })?);
    Ok(hasher.finish().hex())
}

/// Compares `hrx.revision` with the commit in the archive's URL, and with the checkout's `base-revision`.
fn check_revision(root: &Json, checkout: Option<&Checkout>) -> Result<()> {
    let Some(hrx) = root.get("hrx")? else { return Ok(()) };
    let Some(revision) = hrx.get_text("revision")? else { return Ok(()) };
    let mut copies = Vec::new();
    if let Some(download) = root.need("downloads")?.get(HRX)? {
        let url = download.need("url")?.text()?.text;
        // The URL of a tag or of a mirror may name no commit.
        if let Some(commit) = url.rsplit(|c: char| !c.is_ascii_hexdigit()).find(|part| part.len() == 40) {
            copies.push((format!("downloads.{HRX}.url"), commit.to_owned()));
        }
    }
    if let Some(checkout) = checkout {
        let file = Place::Disk(checkout.path(LOOM_PATCHES).join("base-revision"));
        if file.exists() {
            copies.push((file.to_string(), Document::read(&file)?.text.trim().to_owned()));
        }
    }
    if copies.iter().all(|(_, commit)| commit.eq_ignore_ascii_case(&revision.text)) {
        return Ok(());
    }
    let listed: String = copies.iter().map(|(place, commit)| format!("\n  {commit:.64}  `{place}`")).collect();
    let message = format!("the copies of hrx-system's revision disagree:\n  {}  `hrx.revision`{listed}", revision.text);
    Err(revision.at.error(message).with_hint(format!(
        "write one commit in all of them; after a change of the URL, `drv hash URL` gives `downloads.{HRX}.sha256`"
    )))
}
