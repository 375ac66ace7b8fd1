//! `status` for an agent: without the owner's paths, and without a word from an unverified file.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Clerk, Operation, Signature, Told};
use crate::mailbox::Effort;
use crate::protocol::{AgentName, Label};

const SHOWN_TASKS: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Overview {}

#[derive(Serialize, Deserialize)]
pub struct Outline {
    name: AgentName,
    worker: bool,
    trouble: Option<String>,
    /// The trusted ones.
    agents: Vec<Agent>,
    unfinished: Vec<Unfinished>,
    held: usize,
    outbox: usize,
}

#[derive(Serialize, Deserialize)]
struct Agent {
    name: AgentName,
    last_heard: Option<String>,
    roles: Vec<Label>,
    workspaces: Vec<Label>,
}

#[derive(Serialize, Deserialize)]
struct Unfinished {
    task: String,
    cause: String,
}

impl Operation for Overview {
    type Output = Outline;
    const SIGNATURE: Signature = Signature::reading(
        "status",
        "The agents you can send to, their roles and workspaces, and why tasks are unfinished.",
        &[],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Outline> {
        clerk.permit_reading(self)?;
        clerk.mailbox.refresh(Effort::Glance).await?;
        let state = clerk.mailbox.state()?;
        let viewer = &clerk.mailbox.view().viewer;
        let agents = state.agents.into_iter().filter(|peer| peer.trusted).filter_map(|peer| {
            let card = viewer.cards.iter().find(|it| it.name == peer.name && viewer.trusts(it))?;
            Some(Agent {
                name: peer.name,
                last_heard: peer.last_heard.map(|heard| heard.format("%F %R").to_string()),
                roles: card.offer.roles.clone(),
                workspaces: card.offer.workspaces.clone(),
            })
        });
        let unfinished = state.unfinished.into_iter().filter(|task| !task.summary.held);
        Ok(Outline {
            name: state.name,
            worker: state.worker,
            trouble: state.trouble,
            agents: agents.collect(),
            unfinished: unfinished
                .map(|task| Unfinished { task: task.summary.task, cause: task.cause })
                .collect(),
            held: state.held.len(),
            outbox: state.outbox.len(),
        })
    }

    fn tell(&self, outline: Outline) -> Told {
        let worker = if outline.worker { "running" } else { "not running" };
        let mut lines = vec![format!("You are {}; the worker is {worker}.", outline.name)];
        lines.extend(outline.trouble);
        for Agent { name, last_heard, roles, workspaces } in &outline.agents {
            let heard = last_heard.as_deref().unwrap_or("never");
            let mut line = format!("Agent {name}, last heard from: {heard}");
            for (what, names) in [("roles", roles), ("workspaces", workspaces)] {
                let names: Vec<_> = names.iter().map(Label::as_str).collect();
                line.extend((!names.is_empty()).then(|| format!("; {what}: {}", names.join(" "))));
            }
            lines.push(line);
        }
        let unfinished = outline.unfinished.iter().take(SHOWN_TASKS);
        lines.extend(unfinished.map(|Unfinished { task, cause }| format!("{task}: {cause}")));
        let counts = [
            (outline.unfinished.len().saturating_sub(SHOWN_TASKS), "more unfinished"),
            (outline.held, "held for the owner"),
            (outline.outbox, "in the outbox"),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        lines.extend(counts.map(|(count, what)| format!("{count} {what}")));
        lines.join("\n").into()
    }
}
