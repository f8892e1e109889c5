//! The queries on records, and on what else is known of past runs.

use std::collections::HashMap;
use std::time::Duration;

use rusqlite::types::FromSqlError;
use rusqlite::{Connection, TransactionBehavior, params};

use super::Index;
use crate::store::{Cost, Record, Result};
use crate::tree::{Hash, encoding};

fn read_record(row: &rusqlite::Row) -> rusqlite::Result<Record> {
    Ok(Record {
        key: row.get(0)?,
        object: row.get(1)?,
        name: row.get(2)?,
        built_here: row.get(3)?,
        signatures: encoding::decode(row.get_ref(4)?.as_blob()?).map_err(FromSqlError::other)?,
    })
}

pub(super) fn put_record(db: &Connection, record: &Record) -> rusqlite::Result<()> {
    let sql = "INSERT INTO record VALUES (?1, ?2, ?3, ?4, ?5)
               ON CONFLICT DO UPDATE SET name = ?3, built_here = ?4, signatures = ?5";
    let values =
        params![record.key, record.object, record.name, record.built_here, encoding::encode(&record.signatures)];
    db.prepare_cached(sql)?.execute(values).map(drop)
}

impl Index {
    /// All keys are read in one transaction and sorted here, since both `BEGIN` and `ORDER BY` cost more than a look-up.
    pub fn records_of(&self, keys: &[Hash]) -> Result<Vec<Vec<Record>>> {
        let mut db = self.0.lock();
        let reading = db.transaction_with_behavior(TransactionBehavior::Deferred)?;
        let mut select = reading.prepare_cached("SELECT *, rowid FROM record WHERE key = ?")?;
        let found = keys.iter().map(|key| {
            let rows = select.query_map([key], |row| Ok((row.get::<_, i64>(5)?, read_record(row)?)))?;
            let mut rows = rows.collect::<rusqlite::Result<Vec<_>>>()?;
            rows.sort_by_key(|(order, _)| *order);
            Ok(rows.into_iter().map(|(_, record)| record).collect())
        });
        found.collect()
    }

    pub fn records_named(&self, name: &str) -> Result<Vec<Record>> {
        self.query("SELECT * FROM record WHERE name = ? ORDER BY rowid", [name], read_record)
    }

    pub fn all_records(&self) -> Result<Vec<Record>> {
        self.query("SELECT * FROM record ORDER BY rowid", [], read_record)
    }

    pub fn put_record(&self, record: &Record) -> Result<()> {
        Ok(put_record(&self.0.lock(), record)?)
    }

    pub fn remove_record(&self, record: &Record) -> Result<()> {
        self.execute("DELETE FROM record WHERE key = ? AND object = ?", [record.key, record.object])
    }

    pub fn verified_urls(&self, key: &Hash) -> Result<Vec<Hash>> {
        self.query("SELECT url FROM witness WHERE key = ?", [key], |row| row.get(0))
    }

    pub fn add_verified_url(&self, key: &Hash, url: &Hash) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO witness VALUES (?, ?)", [key, url])
    }

    pub fn costs(&self) -> Result<HashMap<String, Cost>> {
        let costs = self.query("SELECT name, millis, peak_memory FROM cost", [], |row| {
            let millis = row.get::<_, i64>(1)? as u64;
            let peak_memory = row.get::<_, i64>(2)? as u64;
            Ok((row.get(0)?, Cost { duration: Duration::from_millis(millis), peak_memory }))
        });
        Ok(costs?.into_iter().collect())
    }

    pub fn put_costs(&self, costs: &[(&str, Cost)]) -> Result<()> {
        self.transaction(|db| {
            let mut put = db.prepare("REPLACE INTO cost VALUES (?, ?, ?)")?;
            costs.iter().try_for_each(|(name, cost)| {
                put.execute(params![name, cost.duration.as_millis() as i64, cost.peak_memory as i64]).map(drop)
            })
        })
    }
}
