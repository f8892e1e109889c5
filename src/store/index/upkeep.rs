//! The queries of collection and repair.

use rusqlite::{Connection, params};

use super::objects::span;
use super::records::put_record;
use super::{Index, Row, broken};
use crate::store::{Record, Result};
use crate::tree::{Hash, Short};

/// The rows that the index should hold, according to the files.
#[derive(Default)]
pub struct Rows {
    /// Each object comes with its further labels.
    pub objects: Vec<(Row, Vec<String>)>,
    /// The records, oldest first.
    pub records: Vec<Record>,
}

pub(super) fn restore(db: &Connection, rows: &Rows) -> rusqlite::Result<()> {
    for (row, labels) in &rows.objects {
        db.prepare_cached("DELETE FROM object WHERE hash BETWEEN ? AND ?")?.execute(span(&row.hash.leading()))?;
        row.insert(db)?;
        for label in labels {
            db.prepare_cached("INSERT INTO label VALUES (?, ?)")?.execute(params![row.hash, label])?;
        }
    }
    rows.records.iter().try_for_each(|record| put_record(db, record))
}

impl Index {
    pub fn all_objects(&self) -> Result<Vec<Row>> {
        self.query("SELECT * FROM object", [], Row::read)
    }

    pub fn all_labels(&self) -> Result<Vec<(Hash, String)>> {
        self.query("SELECT object, name FROM label", [], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The key and the object of each record whose object is present.
    pub fn outputs(&self) -> Result<Vec<(Hash, Hash)>> {
        self.query("SELECT key, object FROM record JOIN object ON hash = object", [], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
    }

    /// Whether the object of any record of this key is present.
    pub fn has_output(&self, key: &Short) -> Result<bool> {
        let sql = "SELECT 1 FROM record JOIN object ON hash = object WHERE key BETWEEN ? AND ?";
        Ok(!self.query(sql, span(key), |_| Ok(()))?.is_empty())
    }

    /// For each derivation name, the `count` present objects that were used last.
    pub fn latest(&self, count: u32) -> Result<Vec<Hash>> {
        let sql = "SELECT hash FROM (
                       SELECT hash, row_number() OVER (PARTITION BY record.name ORDER BY used DESC, max(record.rowid) DESC) AS place
                       FROM record JOIN object ON hash = object GROUP BY record.name, hash
                   ) WHERE place <= ?";
        self.query(sql, [count], |row| row.get(0))
    }

    /// The bytes and the entries of the objects added since `time`.
    pub fn added_since(&self, time: i64) -> Result<(u64, u64)> {
        let sql = "SELECT total(size), total(entries + 1) FROM object WHERE created >= ?";
        let sums = self.query(sql, [time], |row| Ok((row.get::<_, f64>(0)? as u64, row.get::<_, f64>(1)? as u64)))?;
        Ok(sums.into_iter().next().unwrap_or_default())
    }

    /// Adds these rows, in place of any for the same objects and records.
    pub fn restore(&self, rows: &Rows) -> Result<()> {
        self.transaction(|db| restore(db, rows))
    }

    /// Reads every page, and fails as a query on a broken one would.
    pub fn check_integrity(&self) -> Result<()> {
        let verdict = self.query("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))?.concat();
        if verdict == "ok" { Ok(()) } else { Err(broken(verdict)) }
    }
}
