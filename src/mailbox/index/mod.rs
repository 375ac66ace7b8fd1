//! The disposable half of a home: what the store holds, and the board drawn from it.

mod changes;
mod draw;
mod places;
mod proof;
mod tasks;

use std::collections::BTreeSet;

use anyhow::Result;
use chrono::{DateTime, Utc};
use parking_lot::MutexGuard;
use rusqlite::Connection;
use serde::Serialize;

pub use changes::Reading;
pub use draw::load;
pub use places::{PATIENT_TRIES, Place, Role, cards};
pub use proof::{TEXT_COLUMNS, Text};
pub use tasks::Summary;

use super::View;
use crate::database::{Commit, Database, Records, is_corrupt};
use crate::home::Home;
use crate::protocol::Hash;

pub struct Index(Database);

/// One transaction on the index.
pub struct Change<'a> {
    pub db: &'a Connection,
    now: DateTime<Utc>,
    /// The keys of the task ids whose files changed.
    touched: BTreeSet<String>,
    /// Messages read from the store for the first time.
    arrived: BTreeSet<Hash>,
    cards_changed: bool,
}

impl Index {
    pub fn open(home: &Home) -> Result<Self> {
        if cfg!(windows) && home.condemned_path().exists() {
            Self::discard(home);
        }
        let open =
            || Database::open(&home.index_path(), include_str!("schema.sql"), Commit::Disposable);
        let database = open().or_else(|error| {
            if !is_corrupt(&error) {
                return Err(error);
            }
            Self::discard(home);
            open()
        });
        database.map(Self)
    }

    pub fn discard(home: &Home) {
        for ending in ["db-wal", "db-shm", "db"] {
            _ = std::fs::remove_file(home.index_path().with_extension(ending));
        }
        // Windows removes no file that a worker has open, so this asks the worker to.
        if cfg!(windows) && home.index_path().exists() {
            _ = std::fs::write(home.condemned_path(), "");
        } else {
            _ = std::fs::remove_file(home.condemned_path());
        }
        home.worker_bell().ring();
    }

    /// Carries on with an empty index.
    pub fn replace(&self, home: &Home) -> Result<()> {
        self.0.replace(|| {
            Self::discard(home);
            Ok(Self::open(home)?.0)
        })
    }

    pub fn check(&self) -> Result<()> {
        self.0.check()
    }

    pub fn read(&self) -> MutexGuard<'_, Connection> {
        self.0.read()
    }

    pub fn set_record(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.write(|db| db.set_record(key, value))
    }

    /// For changes that cannot alter the board.
    pub fn write<T>(&self, edit: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.0.write(Commit::Disposable, edit)
    }

    pub fn change<T>(
        &self,
        now: DateTime<Utc>,
        edit: impl FnOnce(&mut Change) -> Result<T>,
    ) -> Result<T> {
        self.write(|db| {
            edit(&mut Change {
                db,
                now,
                touched: BTreeSet::new(),
                arrived: BTreeSet::new(),
                cards_changed: false,
            })
        })
    }

    pub fn is_drawn_for(&self, view: &View) -> Result<bool> {
        draw::is_drawn_for(&self.read(), view)
    }
}
