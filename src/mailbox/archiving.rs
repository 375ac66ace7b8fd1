//! Archiving finished tasks unasked, some time after their reports were read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::NaiveDate;
use tokio::time::Instant;

use super::Mailbox;
use super::sync::tolerate;
use crate::board::{Entry, Task};
use crate::database::{Commit, Records, Statements};
use crate::protocol::Status;
use crate::store::Backend;
use crate::store::ima::Quota;

/// The bounds on the time between two looks for tasks to archive.
const LOOK_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3600)];
/// On IMA every upload has the other machines look for it, so they go in one batch a day.
const IMA_BATCH: usize = 30;
/// In the journal: the day of the last batch.
const LAST_BATCH: &str = "archived on";
/// In the journal: the key of a task whose record may be out while its files have not moved.
const FILING: &str = "filing";

/// Works in small steps, so that mail never waits long for it.
pub struct Archivist {
    mailbox: Arc<Mailbox>,
    looked: Option<Instant>,
    /// The keys of the tasks that the last look found.
    batch: VecDeque<String>,
}

impl Archivist {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { mailbox, looked: None, batch: VecDeque::new() }
    }

    /// Archives one task, if one is due. Says whether there are more.
    pub async fn step(&mut self) -> Result<bool> {
        let mailbox = &*self.mailbox;
        let Some(after) = mailbox.view().config.worker.archive_after else { return Ok(false) };
        let pause = after.clamp(LOOK_EVERY[0], LOOK_EVERY[1]);
        if self.batch.is_empty() && self.looked.is_none_or(|at| at.elapsed() >= pause) {
            self.looked = Some(Instant::now());
            self.batch = mailbox.next_batch(after)?;
        }
        let Some(key) = self.batch.pop_front() else { return Ok(false) };
        let batch = std::mem::take(&mut self.batch);
        if mailbox.can_spare_calls()? {
            // After a failure, the rest waits for the next look.
            tolerate(mailbox.put_away(&key, after).await.map(|()| self.batch = batch))?;
        }
        Ok(!self.batch.is_empty())
    }
}

impl Mailbox {
    /// Oldest first.
    fn next_batch(&self, after: Duration) -> Result<VecDeque<String>> {
        let (journal, today) = (&self.journal.database, self.clock.local().date_naive());
        let is_ima = matches!(self.store.backend(), Backend::Ima(_));
        let has_had_batch = journal.read().record::<NaiveDate>(LAST_BATCH)? == Some(today);
        if (is_ima && has_had_batch) || !self.can_spare_calls()? {
            return Ok(VecDeque::new());
        }
        // The journal rules most tasks out before any is loaded.
        let finished = "SELECT task, hash FROM tasks LEFT JOIN mail USING (task)
            WHERE opener = ? AND listed AND NOT (archived OR open OR history OR partial OR held)
                AND status IN ('done', 'failed', 'rejected', 'cancelled')
            ORDER BY opened, length(task), task";
        let finished: Vec<(String, Option<String>)> =
            self.index.read().rows(finished, [self.me.as_str()], |row| Ok(row.try_into()?))?;
        let mut batch: VecDeque<String> = journal.read().record(FILING)?.into_iter().collect();
        for (key, mail) in finished {
            if batch.back() != Some(&key)
                && mail.map_or(Ok(true), |hash| self.was_read(&hash, after))?
                && let Some(task) = self.task(&key, self.me.as_str())?
                && self.is_ripe(&task, after)?
            {
                batch.push_back(key);
            }
        }
        if is_ima && !batch.is_empty() {
            batch.truncate(IMA_BATCH);
            journal.write(Commit::Lazy, |journal| journal.set_record(LAST_BATCH, &today))?;
        }
        Ok(batch)
    }

    fn is_ripe(&self, task: &Task, after: Duration) -> Result<bool> {
        let is_over = match task.report().filter(|_| task.status != Status::Cancelled) {
            Some(report) => report.status() == task.status && task.status != Status::Blocked,
            // There is no report to read, so the wait starts with the cancellation.
            None => task.is_closed() && self.is_past(self.summary(task)?.since, after),
        };
        if !is_over || task.archived || task.entries.iter().any(Entry::is_held) {
            return Ok(false);
        }
        for report in task.mail_for(&self.me).filter(|entry| entry.status().is_report()) {
            if !self.was_read(&report.file.hash().unwrap_or_default().to_string(), after)? {
                return Ok(false);
            }
        }
        Ok(!self.dependants(task)?.iter().any(Task::is_open))
    }

    fn was_read(&self, hash: &str, ago: Duration) -> Result<bool> {
        let at =
            self.journal.database.read().first("SELECT at FROM read_mail WHERE hash = ?", [hash]);
        Ok(at?.is_some_and(|at| self.is_past(at, ago)))
    }

    /// A clock that was set back only puts the archiving off.
    fn is_past(&self, time: i64, ago: Duration) -> bool {
        time.saturating_add_unsigned(ago.as_secs()) <= self.clock.now().timestamp()
    }

    async fn put_away(&self, key: &str, after: Duration) -> Result<()> {
        let note = |key: Option<&str>| {
            self.journal.database.write(Commit::Lazy, |journal| journal.set_record(FILING, &key))
        };
        match self.task(key, self.me.as_str())? {
            Some(task) if task.archived || self.is_ripe(&task, after)? => {
                note(Some(key))?;
                if !task.archived {
                    self.archive(&task)?;
                }
                self.flush().await?;
                self.file_away(&task).await?;
            }
            _ => {}
        }
        note(None)
    }

    /// Mail comes first: archiving keeps its hands off the second half of IMA's quotas.
    fn can_spare_calls(&self) -> Result<bool> {
        let Backend::Ima(store) = self.store.backend() else {
            return Ok(self.trouble()?.is_none());
        };
        for quota in [Quota::Calls, Quota::Searches, Quota::Listings] {
            let usage = store.ledger().usage(quota)?;
            if usage.left < usage.limit / 2 {
                return Ok(false);
            }
        }
        Ok(self.trouble()?.is_none())
    }
}
