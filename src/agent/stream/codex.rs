//! The preset for Codex, which here cannot ask and so only reads.
//!
//! It reads through a shell, and its read-only mode shows that shell the whole disk. So it gets a
//! permission profile that shows only the system and the workspace. Its own sandbox enforces that,
//! and cannot start inside ours.

use std::path::Path;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::json;
use toml::{Table, Value};

use super::{Attempt, Dialect, Opening, exposure, sum};
use crate::agent::call::Call;
use crate::agent::edge::{children, installation};
use crate::agent::gate::Gate;
use crate::agent::launch::{Habits, Launcher, Lodging};
use crate::agent::mail_server::MailServer;
use crate::agent::{Job, Outcome, verdict};
use crate::home::{Tool, write_privately};

pub const HABITS: Habits = Habits {
    variable: "CODEX_HOME",
    usual: ".codex",
    shared: &["AGENTS.md"],
    sessions: &["sessions"],
    login: Some("auth.json"),
    keys: &["CODEX_API_KEY", "OPENAI_API_KEY"],
};
/// They would act outside its sandbox.
#[rustfmt::skip]
const FEATURES_OFF: &[&str] = &[
    "apps", "plugins", "hooks", "multi_agent", "browser_use", "computer_use", "image_generation",
    "view_image",
];

pub struct Codex;

#[async_trait]
impl Dialect for Codex {
    async fn attempt(&self, launcher: &Launcher, opening: Opening<'_>) -> Result<Attempt> {
        let job = opening.job;
        let gate = Gate::new(job, launcher);
        if let Some(outcome) = unenforced().or(exposure(job)?).or_else(|| gate.obstacle()) {
            return Ok(outcome.into());
        }
        let mut lodging = Lodging::prepare(launcher, job, &HABITS)?;
        lodging.furnish()?;
        let settings = settings(launcher, &lodging, job)?;
        write_privately(&lodging.dir.join("config.toml"), settings.to_string().as_bytes())?;
        let mut command = launcher.command(job);
        let files = lodging.admit(launcher, &mut command);
        // A version that does not know the profile has to refuse it.
        command.args(["exec", "--json", "--skip-git-repo-check", "--strict-config"]);
        command.args(launcher.model(job).iter().flat_map(|model| ["--model", model]));
        command.args(opening.session.iter().flat_map(|session| ["resume", &session.id])).arg("-");

        let mut process = launcher.start(command, job, files)?;
        process.feed(opening.prompt());
        let (mut began, mut calls, mut said) = (false, 0, String::new());
        let outcome = loop {
            let message = match verdict::next(&mut process).await {
                Ok(message) => message,
                Err(outcome) => break outcome,
            };
            let item = &message["item"];
            match message["type"].as_str().unwrap_or_default() {
                "thread.started" => {
                    let id = message["thread_id"].as_str().unwrap_or_default();
                    // It may start afresh in place of a session that it has lost.
                    if opening.session.is_some_and(|session| session.id != id) {
                        return Ok(verdict::stopped().into());
                    }
                    began = true;
                    job.supervisor.session_started(id);
                }
                "item.completed" if item["type"] == "agent_message" => {
                    item["text"].as_str().unwrap_or_default().clone_into(&mut said);
                }
                "item.started" => {
                    said.clear();
                    calls += 1;
                    if calls > job.role.max_turns.get() {
                        return Ok(Attempt { outcome: verdict::out_of_turns(), began });
                    }
                    if let Some(line) = item["command"].as_str() {
                        let input = json!({"command": line});
                        let call = Call::new("shell", &input);
                        job.supervisor.saw(&call.action(Some(call.shell(line))));
                    }
                }
                "turn.completed" => {
                    job.supervisor
                        .spent(sum(&message["usage"], &["input_tokens", "output_tokens"]));
                    break verdict::answer(said);
                }
                "turn.failed" => break verdict::error(&message["error"].to_string()),
                _ => {}
            }
        };
        process.dismiss().await;
        Ok(Attempt { outcome, began })
    }
}

/// The outcome of every run, if the profile might not hold.
fn unenforced() -> Option<Outcome> {
    let sets_mode =
        |path| std::fs::read_to_string(path).is_ok_and(|it| it.contains("sandbox_mode"));
    let cause = if !cfg!(target_os = "linux") {
        "only on Linux is Codex's sandbox known to hide kbmail's key; use another runner"
    } else if children(Path::new("/etc/codex")).any(sets_mode) {
        "`sandbox_mode` in /etc/codex would let Codex read kbmail's key; remove that setting"
    } else {
        return None;
    };
    Some(Outcome::Unavailable(cause.into()))
}

/// Of the owner's settings, only those that choose the model: the rest may add tools.
fn settings(launcher: &Launcher, lodging: &Lodging, job: &Job) -> Result<Table> {
    let owners = std::fs::read_to_string(lodging.owners.join("config.toml")).unwrap_or_default();
    let mut settings: Table = owners.parse().ok().context("Codex's config.toml is not TOML")?;
    settings.retain(|name, _| name.starts_with("model") || name.ends_with("_base_url"));

    // Its sandbox starts by running Codex's own program again.
    let readable = installation(launcher.program.path()).into_iter();
    let readable = readable.chain(job.workspace.roots().map(Path::to_owned));
    let readable = readable.map(|path| path.display().to_string()).chain([":minimal".into()]);
    let filesystem: Table = readable.map(|path| (path, "read".into())).collect();
    settings.extend(toml::toml! {
        default_permissions = "kbmail"
        allow_login_shell = false
        shell_environment_policy.inherit = "core"
        permissions.kbmail.filesystem = filesystem
    });

    let has = |tool| job.role.tools.contains(&tool);
    let mut features: Table =
        FEATURES_OFF.iter().map(|&name| (name.into(), false.into())).collect();
    features.insert("shell_tool".into(), has(Tool::Read).into());
    settings.insert("features".into(), features.into());
    let search = if has(Tool::Web) && !has(Tool::Read) { "live" } else { "disabled" };
    settings.insert("web_search".into(), search.into());
    if let Some(server) = MailServer::of(job)? {
        let mut server = Table::try_from(server)?;
        // The worker judges these calls.
        server.insert("default_tools_approval_mode".into(), "approve".into());
        let servers = Table::from_iter([(MailServer::NAME.into(), Value::from(server))]);
        settings.insert("mcp_servers".into(), servers.into());
    }
    Ok(settings)
}
