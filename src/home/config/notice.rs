//! `[[hooks]]` and `[[notices]]`: who is told of events.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Config;
use crate::store::Language;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    /// A run is about to start. Only a hook hears of it, and may refuse it.
    #[serde(alias = "pre_run")]
    PreRun,
    /// The built-in agent is about to call a tool. Likewise.
    #[serde(alias = "pre_tool")]
    PreTool,
    Started,
    Done,
    Failed,
    Rejected,
    Cancelled,
    /// The agent has a question.
    Blocked,
    /// The agent asks for permission.
    Approval,
    Held,
    /// The worker itself needs its owner.
    Alert,
    Digest,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookConfig {
    pub on: Vec<EventKind>,
    #[serde(default)]
    pub command: String,
    /// In a command's place: a rule in plain words, by which a model judges each call.
    pub prompt: Option<String>,
    /// The tools whose calls it judges. Empty is all.
    #[serde(default)]
    pub tools: Vec<String>,
    #[serde(default = "hook_time_limit", with = "humantime_serde")]
    pub time_limit: Duration,
}

impl HookConfig {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.command.is_empty() == self.prompt.is_some(),
            "a hook takes one of `command` and `prompt`"
        );
        ensure!(
            self.on == [EventKind::PreTool] || self.prompt.is_none() && self.tools.is_empty(),
            "a hook with `prompt` or `tools` takes `on = [\"pre-tool\"]`"
        );
        Ok(())
    }
}

fn hook_time_limit() -> Duration {
    Duration::from_secs(30)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoticeConfig {
    pub kind: Service,
    /// Whoever has a bot's address can post as the bot.
    pub url: Secret,
    pub secret: Option<Secret>,
    #[serde(default = "worth_a_notice")]
    pub on: Vec<EventKind>,
    #[serde(default)]
    pub lang: Language,
}

fn worth_a_notice() -> Vec<EventKind> {
    use EventKind::*;
    vec![Done, Failed, Rejected, Blocked, Approval, Held, Alert, Digest]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Service {
    #[serde(alias = "企业微信")]
    Wecom,
    #[serde(alias = "飞书", alias = "lark")]
    Feishu,
    #[serde(alias = "钉钉")]
    Dingtalk,
    Webhook,
}

/// Text that no log or error may show.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.trim()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

impl Config {
    /// Whether anything would come of an event. If not, none is looked for.
    pub fn has_listeners(&self) -> bool {
        !self.hooks.is_empty() || !self.notices.is_empty() || self.spokesperson.is_some()
    }
}
