//! Filling the worker's free slots: first its own tasks, then overdue ones, then the board's.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::round::Round;
use super::{Running, Worker};
use crate::board::{Due, Task};
use crate::mailbox::{Content, Progress, Report, Summary};
use crate::protocol::Status;

const PAGE: u32 = 32;
/// What a run that has lost its task gets to hand in an answer that it has ready.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// How long a sync tool may need to catch up, after this machine was away.
const CATCH_UP: Duration = Duration::from_secs(120);

const ROLL_CALL: Duration = Duration::from_secs(2);

impl Worker {
    pub(super) fn dispatch(&mut self) -> Result<()> {
        self.herald.poke();
        self.stop_overtaken_runs()?;
        self.listen_for_silence()?;
        for summary in self.mailbox.due(Due::Pong, 0, PAGE)? {
            if let Some(ping) = self.mailbox.task(&summary.key(), &summary.from)? {
                self.mailbox.finish_run(&ping, Report::new(Status::Pong, Content::text("pong")))?;
                self.wake.notify_one();
            }
        }
        if self.crew.is_empty(&self.mailbox.view().config) || self.stands_still()? {
            return Ok(());
        }
        for due in [Due::Run, Due::Rescue, Due::Claim] {
            let (mut offset, mut suspended) = (0, Vec::new());
            while self.has_free_slot() {
                let page = self.mailbox.due(due, offset, PAGE)?;
                for summary in &page {
                    match due == Due::Run && self.is_suspended(summary)? {
                        true => suspended.push(summary.clone()),
                        false => self.start(summary, due)?,
                    }
                }
                if page.len() < PAGE as usize {
                    break;
                }
                offset += PAGE;
            }
            // Last, or one that the model always refuses would keep the queue paused for ever.
            suspended.iter().try_for_each(|summary| self.start(summary, due))?;
        }
        Ok(())
    }

    fn start(&mut self, summary: &Summary, due: Due) -> Result<()> {
        let key = (summary.key(), summary.from.clone());
        let is_resting = self.deferred.get(&key).is_some_and(|(at, _)| *at > Instant::now());
        if !self.has_free_slot() || self.running.contains_key(&key) || is_resting {
            return Ok(());
        }
        let task = self.mailbox.task(&key.0, &key.1)?;
        let Some(task) = task.filter(|task| task.due(self.mailbox.me()) == Some(due)) else {
            return Ok(());
        };
        if self.is_workspace_busy(&task)
            || (due == Due::Rescue && !self.could_have_heard(summary.patience))
        {
            return Ok(());
        }
        let round = Round {
            mailbox: self.mailbox.clone(),
            crew: self.crew.clone(),
            task: task.clone(),
            wake: self.wake.clone(),
        };
        let handle = match due {
            Due::Rescue => self.rounds.spawn(round.rescue()),
            _ => self.rounds.spawn(round.run()),
        };
        self.running.insert(key, Running { handle, task, is_stopping: false });
        Ok(())
    }

    fn is_suspended(&self, summary: &Summary) -> Result<bool> {
        // A suspended round has a note that says so.
        if summary.beat < Some(1) {
            return Ok(false);
        }
        let task = self.mailbox.task(&summary.key(), &summary.from)?;
        Ok(task.map(|task| self.mailbox.progress(&task)).transpose()? == Some(Progress::Suspended))
    }

    fn has_free_slot(&self) -> bool {
        self.running.len() < self.mailbox.view().config.worker.parallel.get() as usize
    }

    /// Tells the owner why, once a day for each cause.
    fn stands_still(&mut self) -> Result<bool> {
        let standstill = self.mailbox.standstill()?;
        if let Some(cause) = standstill.as_ref().filter(|_| standstill != self.standstill) {
            match cause.alert_key() {
                Some(key) => self.mailbox.alert(
                    &format!("{key} {}", self.mailbox.clock().local().date_naive()),
                    &format!("{}: {cause}.", self.mailbox.me()),
                )?,
                None => tracing::warn!("{cause}"),
            }
        }
        self.standstill = standstill;
        Ok(self.standstill.is_some())
    }

    /// Two agents in one of the owner's folders would undo each other's work.
    fn is_workspace_busy(&self, task: &Task) -> bool {
        let wanted = &task.terms().workspace;
        wanted.is_some() && self.running.values().any(|it| it.task.terms().workspace == *wanted)
    }

    /// Silence shows nothing if it was this machine that was asleep or cut off.
    fn could_have_heard(&self, patience: Duration) -> bool {
        self.follower.listening_for().is_none_or(|time| time >= patience.min(CATCH_UP))
    }

    /// The longer a look takes, the rarer it is, which keeps an idle worker idle.
    fn listen_for_silence(&mut self) -> Result<()> {
        let started = Instant::now();
        if started >= self.next_roll_call {
            self.mailbox.alert_on_silence(|patience| self.could_have_heard(patience))?;
            self.next_roll_call =
                Instant::now() + (started.elapsed() * 4000).clamp(ROLL_CALL, CATCH_UP);
        }
        Ok(())
    }

    /// A run goes on after a follow-up, since its work may still be of use, but not once its task
    /// is cancelled, has been answered, or has passed to another agent.
    pub(super) fn stop_overtaken_runs(&mut self) -> Result<()> {
        let me = self.mailbox.me();
        for ((id, opener), Running { handle, task, is_stopping }) in &mut self.running {
            if *is_stopping || handle.is_finished() {
                continue;
            }
            let now = self.mailbox.task(id, opener)?;
            let is_anothers = now.as_ref().is_some_and(|now| {
                let has_moved = !now.is_open() || now.decided_round() > task.decided_round();
                has_moved && !now.is_closed() && now.assignee() != Some(me)
            });
            if is_anothers {
                tracing::info!("{}: stopping its run, since another agent has it", task.id);
                let handle = handle.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(LAST_WORDS).await;
                    handle.abort();
                });
                *is_stopping = true;
            } else if now.is_none_or(|now| !now.is_open()) {
                tracing::info!("{}: stopping its run, since it is no longer open", task.id);
                handle.abort();
            }
        }
        Ok(())
    }
}
