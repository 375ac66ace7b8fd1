//! kbmail's own agent: a loop over `[model]`, with a few short tools.
//!
//! The loop and its file tools run in this process. Only the shell and MCP servers are programs of
//! their own, so the model's key never enters the sandbox.

mod compaction;
mod conversation;
mod hooks;
mod kit;
mod mcp;
mod run;
mod session;
mod tools;
mod turns;

use anyhow::Result;
use async_trait::async_trait;

pub use kit::{Extension, extensions};

use self::conversation::Conversation;
use self::run::Run;
use self::turns::Agent;
use super::launch::Launcher;
use super::{Guard, Job, Outcome, Runner, verdict};
use crate::home::RunnerConfig;

/// Its launcher's program is the shell.
pub struct Builtin(Launcher);

/// An error that ends the run. Any other that a tool meets goes back to the model.
#[derive(Debug, thiserror::Error)]
#[error("the run has ended")]
struct Ended(Outcome);

/// The output of a command that has run, though something inside it asked for a person.
#[derive(Debug, thiserror::Error)]
#[error("the run halted during a command")]
struct HaltedDuring(String);

impl Builtin {
    pub fn new(config: &RunnerConfig) -> Result<Self> {
        let command = config.command.clone().or_else(|| Some(tools::usual_shell().into()));
        Launcher::new(&RunnerConfig { command, ..config.clone() }).map(Self)
    }
}

#[async_trait]
impl Runner for Builtin {
    async fn run(&self, job: &Job) -> Result<Outcome> {
        if let Some(outcome) = self.0.obstacle() {
            return Ok(outcome);
        }
        let run = match Run::new(job, &self.0) {
            Ok(run) => run,
            Err(error) => return Ok(Outcome::Unavailable(format!("{error:#}"))),
        };
        let agent = Agent::main(&run);
        let resumed = job.session.as_ref().and_then(|it| Some(run.session.load()?.resume(it)));
        let mut conversation = resumed.unwrap_or_else(|| Conversation::new(&job.brief));
        conversation.instruct(agent.instructions());
        let outcome = match agent.converse(&mut conversation).await {
            Ok(answer) => verdict::answer(answer),
            Err(error) => error.downcast::<Ended>()?.0,
        };
        if !matches!(outcome, Outcome::Failure(_)) {
            run.session.save(&conversation)?;
            job.supervisor.session_started(run.session.id());
        }
        Ok(outcome)
    }

    fn guard(&self) -> Guard {
        self.0.guard()
    }
}
