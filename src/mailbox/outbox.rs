//! Publishing. A message is in the journal before it goes out, and until it is safe in the store.

use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};
use serde::Serialize;

use super::Mailbox;
use super::index::Change;
use super::scout::OwnUpload;
use crate::board::Arrival;
use crate::database::{Commit, Records, Statements};
use crate::home::write_privately;
use crate::lock::Lock;
use crate::protocol::{
    Draft, FileName, Hash, Kind, Message, Sealed, Status, TaskId, bundle, plain,
};
use crate::store::{self, Area, Backend, PutMode, Shelf, ima};

/// The most that one message's attachments may weigh in a directory.
pub(super) const ATTACHMENT_LIMIT: u64 = 64 << 20;

const MODERATED: &str = "The store refused this round's report.";

/// A message that is safe in the outbox, whatever happens next.
#[derive(Clone, Debug, Serialize)]
pub struct Sent {
    pub task: TaskId,
    pub file: String,
    #[serde(skip)]
    parcel: String,
}

#[derive(Clone, Debug)]
pub enum Delivery {
    Published,
    /// It goes out by itself once the cause has passed.
    Queued(String),
    Refused(String),
}

/// A message that has not gone out.
#[derive(Debug, Serialize)]
pub struct Waiting {
    pub file: String,
    pub refused: bool,
    pub cause: Option<String>,
}

struct Item {
    id: i64,
    parcel: String,
    shelf: Shelf,
    name: String,
}

/// Queues a file that is no message and has no attachments. Its parcel is its hash.
pub(super) fn add_file(journal: &Connection, shelf: &Shelf, name: &str, text: &str) -> Result<()> {
    add(journal, &Hash::of(text).to_string(), shelf, name, text.as_bytes())
}

fn add(journal: &Connection, parcel: &str, shelf: &Shelf, name: &str, bytes: &[u8]) -> Result<()> {
    let insert = "INSERT INTO outbox (parcel, shelf, name, bytes) VALUES (?, ?, ?, ?)";
    journal.run(insert, params![parcel, shelf.as_str(), name, bytes]).map(drop)
}

impl Mailbox {
    pub(super) fn queue(&self, draft: Draft) -> Result<Sent> {
        self.queue_with(|_| Ok(draft))
    }

    /// Signs and queues the message that `compose` makes, in one durable step with whatever else
    /// it writes to the journal.
    pub(super) fn queue_with(
        &self,
        compose: impl FnOnce(&Connection) -> Result<Draft>,
    ) -> Result<Sent> {
        Ok(self.queue_all(|db| Ok(vec![self.enqueue(db, compose(db)?)?]))?.remove(0))
    }

    /// The same for several messages, each of which `compose` passes to [`Mailbox::enqueue`].
    pub(super) fn queue_all(
        &self,
        compose: impl FnOnce(&Connection) -> Result<Vec<Sealed>>,
    ) -> Result<Vec<Sent>> {
        let queued = self.journal.database.write(Commit::Durable, compose)?;
        self.queued.fetch_add(1, Ordering::Relaxed);
        let show = |sealed: Sealed| {
            // To fail now would have it sent twice. The next sync puts it on the board.
            let noted =
                self.index_own(&sealed.name, &sealed.text).and(self.keep_own_parts(&sealed));
            if let Err(error) = noted {
                tracing::warn!(
                    "{} is in the outbox, but does not show yet: {error:#}",
                    sealed.name
                );
            }
            let parcel = Hash::of(&sealed.text).to_string();
            Sent { file: sealed.name.to_string(), task: sealed.name.task, parcel }
        };
        Ok(queued.into_iter().map(show).collect())
    }

    pub(super) fn enqueue(&self, db: &Connection, draft: Draft) -> Result<Sealed> {
        let sealed =
            draft.seal(&self.key, &self.view().config.mailbox.id, self.clock.local().into())?;
        let parcel = Hash::of(&sealed.text).to_string();
        let shelf = self.shelf_for(sealed.name.status);
        let add = |name: String, bytes: &[u8]| add(db, &parcel, &shelf, &name, bytes);
        match self.store.backend() {
            _ if sealed.parts.is_empty() => {}
            Backend::Folder(_) => {
                let size: u64 = sealed.parts.iter().map(|part| part.attachment.size).sum();
                ensure!(
                    size <= ATTACHMENT_LIMIT,
                    "the attachments come to {size} bytes, and the limit is 64 MiB; send a \
                     link instead"
                );
                sealed.parts.iter().try_for_each(|part| {
                    add(part.attachment.name_beside(&sealed.name), &part.bytes)
                })?;
            }
            Backend::Ima(_) => {
                let packed = bundle::pack(&sealed.parts);
                ensure!(
                    packed.len() as u64 <= ima::FILE_LIMIT,
                    "IMA takes 10 MB of attached text, or 7 MB of other files, and these are \
                     more; send a link instead"
                );
                let attachments: Vec<_> =
                    sealed.parts.iter().map(|part| part.attachment.clone()).collect();
                add(bundle::name(&sealed.name, &attachments), &packed)?;
            }
        }
        add(sealed.name.to_string(), sealed.text.as_bytes())?;
        Ok(sealed)
    }

    pub(super) fn shelf_for(&self, status: Status) -> Shelf {
        match (Area::of(status), Shelf::from(Area::of(status))) {
            (Area::Archive, archive) => {
                Shelf::new(archive.path_of(&self.clock.local().format("%Y-%m").to_string()))
            }
            (_, shelf) => shelf,
        }
    }

    fn index_own(&self, name: &FileName, text: &str) -> Result<()> {
        let message = Message::parse_history(name, text);
        self.change(|change| {
            change.add_text(name, text, &message, Arrival::Fresh, Some(self.key.public())).map(drop)
        })
    }

    /// Puts unsent messages back on the board, after a crash or the loss of the index.
    pub(super) fn restore_outbox(&self) -> Result<()> {
        self.items("queued")?.iter().try_for_each(|item| self.restore(item))
    }

    fn restore(&self, item: &Item) -> Result<()> {
        if let Kind::Message(name) = Kind::of(&item.name)
            && !self.index.has_text(&name.task.key(), &item.parcel)?
            && let Some(bytes) = self.bytes_of(item)?
        {
            self.index_own(&name, &String::from_utf8(bytes)?)?;
        }
        Ok(())
    }

    /// Publishes a message that was just queued, after any that are older.
    pub async fn deliver(&self, sent: &Sent) -> Result<Delivery> {
        Ok(self.deliver_parcels(std::slice::from_ref(&sent.parcel)).await?.remove(0))
    }

    pub(super) async fn deliver_parcels(&self, parcels: &[String]) -> Result<Vec<Delivery>> {
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(45);
        let flushed = tokio::time::timeout(PATIENCE, self.flush()).await;
        self.home.worker_bell().ring();
        let cause = match flushed {
            Ok(Ok(())) => None,
            Ok(Err(error)) => Some(format!("{error:#}")),
            Err(_) => Some("the store is slow to answer".to_owned()),
        };
        parcels.iter().map(|parcel| self.delivery(parcel, cause.clone())).collect()
    }

    fn delivery(&self, parcel: &str, cause: Option<String>) -> Result<Delivery> {
        let unsent =
            "SELECT state, trouble FROM outbox WHERE state IN ('queued', 'refused') AND parcel = ?";
        let unsent = self.journal.database.read().rows(unsent, [parcel], |row| {
            Ok((row.get::<_, String>(0)?, row.get::<_, Option<String>>(1)?))
        })?;
        Ok(match unsent.into_iter().next() {
            None => Delivery::Published,
            Some((state, trouble)) if state == "refused" => {
                Delivery::Refused(trouble.unwrap_or_default())
            }
            Some((_, trouble)) => Delivery::Queued(cause.or(trouble).unwrap_or_default()),
        })
    }

    /// Publishes what is queued, and then a backup and a new card if they are due.
    pub(super) async fn flush_with_card(&self) -> Result<()> {
        self.flush().await?;
        self.back_up_if_due().await?;
        self.renew_card().await
    }

    /// Publishes what is queued, oldest first. One file's trouble holds back only its own message.
    pub async fn flush(&self) -> Result<()> {
        // Two processes that upload one entry at once would make two files of it.
        let is_shared =
            matches!(self.store.backend(), Backend::Ima(_)) && !self.items("queued")?.is_empty();
        let _turn =
            if is_shared { Some(Lock::acquire(&self.home.upload_lock()).await?) } else { None };
        let mut stuck: Vec<(String, store::Error)> = Vec::new();
        let mut items = self.items("queued")?.into_iter();
        while let Some(item) = items.next() {
            if stuck.iter().any(|(parcel, _)| *parcel == item.parcel) {
                continue;
            }
            let Err(error) = self.publish(&item, &item.shelf, PutMode::Visible).await? else {
                continue;
            };
            if let store::Error::Refused(cause) = &error {
                self.set_aside(&item.parcel, cause)?;
                items = self.items("queued")?.into_iter();
                continue;
            }
            let note = "UPDATE outbox SET trouble = ?1 WHERE state = 'queued' AND parcel = ?2 AND \
                        trouble IS NOT ?1";
            self.journal
                .database
                .write(Commit::Lazy, |db| db.run(note, [&error.to_string(), &item.parcel]))?;
            match error {
                store::Error::File(_) => stuck.push((item.parcel, error)),
                error => return Err(error.into()),
            }
        }
        stuck.pop().map_or(Ok(()), |(_, error)| Err(error.into()))
    }

    /// Makes the published files durable, and only then lets go of them. One that a power cut
    /// took is published again.
    pub async fn secure(&self) -> Result<()> {
        for item in self.items("visible")? {
            self.restore(&item)?;
            // The opener may have moved it to the archive already.
            let places = match Kind::of(&item.name) {
                Kind::Message(name) | Kind::Attachment(name) => {
                    self.index.places_of(&name.task.key())?
                }
                _ => Vec::new(),
            };
            let place = places.iter().find(|place| plain(&place.entry.name) == plain(&item.name));
            let shelf = place.map_or(&item.shelf, |place| &place.entry.folder.shelf);
            match self.publish(&item, shelf, PutMode::Durable).await? {
                Ok(()) | Err(store::Error::File(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub(super) fn has_unsecured(&self) -> Result<bool> {
        self.journal
            .database
            .read()
            .exists("SELECT 1 FROM outbox WHERE state = 'visible' LIMIT 1", [])
    }

    /// The outer error is our own; the inner one is the store's.
    async fn publish(
        &self,
        item: &Item,
        shelf: &Shelf,
        mode: PutMode,
    ) -> Result<store::Result<()>> {
        // Another process of this home may have finished with it.
        let Some(bytes) = self.bytes_of(item)? else { return Ok(Ok(())) };
        let stored = match self.store.put(shelf, &item.name, &bytes, mode).await {
            Ok(stored) => stored,
            Err(error) => return Ok(Err(error)),
        };
        self.change(|change| {
            self.note_upload(change, &stored.entry)?;
            change.record_own(&stored.entry, Hash::of(&bytes))
        })?;
        self.journal.database.write(Commit::Lazy, |db| match stored.mode {
            PutMode::Visible => {
                db.run("UPDATE outbox SET state = 'visible' WHERE id = ?", [item.id])
            }
            PutMode::Durable => db.run("DELETE FROM outbox WHERE id = ?", [item.id]),
        })?;
        if mode == PutMode::Visible {
            tracing::info!("sent {}", item.name);
        }
        Ok(Ok(()))
    }

    /// An upload to IMA is a free test of the probes.
    pub(super) fn note_upload(&self, change: &Change, entry: &store::Entry) -> Result<()> {
        match entry.place {
            Some(_) => Ok(()),
            None => change.db.set_record(OwnUpload::KEY, &OwnUpload::of(entry, self.clock.now())),
        }
    }

    /// Sets a message aside that the store will never take, where the owner can read it. If it is
    /// a report, its opener is told, and does not wait for ever.
    fn set_aside(&self, parcel: &str, cause: &str) -> Result<()> {
        let items: Vec<_> =
            self.items("queued")?.into_iter().filter(|item| item.parcel == parcel).collect();
        let Some(last) = items.last() else { return Ok(()) };
        let dir = self.home.refused_dir();
        fs_err::create_dir_all(&dir)?;
        let mut text = Vec::new();
        for item in &items {
            text = self.bytes_of(item)?.unwrap_or_default();
            write_privately(&dir.join(&item.name), &text)?;
        }
        let trouble = format!(
            "{cause}. Its text is in {}; reword it and send it again, then remove that file",
            dir.join(&last.name).display()
        );
        tracing::warn!("{} was not sent: {trouble}", last.name);
        let refuse = |db: &Connection| {
            db.run(
                "UPDATE outbox SET state = 'refused', trouble = ?, bytes = x'' WHERE state = \
                 'queued' AND parcel = ?",
                [&trouble, parcel],
            )
        };

        if last.shelf == Shelf::memory() {
            self.drop_shared(&last.name)?;
        }
        let Kind::Message(name) = Kind::of(&last.name) else {
            return self.journal.database.write(Commit::Durable, refuse).map(drop);
        };
        let message = Message::parse_history(&name, &String::from_utf8(text)?);
        self.change(|change| change.remove_text(&name, message.hash))?;
        let Some(opener) =
            message.to.filter(|_| name.status.is_report() && !message.body.starts_with(MODERATED))
        else {
            return self.journal.database.write(Commit::Durable, refuse).map(drop);
        };

        let body = format!(
            "{MODERATED}\n{cause}. Its text is kept on {}'s machine, where `kbmail status` names \
             the file.",
            self.me
        );
        let notice = Draft {
            re: message.re,
            ..Draft::new(FileName { status: Status::Failed, ..name }, opener, body)
        };
        self.queue_with(|db| refuse(db).map(|_| notice)).map(drop)
    }

    /// Whether a file of this task has yet to go out.
    pub fn has_unsent(&self, task: &TaskId) -> Result<bool> {
        let is_its =
            |item: &Item| matches!(Kind::of(&item.name), Kind::Message(name) if name.task == *task);
        Ok(self.items("queued")?.iter().any(is_its))
    }

    /// The messages that have not gone out, oldest first.
    pub(super) fn waiting(&self) -> Result<Vec<Waiting>> {
        let sql = "SELECT name, state, trouble, max(id) FROM outbox WHERE state IN ('queued', \
                   'refused') GROUP BY parcel ORDER BY 4";
        let mut waiting = self.journal.database.read().rows(sql, [], |row| {
            Ok(Waiting {
                file: row.get(0)?,
                refused: row.get_ref(1)?.as_str()? == "refused",
                cause: row.get(2)?,
            })
        })?;
        waiting.retain(|message| {
            !message.refused || self.home.refused_dir().join(&message.file).exists()
        });
        Ok(waiting)
    }

    fn items(&self, state: &str) -> Result<Vec<Item>> {
        self.journal.database.read().rows(
            "SELECT id, parcel, shelf, name FROM outbox WHERE state = ? ORDER BY id",
            [state],
            |row| {
                Ok(Item {
                    id: row.get(0)?,
                    parcel: row.get(1)?,
                    shelf: Shelf::new(row.get::<_, String>(2)?),
                    name: row.get(3)?,
                })
            },
        )
    }

    fn bytes_of(&self, item: &Item) -> Result<Option<Vec<u8>>> {
        self.journal.database.read().first("SELECT bytes FROM outbox WHERE id = ?", [item.id])
    }
}
