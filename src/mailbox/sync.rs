//! Keeping the index and the store in step: once for a command, or steadily for a worker.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Mailbox;
use super::scan::Reach;
use super::scout::Scout;
use crate::database::Records;
use crate::store::folder::{FolderStore, Watcher};
use crate::store::{self, Backend};

const RESCAN: std::ops::RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(30);
/// A rescan waits this many times as long as the last one took, which keeps an idle worker idle.
const RESCAN_REST: u32 = 1000;
const ARCHIVE_RESCAN: Duration = Duration::from_secs(600);
/// A longer gap between two steps means that the machine was asleep.
const ASLEEP: Duration = Duration::from_secs(300);
/// Published files are made durable together, this long after the first of them.
const SECURE_AFTER: Duration = Duration::from_secs(1);

/// How much of IMA's quota a sync may spend. A directory is always read whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// A cheap probe, and no listing or download.
    Glance,
    /// Everything that is new, now.
    Thorough,
}

impl Mailbox {
    /// Takes in what is new, and sends what is waiting.
    pub async fn sync(&self, effort: Effort) -> Result<()> {
        self.restore_outbox()?;
        let synced = match self.store.backend() {
            Backend::Folder(store) => {
                async {
                    self.scan(Reach::Everything).await?;
                    self.settle(store).await?;
                    self.flush_with_card().await?;
                    self.secure().await
                }
                .await
            }
            Backend::Ima(store) => {
                let sent = self.flush().await;
                match Scout::take_turn(self, store).await?.once(effort).await.and(sent) {
                    Ok(()) => self.renew_card().await,
                    failed => failed,
                }
            }
        };
        self.note_trouble(&synced)?;
        synced
    }

    /// Syncs, unless a worker is doing that. A directory that is out of reach is an error, never
    /// an empty inbox; where IMA is, the index still answers, with a warning.
    pub async fn refresh(&self, effort: Effort) -> Result<()> {
        let was_synced = self.has_synced()?;
        match (self.store.backend(), was_synced && self.has_worker()?) {
            (Backend::Folder(store), true) => Ok(store.look(Vec::new()).await.map(drop)?),
            (Backend::Ima(_), true) => {
                self.trouble()?
                    .inspect(|trouble| tracing::warn!("this may be out of date: {trouble}"));
                Ok(())
            }
            (Backend::Ima(_), false) if was_synced => tolerate(self.sync(effort).await),
            _ => self.sync(effort).await,
        }
    }

    /// Whether a sync has ever succeeded with this index.
    pub(super) fn has_synced(&self) -> Result<bool> {
        Ok(self.index.read().record("synced")? == Some(true))
    }

    /// Why the last sync failed, if it did.
    pub fn trouble(&self) -> Result<Option<String>> {
        self.index.read().record("trouble")
    }

    /// Says whether the trouble, or its absence, is news.
    fn note_trouble<T>(&self, outcome: &Result<T>) -> Result<bool> {
        let trouble = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let is_news = trouble != self.trouble()?;
        if is_news {
            self.index.set_record("trouble", &trouble)?;
        }
        if outcome.is_ok() && !self.has_synced()? {
            self.index.set_record("synced", &true)?;
        }
        self.complete_revocations()?;
        Ok(is_news)
    }
}

/// Carries on with what the index has when the store fails.
pub(super) fn tolerate(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.is::<store::Error>() => {
            tracing::warn!("this may be out of date: {error}");
            Ok(())
        }
        outcome => outcome,
    }
}

/// Syncs step by step for as long as it is kept.
pub struct Follower {
    mailbox: Arc<Mailbox>,
    changed: Arc<Notify>,
    watcher: Option<Watcher>,
    next_scan: Instant,
    next_archive_scan: Instant,
    secure_at: Option<Instant>,
    next_send: Instant,
    failed_sends: u32,
    failed_steps: u32,
    has_read_store: bool,
    /// Since when it has had the store in sight without a break, and when it last looked.
    listening: Option<(DateTime<Utc>, DateTime<Utc>)>,
}

impl Follower {
    /// Signals `changed` when a step is worth taking early.
    pub fn new(mailbox: Arc<Mailbox>, changed: Arc<Notify>) -> Self {
        let now = Instant::now();
        Self {
            mailbox,
            changed,
            watcher: None,
            next_scan: now,
            next_archive_scan: now,
            secure_at: None,
            next_send: now,
            failed_sends: 0,
            failed_steps: 0,
            has_read_store: false,
            listening: None,
        }
    }

    /// Whether the index has taken in what happened before this follower began.
    pub fn has_read_store(&self) -> bool {
        self.has_read_store
    }

    /// `None` before its first step.
    pub fn listening_for(&self) -> Option<Duration> {
        self.listening.map(|(since, _)| self.mailbox.clock.since(since))
    }

    /// Gives the time until the next step. A store in trouble is no error: it is noted, and
    /// tried again.
    pub async fn step(&mut self) -> Result<Duration> {
        let mailbox = self.mailbox.clone();
        mailbox.restore_outbox()?;
        let send_wait = self.send().await?;
        let outcome = match mailbox.store.backend() {
            Backend::Folder(store) => self.follow_folder(store).await,
            Backend::Ima(store) => Scout::take_turn(&mailbox, store).await?.step().await,
        };
        let is_news = mailbox.note_trouble(&outcome)?;
        let now = mailbox.clock.now();
        let unbroken = self
            .listening
            .filter(|(_, last)| outcome.is_ok() && mailbox.clock.since(*last) < ASLEEP);
        self.listening = Some((unbroken.map_or(now, |(since, _)| since), now));
        let wait = match outcome {
            Ok(wait) => {
                if self.failed_steps > 0 {
                    tracing::info!("the mailbox answers again");
                    self.next_send = Instant::now();
                    self.changed.notify_one();
                }
                (self.failed_steps, self.has_read_store) = (0, true);
                wait
            }
            Err(error) if error.is::<store::Error>() => {
                if is_news || self.failed_steps == 0 {
                    tracing::warn!("{error}");
                }
                // A watch does not outlive a remount, and events were missed meanwhile.
                (self.watcher, self.next_scan, self.next_archive_scan) =
                    (None, Instant::now(), Instant::now());
                self.failed_steps += 1;
                self.backoff(self.failed_steps)
            }
            Err(error) => return Err(error),
        };
        Ok(send_wait.map_or(wait, |send_wait| wait.min(send_wait)))
    }

    /// Sends what is waiting, and gives the time until the next try if some still is.
    async fn send(&mut self) -> Result<Option<Duration>> {
        if Instant::now() >= self.next_send {
            match self.mailbox.flush_with_card().await {
                Ok(()) => self.failed_sends = 0,
                Err(error) if error.is::<store::Error>() => {
                    if self.failed_sends == 0 {
                        tracing::warn!("mail stays in the outbox: {error}");
                    }
                    self.failed_sends += 1;
                    self.next_send = Instant::now() + self.backoff(self.failed_sends);
                }
                Err(error) => return Err(error),
            }
        }
        Ok((self.failed_sends > 0)
            .then(|| self.next_send.saturating_duration_since(Instant::now())))
    }

    fn backoff(&self, failures: u32) -> Duration {
        match self.mailbox.store.backend() {
            Backend::Folder(_) => *RESCAN.start(),
            Backend::Ima(store) => (store.access().pace.max(Duration::from_millis(50))
                * (2 << failures.min(10)))
            .min(Duration::from_secs(120)),
        }
    }

    async fn follow_folder(&mut self, store: &FolderStore) -> Result<Duration> {
        let mailbox = &self.mailbox;
        let changes = self.watcher.as_ref().map(Watcher::take).unwrap_or_default();
        let started = Instant::now();
        if started >= self.next_scan || changes.rescan {
            if self.watcher.is_none() && mailbox.view().config.mailbox.watch {
                self.watcher = store.watch(self.changed.clone()).ok();
            }
            let reach = if started >= self.next_archive_scan || changes.rescan {
                Reach::Everything
            } else {
                Reach::Active
            };
            mailbox.scan(reach).await?;
            if reach == Reach::Everything {
                self.next_archive_scan = started + ARCHIVE_RESCAN;
            }
            self.next_scan = Instant::now()
                + (started.elapsed() * RESCAN_REST).clamp(*RESCAN.start(), *RESCAN.end());
        } else if !changes.places.is_empty() {
            mailbox.scan_places(store, changes.places.into_iter().collect()).await?;
        }
        let (due, mut next_retry) = mailbox.retries()?;
        if !due.is_empty() {
            mailbox.reread(store, due).await?;
            next_retry = mailbox.retries()?.1;
        }
        if self.secure_at.take_if(|at| *at <= Instant::now()).is_some() {
            mailbox.secure().await?;
        } else if self.secure_at.is_none() && mailbox.has_unsecured()? {
            self.secure_at = Some(Instant::now() + SECURE_AFTER);
        }
        let next = self.secure_at.map_or(self.next_scan, |at| at.min(self.next_scan));
        Ok(next_retry.unwrap_or(Duration::MAX).min(next.saturating_duration_since(Instant::now())))
    }
}
