//! Where a run's actions wait for the supervisor's decision. Once shut, it lets nothing through.

use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout_at};

use super::launch::{GRACE, Launcher, Process};
use super::{Action, Decision, Effect, Job, Outcome, mentions, verdict};

const WAIT: &str = "Not done: this needs a person's approval, which is being asked for. Stop now. \
                    You will be told the answer.";

pub struct Gate<'a> {
    job: &'a Job,
    is_confined: bool,
    shut: SetOnce<()>,
    cause: Mutex<Option<Outcome>>,
    /// When an agent that has been told to stop is ended anyway.
    deadline: OnceLock<Instant>,
}

impl<'a> Gate<'a> {
    pub fn new(job: &'a Job, launcher: &Launcher) -> Self {
        let (shut, cause, deadline) = Default::default();
        Self { job, is_confined: launcher.confines(), shut, cause, deadline }
    }

    /// The outcome of a run that would get past the gate by starting.
    pub fn obstacle(&self) -> Option<Outcome> {
        self.may_enter(Path::new(".")).err().map(Outcome::Failure)
    }

    /// A refusal comes with what to tell the agent.
    pub fn admit(&self, action: &Action) -> Result<(), String> {
        if self.is_shut() {
            return Err("Not done: this run is ending. Stop now.".into());
        }
        match self.job.supervisor.check(action) {
            Decision::Allow => match &action.effect {
                Effect::Read(paths) | Effect::Write(paths) => {
                    paths.iter().try_for_each(|path| self.may_enter(path))
                }
                _ => Ok(()),
            },
            Decision::Deny(cause) => Err(cause),
            Decision::Halt => {
                self.shut(Outcome::Halted);
                Err(WAIT.into())
            }
        }
    }

    /// Agents load a folder's instructions when they first touch it.
    fn may_enter(&self, place: &Path) -> Result<(), String> {
        if self.is_confined {
            Ok(())
        } else {
            mentions::check_instructions(place, &self.job.workspace)
        }
    }

    /// Has the run end with this outcome, unless it is ending already.
    pub fn shut(&self, outcome: Outcome) {
        self.cause.lock().get_or_insert(outcome);
        _ = self.shut.set(());
    }

    /// The same for an action that nobody allowed, which counts for more than any earlier cause.
    pub fn breach(&self, cause: &str) {
        self.cause.lock().take();
        self.shut(Outcome::Breach(cause.to_owned()));
    }

    pub fn is_shut(&self) -> bool {
        self.shut.initialized()
    }

    /// The agent's next message. `None` comes once, when the agent has to be told to stop.
    pub async fn next(&self, process: &mut Process) -> Result<Option<Value>, Outcome> {
        if let Some(&deadline) = self.deadline.get() {
            let message = timeout_at(deadline, verdict::next(process)).await;
            return message.map_err(|_| verdict::stopped())?.map(Some);
        }
        tokio::select! {
            biased;
            _ = self.shut.wait() => {
                _ = self.deadline.set(Instant::now() + GRACE);
                Ok(None)
            }
            message = verdict::next(process) => message.map(Some),
        }
    }

    /// Why it was shut, which counts for more than whatever the agent made of that.
    pub fn overrule(&self, outcome: Outcome) -> Outcome {
        self.cause.lock().take().unwrap_or(outcome)
    }
}
