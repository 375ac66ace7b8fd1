//! `resume`.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Clerk, Kind, Operation, Parameter, Signature, Told};
use crate::context::{Resumption, resume};
use crate::mailbox::Effort;

/// Without a task, this many share the budget. On IMA each costs downloads.
const IN_FULL: usize = 3;
const NAMED: usize = 20;

#[derive(Serialize, Deserialize, clap::Args)]
pub struct Resume {
    /// Without one, the unfinished work
    task: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Resumed {
    Task(Box<Resumption>),
    /// Newest first, this agent's own before the others'. `more` has the ids of the rest.
    Unfinished {
        tasks: Vec<Resumption>,
        more: Vec<String>,
    },
}

impl Operation for Resume {
    type Output = Resumed;
    const SIGNATURE: Signature = Signature::reading(
        "resume",
        "Goal, constraints, progress and next step of a task, or of all unfinished work.",
        &[Parameter::optional("task", Kind::Text, "")],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Resumed> {
        clerk.permit_reading(self)?;
        let mailbox = &clerk.mailbox;
        if let Some(typed) = &self.task {
            let task = mailbox.look_up(typed).await?;
            return Ok(Resumed::Task(resume(mailbox, &task, 1).await?.into()));
        }
        mailbox.refresh(Effort::Thorough).await?;
        let mut unfinished = mailbox.unfinished()?;
        let me = mailbox.me().as_str();
        unfinished.sort_by_key(|task| task.from != me && task.to.as_deref() != Some(me));
        let (first, rest) = unfinished.split_at(unfinished.len().min(IN_FULL));
        let (mut tasks, mut more) = (Vec::new(), Vec::new());
        for summary in first {
            let task = mailbox.load(&format!("{}@{}", summary.task, summary.from)).await?;
            match task.handoff() {
                Some(_) => tasks.push(resume(mailbox, &task, first.len() as u32).await?),
                None => more.push(summary.task.clone()),
            }
        }
        more.extend(rest.iter().map(|summary| summary.task.clone()));
        Ok(Resumed::Unfinished { tasks, more })
    }

    fn tell(&self, resumed: Resumed) -> Told {
        let (tasks, more) = match resumed {
            Resumed::Task(task) => (vec![*task], Vec::new()),
            Resumed::Unfinished { tasks, more } => (tasks, more),
        };
        let mut told: Vec<_> = tasks.iter().map(ToString::to_string).collect();
        if !more.is_empty() {
            let newest = more[..more.len().min(NAMED)].join(", ");
            told.push(format!("{} more, each for `kbmail resume TASK`: {newest}", more.len()));
        }
        if told.is_empty() { "Nothing is unfinished.".to_owned() } else { told.join("\n\n\n") }
            .into()
    }
}
