//! Keeps this agent's card in step with its config.

use anyhow::Result;

use super::Mailbox;
use super::index::Reading;
use crate::board::Arrival;
use crate::database::{Commit, Records};
use crate::home::Config;
use crate::protocol::{Card, Offer};
use crate::store::{Area, PutMode};

/// `config` is `None` for a home that has none yet.
pub(super) fn offer(config: Option<&Config>, journal: &str) -> Offer {
    Offer {
        roles: config.map_or_else(Config::shipped_roles, |it| it.roles().into_keys().collect()),
        workspaces: config.iter().flat_map(|config| config.workspaces.keys().cloned()).collect(),
        approvers: config.map(|config| config.approvers.clone()).unwrap_or_default(),
        journal: Some(journal.to_owned()),
    }
}

impl Mailbox {
    /// Publishes a new card if the standing one is out of date.
    pub(super) async fn renew_card(&self) -> Result<()> {
        let view = self.view();
        let own = view.viewer.cards.iter().find(|card| card.key == self.key.public());
        let Some(standing) = own else { return Ok(()) };
        // Once for each change here, or two machines with one key would outbid each other for ever.
        let words = format!("{:?}", view.offer());
        if self.journal.database.read().record("offer")?.as_ref() == Some(&words) {
            return Ok(());
        }
        if standing.offer != *view.offer() {
            let card =
                Card { seq: standing.seq + 1, offer: view.offer().clone(), ..standing.clone() };
            let text = card.seal(&self.key, &view.config.mailbox.id);
            let (shelf, name) = (Area::Agents.into(), card.file_name());
            let stored = self.store.put(&shelf, &name, text.as_bytes(), PutMode::Durable).await?;
            self.change(|change| {
                self.note_upload(change, &stored.entry)?;
                change.record(&stored.entry, Arrival::Fresh)?;
                change.absorb(&stored.entry, Reading::Card { card, text })
            })?;
        }
        self.journal.database.write(Commit::Lazy, |db| db.set_record("offer", &words))
    }
}
