//! SQLite as every part of kbmail uses it: shared between processes, and quick to open.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior, ffi};
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u32 = 1;

/// Whether a commit waits for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    /// It survives a power cut.
    Durable,
    /// It survives a crash of the process. A power cut may undo it, but harms nothing older.
    Lazy,
    /// For a file that is rebuilt if a power cut harms it.
    Disposable,
}

pub struct Database(Mutex<Connection>);

impl Database {
    pub fn open(path: &Path, schema: &str, commit: Commit) -> Result<Self> {
        let open = || -> Result<Self> {
            let mut connection = Connection::open(path)?;
            connection.busy_handler(Some(wait_for_lock))?;
            connection.set_prepared_statement_cache_capacity(64);
            // Folding the log in at every close would cost a short command several disk syncs.
            // A small log instead keeps it cheap for the next process to read.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            connection.execute_batch(
                "PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 1048576; PRAGMA \
                 fullfsync = ON",
            )?;
            let database = Self(Mutex::new(connection));
            if version(&database.read())? != VERSION {
                database.create(schema, commit)?;
            }
            Ok(database)
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    fn create(&self, schema: &str, commit: Commit) -> Result<()> {
        // SQLite does not wait when two processes change the journal mode at once.
        let mut tries = 0..;
        while let Err(error) = self.read().pragma_update(None, "journal_mode", "WAL") {
            let busy = error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
            ensure!(busy && tries.next().is_some_and(wait_for_lock), error);
        }
        self.write(commit, |db| {
            let found = version(db)?;
            ensure!(found <= VERSION, "a newer kbmail wrote it; upgrade kbmail");
            if found == 0 {
                db.execute_batch(
                    "CREATE TABLE records (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT \
                     ROWID",
                )?;
                db.execute_batch(schema)?;
                db.pragma_update(None, "user_version", VERSION)?;
            }
            Ok(())
        })
    }

    pub fn read(&self) -> MutexGuard<'_, Connection> {
        self.0.lock()
    }

    /// Reads every page.
    pub fn check(&self) -> Result<()> {
        let verdict: Option<String> = self.read().first("PRAGMA integrity_check(1)", [])?;
        ensure!(verdict.as_deref() == Some("ok"), Damaged);
        Ok(())
    }

    /// Closes the file, so that `open` may remove it, and carries on with the one that it gives.
    pub fn replace(&self, open: impl FnOnce() -> Result<Self>) -> Result<()> {
        let mut connection = self.0.lock();
        *connection = Connection::open_in_memory()?;
        *connection = open()?.0.into_inner();
        Ok(())
    }

    /// Runs `change` as one transaction, which excludes every other process's.
    pub fn write<T>(
        &self,
        commit: Commit,
        change: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let mut connection = self.0.lock();
        // SQLite would sync the log and then, once in each process, its folder: two waits for a
        // short command. It syncs the folder anyway when it starts a log, so we sync the log alone.
        let log = (commit == Commit::Durable).then(|| open_log(&connection)).flatten();
        connection.execute_batch(match commit {
            Commit::Durable if log.is_none() => "PRAGMA synchronous = FULL",
            Commit::Durable | Commit::Lazy => "PRAGMA synchronous = NORMAL",
            Commit::Disposable => "PRAGMA synchronous = OFF",
        })?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = change(&transaction)?;
        transaction.commit()?;
        log.map(|log| log.sync_data()).transpose()?;
        Ok(result)
    }
}

/// SQLite holds no lock on this file, so closing it releases none.
fn open_log(connection: &Connection) -> Option<fs_err::File> {
    let path = connection.path().filter(|path| cfg!(unix) && !path.is_empty())?;
    fs_err::File::open(format!("{path}-wal")).ok()
}

/// SQLite's own handler sleeps a whole millisecond at first, longer than most of our transactions.
fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(if tries < 50 { 100 } else { 5_000 }));
    tries < 12_000
}

fn version(db: &Connection) -> Result<u32> {
    Ok(db.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

/// SQLite found nothing wrong, but what it read makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("a database in the home is damaged")]
struct Damaged;

pub fn is_corrupt(error: &anyhow::Error) -> bool {
    // All that shows of a file which was emptied while in use.
    let has_lost_table = |cause: &(dyn std::error::Error + 'static)| {
        cause.is::<rusqlite::Error>() && cause.to_string().starts_with("no such table")
    };
    error.is::<Damaged>()
        || error.chain().any(has_lost_table)
        || failure(error).is_some_and(|failure| {
            matches!(failure.code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
                // The log was cut short while it was in use.
                || failure.extended_code.get() == ffi::SQLITE_IOERR_SHORT_READ
        })
}

/// Whether a disk had no room for a database or for any other file.
pub fn is_full(error: &anyhow::Error) -> bool {
    let mut kinds =
        error.chain().filter_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
    kinds.any(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
        || failure(error).is_some_and(|failure| {
            failure.code == ErrorCode::DiskFull
                || failure.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE
        })
}

fn failure(error: &anyhow::Error) -> Option<&ffi::Error> {
    error.chain().find_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error())
}

/// Small pieces of state, each kept as JSON under a key.
pub trait Records {
    fn record<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>>;
    fn set_record(&self, key: &str, value: &impl Serialize) -> Result<()>;
}

impl Records for Connection {
    fn record<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let mut found = self.rows("SELECT value FROM records WHERE key = ?", [key], |row| {
            Ok(serde_json::from_str::<Option<T>>(row.get_ref(0)?.as_str()?)?)
        })?;
        Ok(found.pop().flatten())
    }

    fn set_record(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut upsert = self.prepare_cached(
            "INSERT INTO records VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value \
             != ?2",
        )?;
        upsert.execute((key, serde_json::to_string(value)?))?;
        Ok(())
    }
}

/// Statements that are prepared once for each connection.
pub trait Statements {
    fn run(&self, sql: &str, params: impl rusqlite::Params) -> Result<usize>;

    fn rows<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row) -> Result<T>,
    ) -> Result<Vec<T>>;

    fn exists(&self, sql: &str, params: impl rusqlite::Params) -> Result<bool> {
        Ok(!self.rows(sql, params, |_| Ok(()))?.is_empty())
    }

    /// The first column of every row.
    fn column<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
    ) -> Result<Vec<T>> {
        self.rows(sql, params, |row| Ok(row.get(0)?))
    }

    fn first<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
    ) -> Result<Option<T>> {
        Ok(self.column(sql, params)?.into_iter().next())
    }
}

impl Statements for Connection {
    fn run(&self, sql: &str, params: impl rusqlite::Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let rows: Result<_> = self.prepare_cached(sql)?.query_and_then(params, read)?.collect();
        rows.map_err(|error| if failure(&error).is_some() { error } else { error.context(Damaged) })
    }
}
