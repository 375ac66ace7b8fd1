//! The loop: sync, ask the board what is due, do it, publish.

mod assignment;
mod dispatch;
mod request;
mod round;
mod run;
mod steps;
mod supervisor;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout};

pub use request::describe as describe_request;

use self::round::End;
use crate::agent::{Crew, Runner};
use crate::board::Task;
use crate::database::{is_corrupt, is_full};
use crate::digest::Timetable;
use crate::home::Identity;
use crate::lock::Lock;
use crate::mailbox::{Archivist, Effort, Follower, Mailbox, Standstill};
use crate::notice::Herald;

/// How long a stopping worker tries to send what it has. The outbox keeps the rest.
const LAST_SEND: Duration = Duration::from_secs(3);
/// How often a write is tried again while the home's disk is full.
const UNTIL_ROOM: Duration = Duration::from_secs(1);

/// A task's id and its opener.
type Key = (String, String);

pub struct Worker {
    mailbox: Arc<Mailbox>,
    /// With nobody in it, the worker only syncs and answers pings.
    crew: Crew,
    follower: Follower,
    herald: Herald,
    archivist: Archivist,
    timetable: Timetable,
    wake: Arc<Notify>,
    rounds: JoinSet<Result<End>>,
    running: HashMap<Key, Running>,
    /// Tasks that could not start: when to try again, and how often that has happened.
    deferred: HashMap<Key, (Instant, u32)>,
    config_trouble: Option<String>,
    standstill: Option<Standstill>,
    next_roll_call: Instant,
    home_identity: Identity,
    _only_worker: Lock,
}

struct Running {
    handle: AbortHandle,
    task: Task,
    is_stopping: bool,
}

impl Worker {
    /// A `runner` takes the place of the config's default.
    pub async fn new(mailbox: Arc<Mailbox>, runner: Option<Arc<dyn Runner>>) -> Result<Self> {
        let home = mailbox.home();
        // A command that only asks whether there is a worker holds the lock for an instant.
        let lock = timeout(Duration::from_secs(1), Lock::acquire(&home.worker_lock())).await.ok();
        let lock = lock.with_context(|| {
            format!(
                "a worker is already running for {}; stop it first, or use another --home",
                home.dir().display()
            )
        })?;
        let wake = Arc::new(Notify::new());
        let crew = Crew { chosen: runner };
        Ok(Self {
            follower: Follower::new(mailbox.clone(), wake.clone()),
            herald: Herald::start(mailbox.clone()),
            archivist: Archivist::new(mailbox.clone()),
            timetable: Timetable::new(mailbox.clone(), crew.clone(), wake.clone()),
            home_identity: home.identity(),
            mailbox,
            crew,
            wake,
            rounds: JoinSet::new(),
            running: HashMap::new(),
            deferred: HashMap::new(),
            config_trouble: None,
            standstill: None,
            next_roll_call: Instant::now(),
            _only_worker: lock?,
        })
    }

    /// Says whether it has an agent to start. Fails if the default one cannot be found.
    pub fn check_crew(&self) -> Result<bool> {
        let config = &self.mailbox.view().config;
        if config.worker.runner.is_some() || config.worker.exec.is_some() {
            self.crew.runner(config, None)?;
        }
        Ok(!self.crew.is_empty(config))
    }

    /// Notifying it has the worker look at once at what this process has queued.
    pub fn waker(&self) -> Arc<Notify> {
        self.wake.clone()
    }

    /// Whether its index or journal was removed under it. Commands then use new ones, which this
    /// worker cannot see, so another has to take its place.
    pub fn is_displaced(&self) -> bool {
        self.mailbox.home().identity() != self.home_identity
    }

    /// Works until dropped or displaced, or until the home's own files fail it.
    pub async fn run(&mut self) -> Result<()> {
        let mut was_full = false;
        while !self.is_displaced() {
            // The runs go on meanwhile, and keep their reports until there is room.
            let (pause, has_no_room) = match self.take_turn().await {
                Ok(pause) => (pause, false),
                Err(error) if is_full(&error) => (UNTIL_ROOM, true),
                Err(error) => return Err(error),
            };
            if has_no_room && !was_full {
                tracing::warn!("{}", self.mailbox.home().no_room());
            }
            was_full = has_no_room;
            match self.rest(pause).await {
                Err(error) if !is_full(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives the time until the next turn.
    async fn take_turn(&mut self) -> Result<Duration> {
        self.follow_config()?;
        let mut pause = self.follower.step().await?;
        if self.follower.has_read_store() {
            pause = pause.min(self.timetable.tick()?);
            self.dispatch()?;
            if self.archivist.step().await? {
                return Ok(Duration::ZERO);
            }
        }
        let retry =
            self.deferred.values().map(|(at, _)| *at).filter(|at| *at > Instant::now()).min();
        Ok(pause.min(retry.map_or(pause, |at| at - Instant::now())))
    }

    /// Does all that is due, and returns.
    pub async fn run_once(&mut self) -> Result<()> {
        self.mailbox.sync(Effort::Thorough).await?;
        self.timetable.serve_once().await?;
        loop {
            self.dispatch()?;
            if self.running.is_empty() {
                let sent = self.mailbox.flush().await;
                self.herald.finish().await;
                // The herald may have queued something for the spokesperson.
                sent.and(self.mailbox.flush().await)?;
                while self.archivist.step().await? {}
                return self.mailbox.secure().await;
            }
            let pause = self.follower.step().await?;
            self.stop_overtaken_runs()?;
            self.rest(pause).await?;
            // What could not start is left for the next worker.
            self.deferred.values_mut().for_each(|(at, _)| *at += Duration::from_secs(3600));
        }
    }

    /// Ends the runs in progress. The next worker runs them again.
    pub async fn stop(mut self) -> Result<()> {
        self.rounds.shutdown().await;
        self.running.values().try_for_each(|it| self.mailbox.abandon_run(&it.task))?;
        _ = timeout(LAST_SEND, async {
            self.mailbox.flush().await.and(self.mailbox.secure().await)
        })
        .await;
        Ok(())
    }

    async fn rest(&mut self, pause: Duration) -> Result<()> {
        let ended = tokio::select! {
            biased;
            Some(ended) = self.rounds.join_next_with_id() => ended,
            () = self.wake.notified() => return Ok(()),
            () = tokio::time::sleep(pause) => return Ok(()),
        };
        let id = ended.as_ref().map_or_else(|error| error.id(), |(id, _)| *id);
        let Some((key, Running { task, .. })) =
            self.running.extract_if(|_, it| it.handle.id() == id).next()
        else {
            return Ok(());
        };
        let cause = match ended {
            Ok((_, Ok(End::Deferred(cause)))) => cause,
            Ok((_, Err(error))) if is_corrupt(&error) => return Err(error),
            Ok((_, Err(error))) => format!("{error:#}"),
            Err(error) if error.is_panic() => return Err(error.into()),
            Ok((_, Ok(End::Settled | End::Again))) | Err(_) => {
                self.deferred.remove(&key);
                return Ok(());
            }
        };
        let tries = self.deferred.get(&key).map_or(0, |(_, tries)| tries + 1);
        self.deferred
            .insert(key, (Instant::now() + Duration::from_millis(500 << tries.min(6)), tries));
        self.mailbox.explain_delay(&task, Some(&cause))
    }

    /// A config that no longer reads leaves the last good one in force.
    fn follow_config(&mut self) -> Result<()> {
        let trouble = match self.mailbox.reload() {
            Err(error) if is_corrupt(&error) => return Err(error),
            reloaded => reloaded.err().map(|error| format!("{error:#}")),
        };
        if let Some(cause) = trouble.as_ref().filter(|_| trouble != self.config_trouble) {
            tracing::warn!("{cause}");
        }
        self.config_trouble = trouble;
        Ok(())
    }
}
