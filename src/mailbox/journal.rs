//! The durable half of a home: the outbox, counters, started runs and what has been read.
//!
//! Each fact is written here before it is acted on.

use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::clock::Clock;
use crate::database::{Commit, Database, Records};
use crate::home::{Home, random};

const SCHEMA: &str = "
    -- A parcel is a message with its attachments, which go first.
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        parcel TEXT NOT NULL,
        shelf TEXT NOT NULL,
        name TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued', -- then 'visible' until durable, or 'refused'
        trouble TEXT,
        bytes BLOB NOT NULL
    );
    CREATE INDEX outbox_by_state ON outbox (state, parcel);
    CREATE TABLE runs (
        handoff TEXT PRIMARY KEY,
        attempts INTEGER NOT NULL,
        progress INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE read_mail (hash TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
    -- Private memory and the list of private files, each with the first backup that holds it.
    CREATE TABLE private (id TEXT UNIQUE, kind TEXT NOT NULL, backup INTEGER, record TEXT NOT NULL);
    CREATE INDEX private_by_backup ON private (backup);
    CREATE TABLE private_read (name TEXT PRIMARY KEY) WITHOUT ROWID;
    -- An event keeps its news until that has become posts, one for each hook and notice.
    CREATE TABLE events (id TEXT NOT NULL UNIQUE, news TEXT);
    CREATE INDEX events_new ON events (id) WHERE news IS NOT NULL;
    CREATE TABLE posts (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        channel TEXT NOT NULL,
        queued INTEGER NOT NULL,
        refusals INTEGER NOT NULL DEFAULT 0,
        trouble TEXT,
        text TEXT NOT NULL
    );
    CREATE INDEX posts_in_turn ON posts (channel, refusals);
";

pub struct Journal {
    pub database: Arc<Database>,
    pub origin: Origin,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub id: String,
    /// When this journal replaced one that was lost. `None` if it is as old as the key.
    pub lost_at: Option<DateTime<Utc>>,
}

impl Journal {
    pub fn open(home: &Home, clock: Clock) -> Result<Self> {
        Self::open_or_start(home, Some(clock.now()))
    }

    /// For a key that has only just been made, and so has no past.
    pub fn open_for_new_key(home: &Home) -> Result<Self> {
        Self::open_or_start(home, None)
    }

    /// For a new key under an old name, whose earlier work this journal knows nothing of.
    pub fn mark_lost(&self, now: DateTime<Utc>) -> Result<()> {
        let origin = Origin { lost_at: Some(now), ..self.origin.clone() };
        self.database.write(Commit::Durable, |db| db.set_record("origin", &origin))
    }

    fn open_or_start(home: &Home, lost_at: Option<DateTime<Utc>>) -> Result<Self> {
        let database = Database::open(&home.journal_path(), SCHEMA, Commit::Durable)?;
        let found = database.read().record("origin")?;
        let origin = match found {
            Some(origin) => origin,
            None => database.write(Commit::Durable, |db| {
                let origin = db
                    .record("origin")?
                    .unwrap_or(Origin { id: format!("j{}", hex::encode(random::<8>()?)), lost_at });
                db.set_record("origin", &origin)?;
                Ok(origin)
            })?,
        };
        Ok(Self { database: Arc::new(database), origin })
    }
}
