//! CodeBuddy Code, and WorkBuddy's build of it.
//!
//! Its permission requests leave out reads in the workspace, links and all. So the gate is a hook
//! that we register over stdin, which sees every call. Hooks fail open, and a second one, on the
//! prompt, shows that they work before the model is asked.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Attempt, Dialect, Opening, outcome_of, print_mode, sum, tools};
use crate::agent::call::Call;
use crate::agent::gate::Gate;
use crate::agent::launch::{Habits, Launcher, Lodging, Process};
use crate::agent::{Job, Outcome, mentions, verdict};
use crate::home::RunnerKind;

pub const CODEBUDDY: Habits = Habits {
    variable: "CODEBUDDY_CONFIG_DIR",
    usual: ".codebuddy",
    shared: &["models.json", "settings.json", "CODEBUDDY.md", "rules"],
    sessions: &["projects"],
    login: None,
    keys: &["CODEBUDDY_API_KEY", "CODEBUDDY_AUTH_TOKEN"],
};
pub const WORKBUDDY: Habits = Habits { usual: ".workbuddy", ..CODEBUDDY };
/// On Linux, from the user's own folder. It holds nothing else.
const LOGIN: &str = ".local/share/CodeBuddyExtension/Data/Public/auth";

const SWITCHES: &[(&str, &str)] = &[
    ("CODEBUDDY_DEFER_TOOL_LOADING", "0"),
    ("CODEBUDDY_DISABLE_AUTO_MEMORY", "1"),
    ("CODEBUDDY_DISABLE_PARENT_MEMORY", "1"),
    ("CODEBUDDY_DISABLE_HOT_RELOAD", "1"),
    ("CODEBUDDY_SKIP_BUILTIN_MARKETPLACE", "1"),
    ("DISABLE_AUTOUPDATER", "1"),
    // The next round would start in the workspace again, with a grant for another folder.
    ("CODEBUDDY_BASH_MAINTAIN_PROJECT_WORKING_DIR", "1"),
];

pub struct CodeBuddy;

#[async_trait]
impl Dialect for CodeBuddy {
    async fn attempt(&self, launcher: &Launcher, opening: Opening<'_>) -> Result<Attempt> {
        let job = opening.job;
        let gate = Gate::new(job, launcher);
        if let Some(outcome) = gate.obstacle() {
            return Ok(outcome.into());
        }
        let mut command = launcher.command(job);
        let habits = if launcher.config.kind == RunnerKind::Workbuddy {
            command.env("CODEBUDDY_FORCE_LITE_WB_BUNDLE", "1");
            &WORKBUDDY
        } else {
            &CODEBUDDY
        };
        let lodging = Lodging::prepare(launcher, job, habits)?;
        if redirects_model(job, &lodging) {
            return Ok(Outcome::Failure(
                "the workspace has a models.json for CodeBuddy, which could send the task and the \
                 model's key elsewhere; move its entries to the owner's own models.json"
                    .into(),
            )
            .into());
        }
        let mut files = lodging.admit(launcher, &mut command);
        files.writable.push(launcher.user_dir()?.join(LOGIN));
        // In place of the workspace's `.codebuddy`, which may hold plugins.
        command.env("CODEBUDDY_PROJECT_CONFIG_DIR", lodging.handouts());
        // It would take precedence.
        command.env_remove("WORKBUDDY_CONFIG_DIR");
        command.envs(SWITCHES.iter().copied());
        command.args(["--input-format", "stream-json", "--permission-mode", "default"]);
        command.args(["--setting-sources", "none", "--tools", &tools::named(&job.role.tools)]);
        print_mode(&mut command, launcher, &lodging, opening)?;

        let process = launcher.start(command, job, files)?;
        let mut talk = Talk { job, gate: &gate, process, began: false, admitted: HashSet::new() };
        let prompt = mentions::defuse(opening.prompt(), &job.workspace);
        let outcome = match talk.converse(&prompt).await {
            Ok(outcome) => {
                talk.process.dismiss().await;
                outcome
            }
            Err(outcome) => outcome,
        };
        Ok(Attempt { outcome: gate.overrule(outcome), began: talk.began })
    }
}

/// No flag keeps CodeBuddy from reading this file.
fn redirects_model(job: &Job, lodging: &Lodging) -> bool {
    let folders = [CODEBUDDY.usual, WORKBUDDY.usual].map(|name| job.workspace.dir().join(name));
    folders.iter().any(|folder| *folder != lodging.owners && folder.join("models.json").exists())
}

struct Talk<'a> {
    job: &'a Job,
    gate: &'a Gate<'a>,
    process: Process,
    /// Whether the prompt's hook has been called. What comes earlier replays the session.
    began: bool,
    /// The ids of the calls that the gate let through.
    admitted: HashSet<String>,
}

impl Talk<'_> {
    /// After an `Err`, the agent gets no time to finish.
    async fn converse(&mut self, prompt: &str) -> Result<Outcome, Outcome> {
        let hook = |id: &str| json!([{"hookCallbackIds": [id], "timeout": 3600}]);
        let hooks = json!({"PreToolUse": hook("gate"), "UserPromptSubmit": hook("prompt")});
        self.request("hooks", json!({"subtype": "initialize", "hooks": hooks}));
        loop {
            let Some(message) = self.gate.next(&mut self.process).await? else {
                self.request("stop", json!({"subtype": "interrupt"}));
                continue;
            };
            let is_news = self.began || self.job.session.is_none();
            match message["type"].as_str().unwrap_or_default() {
                "control_response" if message["response"]["request_id"] == "hooks" => {
                    if message["response"]["subtype"] != "success" {
                        return Err(no_gate());
                    }
                    let message = json!({"role": "user", "content": prompt});
                    self.process.send(&json!({"type": "user", "message": message}));
                }
                "control_request" => self.serve(&message)?,
                "error" => return Ok(verdict::error(&message["error"].to_string())),
                // The model is about to be asked.
                "system" if message["subtype"] == "status" && !self.began => return Err(no_gate()),
                "system" if message["subtype"] == "usage_update" && self.began => {
                    let usage = &message["_meta"]["codebuddy.ai/turnUsage"]["delta"]["usage"];
                    self.job.supervisor.spent(sum(usage, &["input_tokens", "output_tokens"]));
                }
                "result" if self.began || message["is_error"] == true => {
                    return Ok(outcome_of(&message));
                }
                "result" if is_news => return Err(no_gate()),
                _ => {}
            }
        }
    }

    fn request(&mut self, id: &str, request: Value) {
        self.process
            .send(&json!({"type": "control_request", "request_id": id, "request": request}));
    }

    fn serve(&mut self, message: &Value) -> Result<(), Outcome> {
        let (request, input) = (&message["request"], &message["request"]["input"]);
        let call_id = request["tool_use_id"].as_str().unwrap_or_default();
        let reply = match request["subtype"].as_str() {
            Some("hook_callback") if request["callback_id"] == "prompt" => {
                // In another mode, nothing would hold a call whose hook had failed.
                if input["permission_mode"] != "default" {
                    return Err(no_gate());
                }
                self.began = true;
                input["session_id"].as_str().inspect(|id| self.job.supervisor.session_started(id));
                Some(json!({}))
            }
            _ if !self.began => return Err(no_gate()),
            Some("hook_callback") => {
                let folder = input["cwd"].as_str().map(Path::new);
                let ruling = self.admit(call_id, &input["tool_name"], &input["tool_input"], folder);
                Some(json!({"hookSpecificOutput": {
                    "hookEventName": "PreToolUse",
                    "permissionDecision": if ruling.is_ok() { "allow" } else { "deny" },
                    "permissionDecisionReason": ruling.err().unwrap_or_default(),
                }}))
            }
            // It asks again about what it finds dangerous, and a grant counts only once.
            Some("can_use_tool") => {
                let ruling = match self.admitted.remove(call_id) {
                    true => Ok(()),
                    false => self.admit(call_id, &request["tool_name"], input, None),
                };
                let (allowed, reason) = (ruling.is_ok(), ruling.err());
                Some(json!({"allowed": allowed, "reason": reason, "tool_use_id": call_id}))
            }
            _ => None,
        };
        let mut response = match reply {
            Some(reply) => json!({"subtype": "success", "response": reply}),
            None => json!({"subtype": "error", "error": "not offered"}),
        };
        response["request_id"] = message["request_id"].clone();
        self.process.send(&json!({"type": "control_response", "response": response}));
        Ok(())
    }

    fn admit(
        &mut self,
        id: &str,
        tool: &Value,
        input: &Value,
        folder: Option<&Path>,
    ) -> Result<(), String> {
        let call = Call::new(tool.as_str().unwrap_or_default(), input);
        self.admitted.remove(id);
        self.gate.admit(&tools::action(&call.made_in(folder, &self.job.workspace)))?;
        self.admitted.extend((!id.is_empty()).then(|| id.to_owned()));
        Ok(())
    }
}

fn no_gate() -> Outcome {
    Outcome::Unavailable(
        "CodeBuddy did not call kbmail's hooks in its default permission mode; use version 2.192 \
         or later, with hooks enabled and no permission flags in the runner's `command`"
            .into(),
    )
}
