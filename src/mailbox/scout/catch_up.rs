//! A new index's first look at a mailbox that may be far too large to list in a day.
//!
//! A handoff seen in a partial listing may have a report that was not. Such a task is doubtful,
//! and starts nothing until a search, the name check or a full listing has shown the rest of it.

use anyhow::Result;
use chrono::{Days, NaiveDate};

use super::Scout;
use super::predict::{date_query, query_for};
use super::state::Probe;
use crate::board::{Arrival, Task};
use crate::protocol::{FileName, Kind, Round, Status, TaskId};
use crate::store::{Area, Entry, Store};

/// How far back open tasks are looked for before the listings have reached them.
const RECENT_DAYS: u64 = 8;
/// How many of an agent's ids are asked for on a day too busy for a search to show.
const IDS_A_DAY: u32 = 500;
const TASKS_A_BATCH: usize = 100;
const SEARCHES_A_BATCH: usize = 3;

impl Scout<'_> {
    /// Lists both ends of each folder, and searches the last days.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        if self.state.caught_up {
            return Ok(());
        }
        self.mailbox.load_history().await?;
        // Read first, so that a file which arrives during the listings still moves it.
        if self.state.count.is_none() {
            self.read_count().await?;
        }
        for area in Area::READ {
            for folder in self.folders_in(area).await? {
                if !self.state.folders.contains_key(&folder.id) && folder.shelf == area.into() {
                    self.list_news(&folder).await?;
                }
            }
        }
        // A young mailbox has a month or two of archive, and is soon read whole.
        let mut unlisted = self.store.folders().await?;
        unlisted.retain(|folder| !self.state.folders.contains_key(&folder.id));
        for folder in unlisted.iter().rev().take(2) {
            self.list_news(folder).await?;
        }
        self.download_cards().await?;
        let today = self.today();
        for date in (0..RECENT_DAYS).map(|age| today - Days::new(age)) {
            if !self.state.whole && !self.search_day(date).await? {
                self.check_day(date).await?;
            }
        }
        self.state.caught_up = true;
        (self.state.surveyed_at, self.state.reconciled_at) = (self.now(), self.now());
        self.settle_doubts(40).await
    }

    /// Says whether the search showed the day. No hits could also mean that search is down.
    async fn search_day(&mut self, date: NaiveDate) -> Result<bool> {
        let query = date_query(date);
        let complete = self.try_search(&query, Arrival::Backlog).await?;
        Ok(complete && !self.mailbox.index.ids_from(&query, 1)?.is_empty())
    }

    /// Asks for the first handoff of every id that the agents could have minted that day.
    async fn check_day(&mut self, date: NaiveDate) -> Result<()> {
        let mut names = Vec::new();
        for card in &self.mailbox.view().viewer.cards {
            for count in 1..=IDS_A_DAY {
                let (task, sender) =
                    (TaskId::generated(date, &card.letter, count), card.name.clone());
                names.extend(
                    task.map(|task| FileName::new(task, Round::FIRST, sender, Status::Pending)),
                );
            }
        }
        let found = self.present(Area::Handoffs, &names).await?.unwrap_or_default();
        self.record(&found, Arrival::Partial).map(drop)
    }

    /// Finds out, without listing, whether tasks that look unanswered really are.
    pub(super) async fn settle_doubts(&mut self, batches: usize) -> Result<()> {
        for _ in 0..batches {
            let mut doubtful =
                if self.state.whole { Vec::new() } else { self.mailbox.index.doubtful()? };
            doubtful.retain(|task| !self.state.sought.contains_key(&task.key()));
            let batch = doubtful.iter().take(TASKS_A_BATCH);
            let batch =
                batch.filter_map(|task| self.mailbox.task(&task.key(), &task.from).transpose());
            let batch = batch.collect::<Result<Vec<_>>>()?;
            if batch.is_empty() {
                break;
            }
            let unsettled = self.settle_by_names(&batch).await?;
            for task in unsettled.iter().take(SEARCHES_A_BATCH) {
                self.state.sought.insert(task.id.key(), self.now());
                for query in [query_for(&task.id), task.id.key()] {
                    let is_doubtful =
                        self.mailbox.tasks_with(&task.id.key())?.iter().any(Task::is_partial);
                    if is_doubtful
                        && self.has_spare_searches()?
                        && !self.state.health(Probe::Search).has_failed()
                    {
                        self.try_search(&query, Arrival::Backlog).await?;
                    }
                }
            }
            if !self.has_spare_searches()? {
                let now = self.now();
                self.state.sought.extend(unsettled.iter().map(|task| (task.id.key(), now)));
            }
        }
        Ok(())
    }

    /// Gives the tasks about which the name check cannot be believed, since it does not even
    /// know the files that we do.
    async fn settle_by_names<'t>(&mut self, tasks: &'t [Task]) -> Result<Vec<&'t Task>> {
        let view = self.mailbox.view();
        let mut names = Vec::new();
        for task in tasks {
            let mut senders = view.viewer.agents();
            senders
                .extend(Some(&task.opener).filter(|opener| !view.viewer.agents().contains(opener)));
            for (round, &sender) in [Some(task.round), task.round.next()]
                .into_iter()
                .flatten()
                .flat_map(|round| senders.iter().map(move |sender| (round, sender)))
            {
                let statuses = Status::REPORTS.into_iter().chain([
                    Status::Pending,
                    Status::Running,
                    Status::Cancelled,
                ]);
                names.extend(
                    statuses.map(|status| {
                        FileName::new(task.id.clone(), round, sender.clone(), status)
                    }),
                );
            }
        }
        let mut found = Vec::new();
        for area in [Area::Handoffs, Area::Tasks, Area::Reports] {
            match self.present(area, &names).await? {
                Some(present) if area != Area::Reports || !found.is_empty() => {
                    found.extend(present)
                }
                _ => return Ok(tasks.iter().collect()),
            }
        }
        self.record(&found, Arrival::Partial)?;

        let found: Vec<_> = found
            .iter()
            .filter_map(|entry| match Kind::of(&entry.name) {
                Kind::Message(name) => Some(name),
                _ => None,
            })
            .collect();
        let of = |task: &'t Task| found.iter().filter(move |name| name.task == task.id);
        let (known, unknown): (Vec<_>, Vec<_>) =
            tasks.iter().partition(|task| of(task).next().is_some());
        // A task that has turned out to have another round is asked about again.
        let mut settled = known
            .into_iter()
            .filter(|task| of(task).all(|name| name.round <= task.round || name.status.is_reply()));
        self.mailbox
            .change(|change| settled.try_for_each(|task| change.complete(Some(&task.id.key()))))?;
        Ok(unknown)
    }

    /// Those of `names` that belong in the area and are there. `None` if IMA does not say.
    async fn present(&mut self, area: Area, names: &[FileName]) -> Result<Option<Vec<Entry>>> {
        let names: Vec<_> = names
            .iter()
            .filter(|name| Area::of(name.status) == area)
            .map(ToString::to_string)
            .collect();
        let mut found = Vec::new();
        for folder in self.folders_in(area).await? {
            match self.try_names(&folder, &names).await? {
                Some(present) => found.extend(present),
                None => return Ok(None),
            }
        }
        Ok(Some(found))
    }
}
