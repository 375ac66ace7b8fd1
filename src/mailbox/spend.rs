//! What tasks have cost in tokens: their mail, and apart from it their agents' models.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Mailbox;
use crate::board::Task;
use crate::protocol::Message;
use crate::tokens;

/// How many tasks `status` adds up.
const RECENT: u32 = 50;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spend {
    /// Of its handoffs and reports.
    pub mail: u64,
    pub budget: u64,
    pub over_budget: bool,
    /// As its runners reported. `None` if none did.
    pub model: Option<u64>,
}

/// Of the tasks that changed last and are not archived.
#[derive(Debug, Default, Serialize)]
pub struct RecentSpend {
    pub tasks: usize,
    pub mail: u64,
    pub model: u64,
    /// The ids of those that this agent sent.
    pub over_budget: Vec<String>,
}

impl Mailbox {
    /// Of the files that have been read here.
    pub fn spend(&self, task: &Task) -> Spend {
        let mail = task.mail().filter_map(|entry| entry.file.message()).map(tokens_of).sum();
        let genuine = task.entries.iter().filter(|entry| entry.is_genuine());
        let model = genuine.filter_map(|it| it.file.message()?.tokens).reduce(u64::saturating_add);
        let budget = self.view().config.context.budget.into();
        Spend { mail, budget, over_budget: mail > budget, model }
    }

    pub(super) fn recent_spend(&self) -> Result<RecentSpend> {
        let mut total = RecentSpend::default();
        for summary in self.index.recent(RECENT)? {
            let task = self.task(&summary.key(), &summary.from)?.filter(Task::is_listed);
            let Some(task) = task else { continue };
            let spend = self.spend(&task);
            total.tasks += 1;
            total.mail += spend.mail;
            total.model = total.model.saturating_add(spend.model.unwrap_or(0));
            total
                .over_budget
                .extend((spend.over_budget && task.opener == self.me).then_some(summary.task));
        }
        Ok(total)
    }
}

/// Text too long for its file is taken to go on as it began, so that counting downloads nothing.
fn tokens_of(message: &Message) -> u64 {
    let (tokens, bytes) = (tokens::count(&message.body) as u64, message.body.len().max(1) as u64);
    let whole = message.full_text().map_or(bytes, |text| text.size.min(super::INPUT_LIMIT));
    tokens * whole / bytes
}

impl Spend {
    pub const ADVICE: &str = "it goes on with compacted briefs, but a new task may serve better";
}

impl fmt::Display for Spend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} tokens of mail", self.mail, self.budget)?;
        self.model.iter().try_for_each(|tokens| write!(f, "; {tokens} used by the model"))?;
        if self.over_budget { write!(f, ". Over budget: {}", Self::ADVICE) } else { Ok(()) }
    }
}

impl fmt::Display for RecentSpend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tasks, mail, model, .. } = self;
        write!(f, "{mail} tokens of mail in the last {tasks} tasks; {model} used by their models")
    }
}
