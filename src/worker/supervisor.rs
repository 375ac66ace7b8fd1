//! Answers a run's questions, and keeps what the worker needs to know of it.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::request;
use super::steps::Steps;
use crate::agent::{Action, Decision, Effect, Judgement, Policy, Supervisor};
use crate::board::Task;
use crate::mailbox::{Dossier, KeptSession, Mailbox};

pub struct Watch {
    mailbox: Arc<Mailbox>,
    task: Task,
    /// `None` for the owner's own program, which asks nobody.
    policy: Option<Policy>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    dossier: Dossier,
    /// The first action that needed a person. Nothing is allowed after it.
    halted_at: Option<Action>,
    session: Option<String>,
    tokens: Option<u64>,
    steps: Steps,
}

impl Watch {
    pub fn new(
        mailbox: Arc<Mailbox>,
        task: Task,
        policy: Option<Policy>,
        dossier: Dossier,
    ) -> Self {
        Self { mailbox, task, policy, seen: Mutex::new(Seen { dossier, ..Seen::default() }) }
    }

    /// The report that asks for permission, if the run was halted.
    pub fn request(&self, place: &std::path::Path) -> Option<String> {
        let seen = self.seen.lock();
        seen.halted_at.as_ref().map(|action| request::describe(action, place))
    }

    pub fn tokens(&self) -> Option<u64> {
        self.seen.lock().tokens
    }

    pub fn steps(&self) -> String {
        self.seen.lock().steps.to_string()
    }

    /// Keeps what the next round needs. Only a session that has answered is known to hold the task.
    pub fn keep(&self, runner: &str) -> Result<()> {
        let seen = self.seen.lock();
        let (mut dossier, round) = (seen.dossier.clone(), self.task.decided_round().number());
        let id = seen.session.clone().or(dossier.session.map(|kept| kept.id));
        dossier.session = id.map(|id| KeptSession { id, runner: runner.to_owned(), round });
        if let Some(action) = &seen.halted_at {
            let openings = self.policy.as_ref().map(|policy| policy.openings(action));
            dossier.ask(&self.task, action.fingerprint(), openings.unwrap_or_default());
        }
        match dossier == seen.dossier {
            true => Ok(()),
            false => self.mailbox.keep_dossier(&self.task, &dossier),
        }
    }

    fn judge(&self, action: &Action) -> Judgement {
        self.policy.as_ref().map_or(Judgement::Allow, |policy| policy.judge(action))
    }

    fn decide(&self, action: &Action, judgement: Judgement) -> Decision {
        let mut seen = self.seen.lock();
        if seen.halted_at.is_some() {
            return Decision::Halt;
        }
        if let Judgement::Deny(cause) = judgement {
            return Decision::Deny(cause);
        }
        if seen.dossier.is_denied(action.fingerprint()) {
            return Decision::Deny("a person has denied this".into());
        }
        // Spent even where the action needed no permit, so that it cannot serve a second time.
        let is_permitted = seen.dossier.spend(action.fingerprint());
        if is_permitted && let Err(error) = self.mailbox.keep_dossier(&self.task, &seen.dossier) {
            return Decision::Deny(format!("kbmail could not record the grant: {error:#}"));
        }
        if judgement == Judgement::Ask && !is_permitted {
            seen.halted_at = Some(action.clone());
            return Decision::Halt;
        }
        seen.steps.add(action);
        Decision::Allow
    }
}

impl Supervisor for Watch {
    fn check(&self, action: &Action) -> Decision {
        self.decide(action, self.judge(action))
    }

    /// One grant covers both. A grant counts once, so two would never be in hand together.
    fn check_with(&self, action: &Action, effect: Effect) -> Decision {
        let second = self.judge(&Action { effect, ..action.clone() });
        self.decide(action, self.judge(action).max(second))
    }

    fn saw(&self, action: &Action) {
        self.seen.lock().steps.add(action);
    }

    fn note(&self, step: &str) {
        self.seen.lock().steps.add_words(step);
    }

    fn session_started(&self, id: &str) {
        self.seen.lock().session = Some(id.to_owned());
    }

    fn spent(&self, tokens: u64) {
        let mut seen = self.seen.lock();
        seen.tokens = Some(seen.tokens.unwrap_or(0).saturating_add(tokens));
        if let Err(error) = self.mailbox.count_tokens(tokens) {
            tracing::warn!("cannot count the tokens of {}: {error:#}", self.task.id);
        }
    }
}
