//! The chunks that this store already has, inside the large files of other objects.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;
use parking_lot::Mutex;

use super::Result;
use super::cut::{ObjectReader, read_slice, runs, with_offsets};
use super::format::Chunk;
use crate::store::Store;
use crate::tree::{File, Hash, TreePath, encoding};
use crate::watch::Watch;

const ATTACHMENT: &str = "chunks";
/// When fewer bytes than this are wanted, they are downloaded without searching an earlier version for them.
const WORTH_CUTTING: u64 = 4 << 20;

/// The table that is attached to an object. It lists the chunks of each file that has several.
type Table = Vec<(BString, Vec<Chunk>)>;

pub fn table(files: &[(TreePath, File)], chunks: &[Chunk]) -> Table {
    let large = runs(files, chunks.iter()).into_iter().flatten().filter(|run| run.chunks.len() > 1);
    large.map(|run| (files[run.files.start].0.as_bytes().into(), chunks[run.chunks].into())).collect()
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

/// Returns eight bytes of a chunk's hash. They suffice to find it, and keep the index of a 1 TB store at about 12 MB.
fn fingerprint(chunk: &Chunk) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| chunk.hash.0[index]))
}

/// The fingerprints of each object's chunks, read once in a run.
#[derive(Default)]
pub struct Index(Mutex<HashMap<Hash, Vec<u64>>>);

/// The positions in the store of some wanted chunks.
#[derive(Default)]
pub struct LocalChunks(HashMap<Chunk, (Arc<PathBuf>, u64)>);

impl LocalChunks {
    pub fn has(&self, chunk: &Chunk) -> bool {
        self.0.contains_key(chunk)
    }

    /// Returns `None` if the store lacks the chunk, or if its file is damaged.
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
        let mut found = LocalChunks::default();
        let mut wanted: HashMap<_, _> = chunks.iter().map(|chunk| (fingerprint(chunk), *chunk)).collect();
        if wanted.is_empty() {
            return Ok(found);
        }
        let known: HashSet<_> = store.attached(ATTACHMENT)?.into_iter().collect();
        let mut index = self.0.lock();
        for object in &known {
            if !index.contains_key(object) {
                let table = attached(store, object)?.unwrap_or_default();
                index.insert(*object, table.iter().flat_map(|(_, chunks)| chunks).map(fingerprint).collect());
            }
            if index[object].iter().any(|fingerprint| wanted.contains_key(fingerprint)) {
                found.add(store, object, attached(store, object)?.unwrap_or_default(), &mut wanted)?;
            }
        }
        drop(index);

        if wanted.values().map(|chunk| u64::from(chunk.size)).sum::<u64>() >= WORTH_CUTTING {
            let mut earlier = store.records_named(name)?.into_iter().rev().map(|record| record.object);
            if let Some(object) = earlier.find(|object| store.has(object).unwrap_or(false))
                && !known.contains(&object)
            {
                // A damaged object is no error here. It only provides no chunks.
                let table = cut_large_files(store, &object, watch).unwrap_or_default();
                attach(store, &object, &table)?;
                found.add(store, &object, table, &mut wanted)?;
            }
        }
        Ok(found)
    }
}

fn cut_large_files(store: &Store, object: &Hash, watch: &Watch) -> Result<Table> {
    let Some(object) = store.object(object)? else { return Ok(Table::new()) };
    let reader = ObjectReader::load(store, &object)?;
    Ok(table(&reader.files, &reader.cut(watch)?.contents))
}
