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
use crate::recipe::syntax::document::Text;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchTable {
    Loom,
    Native,
}

impl PatchTable {
    pub fn name(self) -> &'static str {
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

/// A change to one of a manifest's tables of patches.
#[derive(Debug)]
pub struct PatchFix {
    pub manifest: Place,
    pub table: PatchTable,
    pub key: String,
    /// This is the hash of the file on disk, or `None` if that is gone.
    pub sha256: Option<String>,
}

/// A patch that the manifest does not pin as it is on disk.
struct StalePatch {
    error: Error,
    /// A file that cannot be read has no fix.
    fix: Option<PatchFix>,
}

impl From<Error> for StalePatch {
    fn from(error: Error) -> Self {
        Self { error, fix: None }
    }
}

impl Manifest<'_> {
    /// Returns a refusal for each stale pin. They are deferred, so that they stop only the commands that need the pin.
    pub(super) fn stale_pins(&mut self, root: &Json, patches: &[PinnedPatch]) -> Vec<Refusal> {
        let checkout = Checkout::of(&root.at().document.place).filter(|checkout| self.takes_patches_from(checkout));
        let source = self.named(HRX, root);
        let mut stale = Vec::new();
        for patch in patches {
            let found = check_patch(patch, checkout.as_ref()).unwrap_or_else(|error| Some(error.into()));
            stale.extend(found.map(|found| (patch.name.text.clone(), found)));
        }
        for found in checkout.iter().flat_map(|checkout| unpinned_patches(root, checkout, patches)) {
            stale.push((source.part("patches").name, found));
        }
        let mut errors = Vec::new();
        let accept = format!("`drv update {}` makes the manifest pin the patches as they are now", source.name);
        for (name, StalePatch { error, fix }) in stale {
            errors.push((name, if fix.is_some() { error.with_hint(&accept) } else { error }));
            self.catalog.patch_fixes.extend(fix);
        }
        if let Err(error) = self.check_revision(root, checkout.as_ref()) {
            errors.push((source.part("tree").name, error));
        }
        errors.into_iter().filter_map(|(name, error)| Some(Refusal::of(self.catalog.get(&name)?, &error))).collect()
    }

    /// Compares `hrx.revision` with the commit in the archive's URL, and with the checkout's `base-revision`.
    fn check_revision(&self, root: &Json, checkout: Option<&Checkout>) -> Result<()> {
        let Some(hrx) = root.get("hrx")? else { return Ok(()) };
        let Some(revision) = hrx.get_text("revision")? else { return Ok(()) };
        let mut copies = Vec::new();
        if let Some(download) = root.need("downloads")?.get(HRX)? {
            let url = download.need("url")?.text()?.text;
            // The URL of a tag or of a mirror may name no commit.
            if let Some(commit) = commit_in(&url) {
                copies.push((format!("downloads.{HRX}.url"), commit.to_owned()));
            }
        }
        if let Some(checkout) = checkout {
            let file = checkout.base_revision();
            if file.exists() {
                copies.push((file.to_string(), self.edits.document(&file)?.text.trim().to_owned()));
            }
        }
        if copies.iter().all(|(_, commit)| commit.eq_ignore_ascii_case(&revision.text)) {
            return Ok(());
        }
        let listed: String = copies.iter().map(|(place, commit)| format!("\n  {commit:.64}  `{place}`")).collect();
        let message =
            format!("the copies of hrx-system's revision disagree:\n  {}  `hrx.revision`{listed}", revision.text);
        let name = self.named(HRX, root).name;
        Err(revision
            .at
            .error(message)
            .with_hint(format!("`drv update {name} --to COMMIT` writes one commit in all of them")))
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

fn check_patch(patch: &PinnedPatch, checkout: Option<&Checkout>) -> Result<Option<StalePatch>> {
    let PinnedPatch { table, key, pin, urls, .. } = patch;
    let fix = |sha256| {
        Some(PatchFix { manifest: key.at.document.place.clone(), table: *table, key: key.text.clone(), sha256 })
    };
    let files: Vec<PathBuf> = match checkout {
        Some(checkout) => {
            let file = checkout.path(&table.path(&key.text));
            if !file.is_file() {
                let error = key.at.error(format!("the manifest pins `{}`, which is not there", file.display()));
                return Ok(Some(StalePatch { error, fix: fix(None) }));
            }
            vec![file]
        }
        // A server may still have the pinned bytes.
        None if urls.iter().any(|url| url.scheme() != "file") => return Ok(None),
        None => urls.iter().filter_map(|url| url.to_file_path().ok()).filter(|file| file.is_file()).collect(),
    };
    let hashes = files.iter().map(|file| sha256(file)).collect::<Result<Vec<_>>>()?;
    if files.is_empty() || hashes.contains(&pin.hex()) {
        return Ok(None);
    }
    let error = key.at.error(format!("`{}` has changed, and does not match its pin", files[0].display()));
    Ok(Some(StalePatch { error, fix: fix(Some(hashes[0].clone())) }))
}

/// Returns each `*.patch` of the checkout that the manifest lacks.
fn unpinned_patches(root: &Json, checkout: &Checkout, pinned: &[PinnedPatch]) -> Vec<StalePatch> {
    let document = root.at().document;
    let mut unpinned = Vec::new();
    for (table, dir) in [(PatchTable::Loom, LOOM_PATCHES), (PatchTable::Native, BRIDGE)] {
        let files = match Place::Disk(checkout.path(dir)).files_with_extension("patch") {
            Ok(files) => files,
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => continue,
            Err(cause) => return vec![Error::Read { file: checkout.path(dir).display().to_string(), cause }.into()],
        };
        for file in files {
            let name = file.path().file_name().unwrap_or_default().display();
            let key = if table == PatchTable::Loom { name.to_string() } else { format!("{dir}/{name}") };
            if pinned.iter().any(|patch| patch.table == table && patch.key.text == key) {
                continue;
            }
            let error =
                document.entry(table.name()).error(format!("`{file}` is new, and the manifest does not pin it"));
            unpinned.push(match sha256(file.path()) {
                Ok(hash) => {
                    let fix = PatchFix { manifest: document.place.clone(), table, key, sha256: Some(hash) };
                    StalePatch { error, fix: Some(fix) }
                }
                Err(unreadable) => unreadable.into(),
            });
        }
    }
    unpinned
}

fn sha256(file: &Path) -> Result<String> {
    let bytes = std::fs::File::open(file).and_then(|file| limit::PATCH_SIZE.read(file));
    let mut hasher = PinHasher::sha256();
    hasher.update(&bytes.map_err(|cause| Error::Read { file: file.display().to_string(), cause })?);
    Ok(hasher.finish().hex())
}

/// Returns the last full commit hash in a URL or a file's name.
pub fn commit_in(text: &str) -> Option<&str> {
    text.rsplit(|c: char| !c.is_ascii_hexdigit()).find(|part| part.len() == 40)
}
