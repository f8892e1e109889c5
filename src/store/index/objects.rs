//! The queries on objects and their labels.

use rusqlite::{Connection, params};

use super::Index;
use crate::store::{Result, disk};
use crate::tree::{Hash, Short, Totals};

/// A row of the table `object`. The schema describes its columns.
#[derive(Clone)]
pub struct Row {
    pub hash: Hash,
    pub name: String,
    pub references: Vec<Hash>,
    pub totals: Totals,
    pub used: i64,
    pub boot: Option<String>,
    pub listing: Option<Vec<u8>>,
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
            used: row.get("used")?,
            boot: row.get("boot")?,
            listing: row.get("listing")?,
        })
    }

    pub(super) fn insert(&self, db: &Connection) -> rusqlite::Result<()> {
        let references: Vec<u8> = self.references.iter().flat_map(|hash| hash.0).collect();
        let Totals { entries, bytes } = self.totals;
        let values =
            params![self.hash, self.name, references, bytes as i64, entries as i64, self.used, self.boot, self.listing];
        db.prepare_cached("INSERT INTO object VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7, ?8)")?.execute(values).map(drop)
    }
}

/// The least and the greatest hash that start with `short`.
pub(super) fn span(short: &Short) -> [Hash; 2] {
    [0, 0xff].map(|filler| Hash(std::array::from_fn(|at| short.0.get(at).copied().unwrap_or(filler))))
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
        Ok(row.insert(&self.0.lock())?)
    }

    /// The removal is durable. Otherwise a power cut could bring back a trusted row for files that have since changed.
    pub fn remove_objects(&self, hashes: &[Hash]) -> Result<()> {
        self.durably(|db| {
            let mut delete = db.prepare("DELETE FROM object WHERE hash = ?")?;
            hashes.iter().try_for_each(|hash| delete.execute([hash]).map(drop))
        })
    }

    pub fn set_boot(&self, hash: &Hash, boot: Option<&str>) -> Result<()> {
        self.execute("UPDATE object SET boot = ? WHERE hash = ?", params![boot, hash])
    }

    pub fn set_listing(&self, row: &Row) -> Result<()> {
        self.execute("UPDATE object SET listing = ? WHERE hash = ?", params![row.listing, row.hash])
    }

    /// The labels of all the object's store paths, its own first. An unregistered object has none.
    pub fn names(&self, hash: &Short) -> Result<Vec<String>> {
        let sql = "SELECT name FROM object WHERE hash BETWEEN ?1 AND ?2
                   UNION ALL SELECT name FROM label WHERE object BETWEEN ?1 AND ?2";
        self.query(sql, span(hash), |row| row.get(0))
    }

    pub fn remove_label(&self, hash: &Hash, name: &str) -> Result<()> {
        self.durably(|db| db.execute("DELETE FROM label WHERE object = ? AND name = ?", params![hash, name]).map(drop))
    }

    pub fn add_label(&self, hash: &Hash, name: &str, boot: &str) -> Result<()> {
        self.transaction(|db| {
            db.execute("INSERT OR IGNORE INTO label VALUES (?, ?)", params![hash, name])?;
            let values = params![boot, disk::now_millis(), hash];
            db.execute("UPDATE object SET boot = ?, used = ? WHERE hash = ?", values).map(drop)
        })
    }

    /// Sets the objects' time of last use to now.
    pub fn touch<'a>(&self, hashes: impl ExactSizeIterator<Item = &'a Hash>) -> Result<()> {
        if hashes.len() == 0 {
            return Ok(());
        }
        let now = disk::now_millis();
        self.transaction(|db| {
            let mut update = db.prepare("UPDATE object SET used = ?1 WHERE hash = ?2 AND used < ?1")?;
            hashes.into_iter().try_for_each(|hash| update.execute(params![now, hash]).map(drop))
        })
    }
}
