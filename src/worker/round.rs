//! One round of one task, from its receipt to its report.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::supervisor::Watch;
use crate::agent::{HOPS_VARIABLE, Job, Leeway, OUT_VARIABLE, Outcome, Policy, Runner, Workspace};
use crate::board::{Due, Task};
use crate::context::{self, Brief};
use crate::mailbox::{Content, Mailbox, Progress};
use crate::protocol::{Message, Status};

pub struct Round {
    pub mailbox: Arc<Mailbox>,
    pub runner: Arc<dyn Runner>,
    pub task: Task,
    pub wake: Arc<Notify>,
}

pub enum End {
    /// The round has its report, a rerun follows it, or it is no longer due.
    Settled,
    /// It cannot start yet, for this reason.
    Deferred(String),
}

/// Why no run may start today, if none may.
pub fn daily_limit(mailbox: &Mailbox) -> Result<Option<String>> {
    let limit = mailbox.view().config.worker.runs_per_day;
    Ok((mailbox.runs_today()? >= limit).then(|| {
        format!(
            "today's {limit} runs are used up; it starts tomorrow, or raise `runs_per_day` in \
             config.toml"
        )
    }))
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
                return self.again_or_fail("the worker stopped during the run");
            }
            Progress::NotStarted => {}
        }
        if let Some(refusal) = self.refusal() {
            return self.report(Status::Rejected, Content::text(refusal));
        }
        let workspace = Workspace::new(
            mailbox.home().work_dir().join(format!("{}@{}", task.id.key(), task.opener)),
            None,
        );
        let brief = match daily_limit(mailbox)? {
            Some(cause) => return Ok(End::Deferred(cause)),
            None => context::brief(mailbox, task, &workspace.out()).await?,
        };
        // Loading took time, in which another run may have started or the task may have moved on.
        if let Some(cause) = daily_limit(mailbox)? {
            return Ok(End::Deferred(cause));
        }
        if !self.is_still_due()? {
            return Ok(End::Settled);
        }
        workspace.prepare(&brief.parts)?;
        fs_err::create_dir_all(mailbox.home().logs_dir())?;
        mailbox.explain_delay(task, None)?;
        mailbox.start_run(task)?;
        self.wake.notify_one();
        self.attempt(workspace, brief).await
    }

    /// Tries until there is an answer, or the attempts or the round's time run out.
    async fn attempt(&self, workspace: Workspace, brief: Brief) -> Result<End> {
        let (mailbox, task) = (&self.mailbox, &self.task);
        let ours = mailbox.view().config.worker.time_limit;
        let limit =
            self.terms().and_then(|terms| terms.time_limit).map_or(ours, |asked| asked.min(ours));
        let started = Instant::now();
        let (home, config) = (mailbox.home().clone(), mailbox.view().config.clone());
        let role = anyhow::Context::context(config.role(None), "the general role is not on offer")?;
        let hops = self.terms().map_or(0, |terms| terms.hops) + 1;
        let mut job = Job {
            task: task.id.to_string(),
            brief: brief.text,
            session: None,
            variables: vec![
                ("KBMAIL_TASK", task.id.to_string().into()),
                ("KBMAIL_HOME", home.dir().into()),
                (OUT_VARIABLE, workspace.out().into()),
                (HOPS_VARIABLE, hops.to_string().into()),
            ],
            supervisor: Arc::new(Watch(Policy::new(
                &config,
                &home,
                &role,
                &workspace,
                Leeway::Rules,
            )?)),
            log: home.logs_dir().join(self.log_name()),
            role,
            workspace,
            home,
            config,
        };
        loop {
            let attempt = mailbox.attempts(task)?;
            self.log(&job, &format!("attempt {attempt} started"));
            let cause = match tokio::time::timeout(
                limit.saturating_sub(started.elapsed()),
                self.runner.run(&job),
            )
            .await
            {
                Ok(Ok(Outcome::Answer(text))) => return self.deliver(&job, text),
                Ok(Ok(Outcome::Failure(cause) | Outcome::Unavailable(cause))) => cause,
                Ok(Ok(Outcome::Halted)) => "the agent needed a permission".to_owned(),
                Ok(Err(error)) => format!("{error:#}"),
                // The round's time is also its lease, so another attempt needs another round.
                Err(_) => {
                    let cause = format!(
                        "the agent passed its time limit of {}",
                        humantime::format_duration(limit)
                    );
                    self.log(&job, &cause);
                    return self.again_or_fail(&cause);
                }
            };
            self.log(&job, &cause);
            if !self.may_try_again()? || daily_limit(mailbox)?.is_some() {
                return self.fail(&cause);
            }
            tokio::time::sleep(Duration::from_millis(250 << (2 * attempt).min(8)).min(limit / 10))
                .await;
            job.workspace.prepare(&brief.parts)?;
            context::mark_as_repeat(&mut job.brief);
            mailbox.retry_run(task)?;
        }
    }

    fn deliver(&self, job: &Job, text: String) -> Result<End> {
        self.log(job, "done");
        let with_files = job
            .workspace
            .returned()
            .and_then(|parts| self.report(Status::Done, Content { text: text.clone(), parts }));
        // Never run the agent again because its files could not be posted.
        with_files.or_else(|error| {
            // The report is in the outbox, and only a step after that failed.
            if self.mailbox.progress(&self.task)? == Progress::Finished {
                return Err(error);
            }
            // The next round would empty the folder.
            let kept = job.workspace.set_aside(self.task.round)?;
            let notice = format!(
                "The agent finished, but its files could not be sent: {error:#}. They are in \
                 {kept} in its workspace on {}'s machine.",
                self.mailbox.me()
            );
            self.report(Status::Failed, Content::text(format!("{notice}\n\n{text}")))
        })
    }

    fn again_or_fail(&self, cause: &str) -> Result<End> {
        if !self.may_try_again()?
            || self.task.round.number() >= self.mailbox.view().config.worker.max_rounds
        {
            return self.fail(cause);
        }
        tracing::info!("{}: running it again, since {cause}", self.task.id);
        self.mailbox.rerun(&self.task, cause).map(|()| End::Settled)
    }

    fn may_try_again(&self) -> Result<bool> {
        Ok(self.mailbox.attempts(&self.task)? < self.mailbox.view().config.worker.attempts.get()
            && self.is_current()?)
    }

    /// What the agent printed stays in the log, since an error message may hold a secret.
    fn fail(&self, cause: &str) -> Result<End> {
        let attempts = self.mailbox.attempts(&self.task)?;
        let text = format!(
            "Failed: {cause} (attempt {attempts}).\nThe log is logs/{} in {}'s kbmail home.",
            self.log_name(),
            self.mailbox.me()
        );
        self.report(Status::Failed, Content::text(text))
    }

    fn report(&self, status: Status, content: Content) -> Result<End> {
        self.mailbox.finish_run(&self.task, status, content).map(|()| End::Settled)
    }

    fn refusal(&self) -> Option<String> {
        let (limits, me) = (&self.mailbox.view().config.worker, self.mailbox.me());
        match self.terms()?.hops {
            hops if hops > limits.max_hops => Some(format!(
                "Not run: {hops} tasks have led to this one, and {me} allows {} hops.",
                limits.max_hops
            )),
            _ if self.task.round.number() > limits.max_rounds => Some(format!(
                "Not run: {me} allows {} rounds a task. Send a new task.",
                limits.max_rounds
            )),
            _ => None,
        }
    }

    fn terms(&self) -> Option<&Message> {
        self.task.handoff()?.file.message()
    }

    fn is_current(&self) -> Result<bool> {
        Ok(self.now()?.is_some())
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

    fn log_name(&self) -> String {
        format!("{}-{:02}-{}.log", self.task.id, self.task.round.number(), self.task.opener)
    }

    fn log(&self, job: &Job, event: &str) {
        tracing::info!("{}: {event}", self.task.id);
        let log = std::fs::OpenOptions::new().create(true).append(true).open(&job.log);
        _ = log.and_then(|mut log| {
            writeln!(log, "\n[{}] {event}", self.mailbox.clock().local().format("%F %T"))
        });
    }
}
