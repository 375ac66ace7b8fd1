//! Recording what a listing showed, and what reading a file came to.

use std::time::Duration;

use anyhow::Result;
use rusqlite::params;

use super::Change;
use super::places::{Role, is_history, key_of, places};
use crate::board::Arrival;
use crate::database::Statements;
use crate::protocol::{Card, FileName, Hash, Marker, Message, PublicKey, plain};
use crate::store::{Entry, Folder};

/// What reading a file came to. It applies to those bytes only.
pub enum Reading {
    Message {
        name: FileName,
        text: String,
        message: Box<Message>,
    },
    Card {
        card: Card,
        text: String,
    },
    /// A conflict copy or an attachment, whose content the index does not keep.
    Hashed(Hash),
    Bad(String),
    /// It may be readable later.
    Failed {
        cause: String,
        retry_in: Duration,
    },
    /// It has no signature to show that it is complete, so it has to stay unchanged for a while.
    Settling(Duration),
}

impl Change<'_> {
    pub fn adopt_history(&mut self, marker: &Marker) -> Result<()> {
        marker.history.iter().try_for_each(|name| {
            self.db.run("INSERT OR IGNORE INTO history VALUES (?)", [name]).map(drop)
        })
    }

    /// Notes that the store has this file. Says whether that is news.
    pub fn record(&mut self, entry: &Entry, mut arrival: Arrival) -> Result<bool> {
        let (key, plain, now) = (key_of(entry), plain(&entry.name), self.now.timestamp());
        let (folder, shelf) = (&entry.folder.id, entry.folder.shelf.as_str());
        let (role, task, problem) = Role::of(entry);
        let mut is_news = true;
        if entry.place.is_none() {
            let known = "SELECT 1 FROM places WHERE task = ? AND plain = ?";
            if self.db.exists(known, [&task, &plain])? {
                return Ok(false);
            }
        } else {
            let unchanged = "UPDATE places SET folder = ?, shelf = ?, seen = ? WHERE place = ? \
                             AND stamp = ? AND name = ?";
            if self.db.run(unchanged, params![folder, shelf, now, key, entry.stamp, entry.name])?
                > 0
            {
                return Ok(false);
            }
            self.unlink(&key, Keep::OnlyVouched)?;
            let awaited = "DELETE FROM places WHERE task = ? AND plain = ? AND place GLOB '[?]*' \
                           RETURNING arrival";
            if let Some(first_seen) = self.db.first(awaited, [&task, &plain])? {
                (arrival, is_news) = (super::places::arrival(first_seen)?, false);
            }
        }
        if is_history(self.db, &entry.name)? {
            arrival = Arrival::History;
        } else if let Some(problem) = &problem {
            tracing::warn!("{}: {problem}", entry.name);
        }
        self.db.run(
            "INSERT INTO places (place, folder, shelf, name, plain, role, task, stamp, arrival, \
             unread, problem, seen) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                key,
                folder,
                shelf,
                entry.name,
                plain,
                role as u8,
                task,
                entry.stamp,
                arrival as u8,
                role.is_read(),
                problem,
                now
            ],
        )?;
        self.touch(role, task);
        Ok(is_news)
    }

    /// Notes a file that we put there ourselves, which needs no reading.
    pub fn record_own(&mut self, entry: &Entry, hash: Hash) -> Result<()> {
        let touched = std::mem::take(&mut self.touched);
        self.record(entry, Arrival::Fresh)?;
        self.touched = touched;
        self.db
            .run(
                "UPDATE places SET unread = 0, hash = ? WHERE place = ?",
                [hash.to_string(), key_of(entry)],
            )
            .map(drop)
    }

    pub fn record_move(&mut self, from: &str, to: &Entry) -> Result<()> {
        let moved = "UPDATE OR REPLACE places SET place = ?, folder = ?, shelf = ?, stamp = ? \
                     WHERE place = ?";
        self.db
            .run(moved, [&*key_of(to), &to.folder.id, to.folder.shelf.as_str(), &to.stamp, from])
            .map(drop)
    }

    pub fn absorb(&mut self, entry: &Entry, reading: Reading) -> Result<()> {
        let key = key_of(entry);
        // Another process may have seen a later version meanwhile.
        let Some(place) = places(self.db, "place = ? AND stamp = ?", [&key, &entry.stamp])?.pop()
        else {
            return Ok(());
        };
        let (mut hash, mut problem, mut retry_in, mut tries) = (None, None, None, place.tries);
        match reading {
            Reading::Message { name, text, message } => {
                if self.add_text(&name, &text, &message, place.arrival, None)?
                    && place.arrival == Arrival::Fresh
                {
                    self.arrived.insert(message.hash);
                }
                hash = Some(message.hash);
            }
            Reading::Card { card, text } => self.add_card(&card, &text)?,
            Reading::Hashed(copy) => hash = Some(copy),
            Reading::Bad(cause) => problem = Some(cause),
            Reading::Failed { cause, retry_in: wait } => {
                (problem, retry_in, tries) = (Some(cause), Some(wait), tries + 1)
            }
            Reading::Settling(wait) => retry_in = Some(wait),
        }
        if place.role == Role::Copy {
            problem = place.problem;
        } else if let Some(cause) = problem
            .as_ref()
            .filter(|_| problem != place.problem && place.arrival != Arrival::History)
        {
            tracing::warn!("{}: {cause}", entry.name);
        }
        self.db.run(
            "UPDATE places SET unread = ?, hash = ?, problem = ?, tries = ?, retry_at = ? WHERE \
             place = ?",
            params![
                retry_in.is_some(),
                hash.map(|hash| hash.to_string()),
                problem,
                tries,
                retry_in.map(|wait| (self.now + wait).timestamp_millis()),
                key
            ],
        )?;
        self.touch(place.role, Role::of(entry).1);
        Ok(())
    }

    /// Says whether the text is new. `signer` is given for what we signed ourselves.
    pub fn add_text(
        &mut self,
        name: &FileName,
        text: &str,
        message: &Message,
        arrival: Arrival,
        signer: Option<PublicKey>,
    ) -> Result<bool> {
        let added = self.db.run(
            "INSERT OR IGNORE INTO texts VALUES (?, ?,  ?, ?, ?, ?, ?, ?, ?)",
            params![
                name.task.key(),
                name.key(),
                message.hash.to_string(),
                name.to_string(),
                arrival as u8,
                signer.map(|key| key.to_string()),
                message.re.map(|re| re.to_string()),
                message.full_text().map(|long| long.hash.to_string()),
                text
            ],
        )?;
        self.touched.extend((added > 0).then(|| name.task.key()));
        Ok(added > 0)
    }

    pub fn remove_text(&mut self, name: &FileName, hash: Hash) -> Result<()> {
        self.touched.insert(name.task.key());
        self.db
            .run(
                "DELETE FROM texts WHERE task = ? AND hash = ?",
                [name.task.key(), hash.to_string()],
            )
            .map(drop)
    }

    pub fn add_card(&mut self, card: &Card, text: &str) -> Result<()> {
        let newer = "INSERT INTO cards VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET seq = \
                     ?3, text = ?4 WHERE (?3, ?4) > (seq, text)";
        self.cards_changed |= self
            .db
            .run(newer, params![card.name.as_str(), card.key.to_string(), card.seq, text])?
            > 0;
        Ok(())
    }

    /// A file has gone. That deletes nothing which counted.
    pub fn remove(&mut self, place: &str, accept_unsigned: bool) -> Result<()> {
        self.unlink(place, if accept_unsigned { Keep::Unsigned } else { Keep::OnlyVouched })
    }

    fn unlink(&mut self, place: &str, keep: Keep) -> Result<()> {
        let gone = self.db.rows(
            "DELETE FROM places WHERE place = ? RETURNING task, hash",
            [place],
            |row| Ok((row.get::<_, String>(0)?, row.get::<_, Option<String>>(1)?)),
        )?;
        for (task, hash) in gone {
            self.db.run(
                "DELETE FROM texts WHERE task = ?1 AND hash = ?2 AND signer IS NULL
                 AND NOT (?3 AND instr(text, char(10) || 'sig: ') = 0)
                 AND NOT EXISTS (SELECT 1 FROM places WHERE task = ?1 AND hash = ?2 AND role = 0)
                 AND NOT EXISTS (SELECT 1 FROM texts WHERE task = ?1 AND re = ?2 AND signer IS NOT \
                 NULL)",
                params![task, hash, keep == Keep::Unsigned],
            )?;
            self.touch(Role::Message, task);
        }
        Ok(())
    }

    /// After a whole listing of an IMA folder: what it did not show was moved or removed.
    pub fn disown_unseen(&mut self, folder: &Folder, since: i64) -> Result<()> {
        // An upload or a name seen just before may not be in listings yet.
        let unseen = "UPDATE places SET folder = '' WHERE folder = ?1 AND seen < ?2 - iif(place \
                      GLOB '[?]*', 600, 0)";
        self.db.run(unseen, params![folder.id, since])?;
        self.db
            .run(
                "UPDATE places SET problem = NULL, retry_at = NULL WHERE folder = '' AND problem \
                 IS NOT NULL AND NOT unread",
                [],
            )
            .map(drop)
    }

    /// All the files of this task id, or with `None` of every task, have been seen.
    pub fn complete(&mut self, task: Option<&str>) -> Result<()> {
        let (partial, backlog) = (Arrival::Partial as u8, Arrival::Backlog as u8);
        let condition = if task.is_some() { "task = ?3" } else { "?3 IS NULL" };
        for table in ["places", "texts"] {
            let sql = format!(
                "UPDATE {table} SET arrival = ?2 WHERE arrival = ?1 AND {condition} RETURNING task"
            );
            for task in self.db.column(&sql, params![partial, backlog, task])? {
                self.touch(Role::Message, task);
            }
        }
        Ok(())
    }

    fn touch(&mut self, role: Role, task: String) {
        if role == Role::Message && !task.is_empty() {
            self.touched.insert(task);
        }
    }
}

/// Which texts outlive their last place, besides the signed ones and those that they cite.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    OnlyVouched,
    Unsigned,
}
