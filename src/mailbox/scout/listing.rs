//! Listings: the only sure way to find a file, and the scarcest.

use std::time::Duration;

use anyhow::Result;

use super::Scout;
use super::state::{Coverage, Probe};
use crate::board::Arrival;
use crate::store::ima::Quota;
use crate::store::{Area, Folder, Page, Store};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

impl Scout<'_> {
    /// Spreads listings over the day: more of them the less the probes can be relied on.
    pub(super) async fn reconcile(&mut self) -> Result<()> {
        self.settle_doubts(1).await?;
        let is_blind = Probe::ALL.iter().all(|&probe| !self.is_hopeful(probe));
        let left = self.store.ledger().usage(Quota::Listings)?.left;
        let is_sweeping = !self.state.whole
            || self.state.folders.values().any(|coverage| coverage.sweep.is_some());
        let interval = match self.spare_listings()? {
            _ if is_blind && left > 2 => {
                self.mailbox.clock.until(self.store.ledger().reset()) / (left - 1)
            }
            ..=0 => return Ok(()),
            7.. if is_sweeping => HOUR / 3,
            _ if self.is_reliable(Probe::Count) => HOUR * 2,
            _ => HOUR,
        };
        if self.since(self.state.reconciled_at) < interval {
            return Ok(());
        }
        self.state.reconciled_at = self.now();
        if self.since(self.state.surveyed_at) > DAY && self.spare_listings()? > 4 {
            return self.survey().await;
        }
        let mut folders = self.store.folders().await?;
        let unswept = folders.iter().find(|folder| {
            self.state.folders.get(&folder.id).is_none_or(|coverage| coverage.sweep.is_some())
        });
        let listed_at = |folder: &Folder| {
            self.state
                .folders
                .get(&folder.id)
                .map(|coverage| coverage.listed_at)
                .unwrap_or_default()
        };
        let expects_reply = self.expects_reply()?;
        let need = |folder: &Folder| {
            let weight = match folder.shelf.area() {
                Area::Reports if expects_reply => 48,
                Area::Handoffs => 24,
                Area::Reports => 3,
                _ => 1,
            };
            self.since(listed_at(folder)).min(DAY * 7) * weight
        };
        let neediest = folders.iter().map(need).max().unwrap_or_default();
        if let Some(folder) = unswept.filter(|_| !is_blind && neediest < HOUR * 48).cloned() {
            return self.sweep(&folder).await;
        }
        folders.sort_by_key(need);
        match folders.pop() {
            Some(folder) => self.list_news(&folder).await,
            None => Ok(()),
        }
    }

    /// For a command that has to find what is there now, even if no probe can be relied on.
    pub(super) async fn reconcile_now(&mut self) -> Result<()> {
        if !self.is_reliable(Probe::Count) {
            for area in
                [Area::Handoffs].into_iter().chain(self.expects_reply()?.then_some(Area::Reports))
            {
                for folder in self.folders_in(area).await? {
                    let is_listed =
                        self.state.folders.get(&folder.id) != self.loaded.folders.get(&folder.id);
                    if !is_listed && self.spare_listings()? > 0 {
                        self.list_news(&folder).await?;
                    }
                }
            }
        }
        self.reconcile().await
    }

    /// Lists as little of a folder as shows what is new in it: its first page, then its last, as
    /// the order may be either way, and only then the pages between.
    pub(super) async fn list_news(&mut self, folder: &Folder) -> Result<()> {
        let mut coverage = self.state.folders.get(&folder.id).cloned().unwrap_or_default();
        let started = self.now().timestamp();
        let head = self.store.list(folder, None).await?;
        let total = head.total.map(|total| total as i64);
        // What a folder has grown by is fresh, whatever else is still unseen.
        let growth = total.zip(coverage.total).map_or(0, |(now, then)| now - then);
        let mut news = self.take_page(&head, growth)?;
        let (index, old_before) = (&self.mailbox.index, coverage.old);
        let hides_news = |news: i64| -> Result<bool> {
            let (known, fresh) = index.count_in(folder)?;
            Ok(match (total, old_before) {
                (Some(total), Some(old)) => total - fresh > old && total != known,
                (Some(total), None) => total > known,
                (None, _) => news > 0,
            })
        };
        if let Some(last) = &head.last
            && hides_news(news)?
        {
            news += self.take_page(&self.store.list(folder, Some(last)).await?, growth - news)?;
        }
        let is_stale = coverage.swept_at.is_some_and(|at| self.since(at) > DAY * 7);
        match head.next {
            Some(_) if coverage.sweep.is_some() => {}
            Some(next) if is_stale || hides_news(news)? => coverage.sweep = Some((next, started)),
            Some(_) => coverage.swept_at = coverage.swept_at.or(Some(self.now())),
            None => {
                self.mailbox.change(|change| change.disown_unseen(folder, started))?;
                (coverage.sweep, coverage.swept_at) = (None, Some(self.now()));
            }
        }
        self.state
            .folders
            .insert(folder.id.clone(), Coverage { listed_at: self.now(), total, ..coverage });

        // Some pages more may well reach the file, or the end of a small folder.
        let is_within_reach = self.state.whole || total.is_some_and(|total| total <= 200);
        for _ in 0..10 {
            let is_sweeping = self.state.folders[&folder.id].sweep.is_some();
            if is_within_reach && is_sweeping && hides_news(news)? && self.spare_listings()? > 0 {
                self.sweep(folder).await?;
            }
        }
        let fresh = index.count_in(folder)?.1;
        self.state.folders.entry(folder.id.clone()).or_default().old =
            total.map(|total| total - fresh);
        self.note_coverage().await
    }

    fn take_page(&self, page: &Page, growth: i64) -> Result<i64> {
        let unknown = page
            .entries
            .iter()
            .map(|entry| self.mailbox.index.knows(entry).map(|known| i64::from(!known)))
            .sum::<Result<i64>>()?;
        let arrival = match self.state.caught_up {
            true if unknown <= growth => Arrival::Fresh,
            true => self.unless_partial(Arrival::Fresh),
            false => Arrival::Partial,
        };
        self.record(&page.entries, arrival)
    }

    /// One more page of the pass through a folder.
    async fn sweep(&mut self, folder: &Folder) -> Result<()> {
        let Some((cursor, started)) =
            self.state.folders.get(&folder.id).and_then(|coverage| coverage.sweep.clone())
        else {
            return Box::pin(self.list_news(folder)).await;
        };
        let page = self.store.list(folder, Some(&cursor)).await?;
        self.record(&page.entries, self.unless_partial(Arrival::Fresh))?;
        let (known, now) = (self.mailbox.index.count_in(folder)?.0, self.now());
        let coverage = self.state.folders.entry(folder.id.clone()).or_default();

        let is_first_pass = coverage.swept_at.is_none();
        coverage.sweep = page
            .next
            .clone()
            .filter(|_| !(is_first_pass && coverage.total == Some(known)))
            .map(|next| (next, started));
        if coverage.sweep.is_none() {
            coverage.swept_at = Some(now);
        }
        if page.next.is_none() {
            self.mailbox.change(|change| change.disown_unseen(folder, started))?;
        }
        self.note_coverage().await
    }

    async fn note_coverage(&mut self) -> Result<()> {
        let is_swept = |folder: &Folder| {
            self.state.folders.get(&folder.id).is_some_and(|coverage| coverage.swept_at.is_some())
        };
        if !self.state.whole && self.store.folders().await?.iter().all(is_swept) {
            self.mailbox.change(|change| change.complete(None))?;
            self.state.whole = true;
        }
        Ok(())
    }

    pub(super) async fn survey(&mut self) -> Result<()> {
        self.state.surveyed_at = self.now();
        let top_files = self.store.survey().await?;
        self.record(&top_files, self.unless_partial(Arrival::Fresh)).map(drop)
    }

    /// Of the archive, only its own folder and the latest month's.
    pub(super) async fn folders_in(&self, area: Area) -> Result<Vec<Folder>> {
        let mut folders = self.store.folders().await?;
        folders.retain(|folder| folder.shelf.area() == area);
        let latest = folders.last().map(|folder| folder.shelf.clone());
        folders.retain(|folder| {
            area != Area::Archive
                || folder.shelf == area.into()
                || Some(&folder.shelf) == latest.as_ref()
        });
        Ok(folders)
    }

    /// The listings that may go on a hunch. The rest is kept for the hours still to come.
    pub(super) fn spare_listings(&self) -> Result<i64> {
        let ledger = self.store.ledger();
        let usage = ledger.usage(Quota::Listings)?;
        let day_left = self.mailbox.clock.until(ledger.reset()).div_duration_f64(DAY);
        Ok(i64::from(usage.left) - (f64::from(usage.limit) * 0.4 * day_left).ceil() as i64 - 2)
    }
}
