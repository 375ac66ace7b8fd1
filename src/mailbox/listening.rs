//! Finds the events among the tasks that have changed, and decides which machine speaks of each.

use std::collections::HashSet;

use anyhow::Result;
use chrono::DateTime;
use rusqlite::Connection;

use super::events::{News, RELAY, id_of, key_of, record};
use super::{Event, Mailbox};
use crate::board::{Arrival, Entry, Hold, Standing, Task};
use crate::database::{Commit, Records, Statements};
use crate::home::EventKind;
use crate::protocol::Status;
use crate::store::ima::Quota;
use crate::store::{self, Backend};

/// The attachment that makes a report a digest, and holds its text for a chat.
pub(super) const DIGEST_CHAT: &str = "digest-chat.txt";
/// The journal's record of when hooks or notices were set up, in seconds since 1970.
const SINCE: &str = "listening since";
/// The index's record of the last text that it had by then.
const KNOWN: &str = "known before listening";
/// How many seconds a digest's attachment may lag behind its report.
const ARRIVAL: i64 = 600;
/// So many tasks are looked at in one go, after which the worker gets its turn.
const PAGE: u32 = 32;

impl Mailbox {
    /// Looks through the tasks that have changed. Call it only once the store has been read.
    pub async fn collect_events(&self) -> Result<()> {
        let since = self.journal.database.read().record(SINCE)?;
        let since = match since {
            Some(since) => since,
            None => self.start_listening().await?,
        };
        let mut after = 0;
        loop {
            let page = "SELECT task, seq FROM changed WHERE seq > ? ORDER BY seq LIMIT ?";
            let page: Vec<(String, i64)> = self
                .index
                .read()
                .rows(page, (after, PAGE), |row| Ok((row.get(0)?, row.get(1)?)))?;
            if page.is_empty() {
                return Ok(());
            }
            for (key, seq) in page {
                match self.collect_from(&key, since).await {
                    // If the task has changed again meanwhile, it has a higher number.
                    Ok(()) => {
                        self.index.write(|db| db.run("DELETE FROM changed WHERE seq = ?", [seq]))?
                    }
                    // It is looked at again next time.
                    Err(error) if error.is::<store::Error>() => 0,
                    Err(error) => return Err(error),
                };
                after = seq;
            }
            tokio::task::yield_now().await;
        }
    }

    /// What happens from now on is history to any hook or notice that is set up later.
    pub fn stop_listening(&self) -> Result<()> {
        let forget = "DELETE FROM records WHERE key = ?";
        self.index.write(|db| db.run(forget, [KNOWN]))?;
        self.journal.database.write(Commit::Lazy, |db| db.run(forget, [SINCE])).map(drop)
    }

    /// To be called before the index changes, since a time in seconds cannot tell what came just
    /// before hooks or notices were set up from what came just after.
    pub(super) fn note_known_texts(&self, index: &Connection) -> Result<()> {
        let note = "INSERT OR IGNORE INTO records SELECT ?, ifnull(max(rowid), 0) FROM texts";
        if self.view().config.has_listeners() {
            index.run(note, [KNOWN])?;
        }
        Ok(())
    }

    /// When the config was last saved, in seconds since 1970: the latest moment at which something
    /// new in it can have been set up. What a lost journal had dealt with is not dealt with again.
    pub fn configured_at(&self) -> Result<i64> {
        let saved: DateTime<chrono::Utc> =
            fs_err::metadata(self.home.config_path())?.modified()?.into();
        let lost = self.journal.origin.lost_at.map(|at| at.timestamp() + 1);
        Ok(saved.min(self.clock.now()).timestamp().max(lost.unwrap_or(0)))
    }

    /// Sets aside what happened before there was anyone to tell.
    async fn start_listening(&self) -> Result<i64> {
        let since = self.configured_at()?;
        let keys = "SELECT DISTINCT task, task IN (SELECT task FROM changed) FROM tasks";
        let keys: Vec<(String, bool)> =
            self.index.read().rows(keys, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let known = "SELECT hash FROM texts, records WHERE key = ? AND texts.rowid <= value + 0";
        let known: HashSet<String> =
            self.index.read().column(known, [KNOWN])?.into_iter().collect();
        let is_known =
            |entry: &Entry| entry.file.hash().is_some_and(|it| known.contains(&it.to_string()));
        let mut old = Vec::new();
        for page in keys.chunks(PAGE as usize) {
            for (key, has_changed) in page {
                for task in self.tasks_with(key)? {
                    let is_old = |entry: &&Entry| {
                        !has_changed || is_known(entry) || predates(&task, entry, since)
                    };
                    old.extend(task.entries.iter().filter(is_old).map(|old| key_of(&task, old)));
                }
            }
            tokio::task::yield_now().await;
        }
        self.journal.database.write(Commit::Durable, |db| {
            old.iter().try_for_each(|key| record(db, &id_of(key), None))?;
            db.set_record(SINCE, &since)
        })?;
        Ok(since)
    }

    async fn collect_from(&self, key: &str, since: i64) -> Result<()> {
        let news = || -> Result<Vec<(Task, usize)>> {
            let mut news = Vec::new();
            for task in self.tasks_with(key)? {
                for (at, entry) in task.entries.iter().enumerate() {
                    // A new index meets old files for the first time.
                    let is_old =
                        entry.file.arrival != Arrival::Fresh && predates(&task, entry, since);
                    if !is_old && !self.is_announced(&id_of(&key_of(&task, entry)))? {
                        news.push((task.clone(), at));
                    }
                }
            }
            Ok(news)
        };
        let is_overheard = |(task, at): &(Task, usize)| self.overhears(task, &task.entries[*at]);
        if self.is_spokesperson()
            && news()?.iter().any(is_overheard)
            && self.can_spare_downloads()?
        {
            self.load_bodies(key).await?;
        }
        for (task, at) in news()? {
            self.consider(&task, &task.entries[at]).await?;
        }
        Ok(())
    }

    async fn consider(&self, task: &Task, entry: &Entry) -> Result<()> {
        let (sender, me) = (&entry.file.name.sender, &self.me);
        let is_ours = task.opener == *me || sender == me || task.shown_assignee() == Some(me);
        let speaks = self.spokesperson().map_or(is_ours, |name| name == *me);
        let message = entry.file.message();
        let body = message.map_or("", |message| &message.body);
        let event = |kind, text: &str| self.task_event(task, entry, kind, text);

        let event = match (entry.standing, entry.status()) {
            (Standing::Held(_), _) if entry.to.as_ref().is_none_or(|to| to == me) => {
                let text = format!("{} waits for `kbmail approve` on {me}.", entry.file.name);
                return self.announce_own(event(EventKind::Held, &text));
            }
            (Standing::Held(Hold::UnknownKey), status) if speaks && status.is_report() => {
                let text = format!("{me} cannot announce {sender}'s results until it trusts it.");
                return self.alert(&format!("untrusted {sender}"), &text);
            }
            (Standing::Unread, _) if self.is_spokesperson() && self.overhears(task, entry) => {
                let text = format!("Going by its name alone: {me} has no downloads to spare.");
                event(kind_of(entry), &text)
            }
            (Standing::Counts, Status::Ping) if entry.to.as_ref() == Some(me) => {
                let relayed = body.strip_prefix(RELAY).map(serde_json::from_str::<Event>);
                let Some(Ok(relayed)) = relayed else { return Ok(()) };
                let id = id_of(&key_of(task, entry));
                let event = Event { id, agent: sender.to_string(), ..relayed };
                return self.announce(News { event, for_hooks: false, for_notices: true });
            }
            (Standing::Counts, _) if !is_ours && !speaks => return Ok(()),
            // A question that has its answer needs nobody any more.
            (Standing::Counts, Status::Blocked) if task.report() != Some(entry) => return Ok(()),
            (Standing::Counts, Status::Running) if entry.file.name.note.is_none() => {
                event(EventKind::Started, "")
            }
            (Standing::Counts, Status::Cancelled) => event(EventKind::Cancelled, ""),
            (Standing::Counts, status) if Status::REPORTS.contains(&status) => {
                match self.digest_for_chat(task, entry).await? {
                    Some(text) => event(EventKind::Digest, &text),
                    None => event(kind_of(entry), body),
                }
            }
            _ => return Ok(()),
        };
        self.announce(News { event, for_hooks: is_ours, for_notices: speaks })
    }

    /// If its text does not arrive in time, a digest is announced like any report, by its opening.
    async fn digest_for_chat(&self, task: &Task, report: &Entry) -> Result<Option<String>> {
        let message = report.file.message().filter(|_| report.file.name.sender == task.opener);
        let mut files = message.iter().flat_map(|message| message.files());
        let Some(chat) = files.find(|file| file.name() == DIGEST_CHAT) else { return Ok(None) };
        match self.attachment(&report.file, chat).await {
            Err(error) if self.clock.now().timestamp() - self.summary(task)?.since < ARRIVAL => {
                Err(error)
            }
            chat => Ok(chat.ok().and_then(|chat| String::from_utf8(chat).ok())),
        }
    }

    /// Whether it is a trusted agent's report to another, which the board has no need to download.
    fn overhears(&self, task: &Task, entry: &Entry) -> bool {
        let name = &entry.file.name;
        entry.standing == Standing::Unread
            && Status::REPORTS.contains(&name.status)
            && matches!(self.store.backend(), Backend::Ima(_))
            && ![&task.opener, &name.sender].contains(&&self.me)
            && task.assignee().is_none_or(|assignee| *assignee == name.sender)
            && self.view().viewer.trusted.contains_key(&name.sender)
    }

    /// A third of the day's downloads is kept for this agent's own work.
    fn can_spare_downloads(&self) -> Result<bool> {
        let Backend::Ima(store) = self.store.backend() else { return Ok(true) };
        let downloads = store.ledger().usage(Quota::Downloads)?;
        Ok(downloads.left > downloads.limit / 3)
    }
}

fn kind_of(report: &Entry) -> EventKind {
    let is_request = report.file.message().is_some_and(|message| message.request.is_some());
    match report.status() {
        Status::Done => EventKind::Done,
        Status::Blocked if is_request => EventKind::Approval,
        Status::Blocked => EventKind::Blocked,
        Status::Rejected => EventKind::Rejected,
        _ => EventKind::Failed,
    }
}

/// By its writer's clock, which is all there is to go by. An unread file has its task's date. A
/// held one may state any time, and still needs a person.
fn predates(task: &Task, entry: &Entry, since: i64) -> bool {
    let stated = entry.file.message().and_then(|message| message.created_at);
    let dated = || Some(task.id.date()?.succ_opt()?.and_hms_opt(0, 0, 0)?.and_utc().timestamp());
    !entry.is_held()
        && stated.map(|time| time.seconds()).or_else(dated).is_none_or(|time| time < since)
}
