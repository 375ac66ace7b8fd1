//! The one permission policy, which every runner's actions go through.

mod files;
mod shell;
pub(super) mod spelling;
mod web;

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::edge::{Edge, resolve};
use super::{Action, Effect, Workspace};
use crate::home::{Access, Config, Home, Role, Rule, Tool};

/// How much has been allowed in advance for a whole task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leeway {
    /// Only what the owner's rules allow.
    Rules,
    /// Anything inside the edge. A sandbox holds the run to that, or a person agreed without one.
    Free,
}

/// From the mildest to the strictest, which decides for an action with several parts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    Allow,
    Ask,
    /// No person can allow it, for this reason.
    Deny(String),
}

impl Judgement {
    fn allow_if(is_allowed: bool) -> Self {
        if is_allowed { Self::Allow } else { Self::Ask }
    }

    /// An action that names nothing was not understood.
    fn strictest(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().max().unwrap_or(Self::Ask)
    }
}

pub struct Policy {
    role: Role,
    rules: Vec<Rule>,
    leeway: Leeway,
    edge: Edge,
    /// Where the agent starts, resolved.
    dir: PathBuf,
}

impl Policy {
    pub fn new(
        config: &Config,
        home: &Home,
        role: &Role,
        workspace: &Workspace,
        leeway: Leeway,
    ) -> Result<Self> {
        Ok(Self {
            role: role.clone(),
            rules: config.rules(&role.name, workspace.dir()),
            leeway,
            edge: Edge::new(config, home, workspace)?,
            dir: resolve(workspace.dir()).context("the workspace is a loop of links")?,
        })
    }

    pub fn judge(&self, action: &Action) -> Judgement {
        if let Some((tool, name)) = family(&action.effect)
            && !self.role.tools.contains(&tool)
        {
            return Judgement::Deny(format!("the {} role has no {name}", self.role.name.as_str()));
        }
        let by_rule = |rule| Judgement::allow_if(self.rules.contains(&rule));
        match &action.effect {
            Effect::Nothing | Effect::Mail => Judgement::Allow,
            Effect::Read(paths) => self.judge_files(Access::Read, paths),
            Effect::Write(paths) => self.judge_files(Access::Write, paths),
            Effect::Delete(paths) => self.judge_files(Access::Delete, paths),
            Effect::Shell(command) => self.judge_command(command, &action.input),
            // A query reaches only the search engine, which the agent's config chose.
            Effect::Search if self.is_free() || !self.sees_local_data() => Judgement::Allow,
            Effect::Search => by_rule(Rule::Search),
            Effect::Fetch(addresses) => {
                Judgement::strictest(addresses.iter().map(|address| self.judge_fetch(address)))
            }
            Effect::Send => by_rule(Rule::Send),
            Effect::Remember => by_rule(Rule::Remember),
            Effect::Unknown => by_rule(Rule::Tool(action.tool.clone())),
        }
    }

    pub fn is_free(&self) -> bool {
        self.leeway != Leeway::Rules
    }

    /// Whether the run can read anything that an address could then carry away.
    fn sees_local_data(&self) -> bool {
        self.role.tools.iter().any(|tool| *tool != Tool::Web)
    }
}

/// The tools that an effect needs, and their name in a refusal.
fn family(effect: &Effect) -> Option<(Tool, &'static str)> {
    Some(match effect {
        Effect::Nothing => return None,
        Effect::Read(_) => (Tool::Read, "tools that read files"),
        Effect::Write(_) | Effect::Delete(_) => (Tool::Write, "tools that change files"),
        Effect::Shell(_) => (Tool::Shell, "shell"),
        Effect::Search | Effect::Fetch(_) => (Tool::Web, "web tools"),
        Effect::Mail | Effect::Send | Effect::Remember => (Tool::Mail, "mail or memory tools"),
        Effect::Unknown => (Tool::Other, "such tool"),
    })
}
