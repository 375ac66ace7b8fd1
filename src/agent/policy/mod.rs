//! The one permission policy, which every runner's actions go through.

use anyhow::Result;

use super::{Action, Effect, Workspace};
use crate::home::{Config, Home, Role};

/// How much has been allowed in advance for a whole task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leeway {
    /// Only what the owner's rules allow.
    Rules,
    /// Anything inside the sandbox that confines the run.
    Sandbox,
    /// The same without a sandbox, as a person agreed after being told so.
    Unconfined,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Allow,
    Ask,
    /// No person can allow it, for this reason.
    Deny(String),
}

pub struct Policy;

impl Policy {
    pub fn new(_: &Config, _: &Home, _: &Role, _: &Workspace, _: Leeway) -> Result<Self> {
        Ok(Self)
    }

    pub fn judge(&self, action: &Action) -> Judgement {
        match action.effect {
            Effect::Nothing | Effect::Mail => Judgement::Allow,
            _ => Judgement::Ask,
        }
    }
}
