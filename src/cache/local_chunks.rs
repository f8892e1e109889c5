//! The chunks that this store already has, inside the large files of other objects.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;
use parking_lot::Mutex;

use super::Result;
use super::cut::{ObjectReader, Run, read_slice, runs, with_offsets};
use super::format::Chunk;
use crate::store::Store;
use crate::tree::{File, Hash, TreePath, encoding};
use crate::watch::Watch;

const ATTACHMENT: &str = "chunks";
/// Fewer bytes than this are downloaded without cutting up an earlier version in the hope of finding them.
const WORTH_CUTTING: u64 = 4 << 20;

/// What is attached to an object: the chunks of each file that has several.
type Table = Vec<(BString, Vec<Chunk>)>;

pub fn table(files: &[(TreePath, File)], chunks: &[Chunk]) -> Table {
    let large = runs(files, chunks.iter()).into_iter().flatten().filter(|run| run.chunks.len() > 1);
    large.map(|Run { files: one, chunks: its }| (files[one.start].0.as_bytes().into(), chunks[its].into())).collect()
}

pub fn attach(store: &Store, object: &Hash, table: &Table) -> Result<()> {
    if !table.is_empty() {
        store.attach(object, ATTACHMENT, &encoding::encode(table))?;
    }
    Ok(())
}

fn attached(store: &Store, object: &Hash) -> Result<Option<Table>> {
    Ok(store.attachment(object, ATTACHMENT)?.and_then(|bytes| encoding::decode(&bytes).ok()))
}

/// Eight bytes of a hash tell where to look, and keep the index of a terabyte's store at about 12 MB.
fn fingerprint(chunk: &Chunk) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| chunk.hash.0[index]))
}

/// The fingerprints of each object's chunks, read once in a run.
#[derive(Default)]
pub struct Index(Mutex<HashMap<Hash, Vec<u64>>>);

/// Where some wanted chunks lie.
#[derive(Default)]
pub struct LocalChunks(HashMap<Chunk, (Arc<PathBuf>, u64)>);

impl LocalChunks {
    pub fn has(&self, chunk: &Chunk) -> bool {
        self.0.contains_key(chunk)
    }

    /// `None` also if the file has been damaged.
    pub fn read(&self, chunk: &Chunk) -> Option<Vec<u8>> {
        let (path, offset) = self.0.get(chunk)?;
        read_slice(path, *offset, chunk).ok()
    }

    fn add(&mut self, store: &Store, object: &Hash, table: Table, wanted: &mut HashMap<u64, Chunk>) -> Result<()> {
        let Some(object) = store.object(object)? else { return Ok(()) };
        for (path, chunks) in table {
            let Ok(path) = TreePath::parse(path) else { continue };
            let path = Arc::new(path.under(&object.path));
            for (offset, chunk) in with_offsets(chunks) {
                if wanted.remove(&fingerprint(&chunk)).is_some() {
                    self.0.insert(chunk, (path.clone(), offset));
                }
            }
        }
        Ok(())
    }
}

impl Index {
    /// Looks for chunks in the objects that were pushed or pulled, and then in the latest that was built under `name`.
    pub fn find(&self, store: &Store, name: &str, chunks: &[Chunk], watch: &Watch) -> Result<LocalChunks> {
        let (mut nearby, mut wanted) = (LocalChunks::default(), HashMap::new());
        wanted.extend(chunks.iter().map(|chunk| (fingerprint(chunk), *chunk)));
        if wanted.is_empty() {
            return Ok(nearby);
        }
        let (known, mut index): (HashSet<_>, _) = (store.attached(ATTACHMENT)?.into_iter().collect(), self.0.lock());
        for object in &known {
            if !index.contains_key(object) {
                let table = attached(store, object)?.unwrap_or_default();
                index.insert(*object, table.iter().flat_map(|(_, chunks)| chunks).map(fingerprint).collect());
            }
            if index[object].iter().any(|fingerprint| wanted.contains_key(fingerprint)) {
                nearby.add(store, object, attached(store, object)?.unwrap_or_default(), &mut wanted)?;
            }
        }
        drop(index);

        if wanted.values().map(|chunk| u64::from(chunk.size)).sum::<u64>() >= WORTH_CUTTING {
            let mut earlier = store.records_named(name)?.into_iter().rev().map(|record| record.object);
            if let Some(object) = earlier.find(|object| store.has(object).unwrap_or(false))
                && !known.contains(&object)
            {
                // A damaged object is only no help here.
                let table = cut_large_files(store, &object, watch).unwrap_or_default();
                attach(store, &object, &table)?;
                nearby.add(store, &object, table, &mut wanted)?;
            }
        }
        Ok(nearby)
    }
}

fn cut_large_files(store: &Store, object: &Hash, watch: &Watch) -> Result<Table> {
    let Some(object) = store.object(object)? else { return Ok(Table::new()) };
    let material = ObjectReader::load(store, &object)?;
    Ok(table(&material.files, &material.cut(watch)?.contents))
}
