//! Finding the files that the count has told of: by search, by name, and last by listing.

use std::time::Duration;

use anyhow::Result;

use super::state::{Probe, Unexplained, WrittenOff};
use super::{Patience, Scout};
use crate::board::Arrival;
use crate::store::Area;
use crate::store::ima::Quota;

/// The count can move a little before a search shows the file.
const SEARCH_GRACE: Duration = Duration::from_secs(7);

/// When to look again, cheaply, for files that were written off.
const RECHECKS: [Duration; 3] =
    [Duration::from_secs(60), Duration::from_secs(300), Duration::from_secs(1800)];
const AFTER_FRUITLESS: Duration = Duration::from_secs(2 * 3600);

impl Scout<'_> {
    pub(super) async fn locate(&mut self, patience: Patience) -> Result<()> {
        let surplus = self.surplus()?;
        let Some(count) = self.state.count.filter(|_| surplus > 0) else {
            self.state.unexplained = None;
            return self.recheck().await;
        };
        let now = self.now();
        let news =
            *self.state.unexplained.get_or_insert(Unexplained { since: now, searched_out: None });
        let mut search_saw_all = false;
        if news.searched_out != Some(count.last) {
            self.search_for_news().await?;
            let is_early = patience == Patience::CanWait && self.since(news.since) < SEARCH_GRACE;
            if self.surplus()? > 0 && is_early {
                return Ok(());
            }
            search_saw_all = self.search_further().await? && self.is_reliable(Probe::Search);
            self.state.unexplained = Some(Unexplained { searched_out: Some(count.last), ..news });
        }
        // The owner keeps other files in the base too, and a stale count tells of files that were
        // found long ago.
        let is_hopeless = self.state.health(Probe::Count).has_failed()
            || (search_saw_all && self.since(self.state.fruitless_at) < AFTER_FRUITLESS);
        if !is_hopeless && !self.list_for_news().await? {
            return Ok(());
        }
        self.state.unexplained = None;
        let files = self.write_off()?;
        if files > 0 {
            self.state.missed_at = now;
            self.state.fruitless_at = if is_hopeless { self.state.fruitless_at } else { now };
            let files = files + self.state.written_off.map_or(0, |earlier| earlier.files);
            self.state.written_off = Some(WrittenOff { files, at: now, rechecks: 0 });
        }
        Ok(())
    }

    /// Accepts the count as it is, and gives how many files that leaves unexplained.
    fn write_off(&mut self) -> Result<i64> {
        let surplus = self.surplus()?.max(0);
        self.state.count.iter_mut().for_each(|count| count.baseline += surplus);
        Ok(surplus)
    }

    async fn recheck(&mut self) -> Result<()> {
        let is_due =
            |lost: &WrittenOff| self.since(lost.at) >= self.scaled(RECHECKS[lost.rechecks]);
        let Some(lost) = self.state.written_off.filter(is_due) else { return Ok(()) };
        self.state.count.iter_mut().for_each(|count| count.baseline -= lost.files);
        self.state.written_off = None;
        self.search_for_news().await?;
        self.search_further().await?;
        let lost = WrittenOff { files: self.write_off()?, rechecks: lost.rechecks + 1, ..lost };
        self.state.written_off =
            Some(lost).filter(|lost| lost.files > 0 && lost.rechecks < RECHECKS.len());
        Ok(())
    }

    /// Says whether every search that was needed showed all of its hits.
    async fn search_further(&mut self) -> Result<bool> {
        if self.surplus()? <= 0 || !self.is_hopeful(Probe::Search) || !self.has_spare_searches()? {
            return Ok(false);
        }
        let mut complete = true;
        for query in self.further_queries()? {
            if self.surplus()? > 0 {
                complete &= self.try_search(&query, Arrival::Fresh).await?;
            }
        }
        Ok(complete)
    }

    /// The cheap ways, each only while something is still missing.
    pub(super) async fn search_for_news(&mut self) -> Result<()> {
        if !self.state.health(Probe::Search).has_failed() {
            for query in self.broad_queries()? {
                if self.surplus()? > 0 {
                    self.try_search(&query, Arrival::Fresh).await?;
                }
            }
        }
        for area in [Area::Handoffs, Area::Reports, Area::Tasks, Area::Archive] {
            if self.surplus()? > 0 {
                self.check_expected(&[area]).await?;
            }
        }
        Ok(())
    }

    /// Says whether it looked everywhere that it should have.
    async fn list_for_news(&mut self) -> Result<bool> {
        // Only the first two can hold work, so the others get listings only while there are plenty.
        for (area, spare) in
            [(Area::Handoffs, 0), (Area::Reports, 0), (Area::Agents, 6), (Area::Tasks, 6)]
        {
            for folder in self.folders_in(area).await? {
                if self.surplus()? <= 0 {
                    return Ok(true);
                }
                if self.spare_listings()? <= spare {
                    return Ok(spare > 0);
                }
                self.list_news(&folder).await?;
            }
        }
        Ok(true)
    }

    pub(super) fn has_spare_searches(&self) -> Result<bool> {
        let searches = self.store.ledger().usage(Quota::Searches)?;
        Ok(searches.left > searches.limit / 4)
    }
}
