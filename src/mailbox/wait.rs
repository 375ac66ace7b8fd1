//! Waiting for mail, with a worker's help or without.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::Notify;

use super::{Effort, Follower, Letter, Mailbox};
use crate::board::Standing;
use crate::protocol::Status;

/// How soon a lost ring, or the worker's end, is noticed.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Mailbox {
    /// Until the current round of a task has a report that counts. `None` if time runs out.
    pub async fn wait_for_report(
        self: &Arc<Self>,
        typed: &str,
        timeout: Option<Duration>,
    ) -> Result<Option<Letter>> {
        let task = self.look_up_to_act(typed).await?;
        self.wait_until(timeout, || {
            let Some(task) = self.task(&task.id.key(), task.opener.as_str())? else {
                bail!("the files of {typed} have gone")
            };
            // An unread follow-up may be about to open another round, and so may a held one where
            // we write by hand.
            let is_by_hand = task.opener == self.me
                && task.handoff().is_some_and(|handoff| !handoff.file.is_signed());
            let answered = task.report().map_or(task.round, |report| report.file.name.round);
            let mut follow_ups = task
                .entries
                .iter()
                .filter(|entry| entry.status().is_handoff() && entry.file.name.round > answered);
            let is_current = !follow_ups
                .any(|entry| entry.standing == Standing::Unread || (is_by_hand && entry.is_held()));
            match task.report() {
                Some(report) if is_current => Ok(Letter::new(&task, report.file.hash())),
                _ if task.is_closed() && task.status == Status::Cancelled => {
                    bail!("{typed} was cancelled, so no report will come")
                }
                _ if task.is_history() => {
                    bail!("{typed} is history from before this mailbox; see `kbmail show {typed}`")
                }
                _ if task.is_closed() => bail!("{typed} is archived; see `kbmail show {typed}`"),
                _ => Ok(None),
            }
        })
        .await
    }

    /// Until there is mail that is wanted and has not been read.
    pub async fn wait_for_mail(
        self: &Arc<Self>,
        timeout: Option<Duration>,
        is_wanted: impl Fn(&Letter) -> bool,
    ) -> Result<Option<Vec<Letter>>> {
        self.refresh(Effort::Thorough).await?;
        self.wait_until(timeout, || {
            let letters: Vec<_> = self.inbox()?.into_iter().filter(&is_wanted).collect();
            Ok(Some(letters).filter(|letters| !letters.is_empty()))
        })
        .await
    }

    async fn wait_until<T>(
        self: &Arc<Self>,
        timeout: Option<Duration>,
        look: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        match look()? {
            None => tokio::time::timeout(timeout.unwrap_or(Duration::MAX), self.follow_until(look))
                .await
                .ok()
                .transpose(),
            found => Ok(found),
        }
    }

    async fn follow_until<T>(self: &Arc<Self>, look: impl Fn() -> Result<Option<T>>) -> Result<T> {
        let changed = Arc::new(Notify::new());
        let _listening = self.home.reader_bell().listen(changed.clone());
        let mut follower = None;
        loop {
            let mut pause = LOOK_AGAIN;
            if self.has_worker()? {
                follower = None;
            } else {
                let follower =
                    follower.get_or_insert_with(|| Follower::new(self.clone(), changed.clone()));
                pause = pause.min(follower.step().await?);
            }
            self.redraw_if_outdated()?;
            if let Some(found) = look()? {
                return Ok(found);
            }
            _ = tokio::time::timeout(pause, changed.notified()).await;
        }
    }
}
