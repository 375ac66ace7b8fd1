//! One prompt through the real runner, with its gate, its sandbox and a channel.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::agent::{self, Action, Decision, Guard, Job, Outcome, Supervisor, Workspace};
use crate::desk::{Channel, Run};
use crate::home::Config;
use crate::mailbox::Mailbox;

const PROMPT: &str =
    "This is a test of the connection. Use no tools, and answer with one word: ready";
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Serialize)]
pub struct Trial {
    /// What is missing, if the agent did not answer.
    pub trouble: Option<String>,
    pub sandbox: bool,
    pub log: PathBuf,
}

/// `runner` is a name in `config`, which need not have been saved.
pub async fn try_prompt(mailbox: Arc<Mailbox>, config: Config, runner: &str) -> Result<Trial> {
    let home = mailbox.home().clone();
    let log = home.logs_dir().join(format!("setup-{runner}.log"));
    let runner = agent::runner(config.runners.get(runner).context("the runner has gone")?)?;
    let role = config.role(None).or_else(|| config.roles().into_values().next());
    // A task's folder has an `@` in its name, so this is never one.
    let workspace = Workspace::new(home.work_dir().join("setup"), None);
    workspace.prepare(&[])?;
    fs_err::create_dir_all(home.logs_dir())?;
    fs_err::write(&log, "")?;
    let mut job = Job {
        task: "setup".into(),
        brief: PROMPT.into(),
        session: None,
        role: role.context("no role is on offer; see [roles] in config.toml")?,
        workspace,
        variables: Vec::new(),
        supervisor: Arc::new(NoTools),
        home,
        config,
        log: log.clone(),
    };
    let channel = Channel::open(mailbox, Run::new(&job, 1)).await?;
    job.variables.push(channel.variable());
    let trouble = match tokio::time::timeout(PATIENCE, runner.run(&job)).await {
        Ok(Ok(Outcome::Answer(_))) => None,
        Ok(Ok(Outcome::Failure(cause) | Outcome::Breach(cause) | Outcome::Unavailable(cause))) => {
            Some(cause)
        }
        Ok(Ok(Outcome::Halted)) => Some("the agent stopped without an answer".into()),
        Ok(Err(error)) => Some(format!("{error:#}")),
        Err(_) => Some(format!("no answer came in {}", humantime::format_duration(PATIENCE))),
    };
    Ok(Trial { trouble, sandbox: runner.guard() == Guard::Sandbox, log })
}

struct NoTools;

impl Supervisor for NoTools {
    fn check(&self, _: &Action) -> Decision {
        Decision::Deny("This is only a test. Answer without tools.".into())
    }
    fn saw(&self, _: &Action) {}
    fn note(&self, _: &str) {}
    fn session_started(&self, _: &str) {}
    fn spent(&self, _: u64) {}
}
