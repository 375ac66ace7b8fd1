//! This agent's private area: files, and the backup of its private memory.
//!
//! The journal holds the records, which are the private memory entries and the list of files. The
//! store holds them again as backups, and the files themselves, all encrypted and named alike.

mod area;
mod backup;
mod cipher;
mod files;

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

pub use files::{PRIVATE_LIMIT, PrivateFile};

use super::Mailbox;
use crate::database::Statements;
use crate::protocol::{Layer, Memory};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Record {
    Memory(Box<Memory>),
    File(PrivateFile),
}

pub(super) fn add(journal: &Connection, record: &Record) -> Result<()> {
    insert(journal, record, None)
}

fn insert(journal: &Connection, record: &Record, backup: Option<u32>) -> Result<()> {
    let (id, kind) = match record {
        Record::Memory(memory) if memory.name.layer == Layer::Log => (&memory.name.id, "log"),
        Record::Memory(memory) => (&memory.name.id, "memory"),
        Record::File(file) => (&file.stored_as, "file"),
    };
    let row = (id, kind, backup, serde_json::to_string(record)?);
    journal.run("INSERT OR IGNORE INTO private VALUES (?, ?, ?, ?)", row).map(drop)
}

impl Mailbox {
    /// Oldest first.
    fn records(&self, condition: &str, params: impl rusqlite::Params) -> Result<Vec<Record>> {
        let sql = format!("SELECT record FROM private WHERE {condition} ORDER BY rowid");
        let read = |row: &rusqlite::Row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?);
        self.journal.database.read().rows(&sql, params, read)
    }

    pub(super) async fn private_memories(&self) -> Result<Vec<Memory>> {
        self.restore_if_due().await?;
        let memory = |record| match record {
            Record::Memory(memory) => Some(*memory),
            Record::File(_) => None,
        };
        Ok(self.records("kind != 'file'", [])?.into_iter().filter_map(memory).collect())
    }
}
