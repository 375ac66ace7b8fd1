//! `[builtin]`: the limits and the extra tools of kbmail's own agent.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::FullPath;
use crate::protocol::Label;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BuiltinConfig {
    /// How many tokens the model takes at once, its answer included.
    pub window: usize,
    /// For one run: input and output, with its sub-agents, hooks and summaries.
    pub max_tokens: u64,
    /// For one turn, retries included.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// An address with `{query}` in it, or an MCP tool's full name.
    pub search: Option<String>,
    /// The variable that holds that address's key.
    pub search_key_env: Option<String>,
    pub mcp: BTreeMap<Label, ServerConfig>,
}

impl Default for BuiltinConfig {
    fn default() -> Self {
        Self {
            window: 64_000,
            max_tokens: 3_000_000,
            timeout: Duration::from_secs(600),
            search: None,
            search_key_env: None,
            mcp: BTreeMap::new(),
        }
    }
}

/// An MCP server, which has either a `command` or a `url`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub command: Option<String>,
    pub url: Option<String>,
    /// The variable that holds its key, which a program inherits and an address is sent.
    pub key_env: Option<String>,
    /// These three are as in a runner's table.
    pub sandbox: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<FullPath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<FullPath>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
}
