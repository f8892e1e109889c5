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
use super::receive::{Arrived, Receiver};
use super::{Error, Fetched, Fetcher, Result, export, joined};
use crate::derivation::{Action, Download, Image, Pin};
use crate::tree::Dir;
use crate::watch::Watch;
use crate::{archive, limit};
use manifest::{Blob, Document, Manifest};
use registry::Registry;

/// How many layers are downloaded at once, while an earlier one is unpacked.
const AHEAD: usize = 4;
const NESTED_INDEXES: usize = 8;

struct Pull<'a> {
    fetcher: &'a Fetcher<'a>,
    mirrors: &'a Mirrors,
    /// `None` for a look at what is at hand.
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
        let (staging, mut root) = (self.store.staging(watch)?, Dir::default());
        pull.each(&manifest.layers, watch, |_, layer| Ok(archive::apply_layer(&mut root, layer, &staging, watch)?))?;
        let has_answered = pull.registry.is_some_and(|registry| registry.has_answered());
        let url = Action::Image(image.clone()).locations().pop().filter(|_| has_answered);
        Ok(Fetched { staged: staging.finish(root.into())?, url })
    }

    pub(super) fn image_is_at_hand(&self, image: &Image, watch: &Watch) -> bool {
        let pull = Pull { fetcher: self, mirrors: &self.mirrors, registry: None, digest: image.digest };
        let is_available_offline = |blob: &Blob| {
            DownloadDir::place(self.store, "blob", &blob.pin.hex()).join("bytes").exists()
                || self.file_is_at_hand(&blob.pin, &blob.download(), watch)
        };
        pull.manifest(watch)
            .is_ok_and(|(_, it)| is_available_offline(&it.config) && it.layers.iter().all(is_available_offline))
    }

    pub(super) fn export_image(&self, image: &Image, dir: &Path, watch: &Watch) -> Result<()> {
        let pull = self.pull(image, &self.mirrors)?;
        let (documents, Manifest { config, layers }) = pull.manifest(watch)?;
        pull.each(&[documents, vec![config], layers].concat(), watch, |blob, path| {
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
    /// The manifest for this platform, and the documents that led to it, itself included.
    fn manifest(&self, watch: &Watch) -> Result<(Vec<Blob>, Manifest)> {
        let (mut way, mut next) = (Vec::new(), Blob::manifest(self.digest));
        while way.len() <= NESTED_INDEXES {
            let document = Document::parse(&self.read(&next, watch)?)?;
            way.push(next);
            match document {
                Document::Index(chosen) => next = chosen,
                Document::Manifest(manifest) => return Ok((way, manifest)),
            }
        }
        Err(manifest::unusable(format!("its indexes are nested more than {NESTED_INDEXES} deep")))
    }

    fn read(&self, blob: &Blob, watch: &Watch) -> Result<Vec<u8>> {
        Ok(limit::REPLY_SIZE.read(fs::File::open(&self.blob(blob, watch)?.path)?)?)
    }

    /// Hands over the blobs in order, while the next few arrive.
    fn each(&self, blobs: &[Blob], watch: &Watch, mut take: impl FnMut(&Blob, &Path) -> Result<()>) -> Result<()> {
        thread::scope(|scope| {
            let mut starts = blobs.iter().map(|blob| {
                let own = watch.child();
                (blob, own.clone(), scope.spawn(move || self.blob(blob, &own)))
            });
            let mut running: VecDeque<_> = starts.by_ref().take(AHEAD).collect();
            for number in 1.. {
                let Some((blob, shown, download)) = running.pop_front() else { break };
                watch.say(format!("part {number} of {}", blobs.len()));
                while !download.is_finished() {
                    watch.begin(shown.progress().done, blob.size.unwrap_or(0));
                    thread::sleep(Duration::from_millis(5));
                }
                let arrived = joined(download)?;
                running.extend(starts.next());
                take(blob, &arrived.path)?;
            }
            Ok(())
        })
    }

    /// The limit on all layers together goes by their stated sizes, so those must be true.
    fn blob(&self, blob: &Blob, watch: &Watch) -> Result<Arrived> {
        blob.limit.check(blob.size.unwrap_or(0))?;
        let arrived = self.obtain(blob, watch)?;
        match (blob.size, arrived.file.size) {
            (Some(stated), size) if stated != size => {
                Err(manifest::unusable(format!("its part {} has {size} bytes, and not {stated}", blob.pin)))
            }
            _ => Ok(arrived),
        }
    }

    /// Each is kept until `gc`, for the next image on the same base and for an export.
    fn obtain(&self, blob: &Blob, watch: &Watch) -> Result<Arrived> {
        let (store, pin) = (self.fetcher.store, &blob.pin);
        let shelf = DownloadDir::take(store, "blob", &pin.hex(), watch)?;
        let kept = shelf.path().join("bytes");
        if kept.exists() {
            let scratch = store.scratch()?;
            let link = scratch.path().join("bytes");
            fs::hard_link(&kept, &link)?;
            let arrived = Receiver::open(&link, Some(pin), watch)?.finish();
            if arrived.pin == *pin {
                return Ok(arrived.kept_by(scratch));
            }
            shelf.clear()?;
        }
        let download = blob.download();
        let places = self.mirrors.places(store, pin, &download, watch).map(Some).chain([None]);
        let arrived = search(places, watch, |place| match (place.transpose()?, &self.registry) {
            (Some(place), registry) if registry.is_some() || place.is_available_offline() => {
                self.fetcher.get(&place, Some(pin), watch)
            }
            (None, Some(registry)) => registry.get(blob, watch),
            _ => Err(Error::Offline(pin.to_string())),
        })?;
        fs::hard_link(&arrived.path, kept)?;
        Ok(arrived)
    }
}
