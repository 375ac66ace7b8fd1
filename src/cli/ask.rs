//! `ask`: the built-in agent in the terminal, with no worker. Its requests go to the person there.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use parking_lot::Mutex;
use serde_json::json;

use super::screen::{Screen, confirm, note};
use crate::agent::{
    self, Action, Decision, Effect, Guard, Job, Judgement, Leeway, Outcome, Policy, Supervisor,
    Workspace,
};
use crate::context;
use crate::desk::{self, Channel, Words};
use crate::home::{RunnerConfig, RunnerKind};
use crate::mailbox::Mailbox;
use crate::protocol::Label;
use crate::worker::describe_request;

#[derive(Args)]
pub struct Ask {
    /// What to do, in the current folder
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    text: Option<String>,
    /// Take the text from a file, or from stdin with -
    #[arg(long)]
    file: Option<PathBuf>,
    /// The role to do it in, such as explore, plan or research
    #[arg(long)]
    role: Option<Label>,
    /// Let it write and run commands inside the sandbox without asking
    #[arg(long)]
    free: bool,
}

pub async fn ask(mailbox: Arc<Mailbox>, args: Ask, screen: Screen) -> Result<()> {
    let (home, config) = (mailbox.home().clone(), mailbox.view().config.clone());
    let text = Words::new(args.text.unwrap_or_default(), args.file, Vec::new()).into_text()?;
    ensure!(!text.trim().is_empty(), "there is nothing to ask; say what to do");
    let role = config.role(args.role.as_ref()).with_context(|| {
        let names: Vec<_> = config.roles().into_keys().map(|name| name.to_string()).collect();
        format!("there is no such role; give --role one of {}", names.join(", "))
    })?;
    let usual = RunnerConfig { kind: RunnerKind::Builtin, ..RunnerConfig::default() };
    let runner =
        agent::runner(config.runners.values().find(|it| it.kind == usual.kind).unwrap_or(&usual))?;
    let is_confined = runner.guard() == Guard::Sandbox;
    ensure!(is_confined || !args.free, "--free needs the sandbox, and there is none here");
    let leeway = if is_confined && (args.free || role.free) { Leeway::Free } else { Leeway::Rules };

    // A task's folder has an `@` in its name, so this is never one.
    [home.work_dir(), home.logs_dir()].iter().try_for_each(fs_err::create_dir_all)?;
    let own = tempfile::Builder::new().prefix("ask-").tempdir_in(home.work_dir())?;
    let name = own.path().file_name().unwrap_or_default().display().to_string();
    let workspace = Workspace::new(own.path().to_owned(), Some(std::env::current_dir()?));
    let policy = Policy::new(&config, &home, &role, &workspace, leeway)?;
    let person = Arc::new(Person {
        policy,
        folder: workspace.dir().to_owned(),
        tokens: AtomicU64::new(0),
        waited: Mutex::default(),
    });
    let named = config.workspaces.keys().find(|name| config.is_workspace(name, workspace.dir()));
    let mut job = Job {
        brief: context::errand(&mailbox, &role.instructions, &text, named).await,
        session: None,
        variables: Vec::new(),
        supervisor: person.clone(),
        log: home.logs_dir().join(format!("{name}.log")),
        task: name,
        role,
        workspace,
        home,
        config,
    };
    let channel = Channel::open(mailbox, desk::Run::new(&job, 0)).await?;
    job.variables.push(channel.variable());
    let outcome = tokio::select! {
        outcome = runner.run(&job) => outcome,
        () = person.allow_time(job.role.time_limit) => {
            let limit = humantime::format_duration(job.role.time_limit);
            Ok(Outcome::Failure(format!("the agent passed its role's `time_limit` of {limit}")))
        }
    };
    _ = std::fs::remove_dir_all(job.home.sessions_dir().join(&job.task));
    match outcome? {
        Outcome::Answer(answer) => {
            let tokens = person.tokens.load(Ordering::Relaxed);
            screen.result(&json!({"answer": answer, "tokens": tokens}), || answer.clone())
        }
        Outcome::Failure(cause) | Outcome::Breach(cause) | Outcome::Unavailable(cause) => {
            bail!("{cause}\nThe log is {}", job.log.display())
        }
        Outcome::Halted => bail!("the agent stopped without an answer"),
    }
}

struct Person {
    policy: Policy,
    folder: PathBuf,
    tokens: AtomicU64,
    /// How long the run has waited for answers.
    waited: Mutex<Duration>,
}

impl Person {
    /// Ends once the run has had so much time of its own.
    async fn allow_time(&self, limit: Duration) {
        let start = Instant::now();
        let left = || limit.checked_sub(start.elapsed().saturating_sub(*self.waited.lock()));
        while let Some(left) = left() {
            tokio::time::sleep(left).await;
        }
    }

    /// The run has nothing else to do meanwhile, so this may block.
    fn decide(&self, action: &Action, judgement: Judgement) -> Decision {
        let ask = || {
            let start = Instant::now();
            let answer =
                confirm(&describe_request(action, &self.folder), "Allow this, once?", false);
            *self.waited.lock() += start.elapsed();
            answer
        };
        match judgement {
            Judgement::Deny(cause) => Decision::Deny(cause),
            Judgement::Ask if ask().is_err() => {
                Decision::Deny("a person did not allow it; do not try it another way".into())
            }
            Judgement::Ask => Decision::Allow,
            Judgement::Allow => {
                self.saw(action);
                Decision::Allow
            }
        }
    }
}

impl Supervisor for Person {
    fn check(&self, action: &Action) -> Decision {
        self.decide(action, self.policy.judge(action))
    }

    fn check_with(&self, action: &Action, effect: Effect) -> Decision {
        let second = self.policy.judge(&Action { effect, ..action.clone() });
        self.decide(action, self.policy.judge(action).max(second))
    }

    /// For someone who is watching.
    fn saw(&self, action: &Action) {
        if action.effect != Effect::Nothing && std::io::stderr().is_terminal() {
            note(&format!("{} {:.100}", action.tool, action.input.to_string()));
        }
    }

    fn note(&self, step: &str) {
        note(step);
    }

    fn session_started(&self, _: &str) {}

    fn spent(&self, tokens: u64) {
        self.tokens.fetch_add(tokens, Ordering::Relaxed);
    }
}
