//! What has happened that someone may want to hear of. The journal has each event once.

use anyhow::Result;
use chrono::{DateTime, FixedOffset};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::Mailbox;
use crate::board::{Entry, Task};
use crate::database::{Commit, Statements};
use crate::home::EventKind;
use crate::protocol::{AgentName, Draft, FileName, Hash, Round, Status};

/// Opens a ping that brings the spokesperson something to announce.
pub(super) const RELAY: &str = "For the group:\n";

/// What a hook reads on stdin, and a plain webhook is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The same if the event is ever sent again.
    pub id: String,
    pub event: EventKind,
    pub at: DateTime<FixedOffset>,
    /// On whose machine it was seen.
    pub agent: String,
    pub task: Option<String>,
    pub round: Option<u16>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub title: Option<String>,
    pub role: Option<String>,
    pub workspace: Option<String>,
    pub text: String,
}

/// An event, and whom it is for.
#[derive(Serialize, Deserialize)]
pub struct News {
    pub event: Event,
    pub for_hooks: bool,
    pub for_notices: bool,
}

impl Mailbox {
    /// Tells the owner, in the log and through hooks and notices, the first time that it is called
    /// with this `key`. Put a date or a file's name in the key of something that can recur.
    pub fn alert(&self, key: &str, text: &str) -> Result<()> {
        let event = self.event(&format!("alert {key}"), EventKind::Alert, text);
        if !self.is_announced(&event.id)? {
            tracing::warn!("{text}");
            self.announce_own(event)?;
        }
        Ok(())
    }

    /// Whether this home has not been asked about this `key` before.
    pub fn is_first_time(&self, key: &str) -> Result<bool> {
        let is_first = !self.is_announced(&id_of(key))?;
        self.journal.database.write(Commit::Lazy, |db| record(db, &id_of(key), None))?;
        Ok(is_first)
    }

    /// An event that concerns no task. Its id follows from `key`.
    pub fn event(&self, key: &str, kind: EventKind, text: &str) -> Event {
        Event {
            id: id_of(key),
            event: kind,
            at: chrono::SubsecRound::trunc_subsecs(self.clock.local(), 0),
            agent: self.me.to_string(),
            task: None,
            round: None,
            from: None,
            to: None,
            title: None,
            role: None,
            workspace: None,
            text: text.to_owned(),
        }
    }

    /// What a file means for its task.
    pub fn task_event(&self, task: &Task, entry: &Entry, kind: EventKind, text: &str) -> Event {
        let terms = task.terms();
        Event {
            task: Some(self.name_of(task)),
            round: Some(entry.file.name.round.number()),
            from: Some(task.opener.to_string()),
            to: task.shown_assignee().map(ToString::to_string),
            // Without a handoff that counts, the title is a stranger's text.
            title: task.handoff().and(task.title()).map(str::to_owned),
            role: terms.role.as_ref().map(ToString::to_string),
            workspace: terms.workspace.as_ref().map(ToString::to_string),
            ..self.event(&key_of(task, entry), kind, text)
        }
    }

    pub(super) fn spokesperson(&self) -> Option<AgentName> {
        let view = self.view();
        view.config.spokesperson.as_ref().map(|name| view.viewer.resolve(name))
    }

    pub(super) fn is_spokesperson(&self) -> bool {
        self.spokesperson().as_ref() == Some(&self.me)
    }

    /// For what no other machine can know. One without notices of its own tells the spokesperson,
    /// in a ping, which is signed and starts no agent.
    pub(super) fn announce_own(&self, event: Event) -> Result<()> {
        let is_mute = self.view().config.notices.is_empty();
        let news = News { event, for_hooks: true, for_notices: true };
        let Some(spokesperson) = self.spokesperson().filter(|name| is_mute && *name != self.me)
        else {
            return self.announce(news);
        };
        // It has to fit in the ping itself.
        let text = format!("{:.300}", news.event.text);
        let relayed = serde_json::to_string(&Event { title: None, text, ..news.event.clone() })?;
        self.queue_with(|journal| {
            record(journal, &news.event.id, Some(&news))?;
            let id = self.mint_id(journal)?;
            let name = FileName::new(id, Round::FIRST, self.me.clone(), Status::Ping);
            Ok(Draft::new(name, spokesperson, format!("{RELAY}{relayed}")))
        })?;
        self.home.worker_bell().ring();
        Ok(())
    }

    pub(super) fn announce(&self, news: News) -> Result<()> {
        let kept = Some(&news).filter(|_| self.view().config.has_listeners());
        self.journal.database.write(Commit::Lazy, |db| record(db, &news.event.id, kept))
    }

    pub(super) fn is_announced(&self, id: &str) -> Result<bool> {
        self.journal.database.read().exists("SELECT 1 FROM events WHERE id = ?", [id])
    }
}

pub(super) fn record(journal: &Connection, id: &str, news: Option<&News>) -> Result<()> {
    let news = news.map(serde_json::to_string).transpose()?;
    journal.run("INSERT OR IGNORE INTO events VALUES (?, ?)", (id, news)).map(drop)
}

/// By name, so that it is known before a download, and a file that keeps changing is one event.
pub(super) fn key_of(task: &Task, entry: &Entry) -> String {
    let held = if entry.is_held() { " held" } else { "" };
    format!("{} {}{held}", entry.file.name.key(), task.opener)
}

pub(super) fn id_of(key: &str) -> String {
    format!("{:.20}", Hash::of(key).to_string())
}
