//! `private put`, `get` and `list`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, FixedOffset, SubsecRound};
use serde::{Deserialize, Serialize};

use super::area::name_from;
use super::cipher::Cipher;
use super::{Record, add};
use crate::database::Commit;
use crate::home::{random, write_privately};
use crate::mailbox::{Delivery, Mailbox};
use crate::protocol::Hash;
use crate::store::{self, Backend};

/// The most that one file may weigh in a directory.
pub const PRIVATE_LIMIT: u64 = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrivateFile {
    pub name: String,
    pub size: u64,
    pub sha256: String,
    pub created_at: DateTime<FixedOffset>,
    /// Its name in the store.
    pub stored_as: String,
}

impl Mailbox {
    /// A name that is in use gets a new version. Also gives how the list's backup went.
    pub async fn put_private(&self, name: &str, bytes: &[u8]) -> Result<(PrivateFile, Delivery)> {
        ensure!(
            !name.trim().is_empty() && name.len() <= 255 && !name.contains(char::is_control),
            "a private file needs a name of one line and at most 255 bytes; give one with --name"
        );
        let too_large = "a private file may be 64 MiB in a directory and 7 MB on IMA; split it";
        ensure!(bytes.len() as u64 <= self.private_room(), too_large);
        let armoured = Cipher::new(&self.key)?.encrypt(bytes)?;
        ensure!(armoured.len() as u64 <= self.private_room(), too_large);
        let file = PrivateFile {
            name: name.to_owned(),
            size: bytes.len() as u64,
            sha256: Hash::of(bytes).to_string(),
            created_at: self.clock.local().trunc_subsecs(3),
            stored_as: name_from(random()?),
        };
        // First, so that the versions which it brings back come before this one.
        self.restore_private().await?;
        self.put_in_area(&file.stored_as, &armoured).await.context("nothing was stored")?;
        self.keep_private(&file.stored_as, armoured.as_bytes())?;
        self.journal.database.write(Commit::Durable, |db| add(db, &Record::File(file.clone())))?;
        Ok((file, self.back_up_now().await?))
    }

    /// The latest version of each, by name.
    pub async fn private_files(&self) -> Result<Vec<PrivateFile>> {
        self.restore_private().await?;
        let mut latest = BTreeMap::new();
        for record in self.records("kind = 'file'", [])? {
            if let Record::File(file) = record {
                latest.insert(file.name.clone(), file);
            }
        }
        Ok(latest.into_values().collect())
    }

    pub async fn get_private(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.private_files().await?.into_iter().find(|file| file.name == name);
        let file = file.with_context(|| {
            format!("there is no private file {name}; `kbmail private list` shows the names")
        })?;
        let cipher = Cipher::new(&self.key)?;
        let open = |stored: &[u8]| {
            cipher.decrypt(stored).filter(|bytes| Hash::of(bytes).to_string() == file.sha256)
        };
        let cached = std::fs::read(self.home.cache_dir().join(&file.stored_as));
        if let Some(bytes) = cached.ok().and_then(|stored| open(&stored)) {
            return Ok(bytes);
        }
        for place in self.locate_private(&file.stored_as).await? {
            let stored = self.fetch_private(&place).await?.unwrap_or_default();
            if let Some(bytes) = open(&stored) {
                return Ok(bytes);
            }
        }
        bail!(
            "{name} is stored as {}, which is missing from the private area or damaged; wait \
             until it has synced, or restore it",
            file.stored_as
        )
    }

    /// `None` for what cannot be a file of ours. On IMA a download is kept, still encrypted, so
    /// that a restore which runs out of quota goes on from there the next day.
    pub(super) async fn fetch_private(&self, place: &str) -> Result<Option<Vec<u8>>> {
        let cached = Hash::of(place).to_string();
        if let Ok(stored) = std::fs::read(self.home.cache_dir().join(&cached)) {
            return Ok(Some(stored));
        }
        match self.store.get(place, self.private_room()).await {
            Ok(stored) => self.keep_private(&cached, &stored).map(|()| Some(stored)),
            Err(store::Error::TooLarge(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn keep_private(&self, name: &str, stored: &[u8]) -> Result<()> {
        if let Backend::Ima(_) = self.store.backend() {
            fs_err::create_dir_all(self.home.cache_dir())?;
            write_privately(&self.home.cache_dir().join(name), stored)?;
        }
        Ok(())
    }
}
