//! `[runners.NAME]`: the agents that this machine can start.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Tier;

#[derive(Clone, Debug, PartialEq, Deserialize)]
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunnerKind {
    /// Any program, as with `--exec`.
    Command,
}
