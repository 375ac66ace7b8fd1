//! `[runners.NAME]`: the agents that this machine can start.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{FullPath, Tier};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunnerConfig {
    pub kind: RunnerKind,
    /// The program and its first arguments, where the kind's usual name on PATH will not do.
    pub command: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The model for each tier. For one that is left out, the agent uses its own default.
    #[serde(default)]
    pub models: BTreeMap<Tier, String>,
    /// Left out, every kind but `command` and `codex` is confined wherever there is a sandbox.
    pub sandbox: Option<bool>,
    /// What the agent itself has to read inside the sandbox, besides what its kind is known to.
    #[serde(default)]
    pub reads: Vec<FullPath>,
    /// Likewise, where it keeps its state.
    #[serde(default)]
    pub writes: Vec<FullPath>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunnerKind {
    /// Any program, as with `--exec`.
    #[default]
    Command,
    /// Any agent that speaks the Agent Client Protocol.
    Acp,
    Hermes,
    Codebuddy,
    Workbuddy,
    Claude,
    Codex,
    /// kbmail's own. Its `command` is its shell.
    Builtin,
}

impl RunnerKind {
    pub fn usual_program(self) -> Option<&'static str> {
        match self {
            Self::Command | Self::Acp | Self::Builtin => None,
            Self::Hermes => Some("hermes"),
            Self::Codebuddy | Self::Workbuddy => Some("codebuddy"),
            Self::Claude => Some("claude"),
            Self::Codex => Some("codex"),
        }
    }
}
