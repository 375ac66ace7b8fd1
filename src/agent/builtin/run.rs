//! What the main agent and its sub-agents share for one run.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::process::Command;

use super::Ended;
use super::kit::Kit;
use super::session::Session;
use crate::agent::launch::{Launcher, Log, Process};
use crate::agent::{Action, AgentFiles, Decision, Effect, Job, Network, Outcome, Sandbox};
use crate::home::{BuiltinConfig, Tier};
use crate::model::Model;
use crate::tokens;

const LOG_LIMIT: usize = 8 << 20;
/// The tools, the instructions and one result have to fit with room to spare.
const SMALLEST_WINDOW: usize = 2000;

pub struct Run<'a> {
    pub job: &'a Job,
    pub limits: &'a BuiltinConfig,
    pub shell: &'a Launcher,
    pub model: Model,
    pub kit: Kit,
    pub session: Session,
    key_env: &'a str,
    /// Made for the first program, since many runs start none.
    sandbox: OnceLock<Sandbox>,
    spent: AtomicU64,
    log: Mutex<Log>,
}

impl<'a> Run<'a> {
    /// What fails here would fail every task.
    pub fn new(job: &'a Job, shell: &'a Launcher) -> Result<Self> {
        let limits = &job.config.builtin;
        let model = job.config.model.as_ref().context(
            "the built-in agent has no model; run `kbmail setup builtin --base-url URL \
             --model NAME`",
        )?;
        ensure!(
            limits.window >= SMALLEST_WINDOW,
            "`window` under [builtin] has to be {SMALLEST_WINDOW} or more"
        );
        Ok(Self {
            job,
            limits,
            shell,
            model: Model::new(model)?,
            kit: Kit::of(job),
            session: Session::of(job),
            key_env: &model.key_env,
            sandbox: OnceLock::new(),
            spent: AtomicU64::new(0),
            log: Mutex::new(Log::open(&job.log, LOG_LIMIT)?),
        })
    }

    /// Hooks come first, so that no grant is spent and nobody is asked in vain.
    pub async fn admit(&self, action: &Action) -> Result<()> {
        self.pass_hooks(action).await?;
        match self.job.supervisor.check(action) {
            Decision::Allow => Ok(()),
            Decision::Deny(cause) => bail!("not allowed: {cause}"),
            Decision::Halt => bail!(Ended(Outcome::Halted)),
        }
    }

    /// After a program that may have asked the worker for something over the run's channel.
    pub fn heed_halt(&self) -> Result<()> {
        // A supervisor that has asked for a person halts even the emptiest action.
        let nothing = Action { tool: String::new(), input: Value::Null, effect: Effect::Nothing };
        ensure!(self.job.supervisor.check(&nothing) != Decision::Halt, Ended(Outcome::Halted));
        Ok(())
    }

    /// A command for this program, without the model's key.
    pub fn command(&self, launcher: &Launcher) -> Command {
        let mut command = launcher.command(self.job);
        command.env_remove(self.key_env);
        command
    }

    pub fn start(
        &self,
        launcher: &Launcher,
        command: Command,
        files: AgentFiles,
        network: Network,
        scratch: Option<&Path>,
    ) -> Result<Process> {
        if launcher.obstacle().is_some() {
            bail!("it has `sandbox = true`, and this machine has no sandbox");
        }
        let confine =
            || anyhow::Ok(self.sandbox()?.beside(launcher.with_own(files), network, scratch));
        Process::start(command, &self.job.log, launcher.confines().then(confine).transpose()?)
    }

    fn sandbox(&self) -> Result<&Sandbox> {
        if let Some(sandbox) = self.sandbox.get() {
            return Ok(sandbox);
        }
        let sandbox = Sandbox::new(self.job, AgentFiles::default())?;
        Ok(self.sandbox.get_or_init(|| sandbox))
    }

    /// A question beside the conversation, with no tools.
    pub async fn ask(&self, tier: Tier, instructions: &str, input: &str) -> Result<String> {
        let answer = self.model.ask(tier, instructions, input).await?;
        self.spend(answer.tokens, || {
            [instructions, input, &answer.text].map(tokens::count).iter().sum()
        });
        Ok(answer.text)
    }

    /// The estimate is for a server that reports nothing, so that the limits hold there too.
    pub fn spend(&self, reported: u64, estimate: impl FnOnce() -> usize) {
        let tokens = if reported == 0 { estimate() as u64 } else { reported };
        self.spent.fetch_add(tokens, Ordering::Relaxed);
        self.job.supervisor.spent(tokens);
    }

    pub fn has_tokens_left(&self) -> bool {
        self.spent.load(Ordering::Relaxed) < self.limits.max_tokens
    }

    /// The most tokens of a tool's result that the model gets at once.
    pub fn page(&self) -> usize {
        (self.limits.window / 8).min(4000)
    }

    pub fn log(&self, entry: &str) {
        self.log.lock().add(format!("{entry}\n").as_bytes());
    }
}
