//! Downloads: each file once, and only those that an action or a person needs.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;

use super::Scout;
use super::predict::query_for;
use super::state::Probe;
use crate::board::{Arrival, Standing, Task, Urgency};
use crate::mailbox::index::{PATIENT_TRIES, Place, Reading, Role};
use crate::protocol::{Card, FileName, Round, Status, TaskId, plain};
use crate::store::ima::Quota;

/// Downloads left over this close to the reset go to older history, but for a few.
const LAST_HOUR: Duration = Duration::from_secs(3600);
const KEPT_BACK: u32 = 4;
const BACKLOG_A_TURN: u32 = 5;
const SUSPECTS_A_DAY: u32 = 2;

impl Scout<'_> {
    pub(super) async fn download(&mut self) -> Result<()> {
        self.download_cards().await?;
        let mut tasks = self.mailbox.index.wanting(Urgency::Now, u32::MAX)?;
        // Work comes before reports, which a person can also read tomorrow.
        tasks.sort_by_key(|task| task.from == self.mailbox.me.as_str());
        if tasks.is_empty() {
            self.state.stuck = None;
        }
        for summary in tasks {
            self.download_wanted(&summary.key(), &summary.from).await?;
        }
        // These no longer hold their tasks back, so no task asks for them.
        for place in self.mailbox.index.places_to_retry()? {
            if place.role == Role::Message && place.tries >= PATIENT_TRIES && self.is_ready(&place)
            {
                self.download_named(&place.entry.name.parse()?).await?;
            }
        }
        self.download_backlog().await
    }

    /// Spends leftover downloads on tasks that a new index took as finished, going by names alone.
    async fn download_backlog(&mut self) -> Result<()> {
        let ledger = self.store.ledger();
        let is_last_hour = self.mailbox.clock.until(ledger.reset()) < LAST_HOUR;
        for summary in self.mailbox.index.wanting(Urgency::Later, BACKLOG_A_TURN)? {
            // Junk under a report's name may be hiding work for us, which is best known soon.
            let date = summary.task.parse::<TaskId>()?.date();
            let is_recent = date.is_none_or(|date| self.is_recent(date));
            let is_suspect = is_recent
                && summary.from != self.mailbox.me.as_str()
                && self.state.suspects_read < SUSPECTS_A_DAY;
            if (is_last_hour || is_suspect) && ledger.usage(Quota::Downloads)?.left > KEPT_BACK {
                self.state.suspects_read += u32::from(is_suspect);
                self.download_wanted(&summary.key(), &summary.from).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn download_cards(&mut self) -> Result<()> {
        let mut places = self.mailbox.index.unread_cards()?;
        places.sort_by_key(|place| Reverse(Card::seq_in(&plain(&place.entry.name))));
        for place in places {
            let is_known =
                self.mailbox.view().viewer.cards.iter().any(|card| card.covers(&place.entry.name));
            if !is_known
                && place.entry.place.is_some()
                && self.is_ready(&place)
                && !self.has_wasted_enough()?
            {
                self.read(&place).await?;
            }
        }
        Ok(())
    }

    /// What the task wants, and the files that could show its round to be over.
    pub(super) async fn download_decisive(&mut self, task: &Task) -> Result<()> {
        let (key, opener) = (task.id.key(), task.opener.as_str());
        for now in self.mailbox.task(&key, opener)?.iter() {
            // The agent that carries on is told what the last one had done.
            let note = now.last_word().filter(|_| now.is_open());
            for name in now.unread_news().map(|entry| &entry.file.name).chain(note) {
                self.download_named(name).await?;
            }
        }
        self.download_wanted(&key, opener).await
    }

    /// Everything that a person would want to see of a task. A receipt has nothing to say, and a
    /// note repeats the earlier ones.
    pub(super) async fn download_task(&mut self, key: &str) -> Result<()> {
        let is_worth_reading = |task: &Task, name: &FileName| {
            (!matches!(name.status, Status::Running | Status::Archived)
                || task.last_word() == Some(name))
                && (!name.status.is_ruling() || self.mailbox.view().viewer.may_rule(&name.sender))
                && !task.has_signed(name)
        };
        let mut names = Vec::new();
        for task in self.mailbox.tasks_with(key)? {
            let unread = task
                .entries
                .iter()
                .filter(|entry| entry.file.body.is_none())
                .map(|entry| &entry.file.name);
            names.extend(unread.filter(|name| is_worth_reading(&task, name)).cloned());
        }
        // Should the quota run out, the goal and the latest rounds are worth the most.
        names.sort_by_key(|name| {
            let is_goal = name.round == Round::FIRST && name.status.is_handoff();
            (!is_goal, std::cmp::Reverse(name.round))
        });
        for name in names {
            self.download_named(&name).await?;
        }
        for task in self.mailbox.tasks_with(key)? {
            self.download_wanted(key, task.opener.as_str()).await?;
        }
        Ok(())
    }

    async fn download_wanted(&mut self, key: &str, opener: &str) -> Result<()> {
        while let Some(task) = self.mailbox.task(key, opener)?
            && let Some((name, _)) = task.wanted(&self.mailbox.me)
        {
            if self.has_wasted_enough()? && !self.is_expected(name, &task)? {
                let cause = "so many of today's downloads were of files that did not verify that \
                             those with unexpected names now wait for tomorrow, or for `kbmail \
                             show`";
                self.state.stuck = Some((cause.to_owned(), self.store.ledger().reset()));
                break;
            }
            if !self.download_named(name).await? {
                break;
            }
        }
        Ok(())
    }

    /// Reads one file of this name, and says whether there was one to read.
    async fn download_named(&mut self, name: &FileName) -> Result<bool> {
        let Some(place) = self.unread_place(name)? else { return Ok(false) };
        if place.entry.place.is_some() {
            return self.read(&place).await;
        }
        // Locating it is no use while it cannot be downloaded.
        let allowed = self.store.ledger().check(Quota::Downloads);
        if self.unless_exhausted(allowed.map_err(Into::into))?.is_none() {
            return Ok(false);
        }
        let is_lost = |scout: &Self| {
            Ok::<_, anyhow::Error>(
                scout.unread_place(name)?.is_some_and(|place| place.entry.place.is_none()),
            )
        };
        for query in [name.stem(), query_for(&name.task)] {
            if is_lost(self)? && !self.state.health(Probe::Search).has_failed() {
                self.try_search(&query, Arrival::Fresh).await?;
            }
        }
        if is_lost(self)? {
            let listed = self.list_news(&place.entry.folder).await;
            if self.unless_exhausted(listed)?.is_none() {
                return Ok(false);
            }
        }
        match self.unread_place(name)? {
            Some(place) => self.read(&place).await,
            None => Ok(false),
        }
    }

    fn unread_place(&self, name: &FileName) -> Result<Option<Place>> {
        let mut places = self.places_of(name)?;
        places.retain(|place| place.unread && self.is_ready(place));
        Ok(places.into_iter().min_by_key(|place| (place.entry.place.is_none(), place.tries)))
    }

    fn places_of(&self, name: &FileName) -> Result<Vec<Place>> {
        let view = self.mailbox.view();
        let has_name = |own: FileName| own == *name || view.viewer.resolve_sender(&own) == *name;
        let mut places = self.mailbox.index.places_of(&name.task.key())?;
        places.retain(|place| {
            place.role == Role::Message && place.entry.name.parse().is_ok_and(has_name)
        });
        Ok(places)
    }

    fn is_ready(&self, place: &Place) -> bool {
        place.retry_at.is_none_or(|at| at <= self.now().timestamp_millis())
    }

    async fn read(&mut self, place: &Place) -> Result<bool> {
        let fetched = self.mailbox.fetch(&place.entry, place.tries).await;
        let Some(reading) = self.unless_exhausted(fetched)? else { return Ok(false) };
        let (is_bad, is_read) =
            (matches!(reading, Reading::Bad(_)), !matches!(reading, Reading::Failed { .. }));
        let hash = match &reading {
            Reading::Message { message, .. } => Some(message.hash),
            _ => None,
        };
        self.mailbox.change(|change| change.absorb(&place.entry, reading))?;
        let tasks = self.mailbox.tasks_with(&Role::of(&place.entry).1)?;
        let is_unverified = tasks.iter().flat_map(|task| &task.entries).any(|entry| {
            hash.is_some()
                && entry.file.hash() == hash
                && (entry.is_held() || entry.standing == Standing::Forged)
        });
        self.state.wasted_downloads += u32::from(is_bad || is_unverified);
        Ok(is_read)
    }

    /// So that junk cannot use up the downloads that real mail needs.
    pub(super) fn has_wasted_enough(&self) -> Result<bool> {
        Ok(self.state.wasted_downloads
            >= (self.store.ledger().usage(Quota::Downloads)?.limit / 3).max(1))
    }

    /// Whether a trusted agent's own worker would have written this name, and no junk has yet.
    fn is_expected(&self, name: &FileName, task: &Task) -> Result<bool> {
        let view = self.mailbox.view();
        let id = name.task.key();
        let is_minted = view.viewer.cards.iter().any(|card| {
            let rest = id
                .get(8..)
                .and_then(|rest| rest.strip_prefix(&format!("-{}", card.letter.to_lowercase())));
            card.name == name.sender
                && view.viewer.trusts(card)
                && rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        });
        Ok((is_minted || task.handoff().is_some())
            && self.places_of(name)?.iter().filter(|place| !place.unread).count() < 2)
    }
}
