//! Shares entries through a team's caches.
//!
//! A bundle is an ordinary object: a directory of the entries that one build used. An ordinary signed record names it.
//! So a cache needs no new kind of file, and the rules of trust, collection and verification already cover it. Pulled
//! entries are read where they lie and never join the store's own, so they stop counting when their key is not trusted.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use fs_err as fs;

use super::entries::index;
use super::report::{EntryName, UsedEntries};
use crate::builder::Context;
use crate::derivation::Build;
use crate::store::{self, Object, Record, Store};
use crate::tree::{Dir, Hash, Name, Node, Sink, TreePath};
use crate::watch::Watch;

/// Returns the record key of a build's bundle. It stays the same when the build's sources and dependencies change.
pub fn key(name: &str, toolchain: Hash, build: &Build) -> Hash {
    // Two projects may import one recipe under different namespaces.
    let last_part = name.rsplit('/').next().unwrap_or(name);
    Hash::tagged("drv command bundle 1", &(last_part, toolchain, &build.params))
}

fn label(name: &str) -> String {
    format!("{}-commands", name.rsplit('/').next().unwrap_or(name))
}

/// Returns the bundles that trusted keys have signed. A cache that fails only has none.
pub fn fetch(context: Context, name: &str, key: &Hash, watch: &Watch) -> Vec<Object> {
    let Context { store, caches, .. } = context;
    let mut records = caches.records(store, key);
    if records.is_empty() {
        // The bundles that were pulled earlier still serve when no cache can be reached.
        records = store.records(key).unwrap_or_default();
        records.retain(|record| !record.built_here && caches.trust().accepts(store, record));
    }
    let mut bundles = Vec::new();
    for record in records {
        let object = match store.object(&record.object) {
            Ok(Some(object)) => Some(object),
            _ => caches.pull(store, &record.object, &label(name), None, &watch.child()).ok().flatten(),
        };
        if let Some(object) = object {
            bundles.push(object);
            _ = store.add_record_with_inputs(Record { name: label(name), ..record }, &[]);
        }
    }
    bundles
}

pub fn paths(bundles: &[Object]) -> Vec<PathBuf> {
    bundles.iter().map(|bundle| bundle.path.clone()).collect()
}

/// Makes a bundle of the entries that were used by the build with the record key `build_key`, and returns the record
/// to sign. Returns `None` if the build used none, or they have all been collected.
pub fn bundle(store: &Store, name: &str, build_key: &Hash, watch: &Watch) -> store::Result<Option<Record>> {
    let Some(UsedEntries { bundle_key, entries }) = UsedEntries::load(store, build_key) else { return Ok(None) };
    let mut pulled_bundles = Vec::new();
    for record in store.records(&bundle_key)? {
        pulled_bundles.extend(store.object(&record.object)?);
    }
    let pulled: HashMap<_, _> =
        index(&paths(&pulled_bundles)).into_values().flatten().map(|entry| (EntryName::of(&entry), entry)).collect();

    let staging = store.staging(watch)?;
    let mut tree = Dir::default();
    let mut borrowed = BTreeSet::new();
    for used in &entries {
        let entry = store.command_entry(&used.key(), &used.hash).or_else(|| pulled.get(used).cloned());
        let Some(entry) = entry else { continue };
        let Some(mut source) = store::if_present(fs::File::open(&entry.path))? else { continue };
        let file_name = Name::new(entry.file_name())?;
        let file = staging.write(&TreePath::default().join(&file_name), false, &mut source)?;
        if file.hash == entry.hash {
            tree.entries_mut().insert(file_name, Node::File(file));
            let holder = pulled_bundles.iter().find(|bundle| entry.path.starts_with(&bundle.path));
            borrowed.extend(holder.map(|bundle| (bundle_key, bundle.hash)));
        }
    }
    if tree.entries().is_empty() {
        return Ok(None);
    }
    let object = store.commit(staging.finish(tree.into())?, &label(name), &[])?;
    let record = Record::built(bundle_key, object.hash, &label(name));
    if !borrowed.is_empty() {
        store.note_borrowed(&record, &Vec::from_iter(borrowed))?;
    }
    Ok(Some(record))
}
