//! Starting an agent, in the same way for every runner.

mod lodging;
mod process;
mod program;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::process::Command;

pub use lodging::{Habits, Lodging, read_json};
pub use process::{GRACE, Log, Process};
pub use program::{Program, own_program, quote};

use super::{AgentFiles, Guard, Job, Outcome, Sandbox};
use crate::home::{RunnerConfig, RunnerKind};

/// A `[runners.NAME]` table whose program has been found.
pub struct Launcher {
    pub program: Program,
    pub config: RunnerConfig,
}

impl Launcher {
    pub fn new(config: &RunnerConfig) -> Result<Self> {
        let command = (config.command.as_deref().or(config.kind.usual_program()))
            .context("this kind of runner needs a `command`; add one in config.toml")?;
        Ok(Self { program: Program::find(command, config.env.clone())?, config: config.clone() })
    }

    pub fn confines(&self) -> bool {
        let is_wanted = match self.config.kind {
            RunnerKind::Command => self.config.sandbox == Some(true),
            // Its own sandbox cannot start inside ours.
            RunnerKind::Codex => false,
            _ => self.config.sandbox != Some(false),
        };
        is_wanted && Sandbox::is_available()
    }

    pub fn guard(&self) -> Guard {
        if self.confines() { Guard::Sandbox } else { Guard::Policy }
    }

    /// The outcome of every run, if the owner insists on a sandbox that this machine lacks.
    pub fn obstacle(&self) -> Option<Outcome> {
        let cause = Sandbox::missing().filter(|_| self.config.sandbox == Some(true))?;
        Some(Outcome::Unavailable(format!(
            "the runner has `sandbox = true`, but {cause}; remove that line to run without one"
        )))
    }

    pub fn model(&self, job: &Job) -> Option<&str> {
        self.config.models.get(&job.role.tier).map(String::as_str)
    }

    /// A variable as the agent would have it.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let value = self.config.env.get(name).map(Into::into).or_else(|| std::env::var_os(name));
        value.filter(|value| !value.is_empty())
    }

    /// The user's own folder, as the agent would find it.
    pub fn user_dir(&self) -> Result<PathBuf> {
        let named = self.variable(if cfg!(windows) { "USERPROFILE" } else { "HOME" });
        named.map(Into::into).or_else(std::env::home_dir).context("the user has no home folder")
    }

    /// The command for this job, to which a runner adds its own arguments.
    pub fn command(&self, job: &Job) -> Command {
        self.program.command(job)
    }

    /// Adds what the program and its table need.
    pub fn with_own(&self, mut files: AgentFiles) -> AgentFiles {
        files.readable.extend(self.program.files());
        files.readable.extend(self.config.reads.iter().map(|path| path.0.clone()));
        files.writable.extend(self.config.writes.iter().map(|path| path.0.clone()));
        files
    }

    pub fn start(&self, command: Command, job: &Job, files: AgentFiles) -> Result<Process> {
        let confine = match self.config.kind {
            RunnerKind::Acp => Sandbox::ungated,
            _ => Sandbox::new,
        };
        let sandbox = self.confines().then(|| confine(job, self.with_own(files))).transpose()?;
        Process::start(command, &job.log, sandbox)
    }
}
