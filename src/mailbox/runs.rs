//! The worker's dealings with the mailbox: what is due, and the record of each run.

use anyhow::Result;

use super::{Content, Mailbox, Summary};
use crate::board::{Arrival, Due, Task};
use crate::database::{Commit, Records, Statements};
use crate::protocol::{Draft, Status};

/// What became of a due round on this machine so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    NotStarted,
    /// It was started, and the worker died or was stopped before it reported.
    Interrupted,
    /// It has had its report, though the folder no longer shows one.
    Finished,
}

impl Mailbox {
    /// A page of the tasks that are due, oldest first.
    pub fn due(&self, due: Due, offset: u32, limit: u32) -> Result<Vec<Summary>> {
        self.index.due(due, offset, limit)
    }

    pub fn progress(&self, task: &Task) -> Result<Progress> {
        let finished = self
            .journal
            .database
            .read()
            .first("SELECT finished FROM runs WHERE handoff = ?", [run_key(task)])?;
        Ok(match finished {
            Some(true) => Progress::Finished,
            Some(false) => Progress::Interrupted,
            None if task.receipt().is_some() => Progress::Interrupted,
            None => Progress::NotStarted,
        })
    }

    /// Whether the work may have been done before, wholly or in part.
    pub fn may_be_repeat(&self, task: &Task) -> bool {
        let predates_journal =
            |arrival| self.journal.origin.lost_at.is_some() && arrival != Arrival::Fresh;
        let reported =
            task.entries.iter().rposition(|entry| entry.counts() && entry.status().is_report());
        let cut_short = task.entries[reported.unwrap_or(0)..]
            .iter()
            .any(|entry| entry.counts() && entry.status() == Status::Running);
        cut_short
            || task
                .handoff()
                .is_some_and(|handoff| handoff.again() || predates_journal(handoff.file.arrival))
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

    pub fn runs_today(&self) -> Result<u32> {
        Ok(self.journal.database.read().record(&self.runs_counter())?.unwrap_or(0))
    }

    /// Records the start of a round, and queues its receipt.
    pub fn start_run(&self, task: &Task) -> Result<()> {
        let receipt = self.answer(task, Status::Running, Content::text("Started."))?;
        self.queue_with(|journal| self.count_attempt(journal, task).map(|()| receipt)).map(drop)
    }

    /// Records one more attempt in a round that has started.
    pub fn retry_run(&self, task: &Task) -> Result<()> {
        self.journal.database.write(Commit::Durable, |journal| self.count_attempt(journal, task))
    }

    /// Gives back the attempt that the owner cut short by stopping the worker.
    pub fn abandon_run(&self, task: &Task) -> Result<()> {
        let refund =
            "UPDATE runs SET attempts = max(attempts - 1, 0) WHERE handoff = ? AND NOT finished";
        self.journal
            .database
            .write(Commit::Lazy, |journal| journal.run(refund, [run_key(task)]).map(drop))
    }

    /// Queues the round's report.
    pub fn finish_run(&self, task: &Task, status: Status, content: Content) -> Result<()> {
        self.end_round(task, self.answer(task, status, content)?)
    }

    /// Opens the next round for the same work, which sets aside whatever this one still yields.
    pub fn rerun(&self, task: &Task, cause: &str) -> Result<()> {
        let draft = self.following(task, Content::text(format!("Running again: {cause}.")))?;
        self.end_round(task, Draft { again: true, opener: Some(task.opener.clone()), ..draft })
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
        let finish = "INSERT INTO runs VALUES (?, 1, 1) ON CONFLICT DO UPDATE SET finished = 1";
        self.queue_with(|journal| journal.run(finish, [run_key(task)]).map(|_| draft)).map(drop)
    }

    fn count_attempt(&self, journal: &rusqlite::Connection, task: &Task) -> Result<()> {
        journal.run(
            "INSERT INTO runs VALUES (?, 1, 0) ON CONFLICT DO UPDATE SET attempts = attempts + 1",
            [run_key(task)],
        )?;
        let counter = self.runs_counter();
        journal.set_record(&counter, &(journal.record(&counter)?.unwrap_or(0_u32) + 1))
    }

    fn runs_counter(&self) -> String {
        format!("runs {}", self.clock.local().date_naive())
    }
}

fn run_key(task: &Task) -> String {
    task.handoff().map(|handoff| handoff_key(task, handoff)).unwrap_or_default()
}

/// Two openers can write the very same bytes by hand.
fn handoff_key(task: &Task, handoff: &crate::board::Entry) -> String {
    format!("{} {}", handoff.file.hash().unwrap_or_default(), task.opener)
}
