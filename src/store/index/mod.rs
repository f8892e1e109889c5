//! The SQLite index. All of the store's SQL is in this module.

mod objects;
mod records;
mod upkeep;

pub use objects::Row;

use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Connection, ToSql, Transaction, TransactionBehavior};

use super::lock::{Fixed, Lock};
use super::{Error, Result};
use crate::tree::Hash;

const MIGRATIONS: [&str; 1] = [include_str!("../../../store-schema/0001.sql")];

pub struct Index(Mutex<Connection>);

impl Index {
    pub fn open(store: &Path) -> Result<Self> {
        let mut db = Connection::open(store.join("index.sqlite"))?;
        db.busy_timeout(Duration::from_secs(600))?;
        // A commit never waits for the disk, and a power cut loses the last ones whole. Nor does closing wait.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.set_transaction_behavior(TransactionBehavior::Immediate);
        let version = |db: &Connection| db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
        let known = MIGRATIONS.len() as u32;
        if version(&db)? != known {
            // The switch to WAL fails at once, rather than wait, when another process tries it too.
            let _lock = Lock::exclusive(store, Fixed::Schema)?;
            let found = version(&db)?;
            let Some(pending) = MIGRATIONS.get(found as usize..) else {
                return Err(Error::Newer { dir: store.into(), found, known });
            };
            db.pragma_update(None, "journal_mode", "wal")?;
            let transaction = db.transaction()?;
            pending.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "user_version", known)?;
            transaction.commit()?;
        }
        db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")?;
        Ok(Self(Mutex::new(db)))
    }

    fn execute(&self, sql: &str, params: impl rusqlite::Params) -> Result<()> {
        self.0.lock().prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    fn query<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.lock().prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn transaction<T>(&self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        let mut db = self.0.lock();
        let transaction = db.transaction()?;
        let value = work(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }
}

impl ToSql for Hash {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(target)
    }
}

impl FromSql for Hash {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        FromSql::column_result(value).map(Self)
    }
}
