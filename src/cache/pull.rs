//! Pulls an object and its closure from the caches into the store, and checks each against its hash.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use fs_err as fs;

use super::backend::Backend;
use super::cut::Run;
use super::format::{self, Manifest, Placed, total_size};
use super::listing::Listing;
use super::local_chunks::{self, LocalChunks};
use super::lookup::Cache;
use super::parallel::{REQUESTS, each};
use super::{Caches, Error, Result, pack};
use crate::derivation::Pin;
use crate::store::{Object, Staging, Store};
use crate::tree::{File, Hash, Sink, TreePath};
use crate::watch::Watch;

/// This many objects of a closure are pulled at once.
const OBJECTS: usize = 8;
/// Of the objects whose download is larger than this, only one is pulled at a time.
const LARGE: u64 = 16 << 20;

/// A request to pull one object.
struct Pull<'a> {
    store: &'a Store,
    hash: Hash,
    name: &'a str,
    pin: Option<&'a Pin>,
    watch: &'a Watch,
}

impl Caches {
    /// Pulls an object with its whole closure, references first. `None` is a miss. A download must also meet its `pin`.
    pub fn pull(
        &self,
        store: &Store,
        hash: &Hash,
        name: &str,
        pin: Option<&Pin>,
        watch: &Watch,
    ) -> Result<Option<Object>> {
        let Some(absent) = self.absent(store, hash)? else { return Ok(watch.check().map(|()| None)?) };
        watch.begin(0, absent.values().map(|it| total_size(&it.listing) + total_size(&it.contents)).sum());
        for layer in format::layers(&absent.iter().map(|(hash, it)| (*hash, it.references.as_slice())).collect()) {
            let pulled = each(OBJECTS, &layer, |object| {
                let is_target = object == hash;
                let name = if is_target { name } else { &absent[object].name };
                let pin = pin.filter(|_| is_target);
                self.pull_one(&Pull { store, hash: *object, name, pin, watch })
            })?;
            if pulled.contains(&false) {
                for cache in &self.caches {
                    cache.forget(hash);
                }
                return Ok(watch.check().map(|()| None)?);
            }
        }
        match (store.object(hash)?, pin) {
            // A false record may name an object that came here for another reason.
            (Some(object), Some(pin)) if !absent.contains_key(hash) && !meets(&object.path, pin, watch)? => {
                watch.warn(format!("a cache's record of `{name}` does not meet its pin, and is not used"));
                Ok(None)
            }
            (object, _) => Ok(object),
        }
    }

    /// Returns the manifests of the objects of a closure that the store lacks, or `None` if the caches lack one too.
    fn absent(&self, store: &Store, hash: &Hash) -> Result<Option<HashMap<Hash, Arc<Manifest>>>> {
        let mut absent = HashMap::new();
        let mut next = vec![*hash];
        while !next.is_empty() {
            let found = each(REQUESTS, &next, |hash| {
                Ok(store.object(hash)?.is_none().then(|| (*hash, self.manifest(&hash.leading()))))
            })?;
            let mut references = Vec::new();
            for (hash, manifest) in found.into_iter().flatten() {
                let Some(manifest) = manifest.filter(|manifest| manifest.hash() == hash) else { return Ok(None) };
                references.extend(&manifest.references);
                absent.insert(hash, manifest);
            }
            next = format::distinct(references.into_iter().filter(|hash| !absent.contains_key(hash)));
        }
        Ok(Some(absent))
    }

    fn pull_one(&self, pull: &Pull) -> Result<bool> {
        // The lock's key is not the object's own hash, because the store locks that while it commits.
        let _lock = pull.store.lock_key(&Hash::tagged("drv pull", &pull.hash), pull.watch)?;
        if let Some(object) = pull.store.object(&pull.hash)? {
            return pull.pin.map_or(Ok(true), |pin| meets(&object.path, pin, pull.watch));
        }
        for cache in &self.caches {
            if self.pull_from(cache, pull)?.is_some() {
                return Ok(true);
            }
            cache.forget(&pull.hash);
        }
        Ok(false)
    }

    fn pull_from(&self, cache: &Cache, pull: &Pull) -> Result<Option<Object>> {
        let manifest = cache.manifest(&pull.hash.leading());
        let Some(mut manifest) = manifest.filter(|manifest| manifest.hash() == pull.hash) else { return Ok(None) };
        let _alone = (manifest.download_size() > LARGE).then(|| self.large.lock());
        cache.attempt(|backend| {
            let mut moves = 0..3;
            loop {
                let fault = match self.assemble(backend, &manifest, pull) {
                    Err(fault @ Error::Damaged { .. }) => fault,
                    outcome => return outcome.map(Some),
                };
                // A collection may have moved the chunks to new packs since the manifest was read, or dropped the object.
                match backend.manifest(&manifest.key(), pull.watch)? {
                    Some(now) if now.value.packs() != manifest.packs() && moves.next().is_some() => {
                        manifest = Arc::new(now.value);
                    }
                    Some(_) => return Err(fault),
                    None => return Ok(None),
                }
            }
        })
    }

    fn assemble(&self, cache: &dyn Backend, manifest: &Manifest, pull: &Pull) -> Result<Object> {
        let Pull { store, name, watch, .. } = *pull;
        let Listing { tree, files, runs } = Listing::read(cache, manifest, watch)?;
        let staging = store.staging(watch)?;
        let mut wanted = Wanted { manifest, files: &files, staging: &staging, runs: Vec::new(), reused: Vec::new() };
        for run in runs {
            wanted.add(run, watch)?;
        }
        let large = wanted.runs.iter().filter(|run| run.chunks.len() > 1);
        let slices: Vec<_> = large.flat_map(|run| &manifest.contents[run.chunks.clone()]).map(|it| it.0).collect();
        wanted.write(cache, &self.local_chunks.find(store, name, &slices, watch)?, watch)?;

        let staged = staging.finish(tree)?;
        if let Some(pin) = pull.pin
            && !meets(staged.path(), pin, watch)?
        {
            return Err(Error::damaged(&manifest.key(), format!("does not meet the pin of `{name}`, {pin}")));
        }
        let object = store.commit(staged, name, &manifest.references)?;
        let chunks: Vec<_> = manifest.contents.iter().map(|(chunk, _)| *chunk).collect();
        local_chunks::attach(store, &object.hash, &local_chunks::table(&files, &chunks))?;
        Ok(object)
    }
}

fn meets(path: &Path, pin: &Pin, watch: &Watch) -> Result<bool> {
    if !fs::symlink_metadata(path)?.is_file() {
        return Ok(false);
    }
    let mut hasher = pin.hasher();
    io::copy(&mut io::BufReader::with_capacity(1 << 20, watch.stoppable(fs::File::open(path)?)), &mut hasher)?;
    Ok(hasher.finish() == *pin)
}

/// The files that the store does not have already.
struct Wanted<'a> {
    manifest: &'a Manifest,
    files: &'a [(TreePath, File)],
    staging: &'a Staging<'a>,
    runs: Vec<Run>,
    /// This says for each file whether it was linked from the store.
    reused: Vec<bool>,
}

impl Wanted<'_> {
    fn add(&mut self, run: Run, watch: &Watch) -> Result<()> {
        for (path, file) in &self.files[run.files.clone()] {
            self.reused.push(self.staging.reuse(path, file)?);
        }
        if self.reused[run.files.clone()].contains(&false) {
            self.runs.push(run);
        } else {
            watch.advance(total_size(&self.manifest.contents[run.chunks]));
        }
        Ok(())
    }

    /// Writes the files. A small file is written by the thread that inflated it, and a large one here as its chunks arrive.
    fn write(&self, cache: &dyn Backend, local: &LocalChunks, watch: &Watch) -> Result<()> {
        let chunks_of = |run: &'_ Run| &self.manifest.contents[run.chunks.clone()];
        let chunks: Vec<Placed> = self.runs.iter().flat_map(chunks_of).copied().collect();
        let owners: Vec<&Run> = self.runs.iter().flat_map(|run| std::iter::repeat_n(run, run.chunks.len())).collect();
        let write_small = |position: usize, bytes: Vec<u8>| {
            if owners[position].chunks.len() > 1 {
                return Ok(bytes);
            }
            let mut rest = bytes.as_slice();
            for index in owners[position].files.clone() {
                let (mut own, others) = rest.split_at(self.files[index].1.size as usize);
                if !self.reused[index] {
                    self.write_file(index, &mut own)?;
                }
                rest = others;
            }
            Ok(Vec::new())
        };
        pack::stream(cache, &chunks, local, watch, write_small, |arrivals| {
            for run in &self.runs {
                let mut run_chunks = (&mut *arrivals).take(run.chunks.len());
                if run.chunks.len() == 1 {
                    if let Some(Err(error)) = run_chunks.next() {
                        return Err(error);
                    }
                } else {
                    let size = self.files[run.files.start].1.size;
                    pack::Joined::new(run_chunks).read_next(size, |bytes| self.write_file(run.files.start, bytes))?;
                }
            }
            Ok(())
        })
    }

    fn write_file(&self, index: usize, contents: &mut dyn Read) -> Result<()> {
        let (path, file) = &self.files[index];
        if self.staging.write(path, file.executable, contents)? == *file {
            return Ok(());
        }
        Err(Error::wrong_bytes(&self.manifest.key(), path))
    }
}
