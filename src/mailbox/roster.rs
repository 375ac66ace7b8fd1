//! The agents in the mailbox: finding one by name, and trusting its key.

use anyhow::{Result, anyhow, bail, ensure};

use super::scan::Reach;
use super::scout::Scout;
use super::sync::tolerate;
use super::{Effort, Mailbox};
use crate::home::Revocation;
use crate::protocol::{AgentName, Card, Offer, PublicKey, Terms};
use crate::store::Backend;

/// A fingerprint as people type it, without their grouping.
pub(super) fn plain_fingerprint(typed: &str) -> String {
    typed.replace([' ', '-', ':'], "").to_lowercase()
}

impl Mailbox {
    pub(super) async fn named_agent(&self, name: &AgentName) -> Result<AgentName> {
        // It may have joined since we last looked.
        if self.known_as(name).is_none() {
            tolerate(self.look_for_cards(|| self.known_as(name).is_some()).await)?;
        }
        self.known_as(name).ok_or_else(|| self.unknown(name))
    }

    /// Whom a task is for that names nobody: the one other agent that could do it, or this one if
    /// it is alone. Where there are several, it is for anyone.
    pub(super) async fn default_agent(&self, terms: &Terms) -> Result<Option<AgentName>> {
        let able = || -> Vec<AgentName> {
            let viewer = &self.view().viewer;
            let is_able = |name: &&AgentName| {
                **name != self.me && viewer.offer_of(name).is_none_or(|it| it.meets(terms))
            };
            viewer.agents().into_iter().filter(is_able).cloned().collect()
        };
        // An agent that is alone on IMA stays content with its probes, since looking would cost it a
        // listing for every task.
        if able().is_empty() && matches!(self.store.backend(), Backend::Folder(_)) {
            tolerate(self.look_for_cards(|| !able().is_empty()).await)?;
        }
        if self.view().viewer.agents().len() > 1 {
            self.ensure_offered_by(|name| *name != self.me, terms).await?;
        }
        Ok(match &able()[..] {
            [] => Some(self.me.clone()),
            [only] => Some(only.clone()),
            _ => None,
        })
    }

    /// Fails unless the recipient or, without one, some agent has the role and the workspace.
    pub(super) async fn ensure_offered(&self, to: Option<&AgentName>, terms: &Terms) -> Result<()> {
        self.ensure_offered_by(|name| to.is_none_or(|to| to == name), terms).await
    }

    async fn ensure_offered_by(
        &self,
        is_meant: impl Fn(&AgentName) -> bool,
        terms: &Terms,
    ) -> Result<()> {
        if terms.role.is_none() && terms.workspace.is_none() {
            return Ok(());
        }
        let offers = || -> Vec<(AgentName, Offer)> {
            let view = self.view();
            let agents = view.viewer.agents().into_iter().filter(|name| is_meant(name));
            let offer = |name| {
                if name == &self.me { Some(view.offer()) } else { view.viewer.offer_of(name) }
            };
            agents.filter_map(|name| Some((name.clone(), offer(name)?.clone()))).collect()
        };
        let is_offered = || offers().iter().any(|(_, offer)| offer.meets(terms));
        if !is_offered() {
            tolerate(self.look_for_cards(is_offered).await)?;
        }
        let describe = |(name, offer): (AgentName, Offer)| format!("{name} offers {offer}");
        ensure!(
            is_offered(),
            "that role or workspace is not on offer: {}. A change to an agent's config.toml \
             reaches its card when `kbmail run` or `kbmail status` runs there",
            offers().into_iter().map(describe).collect::<Vec<_>>().join("; ")
        );
        Ok(())
    }

    /// Unlike mail that arrives, a name that the owner types may be an untrusted card's alias.
    fn known_as(&self, name: &AgentName) -> Option<AgentName> {
        let view = self.view();
        let resolved = view.viewer.resolve(name);
        if view.viewer.agents().contains(&&resolved) {
            return Some(resolved);
        }
        let mut claimants = view
            .viewer
            .cards
            .iter()
            .filter(|card| card.aliases.contains(name))
            .map(|card| &card.name);
        claimants.next().filter(|&first| claimants.all(|other| other == first)).cloned()
    }

    fn unknown(&self, name: &AgentName) -> anyhow::Error {
        let view = self.view();
        let likeness = |known: &&AgentName| strsim::jaro_winkler(known.as_str(), name.as_str());
        let nearest =
            view.viewer.agents().into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        match nearest.filter(|nearest| likeness(nearest) > 0.75) {
            Some(nearest) => {
                anyhow!("there is no agent `{name}` in this mailbox; did you mean `{nearest}`?")
            }
            None => anyhow!(
                "there is no agent `{name}` in this mailbox, only {}; run `kbmail init {name}` on \
                 its machine first",
                self.agent_list()
            ),
        }
    }

    fn agent_list(&self) -> String {
        self.view().viewer.agents().iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub(super) async fn look_for_cards(&self, found: impl Fn() -> bool) -> Result<()> {
        match self.store.backend() {
            Backend::Folder(_) => self.scan(Reach::Cards).await,
            Backend::Ima(store) => Scout::take_turn(self, store).await?.find_cards(found).await,
        }
    }

    /// The card that `trust` would pin. Where several keys claim the name, only a fingerprint
    /// can say which.
    pub async fn card_to_trust(&self, name: &AgentName, fingerprint: Option<&str>) -> Result<Card> {
        let typed = fingerprint.map(plain_fingerprint);
        let is_revoked = |typed: &String| self.view().config.revoked.contains_key(typed);
        if let Some(typed) = typed.as_ref().filter(|typed| is_revoked(typed)) {
            bail!("{typed} was revoked; to undo that, remove [revoked.{typed}] from config.toml");
        }
        let cards = || -> Vec<Card> {
            let name = self.known_as(name);
            self.view()
                .viewer
                .cards
                .iter()
                .filter(|card| Some(&card.name) == name.as_ref())
                .cloned()
                .collect()
        };
        let is_meant = |card: &Card| {
            let own = card.key.fingerprint();
            typed.as_ref().map_or(!is_revoked(&own), |typed| own == *typed)
        };
        self.look_for_cards(|| cards().iter().any(is_meant)).await?;

        let mut cards = cards();
        let fingerprints =
            cards.iter().map(|card| card.key.fingerprint()).collect::<Vec<_>>().join(" and ");
        let Some(name) = cards.first().map(|card| card.name.clone()) else {
            return Err(self.unknown(name));
        };
        ensure!(
            name != self.me,
            "{name} is this agent, which trusts itself already; name the other one"
        );
        cards.retain(is_meant);
        let pinned = self.view().viewer.trusted.get(&name).copied();
        // The key that is replaced keeps only the files that are known by then.
        if typed.is_some() && cards.iter().any(|card| pinned.is_some_and(|key| key != card.key)) {
            tolerate(self.sync(Effort::Thorough).await)?;
        }
        match &cards[..] {
            [] if typed.is_none() => bail!(
                "{name}'s key was revoked, and it has no other yet; run `kbmail init {name}` in a \
                 new home first"
            ),
            [] => bail!(
                "no card of {name} has that fingerprint, only {fingerprints}; compare with \
                 `kbmail status` on its machine"
            ),
            [card] if typed.is_some() || pinned.is_none_or(|key| key == card.key) => {
                Ok(card.clone())
            }
            _ => bail!(
                "more than one key claims to be {name} (cards: {fingerprints}); see `kbmail \
                 status` on its machine, and give the right one with --fingerprint"
            ),
        }
    }

    /// Revokes the key that it replaces, if there is one, and gives that.
    pub fn trust(&self, card: &Card) -> Result<Option<PublicKey>> {
        let old =
            self.view().viewer.trusted.get(&card.name).copied().filter(|old| *old != card.key);
        let revocation =
            old.map(|old| self.pin_known(Revocation::new(card.name.clone(), old))).transpose()?;
        self.edit_config(|config| {
            revocation.inspect(|revocation| revocation.write(config));
            let trusted = config.entry("trust").or_insert_with(toml_edit::table);
            trusted[card.name.as_str()] = toml_edit::value(card.key.to_string());
        })?;
        Ok(old)
    }

    /// Lets unsigned files count as signed ones do.
    pub fn accept_unsigned(&self) -> Result<()> {
        self.edit_config(|config| config["accept_unsigned"] = toml_edit::value(true))
    }

    pub(super) fn edit_config(&self, edit: impl FnOnce(&mut toml_edit::DocumentMut)) -> Result<()> {
        self.home.edit_config(edit)?;
        self.reload()?;
        self.home.worker_bell().ring();
        Ok(())
    }
}
