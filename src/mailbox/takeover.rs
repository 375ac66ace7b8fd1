//! Moving a round from one agent to another.

use anyhow::{Result, ensure};

use super::scan::Reach;
use super::scout::Scout;
use super::{Content, Mailbox, Sent};
use crate::board::Task;
use crate::protocol::{AgentName, Draft, Fallback, FileName, Status};
use crate::store::Backend;

impl Mailbox {
    /// By hand: to the named agent, or else to this one.
    pub async fn take_over(&self, task: &Task, to: Option<&AgentName>) -> Result<Sent> {
        let to = self.named_agent(to.unwrap_or(&self.me)).await?;
        ensure!(
            task.is_open(),
            "{} is {}, so there is no run to take over; its opener can `kbmail retry` it or reply",
            task.id,
            task.status
        );
        ensure!(
            task.assignee() != Some(&to),
            "{to} has {} already; name another agent with --to",
            task.id
        );
        self.ensure_offered(Some(&to), task.terms()).await?;
        self.queue(self.passed_on(task, Some(to), &format!("{} moved it by hand", self.me))?)
    }

    /// For a round that is overdue.
    pub fn rescue(&self, task: &Task) -> Result<()> {
        let cause = format!("{} has gone silent", task.assignee().unwrap_or(&self.me));
        tracing::warn!("{}: taking it over, since {cause}", task.id);
        self.queue(self.passed_on(task, Some(self.me.clone()), &cause)?).map(drop)
    }

    /// The next round of the same work, for `to` or else for anyone. It sets aside whatever the
    /// current round still yields.
    pub(super) fn passed_on(
        &self,
        task: &Task,
        to: Option<AgentName>,
        cause: &str,
    ) -> Result<Draft> {
        let stays = to.is_some() && to.as_ref() == task.assignee();
        let words = format!("{}: {cause}.", if stays { "Running again" } else { "Passed on" });
        let mut draft = self.continuation(task, Content::text(words))?;
        // The two change places, so that the task still has somewhere to fall.
        if let (Some(Fallback::Agent(stand_in)), Some(first)) =
            (&mut draft.terms.fallback, task.assignee())
            && Some(&*stand_in) == to.as_ref()
        {
            *stand_in = first.clone();
        }
        let status = if to.is_some() { Status::Pending } else { Status::Open };
        Ok(Draft { name: FileName { status, ..draft.name }, to, again: true, ..draft })
    }

    /// The task as the store has it this moment, before a step that a file on its way would undo.
    pub async fn look_again(&self, task: &Task) -> Result<Option<Task>> {
        let key = task.id.key();
        match self.store.backend() {
            // A sync tool may have brought its report straight into the archive.
            Backend::Folder(_) if task.falls_to(&self.me) => self.scan(Reach::Everything).await?,
            Backend::Folder(_) => self.scan(Reach::Active).await?,
            Backend::Ima(store) => Scout::take_turn(self, store).await?.look_again(task).await?,
        }
        self.task(&key, task.opener.as_str())
    }
}
