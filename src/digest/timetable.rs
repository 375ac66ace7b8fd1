//! Serves the schedules' periods beside the worker's loop.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::schedule::{Schedule, Turn};
use crate::agent::Crew;
use crate::home::ScheduleConfig;
use crate::mailbox::{Content, Effort, Mailbox, NewTask};
use crate::protocol::{TaskId, Terms};

/// A period that is served later than this says so.
const LATE: TimeDelta = TimeDelta::minutes(10);
const RETRY: Duration = Duration::from_secs(120);
/// How often a digest waits for the network, which is slow to return after sleep.
const BLIND_TRIES: u32 = 3;

pub struct Timetable {
    turn: Serving,
    serving: JoinSet<(String, Result<()>)>,
    /// The schedules that are being served, or have failed: how often, and when to try again.
    busy: HashMap<String, (u32, Option<DateTime<Utc>>)>,
}

#[derive(Clone)]
struct Serving {
    mailbox: Arc<Mailbox>,
    crew: Crew,
    wake: Arc<Notify>,
}

impl Timetable {
    /// It signals `wake` when it has queued something.
    pub fn new(mailbox: Arc<Mailbox>, crew: Crew, wake: Arc<Notify>) -> Self {
        Self {
            turn: Serving { mailbox, crew, wake },
            serving: JoinSet::new(),
            busy: HashMap::new(),
        }
    }

    /// Starts what is due, and gives the time until more may be. The store must have been read.
    pub fn tick(&mut self) -> Result<Duration> {
        while let Some(ended) = self.serving.try_join_next() {
            self.note(ended?)?;
        }
        self.start(BLIND_TRIES)
    }

    /// Serves all that is due, and returns.
    pub async fn serve_once(&mut self) -> Result<()> {
        self.start(0)?;
        while let Some(ended) = self.serving.join_next().await {
            self.note(ended?)?;
        }
        Ok(())
    }

    fn start(&mut self, blind_tries: u32) -> Result<Duration> {
        let (mailbox, mut pause) = (&self.turn.mailbox, Duration::from_secs(3600));
        for schedule in Schedule::all(&mailbox.view()) {
            let (failures, retry_at) =
                self.busy.get(&schedule.name).copied().unwrap_or((0, Some(DateTime::UNIX_EPOCH)));
            let Some(rest) = retry_at.map(|at| mailbox.clock().until(at)) else { continue };
            match schedule.turn(mailbox)? {
                Turn::Wait(wait) => pause = pause.min(wait),
                Turn::Due(_) if !rest.is_zero() && rest <= RETRY => pause = pause.min(rest),
                Turn::Due(period) => {
                    self.busy.insert(schedule.name.clone(), (failures, None));
                    let turn = self.turn.clone();
                    self.serving.spawn(async move {
                        let outcome = turn.serve(&schedule, period, failures >= blind_tries).await;
                        turn.wake.notify_one();
                        (schedule.name, outcome)
                    });
                }
            }
        }
        Ok(pause)
    }

    fn note(&mut self, (name, outcome): (String, Result<()>)) -> Result<()> {
        let (failures, _) = self.busy.remove(&name).unwrap_or_default();
        let Err(error) = outcome else { return Ok(()) };
        let mailbox = &self.turn.mailbox;
        let text =
            format!("the schedule {name} could not be served, and is tried again: {error:#}");
        self.busy.insert(name.clone(), (failures + 1, Some(mailbox.clock().now() + RETRY)));
        match failures {
            0 => tracing::warn!("{text}"),
            BLIND_TRIES => mailbox.alert(
                &format!("schedule {name} {}", mailbox.clock().local().date_naive()),
                &text,
            )?,
            _ => {}
        }
        Ok(())
    }
}

impl Serving {
    async fn serve(
        &self,
        schedule: &Schedule,
        period: DateTime<Utc>,
        is_last_try: bool,
    ) -> Result<()> {
        let (mailbox, id) = (&self.mailbox, schedule.id(period)?);
        let late = Some(period).filter(|&due| mailbox.clock().now() - due > LATE);
        let is_served = || mailbox.has_task_by(&id, &schedule.keepers);
        // The other machine may have served it while this one was not looking.
        if schedule.keepers.len() > 1
            && (late.is_some() || schedule.keepers[0] != *mailbox.me())
            && !is_served().await?
        {
            mailbox.sync(Effort::Thorough).await?;
        }
        if !is_served().await? {
            match &schedule.task {
                Some(task) => {
                    let late = late.map(|due| schedule.spell(due, "%F %R"));
                    mailbox.send(new_task(task, id.clone(), late)).await.map(drop)?;
                }
                None => {
                    let edition = super::compose(mailbox, &self.crew, late, &|_| {}).await?;
                    anyhow::ensure!(is_last_try || !edition.is_blind(), "no source could be read");
                    if !is_served().await? {
                        edition.file(mailbox, id.clone())?;
                    }
                }
            }
            tracing::info!("{id}: sent on schedule");
        }
        schedule.settle(mailbox, period)
    }
}

fn new_task(config: &ScheduleConfig, id: TaskId, late: Option<String>) -> NewTask {
    let ScheduleConfig { text, to, role, workspace, evidence, .. } = config.clone();
    let mark = late.map(|due| format!("\n\nLate: this was due at {due}.")).unwrap_or_default();
    NewTask {
        to,
        id: Some(id),
        terms: Terms { role, workspace, evidence, ..Terms::default() },
        content: Content::text(format!("{}{mark}", text.trim())),
    }
}
