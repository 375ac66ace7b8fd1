//! Searches, and what their hits do and do not show.

use anyhow::Result;

use super::Scout;
use super::state::Probe;
use crate::board::{Arrival, Task};
use crate::mailbox::index::Role;
use crate::protocol::{Kind, TaskId};
use crate::store::Area;
use crate::store::ima::Found;

impl Scout<'_> {
    /// Searches for a task id, or the start of some, and gives whether that showed every match.
    pub(super) async fn try_search(&mut self, query: &str, arrival: Arrival) -> Result<bool> {
        let Some(found) = self.ask_search(query).await? else { return Ok(false) };
        if self.state.whole {
            self.record(&found.entries, arrival)?;
            return self.note_memory(&found.elsewhere).map(|()| found.complete);
        }
        let query = query.to_lowercase();
        let mut sorted = Vec::new();
        for entry in &found.entries {
            let task = Role::of(entry).1;
            let known = self.mailbox.tasks_with(&task)?;
            let is_young = task
                .parse::<TaskId>()
                .ok()
                .and_then(|id| id.date())
                .is_some_and(|date| self.is_recent(date));
            // A cut or loosely matched hit shows nothing of the rest of its task.
            let is_all_shown = found.complete && task.starts_with(&query);
            let arrival = match !known.is_empty() && !known.iter().any(Task::is_partial) {
                true => arrival,
                false if !is_all_shown => Arrival::Partial,
                false if is_young => arrival,
                false => Arrival::Backlog,
            };
            sorted.push((entry, arrival, is_all_shown.then_some(task)));
        }
        self.mailbox.change(|change| {
            sorted.iter().try_for_each(|(entry, arrival, shown)| {
                change.record(entry, *arrival)?;
                shown.as_deref().map_or(Ok(()), |task| change.complete(Some(task)))
            })
        })?;
        self.note_memory(&found.elsewhere).map(|()| found.complete)
    }

    pub(super) async fn ask_search(&mut self, query: &str) -> Result<Option<Found>> {
        if !self.has_rested(Probe::Search) {
            return Ok(None);
        }
        let outcome = self.store.search(query).await;
        let Some(found) = self.answer(Probe::Search, outcome)? else { return Ok(None) };
        // Mail in a folder that we do not know: a new month's archive, or a racing `init`'s twin.
        let is_mail = |name: &str| matches!(Kind::of(name), Kind::Message(_));
        let strangers: Vec<_> = found
            .elsewhere
            .iter()
            .filter(|hit| is_mail(&hit.name) && !self.state.foreign.contains(&hit.folder_id))
            .collect();
        if strangers.is_empty() || self.spare_listings()? < 3 {
            return Ok(Some(found));
        }
        self.state.foreign.extend(strangers.iter().map(|hit| hit.folder_id.clone()));
        if !strangers.iter().all(|hit| hit.name.ends_with("-archived.md")) {
            self.survey().await?;
        }
        for archive in self
            .folders_in(Area::Archive)
            .await?
            .iter()
            .filter(|folder| folder.shelf == Area::Archive.into())
        {
            self.list_news(archive).await?;
        }
        let outcome = self.store.search(query).await;
        self.answer(Probe::Search, outcome)
    }
}
