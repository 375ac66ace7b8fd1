//! Filing a digest, and what schedules need to know.
//!
//! A digest is a task that its author opens and answers in one step, so it is signed, listed and
//! searched like any other, and its id shows every machine that the period has been served.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::listening::DIGEST_CHAT;
use super::outbox::add_file;
use super::{Content, Mailbox, Sent, ima_account};
use crate::database::{Commit, Records, Statements};
use crate::home::DIGEST;
use crate::protocol::{AgentName, Draft, FileName, Hash, Kind, Part, Round, Status, TaskId};
use crate::store::ima::ImaStore;
use crate::store::{Backend, Language, Shelf};

/// The attachment in which a digest tells the next one what has been covered.
const MEMORY: &str = "digest-memory.json";
/// How the names of the documents for people start.
const DOCUMENT: [&str; 2] = ["digest-", "日报-"];
/// So many digests are looked through for the latest.
const CANDIDATES: u32 = 20;

pub struct Filing {
    pub id: TaskId,
    pub language: Language,
    pub markdown: String,
    pub chat: String,
    pub memory: String,
}

/// Whether a task's id is a digest's: `{date}-digest-{time}`.
pub fn is_digest(id: &str) -> bool {
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    matches!(id.split('-').collect::<Vec<_>>()[..], [date, DIGEST, time] if is_number(date) && is_number(time))
}

impl Mailbox {
    /// Queues the task, and a copy without a header in `digests/` for people to read.
    pub fn file_digest(&self, digest: Filing) -> Result<Sent> {
        let Filing { id, language, markdown, chat, memory } = digest;
        let name = |status| FileName::new(id.clone(), Round::FIRST, self.me.clone(), status);
        let title = crate::protocol::title_of(&markdown).to_owned();
        let handoff = Content::text(title).into_draft(name(Status::Pending), self.me.clone())?;
        let handoff =
            handoff.seal(&self.key, &self.view().config.mailbox.id, self.clock.local().into())?;
        let period = id.to_string().replace(&format!("-{DIGEST}"), "");
        let document =
            format!("{}{period}-{}.md", DOCUMENT[usize::from(language == Language::Zh)], self.me);
        let parts =
            vec![Part::new(DIGEST_CHAT, chat.into()), Part::new(MEMORY, memory.clone().into())];
        // In one step, or a crash could leave the handoff for an agent to answer.
        let sent = self.queue_with(|journal| {
            add_file(
                journal,
                &self.shelf_for(Status::Pending),
                &handoff.name.to_string(),
                &handoff.text,
            )?;
            add_file(journal, &Shelf::new("digests"), &document, &markdown)?;
            journal.set_record(MEMORY, &memory)?;
            let report = Content { text: markdown, parts }
                .into_draft(name(Status::Done), self.me.clone())?;
            Ok(Draft { re: Some(Hash::of(&handoff.text)), ..report })
        })?;
        self.restore_outbox()?;
        // Only the report is mail.
        self.mark_read([(id.key(), Hash::of(&handoff.text).to_string())])?;
        Ok(sent)
    }

    /// The memories of this home's last digest, and of the latest in the mailbox by us or `others`.
    pub async fn digest_memories(&self, others: &[AgentName]) -> Result<Vec<String>> {
        let own = self.journal.database.read().record(MEMORY)?;
        let viewer = &self.view().viewer;
        let authors: Vec<_> =
            others.iter().map(|name| viewer.resolve(name)).chain([self.me.clone()]).collect();
        let latest = "SELECT task, opener FROM tasks WHERE task GLOB '[0-9]*-digest-[0-9]*' AND \
                      opener IN (SELECT value FROM json_each(?)) ORDER BY task DESC LIMIT ?";
        let latest: Vec<(String, String)> = self.index.read().rows(
            latest,
            (serde_json::to_string(&authors)?, CANDIDATES),
            |row| Ok((row.get(0)?, row.get(1)?)),
        )?;
        let (mut memories, mut day) = (Vec::from_iter(own), None);
        for (key, opener) in latest {
            // A late digest is named for when it was due, so only the day puts them in order.
            let date = key.parse::<TaskId>()?.date();
            if day.is_some_and(|day| date != day) {
                break;
            }
            self.load_bodies(&key).await?;
            let task = self.task(&key, &opener)?;
            let Some(report) = task.as_ref().and_then(|task| task.report()) else { continue };
            let files = report.file.message().map(|message| message.files()).unwrap_or_default();
            let Some(file) = files.iter().find(|file| file.name() == MEMORY) else { continue };
            match self.attachment(&report.file, file).await {
                Ok(memory) => {
                    memories.extend(String::from_utf8(memory));
                    day = Some(date);
                }
                Err(error) => tracing::warn!("this digest may repeat {key}: {error:#}"),
            }
        }
        Ok(memories)
    }

    /// Whether one of these agents has opened a task with this id. A forgery does not count.
    pub async fn has_task_by(&self, id: &TaskId, openers: &[AgentName]) -> Result<bool> {
        let by_them = || -> Result<Vec<_>> {
            let mut tasks = self.tasks_with(&id.key())?;
            tasks.retain(|task| openers.contains(&task.opener));
            Ok(tasks)
        };
        if by_them()?.iter().any(|task| task.handoff().is_none()) {
            self.load_bodies(&id.key()).await?;
        }
        // A file that cannot be read yet is more likely the real one than not.
        Ok(by_them()?.iter().any(|task| task.handoff().is_some() || task.unread().next().is_some()))
    }

    /// How far a schedule has got on this machine.
    pub fn schedule_record<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.journal.database.read().record(&format!("schedule {name}"))
    }

    pub fn set_schedule_record(&self, name: &str, record: &impl Serialize) -> Result<()> {
        let key = format!("schedule {name}");
        self.journal.database.write(Commit::Durable, |db| db.set_record(&key, record))
    }

    /// The titles that match in a knowledge base, by default the mailbox's, less kbmail's own files.
    pub async fn search_documents(&self, query: &str, base: Option<&str>) -> Result<Vec<String>> {
        let other;
        let store = match (base, self.store.backend()) {
            (None, Backend::Ima(store)) => store,
            _ => {
                let base =
                    base.context("this mailbox is not on IMA; name a knowledge base with `base`")?;
                let account =
                    ima_account(&self.environment, &self.journal, self.view().config.ima.clone());
                other = ImaStore::find(account, base, Language::default()).await?;
                &other
            }
        };
        let mut titles: Vec<_> =
            store.search(query).await?.elsewhere.into_iter().map(|hit| hit.name).collect();
        titles.retain(|title| {
            !matches!(Kind::of(title), Kind::Message(_) | Kind::Attachment(_))
                && !DOCUMENT.iter().any(|start| title.starts_with(start))
        });
        titles.sort();
        titles.dedup();
        Ok(titles)
    }
}
