//! The worker's dealings with the mailbox: what is due, and the record of each run.

use std::num::NonZeroU8;

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{Content, Mailbox, Summary, Usage};
use crate::board::{Arrival, Due, Task};
use crate::database::{Commit, Records, Statements};
use crate::protocol::{Draft, Fallback, Hash, Request, Status};

const ANSWERS: &str = "answers";

/// What became of a due round on this machine so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Progress {
    NotStarted = 0,
    /// Its receipt is out as a claim, and the agent has not been started.
    Claimed = 1,
    /// It was started, and the worker died or was stopped before it reported.
    Interrupted = 2,
    /// It was started, and put back because the agent could do no work at all.
    Suspended = 3,
    /// It has had its report, though the folder no longer shows one.
    Finished = 4,
}

/// How a run ends its round.
pub struct Report {
    pub status: Status,
    pub content: Content,
    pub request: Option<Request>,
    pub tokens: Option<u64>,
    /// The dependencies' reports that the agent was given.
    pub built_on: Vec<Hash>,
}

impl Report {
    pub fn new(status: Status, content: Content) -> Self {
        Self { status, content, request: None, tokens: None, built_on: Vec::new() }
    }
}

impl Mailbox {
    /// A page of the tasks that are due, oldest first.
    pub fn due(&self, due: Due, offset: u32, limit: u32) -> Result<Vec<Summary>> {
        self.index.due(due, self.clock.now().timestamp(), offset, limit)
    }

    pub fn progress(&self, task: &Task) -> Result<Progress> {
        let recorded = self
            .journal
            .database
            .read()
            .first("SELECT progress FROM runs WHERE handoff = ?", [run_key(task)])?;
        Ok(match recorded.and_then(Progress::from_repr) {
            Some(progress) => progress,
            None if task.receipt().is_some() => Progress::Interrupted,
            None => Progress::NotStarted,
        })
    }

    pub(super) fn has_run_record(&self, task: &Task) -> Result<bool> {
        self.journal.database.read().exists("SELECT 1 FROM runs WHERE handoff = ?", [run_key(task)])
    }

    /// Whether the work may have been done before, wholly or in part.
    pub fn may_be_repeat(&self, task: &Task) -> Result<bool> {
        let predates_journal =
            |arrival| self.journal.origin.lost_at.is_some() && arrival != Arrival::Fresh;
        let reported =
            task.entries.iter().rposition(|entry| entry.counts() && entry.status().is_report());
        let cut_short = task.entries[reported.unwrap_or(0)..].iter().any(|entry| {
            entry.counts()
                && entry.status() == Status::Running
                && entry.file.name.round < task.decided_round()
        });
        Ok(cut_short
            || self.progress(task)? == Progress::Suspended
            || task
                .handoff()
                .is_some_and(|handoff| handoff.again() || predates_journal(handoff.file.arrival)))
    }

    /// How many attempts the current work had in the rounds that this one reruns, and in this one.
    pub fn attempts(&self, task: &Task) -> Result<u32> {
        let mut attempts = 0;
        for (age, handoff) in task.handoffs().rev().take(task.reruns() + 1).enumerate() {
            let key = handoff_key(task, handoff);
            let counted = self
                .journal
                .database
                .read()
                .first("SELECT attempts FROM runs WHERE handoff = ?", [key])?;
            // Without the journal, a round that was started had at least one.
            attempts += counted.unwrap_or(u32::from(age > 0 || task.receipt().is_some()));
        }
        Ok(attempts)
    }

    /// Records the start of a round, and queues its receipt unless that is out already.
    pub fn start_run(&self, task: &Task) -> Result<()> {
        if self.progress(task)? != Progress::NotStarted {
            return self.retry_run(task);
        }
        let receipt = self.answer(task, Status::Running, Content::text("Started."))?;
        self.queue_with(|journal| self.count_attempt(journal, task).map(|()| receipt)).map(drop)
    }

    /// Records one more attempt in a round that has started.
    pub fn retry_run(&self, task: &Task) -> Result<()> {
        self.journal.database.write(Commit::Durable, |journal| self.count_attempt(journal, task))
    }

    /// Gives back the attempt that the owner cut short by stopping the worker.
    pub fn abandon_run(&self, task: &Task) -> Result<()> {
        self.refund(task, Progress::Interrupted)
    }

    /// Gives the attempt back, and lets the same round start again.
    pub fn suspend_run(&self, task: &Task) -> Result<()> {
        self.refund(task, Progress::Suspended)
    }

    fn refund(&self, task: &Task, progress: Progress) -> Result<()> {
        let refund = "UPDATE runs SET attempts = max(attempts - 1, 0), progress = ? WHERE handoff = ? AND progress = ?";
        let values = params![progress as u8, run_key(task), Progress::Interrupted as u8];
        self.journal.database.write(Commit::Lazy, |journal| journal.run(refund, values).map(drop))
    }

    /// Queues the round's report.
    pub fn finish_run(&self, task: &Task, report: Report) -> Result<()> {
        let Report { status, content, request, tokens, built_on } = report;
        let built_on = built_on.iter().map(Hash::short).collect();
        self.end_round(
            task,
            Draft { request, tokens, built_on, ..self.answer(task, status, content)? },
        )
    }

    /// Opens the next round for the same work, which sets aside whatever this one still yields.
    pub fn rerun(&self, task: &Task, cause: &str) -> Result<()> {
        self.end_round(task, self.passed_on(task, Some(self.me.clone()), cause)?)
    }

    /// The same for another agent, if the task may fall to one that could do it.
    pub fn give_up_run(&self, task: &Task, cause: &str) -> Result<()> {
        let view = self.view();
        let mut rivals = task.rivals(&view.viewer);
        let to = match task.fallback() {
            Some(Fallback::Agent(name)) if rivals.any(|rival| *rival == name) => Some(name),
            Some(Fallback::Any) if rivals.next().is_some() => None,
            _ => Some(self.me.clone()),
        };
        self.end_round(task, self.passed_on(task, to, cause)?)
    }

    /// Queues the receipt of a task that is for anyone, without starting it.
    pub fn claim(&self, task: &Task) -> Result<()> {
        let claim = self.answer(task, Status::Running, Content::text("Claimed."))?;
        self.queue_with(|journal| advance(journal, task, Progress::Claimed, 0).map(|()| claim))
            .map(drop)
    }

    pub fn note_progress(&self, task: &Task, number: u8, text: String) -> Result<()> {
        let mut note = self.answer(task, Status::Running, Content::text(text))?;
        note.name.note = NonZeroU8::new(number);
        self.queue(note).map(drop)
    }

    /// Says why a due task is not starting, or with `None` that nothing stops it.
    pub fn explain_delay(&self, task: &Task, cause: Option<&str>) -> Result<()> {
        if self.index.set_note(task, cause)?
            && let Some(cause) = cause
        {
            tracing::warn!("{} waits: {cause}", task.id);
        }
        Ok(())
    }

    fn end_round(&self, task: &Task, draft: Draft) -> Result<()> {
        let end = |journal: &Connection| {
            if draft.name.status == Status::Done {
                journal.set_record(ANSWERS, &(journal.record(ANSWERS)?.unwrap_or(0_u64) + 1))?;
            }
            advance(journal, task, Progress::Finished, 0).map(|()| draft)
        };
        self.queue_with(end).map(drop)
    }

    /// How many runs have ended as done here.
    pub fn answers(&self) -> Result<u64> {
        Ok(self.journal.database.read().record(ANSWERS)?.unwrap_or(0))
    }

    fn count_attempt(&self, journal: &Connection, task: &Task) -> Result<()> {
        advance(journal, task, Progress::Interrupted, 1)?;
        self.count(journal, Usage { runs: 1, tokens: 0 })
    }
}

fn advance(journal: &Connection, task: &Task, progress: Progress, attempts: u32) -> Result<()> {
    let upsert = "INSERT INTO runs VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET attempts = attempts + ?2, progress = ?3";
    journal.run(upsert, params![run_key(task), attempts, progress as u8]).map(drop)
}

fn run_key(task: &Task) -> String {
    task.handoff().map(|handoff| handoff_key(task, handoff)).unwrap_or_default()
}

/// Two openers can write the very same bytes by hand.
fn handoff_key(task: &Task, handoff: &crate::board::Entry) -> String {
    format!("{} {}", handoff.file.hash().unwrap_or_default(), task.opener)
}
