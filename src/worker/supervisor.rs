//! Answers a run's questions, and keeps what the worker needs to know of it.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::steps::Steps;
use crate::agent::{Action, Decision, Effect, Guard, Judgement, Leave, Policy, Supervisor};
use crate::board::Task;
use crate::mailbox::{Dossier, KeptSession, Mailbox};

pub struct Watch {
    mailbox: Arc<Mailbox>,
    task: Task,
    /// `None` for the owner's own program, which asks nobody.
    policy: Option<Policy>,
    is_sandboxed: bool,
    /// Whether its sandbox was opened beyond the edge, for a file that a person approved.
    is_widened: bool,
    seen: Mutex<Seen>,
}

/// Why a run is being ended. Nothing is allowed after that.
#[derive(Clone)]
pub enum Halt {
    /// The first action that needed a person.
    Request(Action),
    /// A program could reach all that was opened for one file, so it has to wait for a new sandbox.
    Narrowing,
}

#[derive(Default)]
struct Seen {
    dossier: Dossier,
    halt: Option<Halt>,
    session: Option<String>,
    tokens: Option<u64>,
    steps: Steps,
}

impl Watch {
    pub fn new(
        mailbox: Arc<Mailbox>,
        task: Task,
        policy: Option<Policy>,
        guard: Guard,
        dossier: Dossier,
    ) -> Self {
        let is_sandboxed = guard == Guard::Sandbox;
        let is_widened = is_sandboxed && dossier.openings().next().is_some();
        Self {
            mailbox,
            task,
            policy,
            is_sandboxed,
            is_widened,
            seen: Mutex::new(Seen { dossier, ..Seen::default() }),
        }
    }

    pub fn halt(&self) -> Option<Halt> {
        self.seen.lock().halt.clone()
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
        match &seen.halt {
            Some(Halt::Request(action)) => {
                let openings = self.policy.as_ref().map(|policy| policy.openings(action));
                let (openings, changes_files) =
                    (openings.unwrap_or_default(), action.effect.may_change_files());
                dossier.ask(&self.task, action.fingerprint(), openings, changes_files);
            }
            Some(Halt::Narrowing) => dossier.close_openings(),
            None => {}
        }
        match dossier == seen.dossier {
            true => Ok(()),
            false => self.mailbox.keep_dossier(&self.task, &dossier),
        }
    }

    /// For a run that its model refused. Gives how often that has happened to it although the model
    /// had served another task since the time before.
    pub fn keep_suspended(&self, runner: &str) -> Result<u32> {
        let answers = self.mailbox.answers()?;
        let mut seen = self.seen.lock();
        let has_acted = !seen.steps.is_empty();
        let strikes = seen.dossier.strike(answers, has_acted);
        self.mailbox.keep_dossier(&self.task, &seen.dossier)?;
        drop(seen);
        if has_acted {
            self.keep(runner)?;
        }
        Ok(strikes)
    }

    fn judge(&self, action: &Action) -> Judgement {
        let Some(policy) = &self.policy else { return Judgement::Allow };
        match policy.judge(action) {
Judgement::Ask if self.is_sandboxed && !policy.can_open(action) => Judgement::Deny(
"the sandbox cannot open that folder, since it holds the owner's secrets or settings; \
                 use the workspace, or a folder further down".into()),
judgement => judgement,
}
    }

    fn decide(&self, action: &Action, judgement: Judgement) -> Decision {
        let mut seen = self.seen.lock();
        if seen.halt.is_some() {
            return Decision::Halt;
        }
        if let Judgement::Deny(cause) = judgement {
            return Decision::Deny(cause);
        }
        if seen.dossier.is_denied(action.fingerprint()) {
            return Decision::Deny("a person has denied this".into());
        }
        let is_program = matches!(action.effect, Effect::Shell(_) | Effect::Unknown);
        if self.is_widened && is_program {
            seen.halt = Some(Halt::Narrowing);
            return Decision::Halt;
        }
        // Spent even where the action needed no permit, so that it cannot serve a second time.
        let is_permitted = seen.dossier.spend(action.fingerprint());
        if is_permitted && let Err(error) = self.mailbox.keep_dossier(&self.task, &seen.dossier) {
            return Decision::Deny(format!("kbmail could not record the grant: {error:#}"));
        }
        if judgement == Judgement::Ask && !is_permitted {
            seen.halt = Some(Halt::Request(action.clone()));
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

    fn leave(&self) -> Leave {
        match self.policy.as_ref().is_none_or(Policy::is_free) {
            // A command has to be asked about, so that the sandbox can be narrowed first.
            true if self.is_widened => Leave::Once,
            true => Leave::Free,
            false if self.seen.lock().dossier.grants_a_change() => Leave::Once,
            false => Leave::None,
        }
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
