//! Finding the files that the count has told of: by search, by name, and last by listing.

use std::time::Duration;

use anyhow::Result;

use super::state::{Probe, Unexplained};
use super::{Patience, Scout};
use crate::board::Arrival;
use crate::store::Area;
use crate::store::ima::Quota;

/// The count can move a little before a search shows the file.
const SEARCH_GRACE: Duration = Duration::from_secs(7);

impl Scout<'_> {
    pub(super) async fn locate(&mut self, patience: Patience) -> Result<()> {
        let Some(count) =
            self.state.count.filter(|_| self.surplus().is_ok_and(|surplus| surplus > 0))
        else {
            self.state.unexplained = None;
            return Ok(());
        };
        let now = self.now();
        let news =
            *self.state.unexplained.get_or_insert(Unexplained { since: now, searched_out: None });
        if news.searched_out != Some(count.last) {
            self.search_for_news().await?;
            let is_early = patience == Patience::CanWait && self.since(news.since) < SEARCH_GRACE;
            if self.surplus()? > 0 && is_early {
                return Ok(());
            }
            if self.surplus()? > 0 && self.is_hopeful(Probe::Search) && self.has_spare_searches()? {
                for query in self.further_queries()? {
                    if self.surplus()? > 0 {
                        self.try_search(&query, Arrival::Fresh).await?;
                    }
                }
            }
            self.state.unexplained = Some(Unexplained { searched_out: Some(count.last), ..news });
        }
        // A stale count tells of files that were found long ago.
        if !self.state.health(Probe::Count).has_failed() && !self.list_for_news().await? {
            return Ok(());
        }
        // What is left lies outside the mailbox: the owner keeps other files in this base too.
        let surplus = self.surplus()?.max(0);
        self.state.count.iter_mut().for_each(|count| count.baseline += surplus);
        self.state.unexplained = None;
        Ok(())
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
