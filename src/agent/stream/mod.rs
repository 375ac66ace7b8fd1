//! Runners for agents that take one prompt and report in lines of JSON.

pub mod claude;
pub mod codebuddy;
pub mod codex;
mod tools;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::process::Command;

pub use claude::Claude;
pub use codebuddy::CodeBuddy;
pub use codex::Codex;

use super::edge::{Edge, is_within};
use super::launch::{Launcher, Lodging, read_json};
use super::mail_server::MailServer;
use super::{Guard, Job, Outcome, Runner, Session, verdict};

#[async_trait]
pub trait Dialect: Send + Sync {
    async fn attempt(&self, launcher: &Launcher, opening: Opening<'_>) -> Result<Attempt>;
}

/// A job, from its brief or from the session that it had.
#[derive(Clone, Copy)]
pub struct Opening<'a> {
    job: &'a Job,
    session: Option<&'a Session>,
}

pub struct Attempt {
    outcome: Outcome,
    /// Whether the agent got as far as a session.
    began: bool,
}

pub struct StreamRunner<D>(pub Launcher, pub D);

#[async_trait]
impl<D: Dialect> Runner for StreamRunner<D> {
    async fn run(&self, job: &Job) -> Result<Outcome> {
        let Self(launcher, dialect) = self;
        if let Some(outcome) = launcher.obstacle() {
            return Ok(outcome);
        }
        // The id came from the agent, and goes on a command line.
        let session = job.session.as_ref().filter(|session| {
            !session.id.starts_with('-')
                && session.id.chars().all(|next| next.is_ascii_alphanumeric() || next == '-')
        });
        let mut attempt = dialect.attempt(launcher, Opening { job, session }).await?;
        if session.is_some() && !attempt.began {
            attempt = dialect.attempt(launcher, Opening { job, session: None }).await?;
        }
        Ok(attempt.outcome)
    }

    fn guard(&self) -> Guard {
        self.0.guard()
    }
}

impl Opening<'_> {
    fn prompt(&self) -> &str {
        self.session.map_or(&self.job.brief, |session| &session.news)
    }
}

impl From<Outcome> for Attempt {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, began: false }
    }
}

/// The outcome for an agent that may read its whole workspace unasked, if a secret lies in there.
fn exposure(job: &Job) -> Result<Option<Outcome>> {
    let edge = Edge::new(&job.config, &job.home, &job.workspace)?;
    let mut roots = job.workspace.roots().filter_map(|root| edge.locate(root));
    let secret = roots.find_map(|root| edge.secrets.iter().find(|it| is_within(&it.path, &root)));
    Ok(secret.map(|secret| {
        let kind = secret.kind;
        Outcome::Failure(format!(
            "the workspace holds {kind}, which this agent could read; choose a narrower one"
        ))
    }))
}

/// The arguments that CodeBuddy and Claude Code have in common.
fn print_mode(
    command: &mut Command,
    launcher: &Launcher,
    lodging: &Lodging,
    Opening { job, session }: Opening,
) -> Result<()> {
    command.args(["-p", "--output-format", "stream-json", "--strict-mcp-config"]);
    command.args(["--max-turns", &job.role.max_turns.to_string()]);
    // The owner's settings are not loaded, for their rules and hooks, but they name the model.
    let settings = read_json(&lodging.owners.join("settings.json")).unwrap_or_default();
    for (name, value) in settings["env"].as_object().into_iter().flatten() {
        if !command.as_std().get_envs().any(|(set, _)| set == name.as_str()) {
            command.envs(value.as_str().map(|value| (name, value)));
        }
    }
    if let Some(model) = launcher.model(job).or(settings["model"].as_str()) {
        command.args(["--model", model]);
    }
    if let Some(session) = session {
        command.args(["--resume", &session.id]);
    }
    // In a file, since any user can read a command line.
    if let Some(server) = MailServer::of(job)? {
        let servers = json!({"mcpServers": {MailServer::NAME: server}});
        command.arg("--mcp-config").arg(lodging.hand_out("mcp.json", &servers.to_string())?);
    }
    Ok(())
}

/// From the `result` line of either. Their exit codes say nothing.
fn outcome_of(result: &Value) -> Outcome {
    let ending = result["terminal_reason"].as_str().unwrap_or_default();
    let errors = format!("{} {}", result["errors"], result["result"]);
    match result["is_error"].as_bool() {
        _ if result["subtype"] == "error_max_turns" || ending == "max_turns" => {
            verdict::out_of_turns()
        }
        _ if ending.starts_with("aborted") => verdict::stopped(),
        Some(false) => verdict::answer(result["result"].as_str().unwrap_or_default().to_owned()),
        _ if errors.contains("Max turns") => verdict::out_of_turns(),
        _ => verdict::error(&errors),
    }
}

fn sum(usage: &Value, fields: &[&str]) -> u64 {
    fields.iter().filter_map(|field| usage[field].as_u64()).fold(0, u64::saturating_add)
}
