//! Revoking a key, and pinning the files that it had signed by then.

use anyhow::{Result, bail, ensure};
use rusqlite::params;

use super::index::{self, Role, Text};
use super::roster::plain_fingerprint;
use super::scout::Scout;
use super::sync::tolerate;
use super::{Effort, Mailbox};
use crate::board::Arrival;
use crate::database::Statements;
use crate::home::{Pin, Revocation};
use crate::protocol::{AgentName, FileName};
use crate::store::Backend;

impl Mailbox {
    /// What `revoke` would record: for the key that is trusted under the name, or else for the one
    /// with that fingerprint. It works offline too, with the files that are known.
    pub async fn revocation_of(
        &self,
        name: &AgentName,
        fingerprint: Option<&str>,
    ) -> Result<Revocation> {
        tolerate(self.sync(Effort::Thorough).await)?;
        let (name, view) = (self.named_agent(name).await?, self.view());
        let trusted = view.viewer.trusted.get(&name).copied();
        let key = match fingerprint.map(plain_fingerprint) {
            None => trusted,
            Some(typed) => {
                ensure!(!view.config.revoked.contains_key(&typed), "{typed} is revoked already");
                let carded = view.viewer.cards.iter().filter(|card| card.name == name);
                carded.map(|card| card.key).chain(trusted).find(|key| key.fingerprint() == typed)
            }
        };
        let Some(key) = key else {
            bail!(
                "{name} has no {} here; `kbmail status` shows its keys, and --fingerprint picks one",
                if fingerprint.is_some() { "key with that fingerprint" } else { "trusted key" }
            );
        };
        ensure!(
            key != self.key.public(),
            "that is this home's own key. To replace it, move {} away and run `kbmail init` \
             again; the others then run `kbmail trust {name} --fingerprint` with the new one",
            self.home.key_path().display()
        );
        self.pin_known(Revocation::new(name, key))
    }

    pub fn revoke(&self, revocation: &Revocation) -> Result<()> {
        self.edit_config(|config| revocation.write(config))
    }

    /// Adds every file that the index has of the key.
    pub(super) fn pin_known(&self, revocation: Revocation) -> Result<Revocation> {
        self.pin(revocation, Arrival::Fresh)
    }

    /// Closes the revocations that were made before the whole mailbox had been listed.
    pub(super) fn complete_revocations(&self) -> Result<()> {
        for revocation in self.view().config.revoked.values().filter(|it| it.incomplete) {
            if self.has_listed_all()? {
                self.revoke(&self.pin(revocation.clone(), Arrival::Backlog)?)?;
            }
        }
        Ok(())
    }

    /// Adds the files that arrived no later than `latest`.
    fn pin(&self, mut revocation: Revocation, latest: Arrival) -> Result<Revocation> {
        revocation.incomplete = !self.has_listed_all()?;
        let (view, index) = (self.view(), self.index.read());
        let (agent, key) = (revocation.name.clone(), revocation.key);
        let is_its = |name: &FileName| view.viewer.resolve(&name.sender) == agent;
        let read = format!("SELECT {} FROM texts WHERE arrival <= ?", index::TEXT_COLUMNS);
        let read = index.rows(&read, [latest as u8], |row| {
            let text = Text::of(row)?;
            Ok((is_its(&text.name) && text.is_by(&key, &view)).then(|| Pin::of_text(text.hash)))
        })?;
        // Reading these would take IMA's downloads for weeks. Other bytes under such a name could
        // only say again what the name says, unless it is a ruling, which cites what it allows.
        let unread =
            "SELECT name FROM places WHERE role = ? AND hash IS NULL AND unread AND arrival <= ?";
        let unread = index.rows(unread, params![Role::Message as u8, latest as u8], |row| {
            let name: FileName = row.get_ref(0)?.as_str()?.parse()?;
            Ok((is_its(&name) && !name.status.is_ruling()).then(|| Pin::of_name(&name)))
        })?;
        read.iter().chain(&unread).flatten().for_each(|pin| revocation.add(pin));
        Ok(revocation)
    }

    fn has_listed_all(&self) -> Result<bool> {
        Ok(self.has_synced()?
            && match self.store.backend() {
                Backend::Folder(_) => true,
                Backend::Ima(store) => !Scout::peek(self, store)?.is_catching_up(),
            })
    }
}
