//! What a task needs from this machine: bodies to read, and work to do.

use super::{Arrival, Entry, Task};
use crate::protocol::{AgentName, FileName, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// The current round is ours and has no report.
    Run,
    Pong,
}

/// How soon a download is worth its quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Now,
    /// An old task that is finished, going by its names.
    Later,
}

impl Task {
    pub fn due(&self, me: &AgentName) -> Option<Due> {
        if !self.is_open()
            || self.assignee() != Some(me)
            || self.is_partial()
            || self.wanted(me).is_some()
        {
            return None;
        }
        match self.handoff()?.status() {
            Status::Ping => Some(Due::Pong),
            _ => Some(Due::Run),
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
        let mine_to_do = self.is_open() && self.assignee() == Some(me);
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
                mine_to_do && current && self.receipt().is_none() && !may_be_over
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

    /// Whether the real file of this name is in hand, which makes any other a duplicate or junk.
    pub fn has_signed(&self, name: &FileName) -> bool {
        self.entries.iter().any(|entry| entry.file.is_signed() && entry.file.name == *name)
    }
}
