//! Keeps this agent's card in step with its config, and ahead of any other home's.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::index::Reading;
use super::twin::Tenure;
use super::{Mailbox, View};
use crate::board::Arrival;
use crate::database::{Commit, Records};
use crate::home::{Config, random};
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
    /// Publishes a new card if the standing one is out of date, or is another home's.
    pub(super) async fn renew_card(&self) -> Result<()> {
        let recorded: Option<Tenure> = self.journal.database.read().record(Tenure::KEY)?;
        // A home from a backup knows nothing of the cards that were written since.
        if recorded.as_ref().is_some_and(|tenure| tenure.birth != self.home.birth()) {
            let has_looked = AtomicBool::new(false);
            self.look_for_cards(|| has_looked.swap(true, Ordering::Relaxed)).await?;
        }
        let view = self.view();
        let own = view.viewer.cards.iter().find(|card| card.key == self.key.public());
        let Some(standing) = own else { return Ok(()) };
        let mut tenure = self.next_tenure(recorded.clone(), standing, &view)?;
        if Some(&tenure) != recorded.as_ref() {
            // Decided again, since another process of this home may have been quicker.
            tenure = self.journal.database.write(Commit::Durable, |journal| {
                let tenure = self.next_tenure(journal.record(Tenure::KEY)?, standing, &view)?;
                journal.set_record(Tenure::KEY, &tenure).map(|()| tenure)
            })?;
            if let Some(warning) = self.twin_warning()? {
                self.alert(&format!("twin {}", self.clock.local().date_naive()), &warning)?;
            }
        }
        let (card, text) = (Card::parse(&tenure.card)?, tenure.card);
        if card.seq <= standing.seq {
            return Ok(());
        }
        let (shelf, name) = (Area::Agents.into(), card.file_name());
        let stored = self.store.put(&shelf, &name, text.as_bytes(), PutMode::Durable).await?;
        self.change(|change| {
            self.note_upload(change, &stored.entry)?;
            change.record(&stored.entry, Arrival::Fresh)?;
            change.absorb(&stored.entry, Reading::Card { card, text })
        })
    }

    /// For a card that `init` has published.
    pub(super) fn hold_card(&self, text: &str) -> Result<()> {
        self.journal.database.write(Commit::Durable, |journal| {
            let mut tenure: Tenure = journal.record(Tenure::KEY)?.unwrap_or_default();
            (tenure.card, tenure.birth) = (text.to_owned(), self.home.birth());
            journal.set_record(Tenure::KEY, &tenure)
        })
    }

    fn next_tenure(&self, last: Option<Tenure>, standing: &Card, view: &View) -> Result<Tenure> {
        let mut tenure = last.unwrap_or_default();
        let own = Card::parse(&tenure.card).ok();
        // Held against our own last card, or two machines with one key would outbid each other.
        let is_outdated = own.as_ref().is_some_and(|own| own.offer != *view.offer());
        if self.weigh_card(&mut tenure, standing)? || is_outdated {
            let card = Card {
                seq: own.map_or(0, |own| own.seq).max(standing.seq).saturating_add(1),
                offer: view.offer().clone(),
                nonce: Some(format!("n{}", hex::encode(random::<4>()?))),
                ..standing.clone()
            };
            tenure.card = card.seal(&self.key, &view.config.mailbox.id);
            tenure.birth = self.home.birth();
        }
        Ok(tenure)
    }
}
