//! Opening a task.

use anyhow::{Result, ensure};
use rusqlite::Connection;

use super::outbox::ATTACHMENT_LIMIT;
use super::sync::tolerate;
use super::{Effort, Mailbox, Sent};
use crate::board::Task;
use crate::database::Records;
use crate::home::random;
use crate::protocol::{AgentName, Draft, FileName, Part, Round, Status, TaskId, Terms};

/// The most that is read from one file that the user names.
pub const INPUT_LIMIT: u64 = ATTACHMENT_LIMIT;

/// What a person or an agent has to say.
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub text: String,
    pub parts: Vec<Part>,
}

impl Content {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), parts: Vec::new() }
    }

    pub(super) fn into_draft(
        self,
        name: FileName,
        to: impl Into<Option<AgentName>>,
    ) -> Result<Draft> {
        ensure!(
            !self.text.trim().is_empty(),
            "there is no text to send; give some, or a file with --file"
        );
        Ok(Draft { parts: self.parts, ..Draft::new(name, to, self.text) })
    }
}

#[derive(Clone, Debug, Default)]
pub struct NewTask {
    /// Without one, the only other agent, or this one if it is alone.
    pub to: Option<AgentName>,
    /// Without one, an id is generated.
    pub id: Option<TaskId>,
    pub terms: Terms,
    pub content: Content,
}

impl Mailbox {
    /// Queues a handoff, and gives its recipient. [`Mailbox::deliver`] publishes it.
    pub async fn send(&self, task: NewTask) -> Result<(Sent, AgentName)> {
        self.open_task(task, Status::Pending).await
    }

    /// Queues a ping, which the other worker answers without running anything.
    pub async fn ping(&self, to: AgentName) -> Result<(Sent, AgentName)> {
        let to = self.recipient(Some(&to)).await?;
        ensure!(
            self.view().viewer.trusted.contains_key(&to),
            "{to}'s answer would be held; run `kbmail trust {to}` first"
        );
        self.open_task(
            NewTask { to: Some(to), content: Content::text("ping"), ..NewTask::default() },
            Status::Ping,
        )
        .await
    }

    async fn open_task(&self, task: NewTask, status: Status) -> Result<(Sent, AgentName)> {
        // A new index has yet to learn which ids are taken.
        if task.id.is_some() || !self.has_synced()? {
            tolerate(self.refresh(Effort::Glance).await)?;
        }
        let to = self.recipient(task.to.as_ref()).await?;
        self.ensure_offered(Some(&to), &task.terms).await?;
        if let Some(id) = &task.id {
            self.ensure_unused(id).await?;
        }
        let sent = self.queue_with(|journal| {
            let id = task.id.map_or_else(|| self.mint_id(journal), Ok)?;
            let name = FileName::new(id, Round::FIRST, self.me.clone(), status);
            let time_limit = (status == Status::Pending)
                .then(|| task.terms.time_limit.unwrap_or(self.view().config.worker.time_limit));
            Ok(Draft {
                terms: Terms { time_limit, ..task.terms },
                ..task.content.into_draft(name, to.clone())?
            })
        })?;
        Ok((sent, to))
    }

    /// A forged or held file in our name does not take an id from us.
    async fn ensure_unused(&self, id: &TaskId) -> Result<()> {
        self.load_bodies(&id.key()).await?;
        let is_ours = |task: &Task| {
            task.opener == self.me
                && (task.handoff().is_some()
                    || task.is_closed()
                    || task.unread().any(|entry| entry.status().is_handoff()))
        };
        ensure!(
            !self.tasks_with(&id.key())?.iter().any(|task| is_ours(task) || task.is_history()),
            "there is a task {id} already; choose another id, or follow it up with `kbmail reply \
             {id}`"
        );
        Ok(())
    }

    fn mint_id(&self, journal: &Connection) -> Result<TaskId> {
        let (view, today) = (self.view(), self.clock.local().date_naive());
        let letter = &view.config.letter;
        let counter = format!("count {today}");
        let mut count: u32 = journal.record(&counter)?.unwrap_or(0) + 1;
        while self.index.has_id(&TaskId::generated(today, letter, count)?.key())? {
            count += 1;
        }
        journal.set_record(&counter, &count)?;
        let id = TaskId::generated(today, letter, count)?;

        // The lost journal may have minted ids today that we cannot see.
        let lost_today = self
            .journal
            .origin
            .lost_at
            .is_some_and(|at| self.clock.localise(at).date_naive() >= today);
        let letter_shared = view
            .viewer
            .cards
            .iter()
            .any(|card| card.letter == *letter && card.key != self.key.public());
        match lost_today || letter_shared {
            true => Ok(format!("{id}-{}", hex::encode(random::<2>()?)).parse()?),
            false => Ok(id),
        }
    }
}
