//! Asking cheaply whether anything is new, and testing each probe on our own uploads.

use std::time::Duration;

use anyhow::Result;

use super::state::{Count, OwnUpload, Probe};
use super::{Patience, Scout};
use crate::board::Arrival;
use crate::database::Records;
use crate::protocol::plain;
use crate::store::ima::Quota;
use crate::store::{self, Area, Entry};

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The time between probes: while a file is being located, a reply is due or mail has just
/// moved, by day, and after hours of quiet.
const LOCATING: Duration = seconds(8);
const EXPECTING: Duration = seconds(20);
const IDLE: Duration = seconds(55);
const QUIET: Duration = seconds(90);

/// A probe that has not shown our upload by then is not relied on.
pub const MAX_LAG: Duration = seconds(60);
const RETEST: Duration = seconds(3600);

impl Scout<'_> {
    pub(super) fn until_probe(&mut self) -> Result<Duration> {
        let fresh = self.mailbox.index.count_fresh()?;
        if fresh != self.state.activity.0 || self.state.activity.1.timestamp() == 0 {
            self.state.activity = (fresh, self.now());
        }
        let wanted = match self.since(self.state.activity.1).as_secs() {
            _ if self.state.unexplained.is_some_and(|news| news.searched_out.is_none()) => LOCATING,
            _ if self.expects_reply()? => EXPECTING,
            0..60 => EXPECTING,
            60..10_800 => IDLE,
            _ => QUIET,
        };
        // The rest of the day must stay affordable at the quiet rate, whatever we spend now.
        let ledger = self.store.ledger();
        let calls_a_probe = if self.is_reliable(Probe::Count) { 1 } else { 2 };
        let affordable =
            self.mailbox.clock.until(ledger.reset()) * calls_a_probe / ledger.spare_calls()?.max(1);
        // With none left, a probe costs nothing, and its refusal tells `status` why all is quiet.
        let is_rationed = affordable > QUIET && ledger.spare_calls()? > 0;
        let interval = if is_rationed { affordable.min(RETEST) } else { self.scaled(wanted) };
        Ok(interval.saturating_sub(self.since(self.state.probed_at)))
    }

    /// Whether our own uploads have shown the probe to work, and it still answers.
    pub(super) fn is_reliable(&self, probe: Probe) -> bool {
        let health = self.state.health(probe);
        health.is_proven() && health.errors == 0
    }

    /// Whether nothing speaks against it.
    pub(super) fn is_hopeful(&self, probe: Probe) -> bool {
        let health = self.state.health(probe);
        !health.has_failed() && health.errors == 0
    }

    /// Whether it is worth a call now: not known to be stale, and not failing a moment ago.
    fn is_worth_asking(&self, probe: Probe) -> bool {
        !self.state.health(probe).has_failed() && self.has_rested(probe)
    }

    pub(super) fn has_rested(&self, probe: Probe) -> bool {
        let health = self.state.health(probe);
        health.errors == 0
            || self.since(health.erred_at)
                >= self.scaled((seconds(5) * (1 << health.errors.min(6))).min(seconds(240)))
    }

    pub(super) async fn probe(&mut self, patience: Patience) -> Result<()> {
        if self.state.day != self.store.ledger().reset() {
            self.state.day = self.store.ledger().reset();
            (self.state.wasted_downloads, self.state.suspects_read) = (0, 0);
            self.state.sought.clear();
        }
        let is_urgent = patience == Patience::Now;
        if is_urgent
            || self.is_worth_asking(Probe::Count)
            || self.upload_to_test(Probe::Count)?.is_some()
        {
            self.read_count().await?;
        }
        if self.is_reliable(Probe::Count) {
            return Ok(());
        }
        // A count that is merely untested probably works, so it needs only occasional backing.
        let idle_check = if self.is_hopeful(Probe::Count) { seconds(180) } else { IDLE - LOCATING };
        let mut areas = Vec::new();
        if is_urgent || self.since(self.state.names_checked_at) >= self.scaled(idle_check) {
            self.state.names_checked_at = self.now();
            areas.extend(
                [Area::Handoffs].into_iter().chain(self.is_working()?.then_some(Area::Tasks)),
            );
        }
        areas.extend(self.expects_reply()?.then_some(Area::Reports));
        self.check_expected(&areas).await?;

        // With neither of the others, search is the probe, at the rate that its quota allows.
        let searches = self.store.ledger().usage(Quota::Searches)?.left / 2;
        let affordable = self.mailbox.clock.until(self.store.ledger().reset()) / searches.max(1);
        if !self.is_hopeful(Probe::Count)
            && !self.is_hopeful(Probe::Names)
            && (is_urgent || self.since(self.state.searched_at) >= affordable)
        {
            self.state.searched_at = self.now();
            for query in self.broad_queries()? {
                self.try_search(&query, Arrival::Fresh).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn read_count(&mut self) -> Result<()> {
        let outcome = self.store.count().await;
        let Some(last) = self.answer(Probe::Count, outcome)? else { return Ok(()) };
        let (baseline, now) = (last - self.mailbox.index.count_fresh()?, self.now());
        let rebased = Count { last, baseline, baseline_at: now };
        let mut count = self.state.count.map_or(rebased, |count| Count { last, ..count });
        let is_behind = baseline < count.baseline;
        match self.upload_to_test(Probe::Count)?.filter(|upload| upload.at > count.baseline_at) {
            Some(upload) if is_behind && self.since(upload.at) <= MAX_LAG => {}
            Some(_) => {
                self.state.health_mut(Probe::Count).tested(!is_behind, now);
                count = if is_behind { rebased } else { count };
            }
            // Someone removed files in the app, which would hide as many new ones.
            None if is_behind && self.since(self.state.activity.1) > MAX_LAG => count = rebased,
            None => {}
        }
        self.state.count = Some(count);
        Ok(())
    }

    /// How many files the count tells of that the index lacks.
    pub(super) fn surplus(&self) -> Result<i64> {
        let fresh = self.mailbox.index.count_fresh()?;
        Ok(self.state.count.map_or(0, |count| count.last - count.baseline - fresh))
    }

    /// Asks for the names that could come next in these areas.
    pub(super) async fn check_expected(&mut self, areas: &[Area]) -> Result<()> {
        for &area in areas {
            let names = self.expected_names(area)?;
            for folder in self.folders_in(area).await? {
                if !names.is_empty() && self.is_worth_asking(Probe::Names) {
                    let found = self.try_names(&folder, &names).await?;
                    self.record(&found.unwrap_or_default(), Arrival::Fresh)?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn try_names(
        &mut self,
        folder: &store::Folder,
        names: &[String],
    ) -> Result<Option<Vec<Entry>>> {
        let outcome = self.store.check_names(folder, names).await;
        self.answer(Probe::Names, outcome)
    }

    /// Sees whether the name check and search show our latest upload. The count is tested as it
    /// is read.
    pub(super) async fn test_probes(&mut self) -> Result<()> {
        for probe in [Probe::Names, Probe::Search] {
            let Some(upload) = self.upload_to_test(probe)? else { continue };
            let (age, health) = (self.since(upload.at), self.state.health(probe));
            let is_recent = health.is_proven() && self.since(health.tested_at) < RETEST;
            // A probe that has failed gets one look for each upload, when its time is up.
            if is_recent || age < if health.has_failed() { MAX_LAG } else { self.scaled(LOCATING) }
            {
                continue;
            }
            let shown = match probe {
                Probe::Names => {
                    self.try_names(&upload.folder, std::slice::from_ref(&upload.name)).await?
                }
                _ => self
                    .ask_search(upload.name.trim_end_matches(".md"))
                    .await?
                    .map(|found| found.entries),
            };
            let Some(shown) = shown else { continue };
            let passed = shown.iter().any(|entry| plain(&entry.name) == plain(&upload.name));
            let now = self.now();
            match passed {
                // Showing an old upload says nothing of how soon a new one shows.
                true if age > MAX_LAG * 3 => self.state.health_mut(probe).tested_at = now,
                false if age < MAX_LAG => {}
                passed => self.state.health_mut(probe).tested(passed, now),
            }
        }
        Ok(())
    }

    fn upload_to_test(&self, probe: Probe) -> Result<Option<OwnUpload>> {
        let upload: Option<OwnUpload> = self.mailbox.index.read().record(OwnUpload::KEY)?;
        let is_measurable = |upload: &OwnUpload| {
            probe != Probe::Count
                || self.state.count.is_some_and(|count| upload.at > count.baseline_at)
        };
        Ok(upload.filter(|upload| {
            upload.at > self.state.health(probe).tested_at
                && is_measurable(upload)
                && self.has_rested(probe)
        }))
    }

    /// A probe that gets no answer is done without for a while. Only what stops every call is
    /// an error.
    pub(super) fn answer<T>(
        &mut self,
        probe: Probe,
        outcome: store::Result<T>,
    ) -> Result<Option<T>> {
        let now = self.now();
        match outcome {
            Ok(answer) => {
                self.state.health_mut(probe).errors = 0;
                Ok(Some(answer))
            }
            Err(
                error @ (store::Error::NeedsOwner(_)
                | store::Error::Local(_)
                | store::Error::Offline(_)),
            ) => Err(error.into()),
            Err(error @ store::Error::Quota { what, .. }) if what == Quota::Calls.words() => {
                Err(error.into())
            }
            Err(_) => {
                let health = self.state.health_mut(probe);
                (health.errors, health.erred_at) = (health.errors + 1, now);
                Ok(None)
            }
        }
    }
}
