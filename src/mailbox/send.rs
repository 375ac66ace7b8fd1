//! Opening a task.

use anyhow::{Result, ensure};
use rusqlite::Connection;

use super::outbox::ATTACHMENT_LIMIT;
use super::sync::tolerate;
use super::{Effort, Mailbox, Sent};
use crate::board::Task;
use crate::database::Records;
use crate::home::random;
use crate::protocol::{AgentName, Draft, Fallback, FileName, Part, Round, Status, TaskId, Terms};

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
    /// Without one, the only other agent that could do it, or whichever of several claims it.
    pub to: Option<AgentName>,
    /// Without one, an id is generated.
    pub id: Option<TaskId>,
    pub terms: Terms,
    pub content: Content,
}

impl Mailbox {
    /// Queues a handoff, and gives its recipient if it has one. [`Mailbox::deliver`] publishes it.
    pub async fn send(&self, mut task: NewTask) -> Result<(Sent, Option<AgentName>)> {
        self.learn_ids(&task).await?;
        if task.to.is_none() {
            task.to = self.default_agent(&task.terms).await?;
        }
        task.terms.after = self.check_after(&task.terms.after, task.id.as_ref()).await?;
        let task = self.check_new(task).await?;
        let to = task.to.clone();
        Ok((self.queue_with(|journal| self.first_handoff(journal, task))?, to))
    }

    /// Queues a ping, which the other worker answers without running anything.
    pub async fn ping(&self, to: AgentName) -> Result<(Sent, AgentName)> {
        let task = NewTask { content: Content::text("ping"), ..NewTask::default() };
        self.learn_ids(&task).await?;
        let to = self.named_agent(&to).await?;
        ensure!(
            self.view().viewer.trusted.contains_key(&to),
            "{to}'s answer would be held; run `kbmail trust {to}` first"
        );
        let sent = self.queue_with(|journal| {
            let name =
                FileName::new(self.mint_id(journal)?, Round::FIRST, self.me.clone(), Status::Ping);
            task.content.into_draft(name, to.clone())
        })?;
        Ok((sent, to))
    }

    /// A new index has yet to learn which ids are taken.
    pub(super) async fn learn_ids(&self, task: &NewTask) -> Result<()> {
        if task.id.is_some() || !self.has_synced()? {
            tolerate(self.refresh(Effort::Glance).await)?;
        }
        Ok(())
    }

    /// Resolves the agents that it names, and fills in this home's defaults.
    pub(super) async fn check_new(&self, mut task: NewTask) -> Result<NewTask> {
        let defaults = &self.view().config.worker;
        if let Some(to) = &mut task.to {
            *to = self.named_agent(to).await?;
        }
        self.ensure_offered(task.to.as_ref(), &task.terms).await?;
        task.terms.time_limit.get_or_insert(defaults.time_limit);
        task.terms.fallback =
            task.terms.fallback.or_else(|| defaults.fallback.clone().filter(|_| task.to.is_some()));
        if let Some(Fallback::Agent(name)) = &mut task.terms.fallback {
            *name = self.named_agent(name).await?;
        }
        if let Some(id) = &task.id {
            self.ensure_unused(id).await?;
        }
        Ok(task)
    }

    /// A task that cannot start at once, or is for anyone, goes on the board.
    pub(super) fn first_handoff(&self, journal: &Connection, task: NewTask) -> Result<Draft> {
        let id = task.id.map_or_else(|| self.mint_id(journal), Ok)?;
        let is_direct = task.to.is_some() && task.terms.after.is_empty();
        let status = if is_direct { Status::Pending } else { Status::Open };
        let name = FileName::new(id, Round::FIRST, self.me.clone(), status);
        Ok(Draft { terms: task.terms, ..task.content.into_draft(name, task.to)? })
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

    pub(super) fn mint_id(&self, journal: &Connection) -> Result<TaskId> {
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
        match lost_today || letter_shared || self.may_have_twin(journal)? {
            true => Ok(format!("{id}-{}", hex::encode(random::<2>()?)).parse()?),
            false => Ok(id),
        }
    }
}
