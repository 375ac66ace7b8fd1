//! What a handoff's terms come to on this machine: a role, a workspace and a runner, or a refusal.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::agent::{Crew, Runner, Workspace};
use crate::board::Task;
use crate::home::{Config, Home, Role};
use crate::protocol::Label;

pub struct Assignment {
    pub role: Role,
    pub workspace: Workspace,
    pub runner: Arc<dyn Runner>,
    pub runner_name: String,
}

impl Crew {
    /// For a task that has no [`refusal`]. An error is the owner's to mend, and the task waits.
    pub fn assign(&self, task: &Task, config: &Config, home: &Home) -> Result<Assignment> {
        let terms = task.terms();
        let role = config.role(terms.role.as_ref()).context("its role is not on offer")?;
        let project = terms.workspace.as_ref().and_then(|name| config.workspace(name));
        if let Some(dir) = &project {
            ensure!(
                dir.is_absolute() && dir.is_dir(),
                "its workspace {} is not a folder; give its full path under [workspaces] in \
                 config.toml",
                dir.display()
            );
        }
        let own = home.work_dir().join(format!("{}@{}", task.id.key(), task.opener));
        let (runner_name, runner) = self.runner(config, role.runner.as_deref())?;
        Ok(Assignment { role, workspace: Workspace::new(own, project), runner, runner_name })
    }
}

/// Why this agent will not do the task, in words for its sender.
pub fn refusal(task: &Task, config: &Config) -> Option<String> {
    let (terms, limits, me) = (task.terms(), &config.worker, &config.name);
    let lacks = |kind: &str, name: &str, offered: Vec<&Label>| {
        let offered: Vec<_> = offered.into_iter().map(Label::as_str).collect();
        (!offered.contains(&name)).then(|| match &offered[..] {
            [] => format!("Not run: {me} offers no {kind}s."),
            _ => format!("Not run: {me} has no {kind} `{name}`, only {}.", offered.join(", ")),
        })
    };
    if terms.hops > limits.max_hops {
        return Some(format!(
            "Not run: {} tasks have led to this one, and {me} allows {} hops.",
            terms.hops, limits.max_hops
        ));
    }
    if task.round.number() > limits.max_rounds {
        return Some(format!(
            "Not run: {me} allows {} rounds a task. Send a new task.",
            limits.max_rounds
        ));
    }
    lacks("role", terms.role_name(), config.roles().keys().collect()).or_else(|| {
        lacks("workspace", terms.workspace.as_ref()?.as_str(), config.workspaces.keys().collect())
    })
}
