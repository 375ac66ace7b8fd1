//! Where a run's actions wait for the supervisor's decision. Once shut, it lets nothing through.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::{Action, Decision, Job, Outcome, Supervisor};

const WAIT: &str = "Not done: this needs a person's approval, which is being asked for. Stop now. \
                    You will be told the answer.";

pub struct Gate {
    supervisor: Arc<dyn Supervisor>,
    shut: SetOnce<()>,
    cause: Mutex<Option<Outcome>>,
}

impl Gate {
    pub fn new(job: &Job) -> Self {
        Self { supervisor: job.supervisor.clone(), shut: SetOnce::new(), cause: Mutex::new(None) }
    }

    /// A refusal comes with what to tell the agent.
    pub fn admit(&self, action: &Action) -> Result<(), String> {
        if self.is_shut() {
            return Err("Not done: this run is ending. Stop now.".into());
        }
        match self.supervisor.check(action) {
            Decision::Allow => Ok(()),
            Decision::Deny(cause) => Err(cause),
            Decision::Halt => {
                self.shut(Outcome::Halted);
                Err(WAIT.into())
            }
        }
    }

    /// Has the run end with this outcome, unless it is ending already.
    pub fn shut(&self, outcome: Outcome) {
        self.cause.lock().get_or_insert(outcome);
        _ = self.shut.set(());
    }

    pub fn is_shut(&self) -> bool {
        self.shut.initialized()
    }

    pub async fn until_shut(&self) {
        self.shut.wait().await;
    }

    /// Why it was shut, which counts for more than whatever the agent made of that.
    pub fn overrule(&self, outcome: Outcome) -> Outcome {
        self.cause.lock().take().unwrap_or(outcome)
    }
}
