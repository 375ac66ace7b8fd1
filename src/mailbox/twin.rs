//! Noticing a twin: another live home with this agent's key.
//!
//! A home remembers the card that it wrote last. A later card of its key was written by another
//! home, which was therefore alive after this one. It answers with a later card still, which tells
//! the other the same. A home that is gone answers nothing, so an honest move raises no alarm.

use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::Mailbox;
use crate::board::Task;
use crate::database::Records;
use crate::protocol::Card;

/// The index's record of when it last found a file of our key that this home had not written.
pub(super) const FOREIGN_FILE: &str = "foreign file";

/// Twins outbid each other no more often than this, since a card on IMA is there for good.
const ANSWER_EVERY: Duration = Duration::from_secs(12 * 3600);
/// A twin that has missed two turns is taken to be gone.
const FORGET_AFTER: Duration = Duration::from_secs(25 * 3600);

/// This home's hold on its key. It is in the journal before the card goes out.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tenure {
    /// The text of the card that it wrote last.
    pub card: String,
    /// Differs in a copy of the home.
    pub birth: String,
    /// When it found that it was a copy, or saw a file that might be a twin's.
    doubted: Option<DateTime<Utc>>,
    /// The number of the twin's latest card, and when that was first seen.
    outbid: Option<(u32, DateTime<Utc>)>,
    answered: Option<DateTime<Utc>>,
}

impl Tenure {
    pub const KEY: &str = "tenure";
}

impl Mailbox {
    /// Notes what the standing card of our key shows, and says whether a new card has to answer it.
    pub(super) fn weigh_card(&self, tenure: &mut Tenure, standing: &Card) -> Result<bool> {
        let now = self.clock.now();
        let is_recent = |at: Option<_>| at.is_some_and(|at| self.clock.since(at) < ANSWER_EVERY);
        // Without a journal, every card there is may be this home's own.
        if tenure.card.is_empty() {
            return Ok(true);
        }
        if tenure.birth != self.home.birth() {
            *tenure = Tenure { doubted: Some(now), ..Tenure::default() };
            return Ok(true);
        }
        let own = Card::parse(&tenure.card)?;
        if standing.seq > own.seq {
            if tenure.outbid.is_none_or(|(seq, _)| seq != standing.seq) {
                tenure.outbid = Some((standing.seq, now));
            }
            let answers = !is_recent(tenure.answered);
            tenure.answered = if answers { Some(now) } else { tenure.answered };
            return Ok(answers);
        }
        // A file or a card that crossed ours may be a lost machine's last, synced late. A new card
        // finds out.
        if self.foreign_file()? > tenure.doubted && !is_recent(tenure.doubted) {
            tenure.doubted = Some(now);
            return Ok(true);
        }
        Ok(standing.seq == own.seq && *standing != own)
    }

    /// What to tell the owner, if a twin has been heard from lately.
    pub fn twin_warning(&self) -> Result<Option<String>> {
        let seen = self.twin_seen(&self.journal.database.read())?;
        Ok(seen.map(|at| {
            format!(
                "another machine has been using {}'s key (noticed {}), so tasks may run twice. Stop \
                 kbmail on one of the two, and this clears in a day. If the other is not yours, \
                 the key is stolen: run `kbmail revoke {0}` on every other agent's machine",
                self.me,
                self.clock.localise(at).format("%F %R")
            )
        }))
    }

    /// Whether another home could be minting the ids that this one would.
    pub(super) fn may_have_twin(&self, journal: &Connection) -> Result<bool> {
        let Some(tenure) = journal.record::<Tenure>(Tenure::KEY)? else { return Ok(false) };
        Ok(tenure.birth != self.home.birth()
            || tenure.doubted.is_some_and(|at| self.clock.since(at) < FORGET_AFTER)
            || self.twin_seen(journal)?.is_some())
    }

    /// Twins that each took the other's receipt for a crash would use up the task's attempts.
    pub(super) fn may_run_on_twin(&self, task: &Task) -> Result<bool> {
        if task.receipt().is_none() || self.has_run_record(task)? {
            return Ok(false);
        }
        let patience = task.patience(&self.view().viewer);
        let is_recent = |at| self.clock.since(at) < patience;
        let has_twin = self.twin_seen(&self.journal.database.read())?.is_some()
            || self.foreign_file()?.is_some_and(is_recent);
        Ok(has_twin
            && DateTime::from_timestamp_secs(self.summary(task)?.since).is_some_and(is_recent))
    }

    fn twin_seen(&self, journal: &Connection) -> Result<Option<DateTime<Utc>>> {
        let outbid = journal.record::<Tenure>(Tenure::KEY)?.and_then(|tenure| tenure.outbid);
        Ok(outbid.map(|(_, at)| at).filter(|&at| self.clock.since(at) < FORGET_AFTER))
    }

    fn foreign_file(&self) -> Result<Option<DateTime<Utc>>> {
        self.index.read().record(FOREIGN_FILE)
    }
}
