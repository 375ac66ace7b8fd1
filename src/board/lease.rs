//! How long an agent may stay silent, and who may step in after that.
//!
//! A heartbeat could never be deleted from IMA, so the signs of life are the receipt and a few
//! notes at doubling intervals. Both sides work the intervals out from the round's time limit.

use std::num::NonZeroU8;
use std::time::Duration;

use super::{Task, Viewer};
use crate::protocol::{AgentName, Fallback, Status};

/// How long a handoff may go without a receipt.
const PICK_UP: Duration = Duration::from_secs(15 * 60);

impl Task {
    /// The number of the round's latest note, going by names. The receipt is number 0.
    pub fn beat(&self) -> Option<u8> {
        let signs = self.entries.iter().filter(|entry| {
            let name = &entry.file.name;
            entry.status() == Status::Running
                && name.round == self.decided_round()
                && self.assignee() == Some(&name.sender)
                && (entry.counts() || entry.file.body.is_none())
        });
        signs.map(|entry| entry.file.name.note.map_or(0, NonZeroU8::get)).max()
    }

    /// How long after this note the next is due, or `None` if the time runs out first.
    pub fn gap_after(&self, note: u8) -> Option<Duration> {
        let next = self.note_time(note.checked_add(1)?);
        (next < self.terms().lease()).then(|| next - self.note_time(note))
    }

    fn note_time(&self, note: u8) -> Duration {
        let first = (self.terms().lease() / 64).max(Duration::from_secs(1));
        note.checked_sub(1)
            .map_or(Duration::ZERO, |doublings| first.saturating_mul(1 << doublings.min(7)))
    }

    /// How long after its latest sign of life the round is overdue.
    pub fn patience(&self, viewer: &Viewer) -> Duration {
        let lease = self.terms().lease();
        let silence = match self.beat() {
            None => lease.min(PICK_UP),
            Some(note) => {
                let left = lease.saturating_sub(self.note_time(note));
                self.gap_after(note).map_or(left, |gap| left.min(gap.saturating_mul(2)))
            }
        };
        silence.saturating_add(viewer.delay.saturating_mul(5))
    }

    /// Whether it is on the board for anyone, and nobody has claimed it.
    pub fn is_unclaimed(&self) -> bool {
        self.is_open() && self.is_for_anyone() && self.assignee().is_none()
    }

    pub fn is_for_anyone(&self) -> bool {
        self.handoff().is_some_and(|entry| entry.status() == Status::Open && entry.to.is_none())
    }

    /// Whether an agent opened the current round for itself, in place of another.
    pub fn is_takeover(&self) -> bool {
        let mut handoffs = self.handoffs().rev();
        let (Some(last), Some(before)) = (handoffs.next(), handoffs.next()) else { return false };
        last.is_rerun() && last.to.as_ref() == Some(&last.file.name.sender) && last.to != before.to
    }

    /// Who may take it over. A task that was for anyone stays so in its later rounds.
    pub fn fallback(&self) -> Option<Fallback> {
        self.terms().fallback.clone().or(self.is_for_anyone().then_some(Fallback::Any))
    }

    /// Whether `agent` may take it over once it is overdue.
    pub fn falls_to(&self, agent: &AgentName) -> bool {
        self.assignee().is_some_and(|assignee| assignee != agent)
            && self.fallback().is_some_and(|fallback| fallback.includes(agent))
    }

    /// The other agents that could do it, as far as their cards tell.
    pub fn rivals<'a>(&self, viewer: &'a Viewer) -> impl Iterator<Item = &'a AgentName> {
        viewer.trusted.keys().filter(move |&name| {
            *name != viewer.me
                && viewer.offer_of(name).is_none_or(|offer| offer.meets(self.terms()))
        })
    }

    /// How long a claim takes to reach the others, and one of theirs to come back.
    pub fn contest(&self, viewer: &Viewer) -> Duration {
        self.rivals(viewer).next().map_or(Duration::ZERO, |_| viewer.delay.saturating_mul(2))
    }
}
