//! A task, as its files show it.

use std::sync::LazyLock;

use super::{Arrival, File, Standing};
use crate::protocol::{AgentName, Grant, Message, Request, Round, Status, TaskId, Terms, title_of};

/// A file, with what it counts for.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub file: File,
    pub standing: Standing,
    /// The recipient, with aliases and the default resolved.
    pub to: Option<AgentName>,
}

impl Entry {
    pub fn counts(&self) -> bool {
        self.standing == Standing::Counts
    }

    /// Whether it is a handoff for a round that another had opened: written by hand, or by a second
    /// machine with the opener's key that minted the same id.
    pub fn is_afterthought(&self) -> bool {
        self.standing == Standing::Late
            && self.status().is_handoff()
            && (!self.file.is_signed() || self.file.name.round == Round::FIRST)
    }

    /// Whether nothing speaks against it.
    pub fn is_genuine(&self) -> bool {
        matches!(
            self.standing,
            Standing::Counts | Standing::Late | Standing::Unread | Standing::History
        )
    }

    pub fn is_held(&self) -> bool {
        matches!(self.standing, Standing::Held(_))
    }

    pub fn status(&self) -> Status {
        self.file.name.status
    }

    /// Whether it asks for the previous round's work once more.
    pub fn again(&self) -> bool {
        self.file.message().is_some_and(|message| message.again)
    }

    /// Set on a report that asks for permission.
    pub fn request(&self) -> Option<Request> {
        self.file
            .message()?
            .request
            .filter(|_| self.status() == Status::Blocked && self.file.is_signed())
    }

    /// Set on a handoff that answers such a report.
    pub fn grant(&self) -> Option<Grant> {
        self.file.message()?.grant.filter(|_| self.status().is_handoff())
    }

    /// Whether it repeats a run that was cut short, or takes it over. Those name the opener.
    pub fn is_rerun(&self) -> bool {
        self.again() && self.file.message().is_some_and(|message| message.opener.is_some())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub opener: AgentName,
    /// Like `status`, this follows unread names too, so it is for showing and not for acting.
    pub round: Round,
    /// The outcome, even after archiving.
    pub status: Status,
    pub archived: bool,
    /// Oldest first.
    pub entries: Vec<Entry>,
    chain: Vec<usize>,
    report: Option<usize>,
    closings: Vec<usize>,
}

impl Task {
    /// `None` without files.
    pub(super) fn new(
        opener: AgentName,
        entries: Vec<Entry>,
        chain: Vec<usize>,
        report: Option<usize>,
        closings: Vec<usize>,
    ) -> Option<Self> {
        let first = chain.first().map(|&at| &entries[at]).or(entries.first())?;
        let name = first.file.name.clone();
        let mut task = Self {
            id: name.task,
            opener,
            round: name.round,
            status: name.status,
            archived: false,
            entries,
            chain,
            report,
            closings,
        };
        task.draw();
        Some(task)
    }

    /// Sets `round`, `status` and `archived` from the files that count and the unread names.
    fn draw(&mut self) {
        let decided = self.handoff().map(|handoff| handoff.file.name.round);
        let drawn: Vec<&Entry> = match decided {
            Some(round) => {
                let is_news =
                    |entry: &&Entry| entry.file.name.round >= round && self.could_count(entry);
                let closings = self.closings.iter().map(|&at| &self.entries[at]);
                let news = self.unread().filter(is_news);
                self.handoff()
                    .into_iter()
                    .chain(self.receipt())
                    .chain(self.report())
                    .chain(closings)
                    .chain(news)
                    .collect()
            }
            None => self
                .entries
                .iter()
                .filter(|entry| entry.standing != Standing::Forged && !entry.status().is_ruling())
                .collect(),
        };
        let handoffs = drawn.iter().filter(|entry| entry.status().is_handoff());
        let round = handoffs.map(|entry| entry.file.name.round).max();
        let is_current = |entry: &&&Entry| {
            Some(entry.file.name.round) >= round
                || (entry.status().is_closing() && entry.counts() && round == decided)
        };
        let progress = |entry: &Entry| match entry.status() {
            Status::Cancelled => 4,
            status if status.is_report() => 3,
            Status::Running => 1,
            Status::Archived => 2,
            _ => 0,
        };
        let latest =
            drawn.iter().filter(is_current).max_by_key(|entry| (progress(entry), entry.counts()));
        let status = latest.map(|entry| {
            let recorded = entry.file.message().and_then(|message| message.outcome);
            recorded.filter(|_| entry.status() == Status::Archived).unwrap_or(entry.status())
        });
        self.archived =
            drawn.iter().filter(is_current).any(|entry| entry.status() == Status::Archived);
        self.round = round.unwrap_or(self.round);
        self.status = status.unwrap_or(self.status);
    }

    /// Whether an unread file's sender is someone who may write it.
    pub(super) fn could_count(&self, entry: &Entry) -> bool {
        let (sender, status) = (&entry.file.name.sender, entry.status());
        let to = self.handoff().and_then(|handoff| handoff.to.as_ref());
        let by_assignee = to.is_none_or(|to| to == sender);
        match status {
            _ if status.is_reply() => by_assignee,
            _ if status.is_handoff() => {
                by_assignee
                    || *sender == self.opener
                    || Some(entry.file.name.round) == self.decided_round().next()
            }
            _ => status.is_closing() && *sender == self.opener,
        }
    }

    pub fn unread(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.standing == Standing::Unread)
    }

    /// The handoffs that opened its rounds, oldest first.
    pub fn handoffs(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.chain.iter().map(|&at| &self.entries[at])
    }

    /// The handoff of the round that decides.
    pub fn handoff(&self) -> Option<&Entry> {
        self.handoffs().next_back()
    }

    /// Unlike `round`, no unread name can raise it.
    pub fn decided_round(&self) -> Round {
        self.handoff().map_or(self.round, |handoff| handoff.file.name.round)
    }

    /// Those of the round that decides.
    pub fn terms(&self) -> &Terms {
        static NONE: LazyLock<Terms> = LazyLock::new(Terms::default);
        self.handoff()
            .and_then(|handoff| handoff.file.message())
            .map_or(&NONE, |message| &message.terms)
    }

    /// The agent that the round is for or, if it is for anyone, whose claim has won.
    pub fn assignee(&self) -> Option<&AgentName> {
        let claimant = || Some(&self.report().or(self.receipt())?.file.name.sender);
        self.handoff()?.to.as_ref().or_else(claimant)
    }

    /// The tasks that it comes after, each with its opener.
    pub fn dependencies(&self) -> Vec<(TaskId, AgentName)> {
        let after = self.terms().after.iter();
        after
            .map(|it| (it.id.clone(), it.opener.as_ref().unwrap_or(&self.opener).clone()))
            .collect()
    }

    /// The same, for as long as they can hold it back.
    pub fn awaited(&self) -> Vec<(TaskId, AgentName)> {
        if self.is_open() && !self.has_started() { self.dependencies() } else { Vec::new() }
    }

    /// A round that a later one follows on from, and whose handoff has yet to arrive.
    pub fn missing_round(&self) -> Option<u16> {
        // People number every file, so a report by hand may have that number instead.
        let is_there = |round| {
            self.entries.iter().any(|entry| {
                entry.file.name.round.number() == round
                    && entry.standing != Standing::Forged
                    && (entry.status().is_handoff() || entry.file.re().is_none())
            })
        };
        let following = self.handoffs().filter(|it| it.file.is_signed() && it.file.re().is_some());
        following.map(|it| it.file.name.round.number() - 1).find(|&it| it > 0 && !is_there(it))
    }

    /// Whether an agent has taken it up in any round.
    pub fn has_started(&self) -> bool {
        self.entries.iter().any(|entry| {
            entry.counts() && entry.status().is_reply() && entry.status() != Status::Rejected
        })
    }

    /// Whether the report that counts says `done`. Only that releases the tasks that wait for it.
    pub fn is_done(&self) -> bool {
        self.handoff().is_some() && self.report().is_some_and(|it| it.status() == Status::Done)
    }

    /// What was asked and answered, oldest first: no repeats, refusals or matters of permission.
    pub fn mail(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| {
            entry.counts()
                && (entry.status().is_handoff() || entry.status().is_report())
                && !entry.again()
                && entry.request().is_none()
                && entry.grant().is_none()
                && !self.is_refusal(entry)
        })
    }

    /// The progress notes that count, oldest first.
    pub fn notes(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        let mut notes: Vec<_> = self
            .entries
            .iter()
            .filter(|entry| entry.counts() && entry.file.name.note.is_some())
            .collect();
        notes.sort_by_key(|entry| (entry.file.name.round, entry.file.name.note));
        notes.into_iter()
    }

    /// The receipt of the round that decides, or a note that has overtaken it.
    pub fn receipt(&self) -> Option<&Entry> {
        let handoff = &self.handoff()?.file;
        self.entries.iter().find(|entry| {
            entry.counts()
                && entry.status() == Status::Running
                && entry.file.name.round == handoff.name.round
        })
    }

    /// The one result that counts.
    pub fn report(&self) -> Option<&Entry> {
        match self.handoff() {
            Some(_) => self.report.map(|at| &self.entries[at]),
            // It refuses a held handoff, or answers one that has been edited since.
            None => self.entries.iter().rfind(|entry| entry.counts() && entry.status().is_report()),
        }
    }

    /// The request for permission that waits for a person.
    pub fn request(&self) -> Option<&Entry> {
        self.report().filter(|report| report.request().is_some() && !self.is_closed())
    }

    /// The answer with which the current work began, and the request that it answers.
    pub fn answered_request(&self) -> Option<(&Entry, &Entry)> {
        let answer = self
            .handoffs()
            .rfind(|handoff| !handoff.is_rerun())
            .filter(|handoff| handoff.grant().is_some())?;
        let is_cited = |entry: &&Entry| {
            entry.counts() && entry.request().is_some() && entry.file.hash() == answer.file.re()
        };
        Some((answer, self.entries.iter().find(is_cited)?))
    }

    /// Whether the opener has cancelled or archived it.
    pub fn is_closed(&self) -> bool {
        !self.closings.is_empty()
    }

    /// Whether a verified round is still waiting for its report.
    pub fn is_open(&self) -> bool {
        self.handoff().is_some() && self.report().is_none() && !self.is_closed()
    }

    /// How many times in a row the assignee has rerun the current work.
    pub fn reruns(&self) -> usize {
        self.handoffs().rev().take_while(|handoff| handoff.is_rerun()).count()
    }

    /// Whether this file turns down a held one, and so is no part of any round.
    pub fn is_refusal(&self, entry: &Entry) -> bool {
        let is_refused = |other: &Entry| {
            other.standing == Standing::Denied && other.file.hash() == entry.file.re()
        };
        self.entries.iter().any(is_refused)
    }

    /// The number for the next handoff: above every file that counts or is history, and above a
    /// hand-written report that may yet be accepted, which would otherwise seem to answer it. A
    /// refusal has the number that a stranger chose, which must not use up the task's rounds.
    pub fn next_round(&self) -> Option<Round> {
        let one_higher = self.handoff().and_then(|handoff| handoff.file.name.round.next());
        let is_taken = |entry: &&Entry| match entry.standing {
            Standing::Counts | Standing::History => {
                !entry.status().is_ruling() && !self.is_refusal(entry)
            }
            Standing::Held(_) | Standing::Late => {
                entry.status().is_report()
                    && entry.file.re().is_none()
                    && Some(entry.file.name.round) == one_higher
            }
            _ => false,
        };
        self.entries.iter().filter(is_taken).map(|entry| entry.file.name.round).max()?.next()
    }

    /// The message that states the task, whether or not it counts yet.
    pub fn opening(&self) -> Option<&Message> {
        self.shown_handoffs().next()?.file.message()
    }

    pub fn title(&self) -> Option<&str> {
        self.opening().map(|message| title_of(&message.body))
    }

    /// Who has the task, going by names where no body says.
    pub fn shown_assignee(&self) -> Option<&AgentName> {
        let replier = || {
            let is_current = |entry: &Entry| {
                !self.is_for_anyone() || (entry.is_genuine() && entry.file.name.round >= self.round)
            };
            let reply =
                self.entries.iter().rfind(|entry| entry.status().is_reply() && is_current(entry));
            reply.map(|entry| &entry.file.name.sender)
        };
        let addressee = || self.shown_handoffs().last()?.to.as_ref();
        self.assignee().or_else(addressee).or_else(replier)
    }

    fn shown_handoffs(&self) -> impl Iterator<Item = &Entry> {
        let undecided = self.entries.iter().filter(|entry| {
            self.chain.is_empty()
                && entry.status().is_handoff()
                && entry.standing != Standing::Forged
        });
        self.handoffs().chain(undecided)
    }

    /// Whether it belongs in a list: pings do not, nor does an id that only forgeries mention.
    pub fn is_listed(&self) -> bool {
        let is_mail = |entry: &Entry| {
            entry.standing != Standing::Forged
                && !entry.status().is_ruling()
                && !matches!(entry.status(), Status::Ping | Status::Pong)
        };
        self.entries.iter().any(is_mail)
    }

    /// Whether everything in it is from before the mailbox was set up.
    pub fn is_history(&self) -> bool {
        self.entries.iter().all(|entry| entry.standing == Standing::History)
    }

    /// Whether some of its files may exist that no listing has reached yet.
    pub fn is_partial(&self) -> bool {
        self.entries.iter().any(|entry| entry.file.arrival == Arrival::Partial)
    }

    /// The files that `me` should hear about.
    pub fn mail_for(&self, me: &AgentName) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| {
            let status = entry.status();
            let is_news = status == Status::Cancelled
                || Status::REPORTS.contains(&status)
                || (matches!(status, Status::Pending | Status::Open)
                    && !entry.is_rerun()
                    && entry.grant().is_none());
            let believed =
                matches!(entry.standing, Standing::Counts | Standing::Late | Standing::Held(_));
            !self.archived && is_news && believed && entry.to.as_ref() == Some(me)
        })
    }
}
