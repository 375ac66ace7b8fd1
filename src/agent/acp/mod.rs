//! The runner for any agent that speaks ACP.
//!
//! The protocol leaves it to the agent when to ask, so nothing shows beforehand that it will. Two
//! things stand in: a sandbox that is read-only until a change has been allowed, and a watch that
//! ends the run at the first unasked action.

pub(super) mod client;

use std::collections::HashSet;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::json;

use self::client::{Client, Referee, Said, ToolCall};
use super::gate::Gate;
use super::launch::Launcher;
use super::mail_server::MailServer;
use super::{Action, AgentFiles, Effect, Guard, Job, Leave, Outcome, Runner, Sandbox, verdict};

pub struct AcpRunner(pub Launcher);

#[async_trait]
impl Runner for AcpRunner {
    async fn run(&self, job: &Job) -> Result<Outcome> {
        let launcher = &self.0;
        if let Some(cause) = Sandbox::missing().filter(|_| launcher.config.sandbox != Some(false)) {
            return Ok(Outcome::Unavailable(format!(
                "nothing shows that an ACP agent will ask before it acts, and {cause}; if you know \
                 that this one does, give its runner `sandbox = false`"
            )));
        }
        let (gate, mail) = (Gate::new(job, launcher), MailServer::of(job)?);
        let process = launcher.start(launcher.command(job), job, AgentFiles::default())?;
        let watch = Watch {
            job,
            gate: &gate,
            is_free: job.supervisor.leave() == Leave::Free && launcher.confines(),
            known: HashSet::new(),
            allowed: HashSet::new(),
        };
        let mut client = Client::new(process, job, &gate, watch);
        let answer = async {
            let session = client.open(mail.as_ref()).await?;
            if let Some(model) = launcher.model(job) {
                client.choose_model(&session, model).await?;
            }
            client.prompt(&session).await
        };
        let outcome = answer.await.map_or_else(|outcome| outcome, Said::outcome);
        client.close().await;
        Ok(gate.overrule(outcome))
    }

    fn guard(&self) -> Guard {
        self.0.guard()
    }
}

struct Watch<'a> {
    job: &'a Job,
    gate: &'a Gate<'a>,
    /// Whether the run may do anything that the sandbox does.
    is_free: bool,
    /// The ids of all calls, and of those that were let through.
    known: HashSet<String>,
    allowed: HashSet<String>,
}

impl Watch<'_> {
    /// ACP does not show a model's turns, so each tool call counts as one.
    fn count(&mut self, call: &ToolCall) {
        self.known.insert(call.tool_call_id.clone());
        if self.known.len() > self.job.role.max_turns.get() as usize {
            self.gate.shut(verdict::out_of_turns());
        }
    }
}

impl Referee for Watch<'_> {
    fn permits(&mut self, call: &ToolCall) -> bool {
        self.count(call);
        let is_allowed = self.gate.admit(&action(call)).is_ok();
        if is_allowed {
            self.allowed.insert(call.tool_call_id.clone());
        }
        is_allowed
    }

    fn observe(&mut self, call: &ToolCall) {
        self.count(call);
        let has_run = match &*call.status {
            "completed" => true,
            // A command that fails may have done its harm. A refused or cancelled call fails too.
            "failed" => !call.was_asked && !self.gate.is_shut(),
            _ => false,
        };
        if !has_run || self.allowed.contains(&call.tool_call_id) {
            return;
        }
        let action = action(call);
        self.job.supervisor.saw(&action);
        let only_looked = matches!(&*call.kind, "read" | "search")
            || matches!(action.effect, Effect::Nothing | Effect::Mail);
        if !only_looked && !self.is_free {
            self.gate.breach(
                "the agent acted without permission; set it to ask before every change and command",
            );
        }
    }

    fn spent(&mut self, tokens: u64) {
        self.job.supervisor.spent(tokens);
    }
}

/// ACP names no tools, and sorts calls into kinds.
fn action(call: &ToolCall) -> Action {
    let paths: Vec<_> = call.locations.iter().map(|location| location.path.clone()).collect();
    let text = |name: &str| call.raw_input[name].as_str().map(str::to_owned);
    let located = Some(paths.clone()).filter(|paths| !paths.is_empty());
    let effect = match &*call.kind {
        "think" => Some(Effect::Nothing),
        "read" | "search" => located.map(Effect::Read),
        "edit" => located.map(Effect::Write),
        "delete" | "move" => located.map(Effect::Delete),
        "execute" => text("command").map(Effect::Shell),
        "fetch" => (text("url").map(|url| Effect::Fetch(vec![url])))
            .or_else(|| text("query").map(|_| Effect::Search)),
        "other" | "" if MailServer::has(&call.title) => Some(Effect::Mail),
        _ => None,
    };
    let mut input = match &call.raw_input {
        input if input.is_object() => input.clone(),
        input => json!({"title": call.title, "input": input}),
    };
    if let (Some(Effect::Shell(_)), Some(input)) = (&effect, input.as_object_mut()) {
        input.remove("description");
    }
    if !paths.is_empty() {
        input["locations"] = json!(paths);
    }
    let tool = match effect {
        Some(Effect::Mail) | None => &call.title,
        Some(_) => &call.kind,
    };
    Action { tool: tool.clone(), input, effect: effect.unwrap_or(Effect::Unknown) }
}
