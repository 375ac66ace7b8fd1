//! Syncing with a directory, where listing and reading cost nothing but time.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Mailbox;
use super::index::{Reading, Role};
use crate::board::Arrival;
use crate::database::Records;
use crate::protocol::is_signed;
use crate::store::folder::FolderStore;
use crate::store::{Area, Entry, StoreExt};

/// How long an unsigned file must stay unchanged before it may start anything.
const SETTLE: Duration = Duration::from_secs(2);
/// Enough reads at once that a few which hang stall no others.
const PARALLEL_READS: usize = 16;
const BATCH: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Cards,
    /// Skips `archive/`, unless files have left the other folders.
    Active,
    Everything,
}

impl Mailbox {
    pub(super) async fn scan(&self, reach: Reach) -> Result<()> {
        self.load_history().await?;
        let scanned = self.index.read().record("scanned")? == Some(true);
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        // The archive comes last, so a file that is moved there meanwhile is seen at least once.
        for folder in self.store.folders().await? {
            let wanted = match reach {
                Reach::Cards => folder.shelf.area() == Area::Agents,
                Reach::Active => folder.shelf.area() != Area::Archive || !gone.is_empty(),
                Reach::Everything => true,
            };
            if !wanted {
                continue;
            }
            let mut known = self.index.stamps(&folder)?;
            let listed = self.store.list_all(&folder).await?.into_iter();
            changed.extend(listed.filter(|entry| {
                entry.place.as_ref().and_then(|place| known.remove(place)).as_ref()
                    != Some(&entry.stamp)
            }));
            gone.extend(known.into_keys());
        }
        self.take_in(changed, gone, if scanned { Arrival::Fresh } else { Arrival::Backlog })
            .await?;
        if scanned || reach != Reach::Everything {
            Ok(())
        } else {
            self.index.set_record("scanned", &true)
        }
    }

    /// Looks only at the places that events named.
    pub(super) async fn scan_places(&self, store: &FolderStore, places: Vec<String>) -> Result<()> {
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        for (place, entry) in store.look(places).await? {
            match (entry, self.index.place(&place)?) {
                (Some(entry), Some(known)) if known.entry.stamp == entry.stamp => {}
                (Some(entry), _) => changed.push(entry),
                (None, known) => gone.extend(known.map(|_| place)),
            }
        }
        self.take_in(changed, gone, Arrival::Fresh).await
    }

    /// The files that have waited long enough for another read, and the time until the next has.
    pub(super) fn retries(&self) -> Result<(Vec<String>, Option<Duration>)> {
        let now = self.clock.now().timestamp_millis();
        let (mut due, mut next) = (Vec::new(), None);
        for place in self.index.places_to_retry()? {
            match place.retry_at.unwrap_or(now) - now {
                // No wait here is as long as a minute, unless the clock was set back.
                wait @ 1..60_000 => {
                    next = next.or(Some(Duration::from_millis(wait.unsigned_abs())))
                }
                _ => due.extend(place.entry.place),
            }
        }
        Ok((due, next))
    }

    pub(super) async fn reread(&self, store: &FolderStore, places: Vec<String>) -> Result<()> {
        let (present, gone): (Vec<_>, Vec<_>) =
            store.look(places).await?.into_iter().partition(|(_, entry)| entry.is_some());
        let gone = gone.into_iter().map(|(place, _)| place).collect();
        self.take_in(
            present.into_iter().filter_map(|(_, entry)| entry).collect(),
            gone,
            Arrival::Fresh,
        )
        .await
    }

    /// For a command that will not be there later: sits out the wait of unsigned files.
    pub(super) async fn settle(&self, store: &FolderStore) -> Result<()> {
        if self.index.places_to_retry()?.iter().any(|place| place.problem.is_none()) {
            tokio::time::sleep(SETTLE).await;
        }
        let places: Vec<_> = self
            .index
            .places_to_retry()?
            .into_iter()
            .filter_map(|place| place.entry.place)
            .collect();
        if places.is_empty() { Ok(()) } else { self.reread(store, places).await }
    }

    async fn take_in(
        &self,
        changed: Vec<Entry>,
        gone: Vec<String>,
        arrival: Arrival,
    ) -> Result<()> {
        let (cards, mut others): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|entry| entry.folder.shelf.area() == Area::Agents);
        // Keeps each task's files together, so that it is drawn once.
        others.sort_by_cached_key(|entry| entry.name.to_lowercase());
        // Cards go first, since the aliases on them bear on how mail is read.
        for batch in cards.chunks(BATCH).chain(others.chunks(BATCH)) {
            let reads: Vec<_> = batch.iter().map(|entry| self.read_entry(entry)).collect();
            let readings: Vec<_> =
                stream::iter(reads).buffer_unordered(PARALLEL_READS).try_collect().await?;
            self.change(|change| {
                readings.into_iter().try_for_each(|(entry, reading)| {
                    change.record(entry, arrival)?;
                    reading.map_or(Ok(()), |reading| change.absorb(entry, reading))
                })
            })?;
        }
        if gone.is_empty() {
            return Ok(());
        }
        let accept_unsigned = self.view().viewer.accept_unsigned;
        self.change(|change| {
            gone.iter().try_for_each(|place| change.remove(place, accept_unsigned))
        })
    }

    async fn read_entry<'a>(&self, entry: &'a Entry) -> Result<(&'a Entry, Option<Reading>)> {
        if !Role::of(entry).0.is_read() {
            return Ok((entry, None));
        }
        let known = self.index.place(entry.place.as_deref().unwrap_or_default())?;
        let known = known.filter(|known| known.entry.stamp == entry.stamp);
        let reading = match self.fetch(entry, known.as_ref().map_or(0, |known| known.tries)).await?
        {
            Reading::Message { name, text, message }
                if known.is_none()
                    && self.view().viewer.accept_unsigned
                    && !is_signed(&text)
                    && !self.index.is_history(&entry.name)?
                    && !self.index.has_text(&name.task.key(), &message.hash.to_string())? =>
            {
                Reading::Settling(SETTLE)
            }
            reading => reading,
        };
        Ok((entry, Some(reading)))
    }
}
