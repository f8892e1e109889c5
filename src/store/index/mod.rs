//! The SQLite index. All of the store's SQL is in this module.

mod objects;
mod records;
mod upkeep;

pub use objects::Row;
pub use upkeep::Rows;

use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Connection, ToSql, Transaction, TransactionBehavior, ffi};

use super::lock::{Fixed, Lock};
use super::{Error, Result, remove_tree};
use crate::tree::Hash;

const MIGRATIONS: [&str; 1] = [include_str!("../../../store-schema/0001.sql")];
/// The index's `user_version`, which counts its migrations.
pub const VERSION: u32 = MIGRATIONS.len() as u32;
/// No drv will have more migrations than this, so a greater version means a corrupt header.
const MAX_VERSION: u32 = 255;

/// A process checkpoints the write-ahead log as it ends, if the log has this many pages.
const LONG_LOG: i64 = 256;
const FILE: &str = "index.sqlite";

pub struct Index(Mutex<Connection>);

impl Index {
    /// A new index starts with the rows that `from_files` gives, so a lost index loses no object or record.
    pub fn open(store: &Path, from_files: impl FnOnce() -> Result<Rows>) -> Result<Self> {
        // The switch to WAL fails at once, rather than wait, when another process has the file open.
        let _lock = Lock::exclusive(store, Fixed::Schema)?;
        let mut db = Connection::open(store.join(FILE))?;
        db.busy_timeout(Duration::from_secs(600))?;
        // A commit never waits for the disk, and nor does closing. A power cut loses the last commits, each as a whole.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.set_transaction_behavior(TransactionBehavior::Immediate);
        db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY")?;
        let found = db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?;
        if found > MAX_VERSION {
            return Err(broken(format!("it has the version {found}")));
        }
        if found > VERSION {
            return Err(Error::NewerFile { path: store.join(FILE), found, known: VERSION });
        }
        if found < VERSION {
            let pending = &MIGRATIONS[found as usize..];
            db.pragma_update(None, "journal_mode", "wal")?;
            let transaction = db.transaction()?;
            pending.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            if found == 0 {
                upkeep::restore(&transaction, &from_files()?)?;
            }
            transaction.pragma_update(None, "user_version", VERSION)?;
            transaction.commit()?;
        }
        Ok(Self(Mutex::new(db)))
    }

    /// Removes the index's files. Nobody may have it open.
    pub fn discard(store: &Path) -> std::io::Result<()> {
        ["-wal", "-shm", "-journal", ""]
            .iter()
            .try_for_each(|suffix| remove_tree(&store.join(format!("{FILE}{suffix}"))))
    }

    /// Checkpoints a long write-ahead log, and then writes once so that SQLite restarts the log.
    ///
    /// The first process to open the index reads the whole log, and forgets how much of it was checkpointed. The log
    /// restarts only at a write that follows a checkpoint in the same process, so short runs would let it grow for ever.
    pub fn shorten_log(&self) -> Result<()> {
        let db = self.0.lock();
        if db.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get::<_, i64>(1))? >= LONG_LOG {
            db.busy_timeout(Duration::ZERO)?;
            db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
            db.pragma_update(None, "application_id", u32::from_be_bytes(*b"drv1"))?;
        }
        Ok(())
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
        Ok(commit(&mut self.0.lock(), work)?)
    }

    /// Runs a transaction that no power cut undoes once this has returned.
    fn durably(&self, work: impl FnOnce(&Transaction) -> rusqlite::Result<()>) -> Result<()> {
        let mut db = self.0.lock();
        db.pragma_update(None, "synchronous", "FULL")?;
        let result = commit(&mut db, work);
        db.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(result?)
    }
}

fn broken(fault: String) -> Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(fault)).into()
}

fn commit<T>(db: &mut Connection, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
    let transaction = db.transaction()?;
    let value = work(&transaction)?;
    transaction.commit()?;
    Ok(value)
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
