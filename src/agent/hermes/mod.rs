//! The runner for Hermes Agent: ACP for the conversation, and a plugin of ours as the gate.
//!
//! The plugin and the settings that it needs are handed to each run, and the owner's own Hermes
//! folder is not changed.

mod line;
mod tools;

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::line::{Event, Line};
use super::acp::client::{Client, Referee, Step, ToolCall};
use super::call::Call;
use super::gate::Gate;
use super::launch::{Habits, Launcher, Lodging};
use super::mail_server::MailServer;
use super::{Guard, Job, Outcome, Runner, verdict};

const PLUGIN: &[(&str, &str)] = &[
    ("plugin.yaml", include_str!("plugin/plugin.yaml")),
    ("__init__.py", include_str!("plugin/__init__.py")),
];
const PLUGIN_NAME: &str = "kbmail-gate";
/// Names a folder whose `config.yaml` overrides the owner's.
const OVERRIDES_VARIABLE: &str = "HERMES_MANAGED_DIR";

#[rustfmt::skip]
pub const HABITS: Habits = Habits {
    variable: "HERMES_HOME",
    usual: if cfg!(windows) { r"AppData\Local\hermes" } else { ".hermes" },
    shared: &[
        "config.yaml", ".env", "SOUL.md", "memories", "skills", "plugins",
        // Its installer puts the program here.
        "hermes-agent", "node", "bin",
    ],
    sessions: &["state.db"],
    login: Some("auth.json"),
    // They are in its `.env`.
    keys: &[],
};

pub struct HermesRunner(pub Launcher);

#[async_trait]
impl Runner for HermesRunner {
    async fn run(&self, job: &Job) -> Result<Outcome> {
        let launcher = &self.0;
        let gate = Gate::new(job, launcher);
        if let Some(outcome) = launcher.obstacle().or_else(|| self.managed()).or(gate.obstacle()) {
            return Ok(outcome);
        }
        let (line, mail) = (Line::open().await?, MailServer::of(job)?);
        let lodging = Lodging::prepare(launcher, job, &HABITS)?;
        for (name, text) in PLUGIN {
            lodging.hand_out(&format!(".hermes/plugins/{PLUGIN_NAME}/{name}"), text)?;
        }
        lodging.hand_out("config.yaml", &overrides(job, launcher.model(job)).to_string())?;

        let mut command = launcher.command(job);
        let files = lodging.admit(launcher, &mut command);
        // Hermes takes "project" plugins from the folder in which it starts. That is ours and not
        // the workspace, so that the workspace's plugins cannot load.
        command.arg("acp").current_dir(lodging.handouts());
        command.env("HERMES_ENABLE_PROJECT_PLUGINS", "1").env("TERMINAL_CWD", job.workspace.dir());
        command.env(OVERRIDES_VARIABLE, lodging.handouts()).env(Line::VARIABLE, line.address()?);
        let process = launcher.start(command, job, files)?;

        let run = Run { job, gate: &gate, heard: Mutex::default() };
        let mut client = Client::new(process, job, &gate, &run);
        let outcome = tokio::select! {
            outcome = run.converse(&mut client, mail.as_ref()) => outcome,
            never = line.serve(|event| run.answer(event)) => match never {},
        };
        drop(line);
        client.close().await;
        Ok(gate.overrule(outcome.unwrap_or_else(|outcome| outcome)))
    }

    fn guard(&self) -> Guard {
        self.0.guard()
    }
}

impl HermesRunner {
    /// Hermes reads one folder of overrides, and ours must not displace an administrator's.
    fn managed(&self) -> Option<Outcome> {
        let folder = self.0.variable(OVERRIDES_VARIABLE).unwrap_or_else(|| "/etc/hermes".into());
        Path::new(&folder).is_dir().then(|| {
            Outcome::Unavailable(
                "an administrator manages Hermes's settings here, which leaves no way to load the \
                 gate; use `kind = \"acp\"` with `command = \"hermes acp\"`, or another agent"
                    .into(),
            )
        })
    }
}

/// JSON, which Hermes reads as YAML.
fn overrides(job: &Job, model: Option<&str>) -> Value {
    let mut settings = json!({
        // Of two plugins that rule on a call, Hermes heeds only the first.
        "plugins": {"enabled": [PLUGIN_NAME], "disabled": []},
        // The gate decides, and it judges this machine's paths.
        "approvals": {"mode": "off"},
        "security": {"tirith_enabled": false},
        "terminal": {"backend": "local", "cwd": job.workspace.dir().to_string_lossy()},
        // The chats' server would take the place of the run's, which has the same name.
        "mcp_servers": {MailServer::NAME: {"enabled": false}},
        // These would run programs or spend tokens that nobody asked for.
        "lsp": {"enabled": false},
        "skills": {"inline_shell": false, "creation_nudge_interval": 0},
        "memory": {"nudge_interval": 0},
        "auxiliary": {"title_generation": {"enabled": false}},
        "agent": {"verify_on_stop": false},
        "tools": {"tool_search": {"enabled": "off"}},
        "display": {"file_mutation_verifier": false},
    });
    if let Some(model) = model {
        settings["model"] = json!({"default": model});
    }
    settings
}

struct Run<'a> {
    job: &'a Job,
    gate: &'a Gate<'a>,
    heard: Mutex<Heard>,
}

/// From the plugin. Over ACP, a model's error looks like an answer.
#[derive(Default)]
struct Heard {
    is_ready: bool,
    turns: u32,
    last: Last,
    answer: String,
    completed: Option<bool>,
}

/// What the model did last.
#[derive(Default)]
enum Last {
    #[default]
    Nothing,
    Spoke,
    Called,
    Failed(String),
}

impl Run<'_> {
    async fn converse(
        &self,
        client: &mut Client<'_, &Self>,
        mail: Option<&MailServer>,
    ) -> Step<Outcome> {
        let mut session = client.open(mail).await?;
        if !self.heard.lock().is_ready {
            return Err(Outcome::Unavailable(
                "Hermes did not load kbmail's gate; use version 0.19 or later, without \
                 HERMES_SAFE_MODE and without the codex_app_server runtime"
                    .into(),
            ));
        }
        loop {
            let said = client.prompt(&session).await?;
            let heard = &mut *self.heard.lock();
            match (std::mem::take(&mut heard.last), heard.completed.take()) {
                (Last::Spoke, Some(true)) => {
                    return Ok(verdict::answer(std::mem::take(&mut heard.answer)));
                }
                // Under ACP Hermes stops after 90 turns, however many the role allows.
                (Last::Called, Some(false)) if !self.gate.is_shut() => session.prompt = "Carry on.",
                (Last::Failed(words), _) => return Ok(verdict::error(&words)),
                // Before any reply, the words are Hermes's own and not the model's.
                _ if said.is_error || heard.turns == 0 => return Ok(verdict::error(&said.text)),
                _ => return Ok(verdict::stopped()),
            }
        }
    }

    fn answer(&self, event: Event) -> Value {
        let mut heard = self.heard.lock();
        match event {
            Event::Call { tool, input, folder } => {
                return self
                    .admit(&tool, &input, &folder)
                    .map_or_else(Value::from, |()| true.into());
            }
            Event::Offer { mut tools } => {
                let role = &self.job.role;
                tools.retain(|tool| tools::family(tool).is_some_and(|it| role.tools.contains(&it)));
                return tools.into();
            }
            Event::Reply { tokens, speaks, calls } => {
                self.job.supervisor.spent(tokens);
                heard.turns += 1;
                heard.last = match (calls, speaks) {
                    (true, _) => Last::Called,
                    (false, true) => Last::Spoke,
                    (false, false) => Last::Nothing,
                };
                if calls && heard.turns > self.job.role.max_turns.get() {
                    self.gate.shut(verdict::out_of_turns());
                }
            }
            Event::Ready => heard.is_ready = true,
            Event::Error { words } => heard.last = Last::Failed(words),
            Event::Answer { text } => heard.answer = text,
            Event::End { completed } => heard.completed = Some(completed),
        }
        Value::Null
    }

    fn admit(&self, tool: &str, input: &Value, folder: &Path) -> Result<(), String> {
        tools::family(tool).ok_or("This tool is not for mail tasks. Do the work without it.")?;
        let call = Call::new(tool, input).made_in(Some(folder), &self.job.workspace);
        self.gate.admit(&tools::action(&call))
    }
}

impl Referee for &Run<'_> {
    /// Hermes asks about an edit only after the plugin has let it through.
    fn permits(&mut self, _: &ToolCall) -> bool {
        self.heard.lock().is_ready
    }
}
