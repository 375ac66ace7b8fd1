//! One round of one task, from the question whether it may start to its receipt.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::sync::Notify;

use super::assignment::refusal;
use super::run::Run;
use crate::agent::{Crew, Workspace};
use crate::board::{Due, Task};
use crate::context::{self, Session, Setting};
use crate::digest::evidence;
use crate::mailbox::{Content, Mailbox, Progress, Report};
use crate::protocol::{Part, Status};

pub struct Round {
    pub mailbox: Arc<Mailbox>,
    pub crew: Crew,
    pub task: Task,
    pub wake: Arc<Notify>,
}

pub enum End {
    /// The round has its report, a rerun follows it, or it is no longer due.
    Settled,
    /// It goes on at once, with a new run.
    Again,
    /// It cannot start yet, for this reason.
    Deferred(String),
}

impl Round {
    pub async fn run(mut self) -> Result<End> {
        loop {
            match self.run_once().await? {
                End::Again if let Some(now) = self.now()? => self.task = now,
                end => return Ok(end),
            }
        }
    }

    async fn run_once(&self) -> Result<End> {
        let (mailbox, task) = (&self.mailbox, &self.task);
        if let Some(cause) = mailbox.why_not_ours_yet(task)? {
            return Ok(End::Deferred(cause));
        }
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
        let mut assignment = self.crew.assign(task, &view.config, mailbox.home())?;
        evidence::add_rule(task.terms(), &mut assignment.role.instructions);
        let groundwork = mailbox.groundwork(task).await?;
        if !self.win().await? {
            return Ok(End::Settled);
        }
        let mut dossier = mailbox.dossier(task)?;
        dossier.session.take_if(|session| session.runner != assignment.runner_name);
        let setting = Setting {
            instructions: &assignment.role.instructions,
            attachments: &assignment.workspace.shown_attachments(),
            out: &assignment.workspace.out(),
            groundwork: &groundwork,
            session: (dossier.session.as_ref())
                .map(|kept| Session { round: kept.round, recalled: &dossier.recalled }),
        };
        let brief = context::brief(mailbox, task, &setting).await?;
        dossier.recalled.clone_from(&brief.recalled);
        if let Some(veto) = crate::notice::veto(mailbox, task).await? {
            return self.report(Report::new(Status::Rejected, Content::text(veto)));
        }
        // Loading took time, in which another run may have started or the task may have moved on.
        if mailbox.standstill()?.is_some() || !self.is_due_as(Due::Run)? {
            return Ok(End::Settled);
        }
        self.prepare(&assignment.workspace, &brief.parts)?;
        fs_err::create_dir_all(mailbox.home().logs_dir())?;
        let run = Run::new(self, assignment, brief, dossier, &groundwork)?;
        mailbox.explain_delay(task, None)?;
        mailbox.start_run(task)?;
        self.wake.notify_one();
        run.attempt().await
    }

    /// Claims a task that is for anyone. After a claim or a takeover, another agent's may be on its
    /// way, so this waits for that, and says whether the round is still ours.
    async fn win(&self) -> Result<bool> {
        let (mailbox, task) = (&self.mailbox, &self.task);
        if task.is_unclaimed() {
            // Loading its dependencies took time.
            if !self.is_due_as(Due::Claim)? {
                return Ok(false);
            }
            mailbox.claim(task)?;
            self.wake.notify_one();
        }
        let is_contested = match mailbox.progress(task)? {
            Progress::NotStarted => task.is_takeover(),
            progress => progress == Progress::Claimed,
        };
        let wait = task.contest(&mailbox.view().viewer);
        if !is_contested || wait.is_zero() {
            return Ok(true);
        }
        mailbox.flush().await?;
        ensure!(!mailbox.has_unsent(&task.id)?, "its claim is still in the outbox");
        tokio::time::sleep(wait).await;
        mailbox.look_again(task).await?;
        self.is_due_as(Due::Run)
    }

    /// Work that stopped for a question, a permission or a pause goes on from where it was.
    pub(super) fn prepare(&self, workspace: &Workspace, parts: &[Part]) -> Result<()> {
        let task = &self.task;
        if self.mailbox.progress(task)? == Progress::Suspended {
            return workspace.top_up(parts, &[]);
        }
        let last_report = task.entries.iter().rfind(|it| it.counts() && it.status().is_report());
        match last_report.is_some_and(|report| report.status() == Status::Blocked) {
            true => {
                let new = task.handoff().and_then(|handoff| handoff.file.message());
                workspace.top_up(parts, new.map(|message| message.files()).unwrap_or_default())
            }
            false => workspace.prepare(parts),
        }
    }

    /// Takes an overdue round over, unless a last look shows its agent alive.
    pub async fn rescue(self) -> Result<End> {
        let mailbox = &self.mailbox;
        // Taking a task that cannot start here would only keep it from the others.
        self.crew.assign(&self.task, &mailbox.view().config, mailbox.home())?;
        mailbox.groundwork(&self.task).await?;
        let Some(task) = mailbox.look_again(&self.task).await? else { return Ok(End::Settled) };
        if let Some(cause) = mailbox.why_not_ours_yet(&task)? {
            return Ok(End::Deferred(cause));
        }
        if task.unread_news().next().is_some() {
            return Ok(End::Deferred("a file of it has to be read before a takeover".into()));
        }
        if task.due(mailbox.me()) == Some(Due::Rescue)
            && mailbox.is_overdue(&mailbox.summary(&task)?)?
        {
            mailbox.rescue(&task)?;
        }
        Ok(End::Settled)
    }

    pub(super) fn again_or_fail(&self, cause: &str, tokens: Option<u64>) -> Result<End> {
        self.next_round_or_fail(cause, tokens, Mailbox::rerun)
    }

    /// After a run that outlived its lease, another agent gets the next try if one may.
    pub(super) fn pass_on_or_fail(&self, cause: &str, tokens: Option<u64>) -> Result<End> {
        self.next_round_or_fail(cause, tokens, Mailbox::give_up_run)
    }

    fn next_round_or_fail(
        &self,
        cause: &str,
        tokens: Option<u64>,
        open: fn(&Mailbox, &Task, &str) -> Result<()>,
    ) -> Result<End> {
        if !self.may_try_again()?
            || self.task.round.number() >= self.mailbox.view().config.worker.max_rounds
        {
            return self.fail(cause, tokens);
        }
        tracing::info!("{}: running it again, since {cause}", self.task.id);
        open(&self.mailbox, &self.task, cause).map(|()| End::Settled)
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

    fn is_due_as(&self, due: Due) -> Result<bool> {
        Ok(self.now()?.is_some_and(|now| now.due(self.mailbox.me()) == Some(due)))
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
