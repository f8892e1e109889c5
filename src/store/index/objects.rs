//! The queries on objects and their labels.

use rusqlite::params;

use super::Index;
use crate::store::{Result, disk};
use crate::tree::{Hash, Totals};

pub struct Row {
    pub hash: Hash,
    pub name: String,
    pub references: Vec<Hash>,
    pub totals: Totals,
    pub boot: Option<String>,
}

impl Row {
    pub(super) fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let references: Vec<u8> = row.get("refs")?;
        let count = |column| row.get::<_, i64>(column).map(|count| count as u64);
        Ok(Self {
            hash: row.get("hash")?,
            name: row.get("name")?,
            references: references.as_chunks().0.iter().copied().map(Hash).collect(),
            totals: Totals { entries: count("entries")?, bytes: count("size")? },
            boot: row.get("boot")?,
        })
    }
}

impl Index {
    pub fn object(&self, hash: &Hash) -> Result<Option<Row>> {
        Ok(self.query("SELECT * FROM object WHERE hash = ?", [hash], Row::read)?.pop())
    }

    pub fn object_starting(&self, prefix: &[u8]) -> Result<Option<Hash>> {
        let first = self.query("SELECT hash FROM object WHERE hash >= ? LIMIT 1", [prefix], |row| row.get(0))?.pop();
        Ok(first.filter(|hash: &Hash| hash.0.starts_with(prefix)))
    }

    pub fn add_object(&self, row: &Row) -> Result<()> {
        let references: Vec<u8> = row.references.iter().flat_map(|hash| hash.0).collect();
        let Totals { entries, bytes } = row.totals;
        self.execute(
            "INSERT INTO object VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7)",
            params![row.hash, row.name, references, bytes as i64, entries as i64, disk::now(), row.boot],
        )
    }

    pub fn remove_object(&self, hash: &Hash) -> Result<()> {
        self.execute("DELETE FROM object WHERE hash = ?", [hash])
    }

    pub fn mark_durable(&self, hash: &Hash) -> Result<()> {
        self.execute("UPDATE object SET boot = NULL WHERE hash = ?", [hash])
    }

    pub fn labels(&self, hash: &Hash) -> Result<Vec<String>> {
        self.query("SELECT name FROM label WHERE object = ?", [hash], |row| row.get(0))
    }

    pub fn add_label(&self, hash: &Hash, name: &str, boot: &str) -> Result<()> {
        self.transaction(|db| {
            db.execute("INSERT OR IGNORE INTO label VALUES (?, ?)", params![hash, name])?;
            db.execute("UPDATE object SET boot = ? WHERE hash = ?", params![boot, hash]).map(drop)
        })
    }

    pub fn touch<'a>(&self, hashes: impl ExactSizeIterator<Item = &'a Hash>) -> Result<()> {
        if hashes.len() == 0 {
            return Ok(());
        }
        let now = disk::now();
        self.transaction(|db| {
            let mut update = db.prepare("UPDATE object SET used = ?1 WHERE hash = ?2 AND used < ?1")?;
            hashes.into_iter().try_for_each(|hash| update.execute(params![now, hash]).map(drop))
        })
    }
}
