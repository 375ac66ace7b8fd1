//! What differs between the agents: where each keeps its MCP servers and skills, and in what form.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use super::Setting;
use crate::agent::{self, MailServer};
use crate::desk::CHANNEL_VARIABLE;
use crate::home::{Config, RunnerKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Hermes,
    Workbuddy,
    Codebuddy,
    Claude,
    Codex,
}

impl Agent {
    /// Of its runner, and of that runner's kind.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hermes => "hermes",
            Self::Workbuddy => "workbuddy",
            Self::Codebuddy => "codebuddy",
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    pub(super) fn kind(self) -> RunnerKind {
        match self {
            Self::Hermes => RunnerKind::Hermes,
            Self::Workbuddy => RunnerKind::Workbuddy,
            Self::Codebuddy => RunnerKind::Codebuddy,
            Self::Claude => RunnerKind::Claude,
            Self::Codex => RunnerKind::Codex,
        }
    }

    pub(super) fn servers_key(self) -> &'static str {
        match self {
            Self::Hermes | Self::Codex => "mcp_servers",
            Self::Workbuddy | Self::Codebuddy | Self::Claude => "mcpServers",
        }
    }

    pub(super) fn server(self, program: &str, home: &str) -> Vec<Setting> {
        // Hermes and Codex give a server only the variables that it names. Without the channel's,
        // one that a run started would act as the owner's chat.
        let own: Setting = match self {
            Self::Hermes => (&["env", CHANNEL_VARIABLE], json!(format!("${{{CHANNEL_VARIABLE}}}"))),
            Self::Codex => (&["env_vars"], json!([CHANNEL_VARIABLE])),
            Self::Workbuddy | Self::Codebuddy | Self::Claude => (&["type"], json!("stdio")),
        };
        vec![(&["command"], json!(program)), (&["args"], json!(["mcp", "--home", home])), own]
    }

    pub fn not_found(self) -> String {
        let (what, remedy) = match self {
            Self::Hermes => ("hermes", "install it with `pip install 'hermes-agent[acp,mcp]'`"),
            Self::Workbuddy => ("WorkBuddy's command line, or a Node to run it", "install the app"),
            Self::Codebuddy => {
                ("codebuddy", "install it with `npm i -g @tencent-ai/codebuddy-code`")
            }
            Self::Claude => ("claude", "install Claude Code"),
            Self::Codex => ("codex", "install it with `npm i -g @openai/codex`"),
        };
        format!("cannot find {what}; {remedy}, or say how to start it with --command")
    }

    /// For an agent that does not answer.
    pub fn login_advice(self) -> &'static str {
        match self {
            Self::Hermes => {
                "Check that `hermes` answers in a terminal. `hermes model` chooses its model, and \
                 it needs the extras in `hermes-agent[acp,mcp]`."
            }
            Self::Workbuddy => {
                "WorkBuddy's command line does not share the app's login. Start the command above \
                 and type /login, or give it CODEBUDDY_API_KEY or a model in models.json. The \
                 app's chats can use the mailbox without this."
            }
            Self::Codebuddy => "Check that `codebuddy` answers in a terminal; /login signs in.",
            Self::Claude => "Check that `claude` answers in a terminal; /login signs in.",
            Self::Codex => "Check that `codex` answers in a terminal; `codex login` signs in.",
        }
    }

    pub(super) fn advice(self) -> &'static [&'static str] {
        match self {
            Self::Workbuddy => &[
                "Quit WorkBuddy and start it again. Then find kbmail among its MCP servers and \
                 click Trust (信任). If kbmail or its home ever moves, run this and click Trust \
                 again: WorkBuddy silently disables a server whose command has changed.",
                "Nothing can wake WorkBuddy's window, so mail waits until a chat looks. To have it \
                 look by itself, add an automation (自动化) that runs every hour with the prompt: \
                 \"Check the kbmail inbox. Do the tasks and tell me the reports. If there is no \
                 mail, stop.\"",
            ],
            _ => &["Chats that start from now on have the mailbox's tools."],
        }
    }
}

pub struct Places {
    pub user: PathBuf,
    /// The agent's own folder.
    pub dir: PathBuf,
    /// The variable that has to name it, where the agent would not find it by itself.
    pub moved_by: Option<&'static str>,
    /// The file that lists its MCP servers.
    pub servers: PathBuf,
    pub skill: PathBuf,
}

impl Places {
    pub fn of(agent: Agent, config: &Config) -> Result<Self> {
        let habits = agent::habits(agent.kind()).context("this agent has no folder")?;
        let user = std::env::home_dir().context("the user has no home folder")?;
        let runner = config.runners.get(agent.name());
        let recorded = runner.and_then(|runner| runner.env.get(habits.variable)).map(PathBuf::from);
        let inherited = std::env::var_os(habits.variable).filter(|dir| !dir.is_empty());
        let (usual, international) = (user.join(habits.usual), user.join(".workbuddy-ai"));
        let moved = recorded.or(match agent {
            Agent::Workbuddy if !usual.is_dir() && international.is_dir() => Some(international),
            // The variable is CodeBuddy's, and the app does not go by it.
            Agent::Workbuddy => inherited.map(|_| usual.clone()),
            _ => inherited.map(PathBuf::from),
        });
        let moved = moved.map(std::path::absolute).transpose()?;
        let dir = moved.clone().unwrap_or(usual);
        let beside = moved.as_ref().unwrap_or(&user);
        let servers = match agent {
            Agent::Hermes => dir.join("config.yaml"),
            Agent::Workbuddy => dir.join("mcp.json"),
            // It reads only the first that exists, so a new file could hide the owner's servers.
            Agent::Codebuddy => {
                let files =
                    [dir.join(".mcp.json"), dir.join("mcp.json"), beside.join(".codebuddy.json")];
                files.iter().find(|file| file.exists()).unwrap_or(&files[0]).clone()
            }
            Agent::Claude => beside.join(".claude.json"),
            Agent::Codex => dir.join("config.toml"),
        };
        let skills = if agent == Agent::Codex { user.join(".agents") } else { dir.clone() };
        let skill = skills.join("skills").join(MailServer::NAME).join("SKILL.md");
        Ok(Self { moved_by: moved.map(|_| habits.variable), user, dir, servers, skill })
    }
}
