//! Tasks that are overdue, and agents that have gone silent.

use std::time::Duration;

use anyhow::Result;
use chrono::DateTime;

use super::{Mailbox, Summary};
use crate::protocol::Status;

impl Mailbox {
    /// Whether nothing has been heard of it for longer than its round allows, since it was ready.
    pub fn is_overdue(&self, summary: &Summary) -> Result<bool> {
        let mut since = summary.since;
        let waiting =
            summary.waits.then(|| self.task(&summary.key(), &summary.from)).transpose()?;
        for (id, opener) in waiting.flatten().iter().flat_map(|task| task.awaited()) {
            match self.index.summary_of(&id.key(), opener.as_str())? {
                Some(other) if other.status == Status::Done.as_str() => {
                    since = since.max(other.since);
                }
                _ => return Ok(false),
            }
        }
        Ok(self.age_of(since) > summary.patience)
    }

    /// Tells the owner, once, of each agent that lets a task of ours become overdue and shows no
    /// sign of being busy. `is_fair` says whether we have listened long enough for that patience.
    pub fn alert_on_silence(&self, is_fair: impl Fn(Duration) -> bool) -> Result<()> {
        let open = self.index.open_with_others(self.me.as_str())?;
        let mut agents: Vec<_> = open.iter().filter_map(|task| task.to.as_deref()).collect();
        agents.sort_unstable();
        agents.dedup();
        'agents: for agent in agents {
            let heard = self.index.last_heard(agent)?.unwrap_or(0);
            let mut neglected = None;
            for task in open.iter().filter(|task| task.to.as_deref() == Some(agent)) {
                let is_telling = task.from == self.me.as_str()
                    && is_fair(task.patience)
                    && self.age_of(heard) > task.patience;
                if task.beat.is_some() && !self.is_overdue(task)? {
                    continue 'agents;
                } else if neglected.is_none() && is_telling && self.is_overdue(task)? {
                    neglected = Some(task);
                }
            }
            if let Some(Summary { task, beat, .. }) = neglected {
                let lack = if beat.is_some() { "progress note" } else { "receipt" };
                let text = format!(
                    "{agent} has gone silent: {task} has had no {lack} in time. Check its machine, \
                     or move its tasks with `kbmail takeover`."
                );
                self.alert(&format!("silent {agent} {heard}"), &text)?;
            }
        }
        self.alert_on_unclaimed(&open, is_fair)
    }

    fn alert_on_unclaimed(
        &self,
        open: &[Summary],
        is_fair: impl Fn(Duration) -> bool,
    ) -> Result<()> {
        let mut neglected = None;
        for task in open {
            let is_ours = task.to.is_none() && task.from == self.me.as_str();
            if task.beat.is_some() && !self.is_overdue(task)? {
                return Ok(());
            }
            if neglected.is_none() && is_ours && is_fair(task.patience) && self.is_overdue(task)? {
                neglected = Some(task);
            }
        }
        let Some(summary) = neglected else { return Ok(()) };
        let (view, task) = (self.view(), self.task(&summary.key(), &summary.from)?);
        let rivals: Vec<_> =
            task.iter().flat_map(|task| task.rivals(&view.viewer)).map(|it| it.as_str()).collect();
        let mut heard = 0;
        for rival in &rivals {
            heard = heard.max(self.index.last_heard(rival)?.unwrap_or(0));
        }
        if rivals.is_empty() || self.age_of(heard) <= summary.patience {
            return Ok(());
        }
        let text = format!(
            "Nobody has claimed {}, and those who could have gone silent: {}. Check their machines.",
            summary.task,
            rivals.join(", ")
        );
        self.alert(&format!("unclaimed {heard}"), &text)
    }

    fn age_of(&self, seconds: i64) -> Duration {
        self.clock.since(DateTime::from_timestamp_secs(seconds).unwrap_or_default())
    }
}
