//! The tools of MCP servers, kbmail's own among them.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Agent;
use crate::agent::builtin::mcp::Server;
use crate::agent::{Action, Effect};
use crate::desk;
use crate::home::Tool;
use crate::model::Arguments;

/// kbmail's `search` is not the agent's own.
pub const MAIL_PREFIX: &str = "kbmail_";
/// The arguments with which kbmail's tools touch files, and what a role needs for each.
const FILE_ARGUMENTS: [(&str, Tool); 3] =
    [("attach", Tool::Read), ("files", Tool::Read), ("save", Tool::Write)];

pub fn is_mail_tool(name: &str) -> bool {
    let Some(name) = name.strip_prefix(MAIL_PREFIX) else { return false };
    // An empty query names all those that are not listed.
    let rare = match desk::Tool::resolve("search_tools", Arguments::new()) {
        Ok(desk::Call::Answered(lines)) => lines,
        _ => String::new(),
    };
    desk::Tool::listed().any(|tool| tool.name == name)
        || rare.lines().any(|line| line.split('(').next() == Some(name))
}

impl Agent<'_> {
    pub(super) async fn call_server(&self, name: &str, arguments: Arguments) -> Result<String> {
        let action = |effect| Action { tool: name.to_owned(), input: json!(arguments), effect };
        if let Some(tool) = name.strip_prefix(MAIL_PREFIX).filter(|_| self.has(Tool::Mail)) {
            // It would hide the real call from the hooks.
            ensure!(tool != "call_tool", "call that tool by its own name");
            self.run.admit(&action(Effect::Mail)).await?;
            return self.call_mail(tool, arguments).await;
        }
        ensure!(self.has(Tool::Other), self.no_such_tool(name));
        let (server, tool) = self.find_server(name).await?;
        self.run.admit(&action(Effect::Unknown)).await?;
        server.call(self.run, tool, arguments).await
    }

    /// From a full name, such as `mcp__github__get_issue`.
    pub(super) async fn find_server<'n>(&self, name: &'n str) -> Result<(&Server, &'n str)> {
        let found = self.run.kit.server_of(name);
        let (server, tool) = found.with_context(|| self.no_such_tool(name))?;
        let tools = server.tools(self.run).await?;
        ensure!(tools.iter().any(|known| known.name == tool), self.no_such_tool(name));
        Ok((server, tool))
    }

    fn no_such_tool(&self, name: &str) -> String {
        format!("the {} role has no tool `{name}`; search_tools finds those it has", self.role.name)
    }

    /// The worker judges the call itself, when it arrives over the run's channel.
    async fn call_mail(&self, tool: &str, arguments: Arguments) -> Result<String> {
        // It goes by the main agent's role, which may have more than this one.
        for (name, needed) in FILE_ARGUMENTS {
            let is_given = arguments.get(name).is_some_and(|it| !it.is_null() && it != "");
            ensure!(
                !is_given || self.has(needed),
                "the {} role cannot use `{name}`",
                self.role.name
            );
        }
        let result = self.run.kit.mail.call(self.run, tool, arguments).await;
        self.run.heed_halt().and(result)
    }
}
