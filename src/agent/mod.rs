//! Runners: the ways of handing a brief to a local agent and getting its answer.

mod acp;
mod action;
mod builtin;
mod call;
mod command;
mod crew;
mod edge;
mod gate;
mod hermes;
mod hook;
mod launch;
mod mail_server;
mod mentions;
mod policy;
mod runners;
mod sandbox;
mod stream;
mod tree;
mod verdict;
mod workspace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

pub use action::{Action, Effect};
pub use builtin::{Extension, extensions};
pub use command::CommandRunner;
pub use crew::Crew;
pub use edge::{Edge, children, folder_in, resolve};
pub use hook::{HOOK_LOG, run_hook};
pub use launch::{Program, own_program, quote};
pub use mail_server::MailServer;
pub use policy::{Judgement, Leeway, Policy};
pub use runners::{habits, runner};
pub use sandbox::{AgentFiles, Network, Sandbox};
pub use workspace::{ATTACHMENTS, Workspace};

use crate::home::{Config, Home, Role, Rule};
use crate::protocol::Grant;

/// Names the folder whose files go back with the report.
pub const OUT_VARIABLE: &str = "KBMAIL_OUT";

pub struct Job {
    pub task: String,
    /// The whole task, for an agent that knows nothing of it.
    pub brief: String,
    /// An earlier round's conversation. A runner that cannot load it starts from the brief.
    pub session: Option<Session>,
    pub role: Role,
    pub workspace: Workspace,
    /// What the agent's environment gets besides the worker's own.
    pub variables: Vec<(&'static str, OsString)>,
    pub supervisor: Arc<dyn Supervisor>,
    /// With `config`, what a sandbox has to hide.
    pub home: Home,
    pub config: Config,
    /// Every attempt adds to it.
    pub log: PathBuf,
}

impl Job {
    fn rules(&self) -> Vec<Rule> {
        self.config.rules(&self.role.name, self.workspace.dir())
    }
}

pub struct Session {
    pub id: String,
    /// What has been said since, which is all that the agent has to be told.
    pub news: String,
    pub occasion: Occasion,
}

/// Why a session goes on, for a runner that can take up a halted call itself.
#[derive(Clone, Copy)]
pub enum Occasion {
    Mail,
    /// A person has answered the request on which it halted.
    Ruling(Grant),
    /// It was stopped for a reason of the worker's or the model's, and nothing has been said since.
    Interruption,
}

/// The worker, as a run sees it.
pub trait Supervisor: Send + Sync {
    /// To be asked before every action that a runner can hold back.
    fn check(&self, action: &Action) -> Decision;
    /// For an action with a second effect, as a message reads the files that it attaches.
    fn check_with(&self, action: &Action, effect: Effect) -> Decision {
        match self.check(&Action { effect, ..action.clone() }) {
            Decision::Allow => self.check(action),
            refusal => refusal,
        }
    }
    /// What a person has allowed in advance, besides the owner's rules.
    fn leave(&self) -> Leave {
        Leave::None
    }
    /// An action that the agent took without asking.
    fn saw(&self, action: &Action);
    /// A step that the agent says it has done, for the progress notes.
    fn note(&self, step: &str);
    /// As soon as the conversation has an id by which it can be loaded again.
    fn session_started(&self, id: &str);
    /// Model tokens used since the last call, input and output together.
    fn spent(&self, tokens: u64);
}

/// To change files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leave {
    None,
    /// A grant for one action, not yet spent.
    Once,
    Free,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Allow,
    /// The agent is told why, and carries on.
    Deny(String),
    /// A person has to be asked. The runner refuses the action, and ends the run as soon as its
    /// session is safe. Whatever it then returns, the request is the round's report.
    Halt,
}

/// Causes are in words that are safe to publish. The agent's own go only to the log.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Answer(String),
    /// The run ended on [`Decision::Halt`].
    Halted,
    Failure(String),
    /// The agent went round the gate, and would do so again in another attempt.
    Breach(String),
    /// No task could run: a login or a quota has run out, or the gate is not active.
    Unavailable(String),
}

/// What stands between an agent and the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The owner's own program, which asks nobody.
    None,
    Policy,
    /// The policy, and a sandbox around it.
    Sandbox,
}

#[async_trait]
pub trait Runner: Send + Sync {
    /// One attempt. Dropping the future ends it, with everything that it started.
    async fn run(&self, job: &Job) -> anyhow::Result<Outcome>;

    fn guard(&self) -> Guard {
        Guard::None
    }
}
