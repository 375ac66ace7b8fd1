//! Finding shared memory. Its folder may be far larger than the mail's, and no task waits for it,
//! so it gets only what mail can spare.

use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::predict::date_query;
use super::{Probe, Scout};
use crate::board::Arrival;
use crate::store::ima::{Hit, Quota};
use crate::store::{Entry, Folder, Shelf, Store};

const HOUR: Duration = Duration::from_secs(3600);
/// The listings that are left to mail, beyond those kept for the hours to come.
const KEPT_LISTINGS: i64 = 6;
const PAGES_A_TURN: usize = 4;

/// How much of a memory folder the listings have shown.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    listed_at: DateTime<Utc>,
    /// The next page of an unfinished pass through it.
    next: Option<String>,
}

impl Scout<'_> {
    /// Keeps the entries among a search's hits. A search for the day's mail finds the day's.
    pub(super) fn note_memory(&self, hits: &[Hit]) -> Result<()> {
        let folders = self.store.known_on(&Shelf::memory())?;
        let entry =
            |hit: &Hit| Some(hit.in_folder(folders.iter().find(|it| it.id == hit.folder_id)?));
        self.record_memory(&hits.iter().filter_map(entry).collect::<Vec<_>>())
    }

    /// Lists the folder if searches may have missed something, and goes on with a pass through it.
    pub async fn list_memory(mut self) -> Result<()> {
        let folders = self.store.known_on(&Shelf::memory())?;
        let is_blind = !self.is_reliable(Probe::Count) && self.is_hopeful(Probe::Search);
        if is_blind && self.state.caught_up && self.has_spare_searches()? {
            self.try_search(&date_query(self.today()), Arrival::Fresh).await?;
        }
        // A count that has been started afresh tells nothing of what came before.
        let rebased_at = self.state.count.map(|count| count.baseline_at).unwrap_or_default();
        let missed_at = self.state.missed_at.max(rebased_at);
        for folder in folders {
            let shown = self.state.memory.get(&folder.id).cloned().unwrap_or_default();
            let rest = match self.is_reliable(Probe::Count) {
                _ if self.surplus()? > 0 || missed_at > shown.listed_at => Duration::ZERO,
                _ if shown.next.is_some() => HOUR,
                true => HOUR * 24,
                false => HOUR * 2,
            };
            if self.since(shown.listed_at) >= self.scaled(rest) && self.may_list_memory()? {
                let listed_at = self.now();
                let next = self.list_memory_folder(&folder, shown.next).await?;
                self.state.memory.insert(folder.id, Shown { listed_at, next });
            }
        }
        Ok(())
    }

    /// Both ends, as the order may be either way, and then some pages between.
    async fn list_memory_folder(
        &self,
        folder: &Folder,
        resume: Option<String>,
    ) -> Result<Option<String>> {
        let head = self.store.list(folder, None).await?;
        self.record_memory(&head.entries)?;
        let lacks_some = || {
            let known = self.mailbox.index.count_in(folder)?.0.unsigned_abs();
            anyhow::Ok(head.total.is_none_or(|total| total > known))
        };
        if let Some(last) = head.last.as_ref().filter(|_| head.next.is_some())
            && lacks_some()?
        {
            self.record_memory(&self.store.list(folder, Some(last)).await?.entries)?;
        }
        let mut next = resume.or(head.next.clone());
        for _ in 0..PAGES_A_TURN {
            if next.is_some() && lacks_some()? && self.may_list_memory()? {
                let page = self.store.list(folder, next.as_deref()).await?;
                self.record_memory(&page.entries)?;
                next = page.next;
            }
        }
        Ok(if lacks_some()? { next } else { None })
    }

    fn may_list_memory(&self) -> Result<bool> {
        Ok(self.spare_listings()? > KEPT_LISTINGS)
    }

    /// Entries explain as much of the count as nothing else has. Were old ones taken as news, they
    /// would hide as many new messages from it.
    fn record_memory(&self, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let mut unexplained = self.surplus()?;
        self.mailbox.change(|change| {
            entries.iter().try_for_each(|entry| {
                let arrival = if unexplained > 0 { Arrival::Fresh } else { Arrival::Backlog };
                change.record(entry, arrival).map(|is_news| unexplained -= i64::from(is_news))
            })
        })
    }

    /// A third of the day's downloads are for mail alone.
    pub fn has_spare_download(&self) -> Result<bool> {
        let downloads = self.store.ledger().usage(Quota::Downloads)?;
        Ok(downloads.left > downloads.limit / 3 && !self.has_wasted_enough()?)
    }

    pub fn wasted_download(mut self) {
        self.state.wasted_downloads += 1;
    }
}
