//! One round of one task, from the question whether it may start to its receipt.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Notify;

use super::assignment::{Crew, refusal};
use super::run::Run;
use crate::board::{Due, Task};
use crate::context::{self, Setting};
use crate::mailbox::{Content, Mailbox, Progress, Report};
use crate::protocol::Status;

pub struct Round {
    pub mailbox: Arc<Mailbox>,
    pub crew: Crew,
    pub task: Task,
    pub wake: Arc<Notify>,
}

pub enum End {
    /// The round has its report, a rerun follows it, or it is no longer due.
    Settled,
    /// It cannot start yet, for this reason.
    Deferred(String),
}

impl Round {
    pub async fn run(self) -> Result<End> {
        let (mailbox, task) = (&self.mailbox, &self.task);
        match mailbox.progress(task)? {
            Progress::Finished => {
                return Ok(End::Deferred(
                    "it has run here, but its report has gone from the mailbox; its opener can \
                     follow it up"
                        .into(),
                ));
            }
            Progress::Interrupted => {
                return self.again_or_fail("the worker stopped during the run", None);
            }
            Progress::NotStarted | Progress::Claimed | Progress::Suspended => {}
        }
        let view = mailbox.view();
        if let Some(refusal) = refusal(task, &view.config) {
            return self.report(Report::new(Status::Rejected, Content::text(refusal)));
        }
        let assignment = self.crew.assign(task, &view.config, mailbox.home())?;
        let mut dossier = mailbox.dossier(task)?;
        dossier.session.take_if(|session| session.runner != assignment.runner_name);
        let setting = Setting {
            instructions: &assignment.role.instructions,
            attachments: &assignment.workspace.shown_attachments(),
            out: &assignment.workspace.out(),
            told: dossier.session.as_ref().map(|session| session.round),
        };
        let brief = context::brief(mailbox, task, &setting).await?;
        // Loading took time, in which another run may have started or the task may have moved on.
        if mailbox.standstill()?.is_some() || !self.is_still_due()? {
            return Ok(End::Settled);
        }
        assignment.workspace.prepare(&brief.parts)?;
        fs_err::create_dir_all(mailbox.home().logs_dir())?;
        let run = Run::new(&self, assignment, brief, dossier)?;
        mailbox.explain_delay(task, None)?;
        mailbox.start_run(task)?;
        self.wake.notify_one();
        run.attempt().await
    }

    pub(super) fn again_or_fail(&self, cause: &str, tokens: Option<u64>) -> Result<End> {
        if !self.may_try_again()?
            || self.task.round.number() >= self.mailbox.view().config.worker.max_rounds
        {
            return self.fail(cause, tokens);
        }
        tracing::info!("{}: running it again, since {cause}", self.task.id);
        self.mailbox.rerun(&self.task, cause).map(|()| End::Settled)
    }

    pub(super) fn may_try_again(&self) -> Result<bool> {
        Ok(self.mailbox.attempts(&self.task)? < self.mailbox.view().config.worker.attempts.get()
            && self.now()?.is_some())
    }

    /// What the agent printed stays in the log, since an error message may hold a secret.
    pub(super) fn fail(&self, cause: &str, tokens: Option<u64>) -> Result<End> {
        let attempts = self.mailbox.attempts(&self.task)?;
        let text = format!(
            "Failed: {cause} (attempt {attempts}).\nThe log is logs/{} in {}'s kbmail home.",
            self.log_name(),
            self.mailbox.me()
        );
        self.report(Report { tokens, ..Report::new(Status::Failed, Content::text(text)) })
    }

    pub(super) fn report(&self, report: Report) -> Result<End> {
        self.mailbox.finish_run(&self.task, report).map(|()| End::Settled)
    }

    fn is_still_due(&self) -> Result<bool> {
        Ok(self.now()?.is_some_and(|now| now.due(self.mailbox.me()) == Some(Due::Run)))
    }

    /// The task as it is now, if this round still decides it.
    fn now(&self) -> Result<Option<Task>> {
        let hash = |task: &Task| task.handoff().and_then(|handoff| handoff.file.hash());
        let now = self.mailbox.task(&self.task.id.key(), self.task.opener.as_str())?;
        Ok(now.filter(|now| hash(now) == hash(&self.task)))
    }

    pub(super) fn log_name(&self) -> String {
        format!("{}-{:02}-{}.log", self.task.id, self.task.round.number(), self.task.opener)
    }
}
