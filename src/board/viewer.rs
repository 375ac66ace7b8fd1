//! What one machine believes: who it is, and whose keys it trusts.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::protocol::{AgentName, Card, FileName, Offer, PublicKey};

#[derive(Clone, Debug)]
pub struct Viewer {
    pub me: AgentName,
    /// Includes our own key.
    pub trusted: BTreeMap<AgentName, PublicKey>,
    /// The standing card of every name and key, trusted or not.
    pub cards: Vec<Card>,
    /// How long a file usually takes to reach another machine.
    pub delay: Duration,
    pub accept_unsigned: bool,
    /// The other agents whose rulings count here.
    pub approvers: Vec<AgentName>,
    /// The id of this home's journal. An approval given under an earlier one starts nothing.
    pub journal: String,
}

impl Viewer {
    pub fn trusts(&self, card: &Card) -> bool {
        self.trusted.get(&card.name) == Some(&card.key)
    }

    /// Whether a decision made on this agent's machine counts as our owner's.
    pub fn may_rule(&self, agent: &AgentName) -> bool {
        *agent == self.me || self.approvers.iter().any(|name| self.resolve(name) == *agent)
    }

    /// From the card of its trusted key or, if it has none, from any card in its name.
    pub fn offer_of(&self, agent: &AgentName) -> Option<&Offer> {
        let cards = self.cards.iter().filter(|card| card.name == *agent);
        cards.max_by_key(|card| self.trusts(card)).map(|card| &card.offer)
    }

    /// Everyone who has a card or is trusted, in order.
    pub fn agents(&self) -> Vec<&AgentName> {
        let mut names: Vec<_> =
            self.cards.iter().map(|card| &card.name).chain(self.trusted.keys()).collect();
        names.sort();
        names.dedup();
        names
    }

    /// The agent that a name or alias stands for. Only a trusted card can claim an alias, and
    /// never one that is somebody's name.
    pub fn resolve(&self, name: &AgentName) -> AgentName {
        let claimant =
            self.cards.iter().find(|card| card.aliases.contains(name) && self.trusts(card));
        match claimant {
            Some(card) if !self.agents().contains(&name) => card.name.clone(),
            _ => name.clone(),
        }
    }

    /// A file's name as the board spells it.
    pub fn resolve_sender(&self, name: &FileName) -> FileName {
        FileName { sender: self.resolve(&name.sender), ..name.clone() }
    }

    /// Whether two spellings are one agent's on any card. That grants nothing, so it needs no
    /// trust, and a file that is read before `trust` is judged as one that is read after.
    pub fn is_same_agent(&self, one: &AgentName, other: &AgentName) -> bool {
        let bears =
            |card: &Card, name: &AgentName| card.name == *name || card.aliases.contains(name);
        self.cards.iter().any(|card| bears(card, one) && bears(card, other))
    }

    /// Whom mail from `sender` is for when it does not say: the other agent, or itself if alone.
    pub fn only_other(&self, sender: &AgentName) -> Option<AgentName> {
        let mut others = self.agents();
        others.retain(|&name| name != sender);
        match others[..] {
            [] => Some(sender.clone()),
            [other] => Some(other.clone()),
            _ => None,
        }
    }
}
