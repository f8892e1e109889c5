//! An OCI or Docker image, by its digest, as one tree.
//!
//! Manifests, configurations and layers are all files with a SHA-2 pin. So mirrors serve them like any other download,
//! and a folder that `skopeo` or `docker save` filled is a mirror as it is.

mod challenge;
mod login;
mod manifest;
mod registry;

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use fs_err as fs;

use super::download_dir::DownloadDir;
use super::mirror::{self, Mirrors};
use super::place::search;
use super::receive::{Downloaded, Receiver};
use super::transfer::Expected;
use super::{Error, Fetched, Fetcher, Result, export, joined};
use crate::derivation::{Action, Download, Image, Pin};
use crate::tree::Dir;
use crate::watch::Watch;
use crate::{archive, limit};
use manifest::{Blob, Document, Manifest};
use registry::Registry;

/// How many layers are downloaded at once, while an earlier one is unpacked.
const PARALLEL_LAYERS: usize = 4;
const MAX_NESTED_INDEXES: usize = 8;

struct Pull<'a> {
    fetcher: &'a Fetcher<'a>,
    mirrors: &'a Mirrors,
    /// This is `None` when drv only checks what is available offline.
    registry: Option<Registry<'a>>,
    digest: Pin,
}

impl Fetcher<'_> {
    fn pull<'a>(&'a self, image: &Image, mirrors: &'a Mirrors) -> Result<Pull<'a>> {
        let registry = Some(Registry::new(self, &image.repository)?);
        Ok(Pull { fetcher: self, mirrors, registry, digest: image.digest })
    }

    pub(super) fn image(&self, image: &Image, mirrors: &Mirrors, watch: &Watch) -> Result<Fetched> {
        let pull = self.pull(image, mirrors)?;
        let (_, manifest) = pull.manifest(watch)?;
        if let Some(platform) = manifest::check_config(&pull.read(&manifest.config, watch)?)? {
            watch.warn(format!("the image `{}` is for {platform}, so its programs may not run", image.repository));
        }
        let staging = self.store.staging(watch)?;
        let mut root = Dir::default();
        pull.for_each_blob(&manifest.layers, watch, |_, layer| {
            Ok(archive::apply_layer(&mut root, layer, &staging, watch)?)
        })?;
        let has_answered = pull.registry.is_some_and(|registry| registry.has_answered());
        let url = Action::Image(image.clone()).locations().pop().filter(|_| has_answered);
        Ok(Fetched { staged: staging.finish(root.into())?, url })
    }

    /// Returns the digest that a tag has now.
    pub fn resolve_tag(&self, repository: &str, tag: &str, watch: &Watch) -> Result<Pin> {
        let is_tag_char = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=128).contains(&tag.len()) || !tag.chars().all(is_tag_char) || tag.starts_with(['.', '-']) {
            return Err(Error::refused(
                format!("`{tag}` is not an image's tag"),
                "give the tag alone, as in `--to 26.04`",
            ));
        }
        let expected = Expected { pin: None, size: None, limit: &limit::REPLY_SIZE };
        let downloaded = Registry::new(self, repository)?.request("manifests", tag, expected, watch)?;
        Document::parse(&fs::read(&downloaded.path)?)?;
        Ok(downloaded.pin)
    }

    pub(super) fn image_is_available_offline(&self, image: &Image, watch: &Watch) -> bool {
        let pull = Pull { fetcher: self, mirrors: &self.mirrors, registry: None, digest: image.digest };
        let is_available_offline = |blob: &Blob| {
            DownloadDir::path_for(self.store, "blob", &blob.pin.hex()).join("bytes").exists()
                || self.file_is_available_offline(&blob.pin, &blob.download(), watch)
        };
        pull.manifest(watch)
            .is_ok_and(|(_, it)| is_available_offline(&it.config) && it.layers.iter().all(is_available_offline))
    }

    pub(super) fn export_image(&self, image: &Image, dir: &Path, watch: &Watch) -> Result<()> {
        let pull = self.pull(image, &self.mirrors)?;
        let (documents, Manifest { config, layers }) = pull.manifest(watch)?;
        pull.for_each_blob(&[documents, vec![config], layers].concat(), watch, |blob, path| {
            let mut bytes = watch.stoppable(fs::File::open(path)?);
            export::write(dir, &mirror::path_of(&blob.pin), |out| Ok(io::copy(&mut bytes, out).map(drop)?))
        })
    }
}

impl Blob {
    fn download(&self) -> Download {
        Download { size: self.size, ..Download::default() }
    }
}

impl Pull<'_> {
    /// Returns the chain of documents from the image's digest to this platform's manifest, and that manifest.
    fn manifest(&self, watch: &Watch) -> Result<(Vec<Blob>, Manifest)> {
        let mut documents = Vec::new();
        let mut next = Blob::manifest(self.digest);
        while documents.len() <= MAX_NESTED_INDEXES {
            let document = Document::parse(&self.read(&next, watch)?)?;
            documents.push(next);
            match document {
                Document::Index(chosen) => next = chosen,
                Document::Manifest(manifest) => return Ok((documents, manifest)),
            }
        }
        Err(manifest::unusable(format!("its indexes are nested more than {MAX_NESTED_INDEXES} deep")))
    }

    fn read(&self, blob: &Blob, watch: &Watch) -> Result<Vec<u8>> {
        Ok(limit::REPLY_SIZE.read(fs::File::open(&self.blob(blob, watch)?.path)?)?)
    }

    /// Passes the blobs to `take` in order, while the next few are downloaded.
    fn for_each_blob(
        &self,
        blobs: &[Blob],
        watch: &Watch,
        mut take: impl FnMut(&Blob, &Path) -> Result<()>,
    ) -> Result<()> {
        thread::scope(|scope| {
            let mut starts = blobs.iter().map(|blob| {
                let blob_watch = watch.child();
                (blob, blob_watch.clone(), scope.spawn(move || self.blob(blob, &blob_watch)))
            });
            let mut running: VecDeque<_> = starts.by_ref().take(PARALLEL_LAYERS).collect();
            for number in 1.. {
                let Some((blob, blob_watch, download)) = running.pop_front() else { break };
                watch.say(format!("part {number} of {}", blobs.len()));
                while !download.is_finished() {
                    watch.begin(blob_watch.progress().done, blob.size.unwrap_or(0));
                    thread::sleep(Duration::from_millis(5));
                }
                let downloaded = joined(download)?;
                running.extend(starts.next());
                take(blob, &downloaded.path)?;
            }
            Ok(())
        })
    }

    /// Gets a blob and checks its size. The limit on an image's total size relies on the sizes that the manifest states.
    fn blob(&self, blob: &Blob, watch: &Watch) -> Result<Downloaded> {
        blob.limit.check(blob.size.unwrap_or(0))?;
        let downloaded = self.obtain(blob, watch)?;
        match (blob.size, downloaded.file.size) {
            (Some(stated), size) if stated != size => {
                Err(manifest::unusable(format!("its part {} has {size} bytes, and not {stated}", blob.pin)))
            }
            _ => Ok(downloaded),
        }
    }

    /// Gets a blob from `downloads/`, a mirror or the registry. It is kept until `gc`, for exports and for other images
    /// on the same base.
    fn obtain(&self, blob: &Blob, watch: &Watch) -> Result<Downloaded> {
        let store = self.fetcher.store;
        let pin = &blob.pin;
        let dir = DownloadDir::lock(store, "blob", &pin.hex(), watch)?;
        let kept = dir.path().join("bytes");
        if kept.exists() {
            let scratch = store.scratch()?;
            let link = scratch.path().join("bytes");
            fs::hard_link(&kept, &link)?;
            let downloaded = Receiver::open(&link, Some(pin), watch)?.finish();
            if downloaded.pin == *pin {
                return Ok(downloaded.with_scratch(scratch));
            }
            dir.clear()?;
        }
        let download = blob.download();
        // The last place, `None`, stands for the registry.
        let places = self.mirrors.places(store, pin, &download, watch).map(Some).chain([None]);
        let downloaded = search(places, watch, |place| {
            let offline = || Error::Offline(pin.to_string());
            let Some(place) = place else { return self.registry.as_ref().ok_or_else(offline)?.get(blob, watch) };
            let place = place?;
            if self.registry.is_none() && !place.is_available_offline() {
                return Err(offline());
            }
            self.fetcher.get(&place, Some(pin), watch)
        })?;
        fs::hard_link(&downloaded.path, kept)?;
        Ok(downloaded)
    }
}
