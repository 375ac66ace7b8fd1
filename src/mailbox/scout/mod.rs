//! Finding new files on IMA within its quotas: probe, locate, download once, reconcile.
//!
//! A probe only saves listings. Whatever the probes miss, a listing finds later.

mod catch_up;
mod download;
mod listing;
mod locate;
mod memory;
mod predict;
mod probe;
mod search;
mod state;

use std::time::Duration;

use anyhow::Result;

pub use probe::MAX_LAG;
pub use state::{OwnUpload, Probe, ProbeReport};

use self::state::State;
use super::{Effort, Mailbox};
use crate::board::{Arrival, Task};
use crate::database::Records;
use crate::lock::Lock;
use crate::protocol::FileName;
use crate::store::ima::{Access, Found, ImaStore};
use crate::store::{self, Area, Entry};

/// Lives for one piece of work. Its state is in the index, so every process of a home shares it.
pub struct Scout<'a> {
    mailbox: &'a Mailbox,
    store: &'a ImaStore,
    state: State,
    /// The state as it was loaded, so that only changes are saved.
    loaded: State,
    _turn: Option<Lock>,
}

/// Whether anyone is there to look again in a moment.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
    CanWait,
    Now,
}

impl<'a> Scout<'a> {
    /// Waits for any other scout of this home, which might be fetching the very same file.
    pub async fn take_turn(mailbox: &'a Mailbox, store: &'a ImaStore) -> Result<Self> {
        // One that was stopped mid-turn must not stop us too.
        let turn = tokio::time::timeout(
            Duration::from_secs(90),
            Lock::acquire(&mailbox.home.scout_lock()),
        )
        .await
        .ok()
        .transpose()?;
        let mut scout = Self::peek(mailbox, store)?;
        scout._turn = turn;
        Ok(scout)
    }

    /// For reading its state only.
    pub fn peek(mailbox: &'a Mailbox, store: &'a ImaStore) -> Result<Self> {
        let state: State = mailbox.index.read().record(State::KEY)?.unwrap_or_default();
        Ok(Self { mailbox, store, loaded: state.clone(), state, _turn: None })
    }

    /// One turn of a worker's loop. Gives the time until the next.
    pub async fn step(mut self) -> Result<Duration> {
        self.catch_up().await?;
        if !self.until_probe()?.is_zero() {
            self.download().await?;
            return self.until_probe();
        }
        let started = self.now();
        self.probe(Patience::CanWait).await?;
        self.fetch_news(Patience::CanWait).await?;
        // Only now, so that a turn which failed is taken again.
        self.state.probed_at = started;
        self.until_probe()
    }

    pub async fn once(mut self, effort: Effort) -> Result<()> {
        self.catch_up().await?;
        self.probe(Patience::Now).await?;
        if effort == Effort::Glance {
            return self.search_for_news().await;
        }
        self.fetch_news(Patience::Now).await
    }

    /// What has been found is downloaded even if looking for more fails.
    async fn fetch_news(&mut self, patience: Patience) -> Result<()> {
        let located = self.locate(patience).await;
        self.download().await?;
        self.unless_exhausted(located)?;
        self.test_probes().await?;
        let reconciled = match patience {
            Patience::CanWait => self.reconcile().await,
            Patience::Now => self.reconcile_now().await,
        };
        self.download().await?;
        self.unless_exhausted(reconciled).map(drop)
    }

    /// Looks in `agents/`, and then for twin folders, until the card that is wanted is `found`.
    pub async fn find_cards(mut self, found: impl Fn() -> bool) -> Result<()> {
        self.download_cards().await?;
        for survey in [false, true] {
            if found() {
                break;
            }
            let listed = self.folders_in(Area::Agents).await?;
            if survey {
                self.survey().await?;
            }
            for folder in self.folders_in(Area::Agents).await? {
                if !survey || !listed.contains(&folder) {
                    self.list_news(&folder).await?;
                }
            }
            self.download_cards().await?;
        }
        self.stuck_as_error()
    }

    /// Finds a task's files and reads those that a person would want to see.
    pub async fn load_task(mut self, key: &str) -> Result<()> {
        let tasks = self.mailbox.tasks_with(key)?;
        let is_followed = self.mailbox.has_worker()? || self.is_reliable(Probe::Count);
        if tasks.is_empty()
            || tasks.iter().any(|task| task.is_partial() || (task.is_open() && !is_followed))
        {
            self.try_search(key, Arrival::Backlog).await?;
        }
        if self.mailbox.tasks_with(key)?.iter().any(|task| task.is_open())
            && !self.mailbox.has_worker()?
            && !self.is_reliable(Probe::Search)
        {
            self.check_expected(&[Area::Reports]).await?;
        }
        self.download_task(key).await?;
        self.stuck_as_error()
    }

    /// Asks for the task's files by search and by name, and reads whatever bears on who has it.
    pub async fn look_again(mut self, task: &Task) -> Result<()> {
        if !self.is_reliable(Probe::Search)
            || !self.try_search(&task.id.key(), Arrival::Fresh).await?
        {
            self.check_expected(&[Area::Tasks, Area::Reports, Area::Handoffs]).await?;
        }
        self.download_decisive(task).await?;
        self.stuck_as_error()
    }

    /// Makes sure that the place of a file which `message` cites is known, if it can be.
    pub async fn locate_file(mut self, message: &FileName, name: &str) -> Result<()> {
        let is_located = |scout: &Self| -> Result<bool> {
            Ok(scout
                .mailbox
                .places_named(message, name)?
                .iter()
                .any(|place| place.entry.place.is_some()))
        };
        let is_fresh_try = self
            .state
            .sought
            .get(name)
            .is_none_or(|&at| self.since(at) > self.scaled(Duration::from_secs(600)));
        if is_located(&self)? || !is_fresh_try {
            return Ok(());
        }
        self.state.sought.insert(name.to_owned(), self.now());
        self.try_search(name.trim_end_matches(".md"), Arrival::Fresh).await?;
        for folder in self.folders_in(Area::of(message.status)).await? {
            if !is_located(&self)? && self.spare_listings()? > 0 {
                self.list_news(&folder).await?;
            }
        }
        Ok(())
    }

    /// A search for the user, whose hits the index learns too.
    pub async fn search_for(self, query: &str) -> Result<Found> {
        let found = self.store.search(query).await?;
        self.record(&found.entries, self.unless_partial(Arrival::Fresh))?;
        Ok(found)
    }

    pub fn probes(&self) -> Vec<ProbeReport> {
        Probe::ALL.map(|probe| self.state.health(probe).report(probe)).into()
    }

    /// Takes the word of `doctor`, which has just tested the probe on an upload of its own.
    pub fn set_tested(&mut self, probe: Probe, passed: bool) {
        let now = self.now();
        let health = self.state.health_mut(probe);
        *health = Default::default();
        health.tested(passed, now);
    }

    pub fn stuck(&self) -> Option<String> {
        self.state
            .stuck
            .as_ref()
            .filter(|(_, until)| *until > self.now())
            .map(|(cause, _)| cause.clone())
    }

    pub fn is_catching_up(&self) -> bool {
        self.state.caught_up && !self.state.whole
    }

    fn stuck_as_error(&self) -> Result<()> {
        match self.stuck().filter(|_| self.state.stuck != self.loaded.stuck) {
            Some(cause) => Err(store::Error::Unavailable(cause).into()),
            None => Ok(()),
        }
    }

    /// Gives how many of the entries were news.
    fn record(&self, entries: &[Entry], arrival: Arrival) -> Result<i64> {
        self.mailbox.change(|change| {
            entries.iter().map(|entry| change.record(entry, arrival).map(i64::from)).sum()
        })
    }

    /// Until every folder has been listed to its end, any file may be an old one.
    fn unless_partial(&self, arrival: Arrival) -> Arrival {
        if self.state.whole { arrival } else { Arrival::Partial }
    }

    /// A used-up quota holds back only what needs it, and is kept for `status` to tell.
    fn unless_exhausted<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome.as_ref().err().and_then(|error| error.downcast_ref()) {
            Some(error @ store::Error::Quota { until, .. }) => {
                if self.stuck() != Some(error.to_string()) {
                    tracing::warn!("mail is waiting: {error}");
                }
                self.state.stuck = Some((error.to_string(), until.to_utc()));
                Ok(None)
            }
            _ => outcome.map(Some),
        }
    }

    fn now(&self) -> chrono::DateTime<chrono::Utc> {
        self.mailbox.clock.now()
    }

    fn since(&self, time: chrono::DateTime<chrono::Utc>) -> Duration {
        self.mailbox.clock.since(time)
    }

    /// Whoever shortens the spacing between calls wants everything else sooner too.
    fn scaled(&self, wait: Duration) -> Duration {
        wait.mul_f64(self.store.access().pace.div_duration_f64(Access::PACE).clamp(0.025, 1.0))
    }
}

impl Drop for Scout<'_> {
    /// Here, so that what was learned is kept after an error or a cancelled wait too.
    fn drop(&mut self) {
        if self.state != self.loaded
            && let Err(error) = self.mailbox.index.set_record(State::KEY, &self.state)
        {
            tracing::warn!("cannot save what the probes showed: {error:#}");
        }
    }
}
