//! Loading a message's attachments, each checked against its hash.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::Mailbox;
use super::index::{Place, Reading};
use super::outbox::ATTACHMENT_LIMIT;
use super::scout::Scout;
use crate::board::File;
use crate::database::Statements;
use crate::home::write_privately;
use crate::protocol::{Attachment, FileName, Hash, Part, Sealed, bundle, plain};
use crate::store::{self, Area, Backend, Shelf, ima};

impl Mailbox {
    /// A message's body, whole even where the file holds only its opening.
    pub async fn whole_text(&self, file: &File) -> Result<String> {
        let Some(message) = file.message() else { return Ok(String::new()) };
        let Some(attachment) = message.full_text() else { return Ok(message.body.clone()) };
        let key = [file.name.task.key(), attachment.hash.to_string()];
        let kept = self
            .index
            .read()
            .first("SELECT text FROM long_texts WHERE task = ? AND hash = ?", key.clone())?;
        if let Some(text) = kept {
            return Ok(text);
        }
        let text = String::from_utf8_lossy(&self.attachment(file, attachment).await?).into_owned();
        self.index.write(|db| {
            db.run("INSERT OR IGNORE INTO long_texts VALUES (?, ?, ?)", [&key[0], &key[1], &text])
        })?;
        Ok(text)
    }

    /// Each file that the sender attached, or why it cannot be had.
    pub async fn parts(&self, file: &File) -> Vec<Result<Part>> {
        let mut parts = Vec::new();
        for attachment in file.message().map(|message| message.files()).unwrap_or_default() {
            let bytes = self.attachment(file, attachment).await;
            parts.push(bytes.map(|bytes| Part { attachment: attachment.clone(), bytes }));
        }
        parts
    }

    pub(super) async fn attachment(&self, file: &File, attachment: &Attachment) -> Result<Vec<u8>> {
        let all = file.message().map(|message| &*message.attachments).unwrap_or_default();
        if all.iter().fold(0_u64, |sum, attachment| sum.saturating_add(attachment.size))
            > ATTACHMENT_LIMIT
        {
            return Err(trouble(attachment, "is past the limit of 64 MiB for one message"));
        }
        match self.store.backend() {
            Backend::Folder(_) => self.beside(&file.name, attachment).await,
            Backend::Ima(store) => {
                if let Some(bytes) = self.cached(attachment) {
                    return Ok(bytes);
                }
                self.download_bundle(store, &file.name, all).await?;
                self.cached(attachment).ok_or_else(|| {
                    trouble(attachment, "has not arrived, or does not match its hash")
                })
            }
        }
    }

    async fn beside(&self, message: &FileName, attachment: &Attachment) -> Result<Vec<u8>> {
        let name = attachment.name_beside(message);
        let mut places: Vec<_> = self
            .places_named(message, &name)?
            .into_iter()
            .filter_map(|place| place.entry.place)
            .collect();
        let mut cause = if places.is_empty() {
            "has not arrived"
        } else {
            "does not match its hash; if it is still being synced, that will pass"
        };
        // The index may not have heard of it yet.
        places.push(Shelf::from(Area::of(message.status)).path_of(&name));
        for place in places {
            match self.store.get(&place, attachment.size).await {
                Ok(bytes) if Hash::of(&bytes) == attachment.hash => return Ok(bytes),
                Err(store::Error::Refused(_)) => cause = "is a link, which kbmail does not follow",
                _ => {}
            }
        }
        Err(trouble(attachment, cause))
    }

    async fn download_bundle(
        &self,
        store: &ima::ImaStore,
        message: &FileName,
        attachments: &[Attachment],
    ) -> Result<()> {
        let name = bundle::name(message, attachments);
        Scout::take_turn(self, store).await?.locate_file(message, &name).await?;
        let now = self.clock.now().timestamp_millis();
        for place in self.places_named(message, &name)? {
            let worth_a_try = place.retry_at.map_or(place.problem.is_none(), |at| at <= now);
            let Some(id) = place.entry.place.as_ref().filter(|_| worth_a_try) else { continue };
            let reading = match self.store.get(id, ima::FILE_LIMIT).await {
                Ok(packed) => match bundle::unpack(&packed).filter(|found| {
                    found.iter().map(Hash::of).eq(attachments.iter().map(|a| a.hash))
                }) {
                    Some(contents) => {
                        contents.iter().try_for_each(|bytes| self.keep(bytes))?;
                        Reading::Hashed(Hash::of(packed))
                    }
                    None => Reading::Bad(format!(
                        "it does not hold the attachments that {message} cites"
                    )),
                },
                Err(error) => self.failed_reading(error, place.tries)?,
            };
            let loaded = matches!(reading, Reading::Hashed(_));
            self.change(|change| change.absorb(&place.entry, reading))?;
            if loaded {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn places_named(&self, message: &FileName, name: &str) -> Result<Vec<Place>> {
        let (mut places, name) = (self.index.places_of(&message.task.key())?, plain(name));
        places.retain(|place| plain(&place.entry.name) == name);
        Ok(places)
    }

    /// Spares us downloading what we uploaded.
    pub(super) fn keep_own_parts(&self, sealed: &Sealed) -> Result<()> {
        match self.store.backend() {
            Backend::Ima(_) => sealed.parts.iter().try_for_each(|part| self.keep(&part.bytes)),
            Backend::Folder(_) => Ok(()),
        }
    }

    fn keep(&self, bytes: &[u8]) -> Result<()> {
        fs_err::create_dir_all(self.home.cache_dir())?;
        write_privately(&self.cache_path(Hash::of(bytes)), bytes)
    }

    pub(super) fn cache_path(&self, hash: Hash) -> PathBuf {
        self.home.cache_dir().join(hash.to_string())
    }

    fn cached(&self, attachment: &Attachment) -> Option<Vec<u8>> {
        let bytes = std::fs::read(self.cache_path(attachment.hash)).ok()?;
        (Hash::of(&bytes) == attachment.hash).then_some(bytes)
    }
}

fn trouble(attachment: &Attachment, cause: &str) -> anyhow::Error {
    anyhow!(store::Error::File(format!("the attachment {} {cause}", attachment.name())))
}
