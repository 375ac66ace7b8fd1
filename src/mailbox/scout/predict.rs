//! The names that could come next, and the searches that would find them.

use std::num::NonZeroU8;

use anyhow::Result;
use chrono::{Days, NaiveDate};

use super::Scout;
use crate::mailbox::Summary;
use crate::protocol::{AgentName, FileName, Round, Status, TaskId};
use crate::store::Area;

/// How many of an agent's next ids are asked for, and how many tasks may get a follow-up.
const NEXT_IDS: u32 = 6;
const RECENT_TASKS: u32 = 60;

impl Scout<'_> {
    /// Whether a task of ours is out, and young enough that its report may come any moment.
    pub(super) fn expects_reply(&self) -> Result<bool> {
        let limit = self.mailbox.view().config.worker.time_limit;
        let since = self.now().timestamp().saturating_sub_unsigned(limit.as_secs());
        self.mailbox.index.awaits_report(self.mailbox.me.as_str(), since)
    }

    /// Whether a task is open here, and so could be cancelled.
    pub(super) fn is_working(&self) -> Result<bool> {
        Ok(self
            .mailbox
            .index
            .unfinished()?
            .iter()
            .any(|task| task.to.as_deref() == Some(self.mailbox.me.as_str())))
    }

    pub(super) fn expected_names(&self, area: Area) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut add = |task: &TaskId,
                       round: Option<Round>,
                       sender: Option<&AgentName>,
                       statuses: &[Status]| {
            let Some((round, sender)) = round.zip(sender) else { return };
            let here = statuses.iter().filter(|&&status| Area::of(status) == area);
            names.extend(here.map(|&status| {
                FileName::new(task.clone(), round, sender.clone(), status).to_string()
            }));
        };
        if matches!(area, Area::Handoffs | Area::Tasks) {
            for (task, sender) in self.next_ids()? {
                add(
                    &task,
                    Some(Round::FIRST),
                    Some(&sender),
                    &[Status::Pending, Status::Ping, Status::Open],
                );
            }
        }
        let (view, mut notes) = (self.mailbox.view(), Vec::new());
        for task in self.mailbox.index.recent(RECENT_TASKS)? {
            let (id, opener) = (task.task.parse()?, task.from.parse()?);
            let assignee: Option<AgentName> = task.to.as_deref().map(str::parse).transpose()?;
            let round: Round = task.round.to_string().parse()?;
            add(&id, round.next(), Some(&opener), &[Status::Pending]);
            add(&id, Some(round), Some(&opener), &[Status::Cancelled, Status::Archived]);
            if !task.open && task.status != Status::Blocked.as_str() {
                continue;
            }
            // Any agent may claim it, take it over, or approve for another.
            for agent in view.viewer.trusted.keys().chain(assignee.iter()) {
                add(&id, round.next(), Some(agent), &[Status::Pending, Status::Open]);
                add(&id, Some(round), Some(agent), &[Status::Running]);
            }
            for round in [Some(round), round.next()].into_iter().filter(|_| task.open) {
                add(&id, round, assignee.as_ref(), &Status::REPORTS);
                add(&id, round, assignee.as_ref(), &[Status::Running, Status::Pong]);
            }
            if let (Some(beat), Some(sender), Area::Tasks) = (task.beat, assignee, area) {
                let note = NonZeroU8::new(beat.saturating_add(1));
                notes.push(
                    FileName { note, ..FileName::new(id, round, sender, Status::Running) }
                        .to_string(),
                );
            }
        }
        names.extend(notes);
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Few searches that together show most news: today's date, and the dates or ids of open tasks.
    pub(super) fn broad_queries(&self) -> Result<Vec<String>> {
        let open = self.recent_queries(|task| task.open)?;
        Ok(distinct([date_query(self.today())].into_iter().chain(open), 4))
    }

    /// For when those were cut short or found nothing: other time zones' dates, the tasks that
    /// changed last, handoffs that people named themselves, and a twin's card.
    pub(super) fn further_queries(&self) -> Result<Vec<String>> {
        let recent = self.recent_queries(|_| true)?;
        let dates = self.dates().into_iter().map(date_query);
        let broad = self.broad_queries()?;
        let queries = [Status::Pending.to_string()].into_iter().chain(dates).chain(recent);
        let mut queries = distinct(queries.filter(|query| !broad.contains(query)), 4);
        queries.push(self.mailbox.key.public().fingerprint());
        Ok(queries)
    }

    /// The ids that the other agents will mint next, in any time zone.
    fn next_ids(&self) -> Result<Vec<(TaskId, AgentName)>> {
        let view = self.mailbox.view();
        let mut ids = Vec::new();
        for card in view.viewer.cards.iter().filter(|card| card.name != self.mailbox.me) {
            for date in self.dates() {
                let prefix = format!("{}-{}", date_query(date), card.letter).to_lowercase();
                let known = self.mailbox.index.ids_from(&prefix, u32::MAX)?;
                let counts: Vec<u32> = known
                    .iter()
                    .filter_map(|id| id.strip_prefix(&prefix)?.split('-').next()?.parse().ok())
                    .collect();
                // Gaps too, so that a file under a far-off id cannot lead us away from the real next one.
                let unseen = (1..).filter(|count| !counts.contains(count)).take(NEXT_IDS as usize);
                let last = counts.iter().max().map_or(0, |&last| last.min(u32::MAX - NEXT_IDS));
                let mut next: Vec<u32> = unseen.chain(last + 1..=last + NEXT_IDS).collect();
                next.sort_unstable();
                next.dedup();
                let minted = next
                    .into_iter()
                    .filter_map(|count| TaskId::generated(date, &card.letter, count).ok());
                ids.extend(minted.map(|id| (id, card.name.clone())));
            }
        }
        Ok(ids)
    }

    fn recent_queries(&self, wanted: fn(&Summary) -> bool) -> Result<Vec<String>> {
        let recent = self.mailbox.index.recent(RECENT_TASKS)?.into_iter().filter(wanted);
        recent.map(|task| Ok(query_for(&task.task.parse()?))).collect()
    }

    pub(super) fn today(&self) -> NaiveDate {
        self.mailbox.clock.local().date_naive()
    }

    /// Whether tasks of this date may still be arriving from another time zone.
    pub(super) fn is_recent(&self, date: NaiveDate) -> bool {
        (self.today() - date).num_days() <= 1
    }

    fn dates(&self) -> [NaiveDate; 3] {
        let today = self.today();
        [today, today - Days::new(1), today + Days::new(1)]
    }
}

pub(super) fn date_query(date: NaiveDate) -> String {
    date.format("%Y%m%d").to_string()
}

/// A date is one word, so it matches the same files however loosely IMA splits a query.
pub(super) fn query_for(task: &TaskId) -> String {
    task.date().map_or_else(|| task.key(), date_query)
}

fn distinct(queries: impl Iterator<Item = String>, limit: usize) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    queries.filter(|query| seen.insert(query.clone())).take(limit).collect()
}
