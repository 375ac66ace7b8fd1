//! A round that has started: the agent's attempts, and the report that they come to.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::UNTIL_ROOM;
use super::assignment::Assignment;
use super::request;
use super::round::{End, Round};
use super::supervisor::{Halt, Watch};
use crate::agent::{Guard, Job, Leeway, OUT_VARIABLE, Occasion, Outcome, Policy, Runner, Session};
use crate::board::Task;
use crate::context::{self, Brief};
use crate::database::is_full;
use crate::desk::{self, Channel};
use crate::digest::evidence::{self, Checker};
use crate::mailbox::{Content, Dossier, PAUSED, Progress, Report};
use crate::protocol::{Hash, Part, Request, Status};

/// For a session that has been told all of this round already.
const INTERRUPTED: &str = "You were interrupted, through no fault of yours. Carry on with the task, \
    and make your last call again if it was not done.";
const LAST_LOOK: Duration = Duration::from_millis(250);

pub struct Run<'a> {
    round: &'a Round,
    job: Job,
    runner: Arc<dyn Runner>,
    runner_name: String,
    watch: Arc<Watch>,
    confinement: Request,
    parts: Vec<Part>,
    built_on: Vec<Hash>,
    /// The number of the latest progress note.
    beat: AtomicU8,
}

impl<'a> Run<'a> {
    pub fn new(
        round: &'a Round,
        assignment: Assignment,
        brief: Brief,
        dossier: Dossier,
        groundwork: &[Task],
    ) -> Result<Self> {
        let (mailbox, task) = (&round.mailbox, &round.task);
        let Assignment { role, workspace, runner, runner_name } = assignment;
        let (home, mut config, guard) =
            (mailbox.home().clone(), mailbox.view().config.clone(), runner.guard());
        let confinement =
            if guard == Guard::Sandbox { Request::Sandboxed } else { Request::Unconfined };
        let is_free = dossier.is_free(confinement) || (role.free && guard == Guard::Sandbox);
        let leeway = if is_free { Leeway::Free } else { Leeway::Rules };
        let policy =
            (guard != Guard::None).then(|| Policy::new(&config, &home, &role, &workspace, leeway));
        // After the policy is made, which would otherwise take these for allowed.
        dossier.openings().for_each(|openings| config.sandbox.widen(openings.clone()));
        let session = dossier.session.as_ref().zip(brief.news).map(|(kept, news)| {
            let id = kept.id.clone();
            if kept.round == task.decided_round().number() {
                return Session { id, news: INTERRUPTED.into(), occasion: Occasion::Interruption };
            }
            let grant = task.answered_request().and_then(|(answer, _)| answer.grant());
            Session { id, news, occasion: grant.map_or(Occasion::Mail, Occasion::Ruling) }
        });
        let watch = Watch::new(mailbox.clone(), task.clone(), policy.transpose()?, guard, dossier);
        let watch = Arc::new(watch);
        let job = Job {
            task: task.id.to_string(),
            brief: brief.text,
            session,
            variables: vec![
                ("KBMAIL_TASK", task.id.to_string().into()),
                ("KBMAIL_ROLE", role.name.as_str().into()),
                (OUT_VARIABLE, workspace.out().into()),
            ],
            supervisor: watch.clone(),
            log: home.logs_dir().join(round.log_name()),
            role,
            workspace,
            home,
            config,
        };
        let built_on = groundwork.iter().filter_map(|task| task.report()?.file.hash()).collect();
        let beat = AtomicU8::new(task.beat().unwrap_or(0));
        Ok(Self {
            built_on,
            beat,
            round,
            job,
            runner,
            runner_name,
            watch,
            confinement,
            parts: brief.parts,
        })
    }

    /// Tries until there is an answer, or the attempts or the round's time run out.
    pub async fn attempt(mut self) -> Result<End> {
        let (round, mailbox, task) = (self.round, &self.round.mailbox, &self.round.task);
        let ours = self.job.role.time_limit;
        let limit = task.terms().time_limit.map_or(ours, |asked| asked.min(ours));
        let deadline = Instant::now() + limit;
        let caller = desk::Run::new(&self.job, task.terms().hops.saturating_add(1));
        let channel = Channel::open(mailbox.clone(), caller).await?;
        self.job.variables.push(channel.variable());
        let mut noted = Instant::now();
        loop {
            let attempt = mailbox.attempts(task)?;
            self.log(&format!("attempt {attempt} started"));
            let outcome = self.run_until(deadline, &mut noted).await;
            if let Some(Ok(Outcome::Breach(cause))) = &outcome {
                return self.condemn(cause);
            }
            match self.watch.halt() {
                Some(Halt::Request(action)) => {
                    return self.ask(request::describe(&action, self.job.workspace.dir()));
                }
                Some(Halt::Narrowing) => return self.narrow(),
                None => {}
            }
            let cause = match outcome {
                Some(Ok(Outcome::Answer(text))) => {
                    return match self.substantiate(text, deadline, &mut noted).await {
                        Ok(text) => self.hand_in(text).await,
                        Err(breach) => self.condemn(&breach),
                    };
                }
                Some(Ok(Outcome::Unavailable(cause))) => return self.suspend(&cause),
                Some(Ok(Outcome::Failure(cause) | Outcome::Breach(cause))) => cause,
                Some(Ok(Outcome::Halted)) => "the agent stopped without an answer".to_owned(),
                Some(Err(error)) => format!("{error:#}"),
                // The round's time is also its lease, so another attempt needs another round.
                None => {
                    let limit = humantime::format_duration(limit);
                    let cause = format!("the agent passed its time limit of {limit}");
                    self.log(&cause);
                    return round.pass_on_or_fail(&cause, self.watch.tokens());
                }
            };
            self.log(&cause);
            if !round.may_try_again()? {
                return round.fail(&cause, self.watch.tokens());
            }
            if mailbox.standstill()?.is_some() {
                return round.again_or_fail(&cause, self.watch.tokens());
            }
            tokio::time::sleep(Duration::from_millis(250 << (2 * attempt).min(8)).min(limit / 10))
                .await;
            round.prepare(&self.job.workspace, &self.parts)?;
            context::mark_as_repeat(&mut self.job.brief);
            self.job.session.iter_mut().for_each(|it| context::mark_as_repeat(&mut it.news));
            mailbox.retry_run(task)?;
        }
    }

    /// One attempt, with the notes that fall due during it. `None` if the time runs out.
    async fn run_until(&self, deadline: Instant, noted: &mut Instant) -> Option<Result<Outcome>> {
        let mut run = self.runner.run(&self.job);
        loop {
            let gap = self.round.task.gap_after(self.beat.load(Ordering::Relaxed));
            let next_note = gap.map(|gap| *noted + gap).filter(|at| *at < deadline);
            tokio::select! {
                biased;
                outcome = &mut run => return Some(outcome),
                () = sleep_until(next_note.unwrap_or(deadline)) => {}
            }
            if Instant::now() >= deadline {
                // If it was the worker that stood still, an answer may be waiting in the pipe.
                return tokio::time::timeout(LAST_LOOK, run).await.ok();
            }
            *noted = Instant::now();
            self.note(self.watch.steps());
        }
    }

    /// Where the task asks for evidence: sends a report that fails the check back once, and marks
    /// what is then still unsupported. Fails with the cause of a breach.
    async fn substantiate(
        &mut self,
        answer: String,
        deadline: Instant,
        noted: &mut Instant,
    ) -> Result<String, String> {
        let is_report = |answer: &str| context::question_in(answer).is_none();
        if !evidence::is_required(self.round.task.terms()) || !is_report(&answer) {
            return Ok(answer);
        }
        let (checker, question) = (Checker::new(&self.job.config.digest), self.job.brief.clone());
        let review = checker.review(&answer, &question).await;
        let Some(objections) = review.objections() else { return Ok(review.marked()) };
        self.log("its report goes back for want of evidence");
        self.job.brief += &format!("\n\nYour report was:\n\n{answer}\n\n{objections}");
        self.job.session = None;
        match self.run_until(deadline, noted).await {
            Some(Ok(Outcome::Answer(again))) if is_report(&again) => {
                Ok(checker.review(&again, &question).await.marked())
            }
            Some(Ok(Outcome::Breach(cause))) => Err(cause),
            _ => Ok(review.marked()),
        }
    }

    /// A note that cannot be queued is no reason to lose the run.
    fn note(&self, text: String) {
        let number = self.beat.load(Ordering::Relaxed).saturating_add(1);
        self.beat.store(number, Ordering::Relaxed);
        if let Err(error) = self.round.mailbox.note_progress(&self.round.task, number, text) {
            self.log(&format!("no note went out: {error:#}"));
        }
        self.round.wake.notify_one();
    }

    fn ask(&self, request: String) -> Result<End> {
        self.log("waiting for permission");
        self.watch.keep(&self.runner_name)?;
        let report = self.report(Status::Blocked, Content::text(request));
        self.round.report(Report { request: Some(self.confinement), ..report })
    }

    fn narrow(&self) -> Result<End> {
        self.log("starting again, with the sandbox closed");
        self.watch.keep(&self.runner_name)?;
        self.round.mailbox.suspend_run(&self.round.task).map(|()| End::Again)
    }

    /// The task keeps its round, its files and its attempts, unless it seems to be to blame: a model
    /// also refuses single requests, in the words of a bad login.
    fn suspend(&self, cause: &str) -> Result<End> {
        self.log(cause);
        let strikes = self.watch.keep_suspended(&self.runner_name)?;
        if strikes >= self.job.config.worker.attempts.get() {
            let cause = format!("other tasks went through, but each time for this one, {cause}");
            return self.round.fail(&cause, self.watch.tokens());
        }
        self.round.mailbox.pause_for(cause)?;
        let text = format!("{PAUSED}{cause}");
        let latest = self.round.task.notes().next_back().and_then(|note| note.file.message());
        if latest.is_none_or(|note| note.body != text) {
            self.note(text);
        }
        self.round.mailbox.suspend_run(&self.round.task).map(|()| End::Settled)
    }

    /// Another attempt would repeat what the agent did, and other tasks would fare no better.
    fn condemn(&self, cause: &str) -> Result<End> {
        self.log(cause);
        self.round.mailbox.pause_for(cause)?;
        self.round.fail(cause, self.watch.tokens())
    }

    /// A full disk must not cost the work that was done.
    async fn hand_in(&self, answer: String) -> Result<End> {
        let mut has_waited = false;
        loop {
            match self.deliver(answer.clone()) {
                Err(error) if is_full(&error) && !self.has_reported()? => {}
                outcome => return outcome,
            }
            if !std::mem::replace(&mut has_waited, true) {
                self.log("keeping its report until the disk has room");
            }
            tokio::time::sleep(UNTIL_ROOM).await;
        }
    }

    fn has_reported(&self) -> Result<bool> {
        Ok(self.round.mailbox.progress(&self.round.task)? == Progress::Finished)
    }

    fn deliver(&self, answer: String) -> Result<End> {
        let (round, workspace) = (self.round, &self.job.workspace);
        self.watch.keep(&self.runner_name)?;
        if let Some(question) = context::question_in(&answer) {
            self.log("waiting for an answer");
            return round.report(self.report(Status::Blocked, Content::text(question)));
        }
        self.log("done");
        let with_files = workspace.returned().and_then(|parts| {
            round.report(self.report(Status::Done, Content { text: answer.clone(), parts }))
        });
        // Never run the agent again because its files could not be posted.
        with_files.or_else(|error| {
            if is_full(&error) || self.has_reported()? {
                return Err(error);
            }
            // The next round would empty the folder.
            let kept = workspace.set_aside(round.task.round)?;
            let notice = format!(
                "The agent finished, but its files could not be sent: {error:#}. They are in \
                 {kept} in its workspace on {}'s machine.\n\n{answer}",
                round.mailbox.me()
            );
            round.report(self.report(Status::Failed, Content::text(notice)))
        })
    }

    fn report(&self, status: Status, content: Content) -> Report {
        let built_on = self.built_on.clone();
        Report { tokens: self.watch.tokens(), built_on, ..Report::new(status, content) }
    }

    fn log(&self, event: &str) {
        tracing::info!("{}: {event}", self.job.task);
        let log = std::fs::OpenOptions::new().create(true).append(true).open(&self.job.log);
        let now = self.round.mailbox.clock().local().format("%F %T");
        _ = log.and_then(|mut log| writeln!(log, "\n[{now}] {event}"));
    }
}
