//! What a task needs from this machine: bodies to read, and work to do.

use std::time::Duration;

use super::{Arrival, Entry, Task, Viewer};
use crate::protocol::{AgentName, FileName, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// The current round is ours and has no report.
    Run,
    Pong,
    /// It is for anyone, and nobody has claimed it.
    Claim,
    /// It is another's, and falls to us once it is overdue.
    Rescue,
}

/// How soon a download is worth its quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Now,
    /// An old task that is finished, going by its names.
    Later,
}

impl Task {
    /// Whether it is ready, and whether we offer what it needs, is for the caller to see to.
    pub fn due(&self, me: &AgentName) -> Option<Due> {
        if !self.is_open() || self.is_partial() || self.wanted(me).is_some() {
            return None;
        }
        match self.assignee() {
            Some(to) if to != me => self.falls_to(me).then_some(Due::Rescue),
            Some(_) if self.handoff()?.status() == Status::Ping => Some(Due::Pong),
            Some(_) => Some(Due::Run),
            None => self.is_unclaimed().then_some(Due::Claim),
        }
    }

    /// How long after the task last changed that becomes due.
    pub fn delay_of(&self, due: Due, viewer: &Viewer) -> Duration {
        let is_ours = self.handoff().is_some_and(|handoff| handoff.file.name.sender == viewer.me);
        match due {
            Due::Rescue => self.patience(viewer),
            // Or we would always be first, and never hand anything over.
            Due::Claim if is_ours => self.contest(viewer),
            _ => Duration::ZERO,
        }
    }

    /// The next unread file that could change what `me` does or is told.
    ///
    /// One at a time, because each body may show that the others are not needed.
    pub fn wanted(&self, me: &AgentName) -> Option<(&FileName, Urgency)> {
        if self.is_partial() {
            return None;
        }
        let wanted = self.unread().find(|entry| self.matters(entry, me))?;
        let finished = self.archived || self.status.is_report() || self.status == Status::Cancelled;
        let old = self.entries.iter().all(|entry| entry.file.arrival != Arrival::Fresh);
        let urgency = if finished && old { Urgency::Later } else { Urgency::Now };
        Some((&wanted.file.name, urgency))
    }

    fn matters(&self, entry: &Entry, me: &AgentName) -> bool {
        let name = &entry.file.name;
        let mine_to_do = self.is_unclaimed() || (self.is_open() && self.assignee() == Some(me));
        if name.status.is_ruling() {
            return self.entries.iter().any(Entry::is_held) && !self.has_signed(name);
        }
        if !self.could_count(entry) {
            return false;
        }
        if name.status.is_handoff() {
            // Only the body says whom a handoff is for, unless someone else has taken it already.
            let taken = self.entries.iter().any(|other| {
                other.counts()
                    && other.status().is_reply()
                    && other.file.name.round == name.round
                    && other.file.name.sender != *me
            });
            return !self.has_signed(name) && (mine_to_do || self.opener == *me || !taken);
        }
        let current = self.handoff().is_some_and(|handoff| name.round >= handoff.file.name.round);
        // Our hand-written handoff is held here until the assignee's answer vouches for it.
        let may_vouch = self.opener == *me
            && self.entries.iter().any(|other| {
                other.is_held()
                    && other.status().is_handoff()
                    && other.file.name.round == name.round
            });
        match name.status {
            status if status.is_report() && may_vouch => true,
            Status::Running => {
                let may_be_over = self.unread().any(|other| {
                    other.status().is_report()
                        && other.file.name.round >= name.round
                        && self.could_count(other)
                });
                let is_rival =
                    self.is_for_anyone() && name.note.is_none() && !self.has_signed(name);
                mine_to_do && current && (self.receipt().is_none() || is_rival) && !may_be_over
            }
            // A second file under a report's name may be the real answer to a round that was tied.
            status if status.is_report() && current => {
                self.is_open() && (mine_to_do || self.opener == *me)
            }
            _ => {
                // Junk in our own name would otherwise show our open task as closed for good.
                let is_suspect =
                    self.is_open() && name.sender == *me && entry.file.arrival == Arrival::Fresh;
                (mine_to_do || (is_suspect && name.status.is_closing())) && !self.has_signed(name)
            }
        }
    }

    /// The unread files that could end or replace the current round. Each suspends a takeover.
    pub fn unread_news(&self) -> impl Iterator<Item = &Entry> {
        self.unread().filter(|entry| {
            let name = &entry.file.name;
            name.round >= self.decided_round()
                && name.status != Status::Running
                && self.could_count(entry)
                && !self.has_signed(name)
        })
    }

    /// The latest note, unless a result has made it pointless.
    pub fn last_word(&self) -> Option<&FileName> {
        let names = self.entries.iter().filter(|it| it.is_genuine()).map(|entry| &entry.file.name);
        let note = names.filter(|name| name.note.is_some()).max_by_key(|it| (it.round, it.note));
        note.filter(|_| self.status != Status::Done && !self.archived)
    }

    /// Whether the real file of this name is in hand, which makes any other a duplicate or junk.
    pub fn has_signed(&self, name: &FileName) -> bool {
        self.entries.iter().any(|entry| entry.file.is_signed() && entry.file.name == *name)
    }
}
