//! The three-step upload, resumed from its saved step so that a file arrives once.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::Failure;
use super::wire::{Action, MARKDOWN, NewMedia};
use super::{ImaStore, cos};
use crate::database::{Commit, Records, Statements};

use crate::protocol::{Hash, untwinned};
use crate::store::{Entry, Error, Folder, Result, Shelf, Store};

/// After this many calls' worth of time, a file that was added can be expected to show.
const PACES_TO_SHOW: u32 = 12;
/// The most that is spent on finding out whether one upload arrived.
const SEARCHES: u32 = 10;
const LISTINGS: u32 = 2;

/// Nobody sees the first two steps, so only their joint result is saved. That also keeps the
/// object store's credential off the disk.
#[derive(Serialize, Deserialize)]
struct Upload {
    media_id: String,
    cos_key: String,
    step: Step,
    /// How often we have looked for it after a lost answer.
    looks: u32,
    /// When the step was reached, in seconds since 1970.
    #[serde(with = "chrono::serde::ts_seconds")]
    at: DateTime<Utc>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Step {
    Stored,
    /// `add_knowledge` was sent, and no answer is on record.
    Adding,
    Added,
}

#[derive(Serialize, Deserialize)]
struct Refusal {
    cause: String,
    times: u32,
    #[serde(with = "chrono::serde::ts_seconds")]
    at: DateTime<Utc>,
}

impl ImaStore {
    pub(super) async fn upload(&self, shelf: &Shelf, name: &str, bytes: &[u8]) -> Result<Folder> {
        let key = format!("upload {} {name}", Hash::of(bytes));
        let saved: Option<Upload> = self.database().read().record(&key)?;
        let folder = self.folder_for(shelf).await?;
        if let Some(mut upload) = saved {
            let unanswered = upload.step == Step::Adding;
            upload.looks += u32::from(unanswered);
            if upload.step == Step::Added
                || (unanswered && self.arrived(&upload, &folder, name, bytes).await?)
            {
                self.save(&key, &mut upload, Step::Added)?;
                return Ok(folder);
            }
            match self.add(&key, upload, shelf, name, bytes).await {
                // IMA may have forgotten the media, or refuse to add it twice.
                Err(Failure::BadRequest(_)) => {}
                outcome => return Ok(outcome?),
            }
        }
        // The file server's refusal of one file holds no other back, and costs a call to repeat.
        let refusal_key = format!("{key} refused");
        let refusal: Option<Refusal> = self.database().read().record(&refusal_key)?;
        let times = refusal.as_ref().map_or(0, |refusal| refusal.times);
        let rest = self.client.access.pace * 3_u32.pow(times.min(7));
        if let Some(refusal) =
            refusal.filter(|refusal| self.client.ledger.clock.since(refusal.at) < rest)
        {
            return Err(Error::File(refusal.cause));
        }
        match self.store_bytes(name, bytes).await {
            Err(Error::File(cause)) => {
                let refusal = Refusal { cause, times: times + 1, at: self.now() };
                self.database().write(Commit::Lazy, |db| db.set_record(&refusal_key, &refusal))?;
                Err(Error::File(refusal.cause))
            }
            stored => Ok(self.add(&key, stored?, shelf, name, bytes).await?),
        }
    }

    pub(super) fn forget_finished_uploads(&self) -> Result<()> {
        let finished =
            "DELETE FROM records WHERE key GLOB 'upload *' AND value ->> 'step' = 'added'";
        Ok(self.database().write(Commit::Lazy, |db| db.run(finished, []).map(drop))?)
    }

    async fn store_bytes(&self, name: &str, bytes: &[u8]) -> Result<Upload> {
        let request = json!({
            "knowledge_base_id": self.base.id,
            "file_name": name,
            "file_size": bytes.len(),
            "content_type": cos::CONTENT_TYPE,
            "file_ext": "md",
        });
        let media: NewMedia = self.client.call(Action::CreateMedia, request).await?;
        let address = self.client.access.upload_address.as_deref();
        self.transfer(|| cos::put(&media.cos_credential, address, bytes), 1 << 16).await?;
        Ok(Upload {
            media_id: media.media_id,
            cos_key: media.cos_credential.cos_key,
            step: Step::Stored,
            looks: 0,
            at: self.now(),
        })
    }

    async fn add(
        &self,
        key: &str,
        mut upload: Upload,
        shelf: &Shelf,
        name: &str,
        bytes: &[u8],
    ) -> Result<Folder, Failure> {
        let mut looked_up = false;
        loop {
            let folder = self.folder_for(shelf).await?;
            let request = json!({
                "knowledge_base_id": self.base.id,
                "folder_id": folder.id,
                "media_type": MARKDOWN,
                "media_id": upload.media_id,
                "title": name,
                "file_info": {"cos_key": upload.cos_key, "file_size": bytes.len(), "file_name": name},
            });
            self.save(key, &mut upload, Step::Adding)?;
            let outcome = self.client.call::<IgnoredAny>(Action::AddKnowledge, request).await;
            let step = match outcome {
                Ok(_) => Step::Added,
                Err(Failure::Other(
                    Error::Offline(_) | Error::Unavailable(_) | Error::Local(_),
                )) => Step::Adding,
                Err(_) => Step::Stored,
            };
            self.save(key, &mut upload, step)?;
            match outcome {
                Err(Failure::NoSuchFolder) if !looked_up => self.forget_folders()?,
                outcome => return outcome.map(|_| folder),
            }
            looked_up = true;
        }
    }

    /// Whether an upload whose last answer was lost took effect. Its name being there proves
    /// nothing, and a listing may show another id than we were given, so the bytes decide.
    async fn arrived(
        &self,
        upload: &Upload,
        folder: &Folder,
        name: &str,
        bytes: &[u8],
    ) -> Result<bool> {
        let waited = self.client.ledger.clock.since(upload.at);
        tokio::time::sleep((self.client.access.pace * PACES_TO_SHOW).saturating_sub(waited)).await;
        let named = |entries: Vec<Entry>| -> Vec<String> {
            let ours = entries.into_iter().filter(|entry| untwinned(&entry.name) == name);
            ours.filter_map(|entry| entry.place).collect()
        };
        let mut places = Vec::new();
        if upload.looks <= SEARCHES {
            let found = self.search(name.trim_end_matches(".md")).await;
            places = found.map(|found| named(found.entries)).unwrap_or_default();
        }
        if places.is_empty() && upload.looks <= LISTINGS {
            match self.list(folder, None).await {
                Ok(page) => places = named(page.entries),
                // A duplicate counts as one file, and is better than a day's delay.
                Err(Error::Quota { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        if places.contains(&upload.media_id) {
            return Ok(true);
        }
        for place in places.iter().take(2) {
            if self.get(place, bytes.len() as u64).await.is_ok_and(|found| found == bytes) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn save(&self, key: &str, upload: &mut Upload, step: Step) -> Result<()> {
        const REMEMBERED: Duration = Duration::from_secs(7 * 24 * 3600);
        (upload.step, upload.at) = (step, self.now());
        Ok(self.database().write(Commit::Durable, |db| {
            db.run(
                "DELETE FROM records WHERE key GLOB 'upload *' AND value ->> 'at' < ? AND value \
                 ->> 'step' IS NOT 'adding'",
                [(upload.at - REMEMBERED).timestamp()],
            )?;
            db.set_record(key, upload)
        })?)
    }
}
