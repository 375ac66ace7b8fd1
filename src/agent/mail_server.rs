//! kbmail's own MCP server, as an agent is told to start it for one run.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::{Job, own_program};
use crate::home::Tool;

#[derive(Serialize)]
pub struct MailServer {
    pub command: String,
    pub args: [&'static str; 1],
    pub env: BTreeMap<&'static str, String>,
}

impl MailServer {
    pub const NAME: &str = "kbmail";

    /// There is none for a role without mail.
    pub fn of(job: &Job) -> Result<Option<Self>> {
        if !job.role.tools.contains(&Tool::Mail) {
            return Ok(None);
        }
        let program = own_program()?;
        let env = job.variables.iter().map(|(name, value)| (*name, value.display().to_string()));
        Ok(Some(Self { command: program.display().to_string(), args: ["mcp"], env: env.collect() }))
    }

    /// Whether this is one of its tools, under the name that agents give them.
    pub fn has(tool: &str) -> bool {
        // A server named `kbmail__x` must not pass for ours.
        tool.strip_prefix("mcp__kbmail__").is_some_and(|name| !name.contains("__"))
    }
}
