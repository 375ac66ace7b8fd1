//! Whether any run may start here: the owner's pause, the model's, and the day's limits.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, FixedOffset, Utc};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::Mailbox;
use crate::database::{Commit, Records};

/// Quotas come back by themselves, so a model that refused is asked again after this long.
const ASK_AGAIN: Duration = Duration::from_secs(30 * 60);

#[derive(Serialize, Deserialize)]
enum Pause {
    ByOwner,
    ByAgent { cause: String, until: DateTime<Utc> },
}

/// What this machine's runs have used today.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub runs: u32,
    /// As the runners report them.
    pub tokens: u64,
}

/// Why no run may start.
#[derive(Clone, Debug, PartialEq)]
pub enum Standstill {
    Paused,
    Refused { cause: String, until: DateTime<FixedOffset> },
    UsedUp { limit: u64, what: &'static str },
}

impl Standstill {
    /// `None` for the owner's own doing.
    pub fn alert_key(&self) -> Option<&str> {
        match self {
            Self::Paused => None,
            Self::Refused { cause, .. } => Some(cause),
            Self::UsedUp { what, .. } => Some(what),
        }
    }
}

impl fmt::Display for Standstill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => f.write_str("runs are paused; `kbmail unpause` ends that"),
            Self::Refused { cause, until } => write!(
                f,
                "runs are paused, since {cause}. The next try is at {}, or after `kbmail unpause`",
                until.format("%R")
            ),
            Self::UsedUp { limit, what } => write!(
                f,
                "today's {limit} {what} are used up; work goes on tomorrow, or raise \
                 `{what}_per_day` in config.toml"
            ),
        }
    }
}

impl Mailbox {
    pub fn standstill(&self) -> Result<Option<Standstill>> {
        let (limits, today) = (&self.view().config.worker, self.usage_today()?);
        let used_up =
            |used: u64, limit, what| (used >= limit).then_some(Standstill::UsedUp { limit, what });
        Ok(match self.journal.database.read().record("pause")? {
            Some(Pause::ByOwner) => Some(Standstill::Paused),
            // Measured from its start, so that a clock which is set back does not prolong it.
            Some(Pause::ByAgent { cause, until })
                if self.clock.since(until - ASK_AGAIN) < ASK_AGAIN =>
            {
                Some(Standstill::Refused { cause, until: self.clock.localise(until) })
            }
            _ => used_up(today.runs.into(), limits.runs_per_day.into(), "runs")
                .or_else(|| used_up(today.tokens, limits.tokens_per_day, "tokens")),
        })
    }

    /// Runs in progress go on.
    pub fn pause(&self) -> Result<()> {
        self.change_pause(|_| Some(Pause::ByOwner))
    }

    /// For an agent that can do no task at all just now.
    pub fn pause_for(&self, cause: &str) -> Result<()> {
        let until = self.clock.now() + ASK_AGAIN;
        self.change_pause(|pause| match pause {
            Some(Pause::ByOwner) => pause,
            _ => Some(Pause::ByAgent { cause: cause.to_owned(), until }),
        })
    }

    pub fn unpause(&self) -> Result<()> {
        self.change_pause(|_| None)
    }

    fn change_pause(&self, change: impl FnOnce(Option<Pause>) -> Option<Pause>) -> Result<()> {
        let database = &self.journal.database;
        database
            .write(Commit::Durable, |db| db.set_record("pause", &change(db.record("pause")?)))?;
        self.home.worker_bell().ring();
        Ok(())
    }

    pub fn usage_today(&self) -> Result<Usage> {
        Ok(self.journal.database.read().record(&self.usage_key())?.unwrap_or_default())
    }

    pub fn count_tokens(&self, tokens: u64) -> Result<()> {
        self.journal.database.write(Commit::Lazy, |db| self.count(db, Usage { runs: 0, tokens }))
    }

    pub(super) fn count(&self, journal: &Connection, more: Usage) -> Result<()> {
        let key = self.usage_key();
        let Usage { runs, tokens } = journal.record(&key)?.unwrap_or_default();
        let sum = Usage { runs: runs + more.runs, tokens: tokens.saturating_add(more.tokens) };
        journal.set_record(&key, &sum)
    }

    fn usage_key(&self) -> String {
        format!("usage {}", self.clock.local().date_naive())
    }
}
