//! The files that the store lists.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rusqlite::{Connection, Params, params};

use super::Index;
use crate::board::Arrival;
use crate::database::Statements;
use crate::protocol::{Card, FileName, Kind, plain, untwinned};
use crate::store::{Area, Entry, Folder, Shelf};

/// After this many failed reads a file no longer holds its task back, and is tried rarely.
pub const PATIENT_TRIES: u32 = 3;

/// What a file is to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Message,
    Card,
    Attachment,
    Copy,
    Other,
}

/// A file in the store.
#[derive(Clone, Debug)]
pub struct Place {
    pub entry: Entry,
    pub role: Role,
    pub arrival: Arrival,
    pub unread: bool,
    pub hash: Option<String>,
    pub problem: Option<String>,
    pub tries: u32,
    pub retry_at: Option<i64>,
}

pub(super) fn arrival(code: u8) -> Result<Arrival> {
    let all = [Arrival::History, Arrival::Partial, Arrival::Backlog, Arrival::Fresh];
    all.get(usize::from(code)).copied().context("no such arrival")
}

impl Role {
    /// With the key of the file's task, and whatever its name alone shows to be wrong.
    pub fn of(entry: &Entry) -> (Self, String, Option<String>) {
        let area = entry.folder.shelf.area();
        let other = |problem| (Self::Other, String::new(), problem);
        match (area, Kind::of(&entry.name)) {
            (Area::Agents, _) if Card::is_file_name(&untwinned(&entry.name)) => {
                (Self::Card, String::new(), None)
            }
            (Area::Agents | Area::Other, _)
            | (_, Kind::Unrelated)
            | (Area::Top | Area::Archive, Kind::Misnamed(_)) => other(None),
            (_, Kind::Misnamed(cause)) => other(Some(cause.0)),
            (_, Kind::Message(name)) => (Self::Message, name.task.key(), None),
            (_, Kind::Attachment(name)) => (Self::Attachment, name.task.key(), None),
            (_, Kind::Copy(name)) => (
                Self::Copy,
                name.task.key(),
                entry.name.parse::<FileName>().err().map(|cause| cause.0),
            ),
        }
    }

    pub fn is_read(self) -> bool {
        matches!(self, Self::Message | Self::Card | Self::Copy)
    }
}

pub(super) fn key_of(entry: &Entry) -> String {
    entry.place.clone().unwrap_or_else(|| unlocated_key(entry))
}

fn unlocated_key(entry: &Entry) -> String {
    format!("?{}/{}", entry.folder.id, plain(&entry.name))
}

pub(super) fn places(db: &Connection, condition: &str, params: impl Params) -> Result<Vec<Place>> {
    let sql = format!(
        "SELECT place, folder, shelf, name, stamp, role, arrival, unread, hash, problem, tries, \
         retry_at FROM places WHERE {condition}"
    );
    db.rows(&sql, params, |row| {
        let place = Some(row.get::<_, String>(0)?).filter(|place| !place.starts_with('?'));
        let folder = Folder { id: row.get(1)?, shelf: Shelf::new(row.get::<_, String>(2)?) };
        Ok(Place {
            entry: Entry { place, folder, name: row.get(3)?, stamp: row.get(4)? },
            role: [Role::Message, Role::Card, Role::Attachment, Role::Copy, Role::Other]
                [usize::from(row.get::<_, u8>(5)?)],
            arrival: arrival(row.get(6)?)?,
            unread: row.get(7)?,
            hash: row.get(8)?,
            problem: row.get(9)?,
            tries: row.get(10)?,
            retry_at: row.get(11)?,
        })
    })
}

pub fn cards(db: &Connection) -> Result<Vec<Card>> {
    db.rows("SELECT text FROM cards ORDER BY name, key", [], |row| {
        Ok(Card::parse(row.get_ref(0)?.as_str()?)?)
    })
}

impl Index {
    pub fn place(&self, place: &str) -> Result<Option<Place>> {
        Ok(places(&self.read(), "place = ?", [place])?.pop())
    }

    /// Whether the file is recorded, if only by name.
    pub fn knows(&self, entry: &Entry) -> Result<bool> {
        self.read().exists(
            "SELECT 1 FROM places WHERE place IN (?, ?)",
            [key_of(entry), unlocated_key(entry)],
        )
    }

    pub fn places_of(&self, task: &str) -> Result<Vec<Place>> {
        places(&self.read(), "task = ?", [task])
    }

    pub fn unread_cards(&self) -> Result<Vec<Place>> {
        places(&self.read(), "task = '' AND unread", [])
    }

    pub fn places_to_retry(&self) -> Result<Vec<Place>> {
        places(&self.read(), "retry_at IS NOT NULL ORDER BY retry_at", [])
    }

    pub fn problems(&self) -> Result<Vec<Place>> {
        places(
            &self.read(),
            "problem IS NOT NULL AND arrival != ? ORDER BY place",
            [Arrival::History as u8],
        )
    }

    /// The stamp of each place in a folder.
    pub fn stamps(&self, folder: &Folder) -> Result<HashMap<String, String>> {
        let stamps = self.read().rows(
            "SELECT place, stamp FROM places WHERE folder = ?",
            [&folder.id],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )?;
        Ok(stamps.into_iter().collect())
    }

    /// How many of a folder's files are known, and how many of those are fresh.
    pub fn count_in(&self, folder: &Folder) -> Result<(i64, i64)> {
        let sql =
            "SELECT count(*), count(*) FILTER (WHERE arrival = ?) FROM places WHERE folder = ?";
        let counts = self.read().rows(sql, params![Arrival::Fresh as u8, folder.id], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })?;
        Ok(counts.into_iter().next().unwrap_or_default())
    }

    /// How many files have appeared while this index was watching.
    pub fn count_fresh(&self) -> Result<i64> {
        Ok(self
            .read()
            .first("SELECT count(*) FROM places WHERE arrival = ?", [Arrival::Fresh as u8])?
            .unwrap_or_default())
    }

    pub fn is_history(&self, name: &str) -> Result<bool> {
        is_history(&self.read(), name)
    }

    pub fn has_history(&self) -> Result<bool> {
        self.read().exists("SELECT 1 FROM history LIMIT 1", [])
    }

    pub fn has_text(&self, task: &str, hash: &str) -> Result<bool> {
        self.read().exists("SELECT 1 FROM texts WHERE task = ? AND hash = ?", [task, hash])
    }

    /// Has every file that could not be read tried again at once.
    pub fn retry_now(&self) -> Result<()> {
        self.write(|db| {
            db.run("UPDATE places SET retry_at = 0 WHERE retry_at IS NOT NULL", []).map(drop)
        })
    }
}

pub(super) fn is_history(db: &Connection, name: &str) -> Result<bool> {
    db.exists("SELECT 1 FROM history WHERE plain = ?", [plain(name)])
}
