//! The preset for Claude Code, which here cannot ask and so only reads.

use anyhow::Result;
use async_trait::async_trait;

use super::{Attempt, Dialect, Opening, exposure, outcome_of, print_mode, sum, tools};
use crate::agent::call::Call;
use crate::agent::launch::{Habits, Launcher, Lodging};
use crate::agent::mail_server::MailServer;
use crate::agent::{mentions, verdict};
use crate::home::Tool;

pub const HABITS: Habits = Habits {
    variable: "CLAUDE_CONFIG_DIR",
    usual: ".claude",
    shared: &[],
    sessions: &["projects"],
    login: Some(".credentials.json"),
    keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
};
const TOKENS: &[&str] =
    &["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];

pub struct Claude;

#[async_trait]
impl Dialect for Claude {
    async fn attempt(&self, launcher: &Launcher, opening: Opening<'_>) -> Result<Attempt> {
        let job = opening.job;
        if !launcher.confines()
            && let Some(outcome) = exposure(job)?
        {
            return Ok(outcome.into());
        }
        let lodging = Lodging::prepare(launcher, job, &HABITS)?;
        let mut command = launcher.command(job);
        let files = lodging.admit(launcher, &mut command);
        // `--restricted` keeps its file tools in the workspace, and ignores every settings file.
        command.args(["--restricted", "--verbose", "--permission-mode", "dontAsk"]);
        command.envs([("CLAUDE_CODE_DISABLE_CLAUDE_MDS", "1"), ("DISABLE_AUTOUPDATER", "1")]);
        command.arg("--add-dir").args(job.workspace.roots());
        // Never both, since an address can carry away what has been read.
        let family = [Tool::Read, Tool::Web].into_iter().find(|it| job.role.tools.contains(it));
        let named = tools::named(family.as_slice());
        command.args(["--tools", &named, "--allowedTools", &format!("mcp__{}", MailServer::NAME)]);
        if family == Some(Tool::Web) {
            command.arg(&named);
        }
        print_mode(&mut command, launcher, &lodging, opening)?;

        let mut process = launcher.start(command, job, files)?;
        process.feed(&mentions::defuse(opening.prompt(), &job.workspace));
        let mut began = false;
        let outcome = loop {
            let message = match verdict::next(&mut process).await {
                Ok(message) => message,
                Err(outcome) => break outcome,
            };
            match message["type"].as_str().unwrap_or_default() {
                "system" if message["subtype"] == "init" => {
                    began = true;
                    message["session_id"].as_str().inspect(|id| job.supervisor.session_started(id));
                }
                "assistant" => {
                    let parts = message["message"]["content"].as_array().into_iter().flatten();
                    for part in parts.filter(|part| part["type"] == "tool_use") {
                        let tool = part["name"].as_str().unwrap_or_default();
                        job.supervisor.saw(&tools::action(&Call::new(tool, &part["input"])));
                    }
                }
                "result" => {
                    job.supervisor.spent(sum(&message["usage"], TOKENS));
                    break outcome_of(&message);
                }
                _ => {}
            }
        };
        process.dismiss().await;
        Ok(Attempt { outcome, began })
    }
}
