//! Replacing an index that has turned out to be damaged.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result};

use super::Mailbox;
use super::index::Index;
use super::journal::Journal;
use crate::clock::Clock;
use crate::database::is_corrupt;
use crate::home::Home;

/// The next process to open the home rebuilds it.
pub fn discard_index(home: &Home) {
    Index::discard(home);
}

/// An error that [`is_corrupt`] does not say which of the two databases it came from.
pub fn check_journal(home: &Home) -> Result<()> {
    ensure_sound(Journal::open(home, Clock::System).and_then(|it| it.database.check()), home)
}

fn ensure_sound(journal: Result<()>, home: &Home) -> Result<()> {
    journal.with_context(|| {
        format!(
            "the journal is damaged; move {}* away, which loses only unsent mail",
            home.journal_path().display()
        )
    })
}

impl Mailbox {
    /// Does `work`. If that finds the index damaged, replaces the index and does it again, unless
    /// that would send something twice. Not for a worker, which has to start afresh.
    pub async fn with_sound_index<T, F>(&self, work: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let queued = self.queued.load(Ordering::Relaxed);
        let error = match work().await {
            Err(error) if is_corrupt(&error) => error,
            outcome => return outcome,
        };
        self.replace_index()?;
        if self.queued.load(Ordering::Relaxed) != queued {
            return Err(error.context("the message is on its way, so do not send it again"));
        }
        work().await
    }

    /// Reads every page of both databases. Says whether the index had to be replaced.
    pub(super) fn check_databases(&self) -> Result<bool> {
        ensure_sound(self.journal.database.check(), &self.home)?;
        match self.index.check() {
            Err(error) if is_corrupt(&error) => self.replace_index().map(|()| true),
            outcome => outcome.map(|()| false),
        }
    }

    fn replace_index(&self) -> Result<()> {
        ensure_sound(self.journal.database.check(), &self.home)?;
        tracing::warn!("the index was damaged, and is being rebuilt");
        self.index.replace(&self.home)?;
        self.reload()
    }
}
