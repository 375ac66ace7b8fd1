//! Finding and reading the entries that every agent shares.

use std::collections::HashMap;

use anyhow::Result;
use rusqlite::params;

use crate::database::Statements;
use crate::mailbox::Mailbox;
use crate::mailbox::scout::Scout;
use crate::mailbox::sync::tolerate;
use crate::protocol::{
    Memory, MemoryName, PublicKey, RAW_SIZE_LIMIT, decode, normalise, untwinned,
};
use crate::store::{self, Backend, Shelf};

/// Who wants an entry, which decides how much of IMA's quota it may cost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Nobody in particular, so nothing is downloaded.
    None,
    /// A brief, which can do without.
    Brief,
    /// Someone asked for it.
    Asked,
}

pub(super) enum Verdict {
    Verified(Box<Memory>),
    /// It may be real, but cannot be read now.
    Unread,
    /// It counts for nothing.
    Void,
}

impl Mailbox {
    /// Every name in `memory/`, and those that verified once, since a lost file deletes nothing.
    /// Each comes with the places of the files that have it.
    pub(super) async fn shared_names(&self) -> Result<HashMap<String, Vec<String>>> {
        let mut listed = Vec::new();
        match self.store.backend() {
            Backend::Folder(store) => {
                let names = store.names(Shelf::memory()).await;
                let place = |name: String| (Shelf::memory().path_of(&name), name);
                let names = names.map(|names| listed.extend(names.into_iter().map(place)));
                tolerate(names.map_err(Into::into))?;
            }
            Backend::Ima(store) => {
                tolerate(Scout::take_turn(self, store).await?.list_memory().await)?;
                listed = self.index.read().rows(
                    "SELECT place, name FROM places WHERE task = '' AND shelf = ? COLLATE NOCASE \
                     AND place NOT GLOB '[?]*'",
                    [Shelf::memory().as_str()],
                    |row| Ok((row.get(0)?, row.get(1)?)),
                )?;
            }
        }
        let kept = self.index.read().column("SELECT name FROM memories", [])?;
        let mut names: HashMap<_, _> = kept.into_iter().map(|name| (name, Vec::new())).collect();
        for (place, name) in listed {
            names.entry(untwinned(&name)).or_default().push(place);
        }
        Ok(names)
    }

    pub(super) async fn read_shared(
        &self,
        name: &MemoryName,
        places: &[String],
        need: Need,
    ) -> Result<Verdict> {
        let view = self.view();
        let Some(key) = view.viewer.trusted.get(&name.author) else { return Ok(Verdict::Void) };
        let verdict = |text: &str| {
            Memory::parse(name, text).map_or(Verdict::Void, |it| Verdict::Verified(it.into()))
        };
        let kept = "SELECT text FROM memories WHERE name = ? AND signer = ?";
        let kept: Option<String> =
            self.index.read().first(kept, [name.to_string(), key.to_string()])?;
        if let Some(text) = kept {
            return Ok(verdict(&text));
        }
        let mut outcome = Verdict::Void;
        for place in places {
            let attempt = [place.clone(), key.to_string()];
            let is_void = "SELECT 1 FROM void_memories WHERE place = ? AND signer = ?";
            if self.index.read().exists(is_void, attempt.clone())? {
                continue;
            }
            let text = match self.fetch_shared(place, need).await {
                Ok(Some(bytes)) => normalise(&decode(&bytes)),
                Ok(None) => {
                    outcome = Verdict::Unread;
                    continue;
                }
                Err(error) => match error.downcast()? {
                    store::Error::TooLarge(_) | store::Error::Refused(_) => String::new(),
                    error => {
                        tracing::warn!("memory {} was not read: {error}", name.id);
                        outcome = Verdict::Unread;
                        continue;
                    }
                },
            };
            if Memory::is_signed(name, &text, key, &view.config.mailbox.id) {
                self.keep_shared(name, key, &text)?;
                return Ok(verdict(&text));
            }
            tracing::warn!("memory {} was not signed by {}, and is ignored", name.id, name.author);
            // In a directory it may be half written, and another look is free.
            if let Backend::Ima(store) = self.store.backend() {
                Scout::take_turn(self, store).await?.wasted_download();
                let void = "INSERT OR IGNORE INTO void_memories VALUES (?, ?)";
                self.index.write(|db| db.run(void, attempt))?;
            }
        }
        Ok(outcome)
    }

    async fn fetch_shared(&self, place: &str, need: Need) -> Result<Option<Vec<u8>>> {
        let is_affordable = match (self.store.backend(), need) {
            (Backend::Folder(_), _) | (_, Need::Asked) => true,
            (Backend::Ima(_), Need::None) => false,
            (Backend::Ima(store), Need::Brief) => Scout::peek(self, store)?.has_spare_download()?,
        };
        Ok(if is_affordable { Some(self.store.get(place, RAW_SIZE_LIMIT).await?) } else { None })
    }

    pub(super) fn keep_shared(&self, name: &MemoryName, key: &PublicKey, text: &str) -> Result<()> {
        let keep = "INSERT OR REPLACE INTO memories VALUES (?, ?, ?)";
        self.index.write(|db| db.run(keep, params![name.to_string(), key.to_string(), text]))?;
        Ok(())
    }

    /// Keeps an entry that the store refused out of this machine's briefs too.
    pub(in crate::mailbox) fn drop_shared(&self, name: &str) -> Result<()> {
        self.index.write(|db| db.run("DELETE FROM memories WHERE name = ?", [name])).map(drop)
    }
}
