//! `[roles.NAME]`: the kinds of work that a sender may ask for.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use super::Config;
use crate::protocol::{DEFAULT_ROLE, Label};

/// A role as the owner writes it. What is left out comes from its file, or else from the
/// shipped role of that name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoleConfig {
    /// `false` withdraws a shipped role.
    offered: Option<bool>,
    runner: Option<String>,
    tools: Option<Vec<Tool>>,
    tier: Option<Tier>,
    free: Option<bool>,
    network: Option<bool>,
    #[serde(with = "humantime_serde")]
    time_limit: Option<Duration>,
    max_turns: Option<NonZeroU32>,
    description: Option<String>,
    instructions: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    pub name: Label,
    /// Without one, the worker's own.
    pub runner: Option<String>,
    pub tools: Vec<Tool>,
    pub tier: Tier,
    /// Whether it works inside a sandbox without asking.
    pub free: bool,
    /// Whether the built-in agent's shell has the network.
    pub network: bool,
    pub time_limit: Duration,
    pub max_turns: NonZeroU32,
    /// What it is for, to an agent that looks for a role to delegate to.
    pub description: String,
    pub instructions: String,
}

impl Role {
    pub fn may_change_files(&self) -> bool {
        self.tools.iter().any(|tool| matches!(tool, Tool::Write | Tool::Shell))
    }
}

/// A family of tools. Having one lets an agent ask, and the policy still decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Read,
    /// Deleting too.
    Write,
    Shell,
    Web,
    /// kbmail's own.
    Mail,
    /// Whatever else the agent has.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Lite,
    #[default]
    Default,
    Craft,
}

impl Config {
    /// The roles on offer: the shipped ones and the owner's.
    pub fn roles(&self) -> BTreeMap<Label, Role> {
        let mut bases = shipped();
        bases.extend(self.role_files.clone());
        let role = |name: &Label| {
            let [own, base] =
                [&self.roles, &bases].map(|roles| roles.get(name).cloned().unwrap_or_default());
            let ceiling = self.worker.time_limit;
            own.offered.unwrap_or(true).then(|| Role {
                name: name.clone(),
                runner: own.runner,
                tools: own.tools.or(base.tools).unwrap_or_else(|| vec![Tool::Read]),
                tier: own.tier.or(base.tier).unwrap_or_default(),
                free: own.free.unwrap_or(false),
                network: own.network.or(base.network).unwrap_or(false),
                time_limit: own.time_limit.or(base.time_limit).unwrap_or(ceiling).min(ceiling),
                max_turns: own.max_turns.or(base.max_turns).unwrap_or(MAX_TURNS),
                description: own.description.or(base.description).unwrap_or_default(),
                instructions: own.instructions.or(base.instructions).unwrap_or_default(),
            })
        };
        let names = bases.keys().chain(self.roles.keys());
        names.filter_map(|name| Some((name.clone(), role(name)?))).collect()
    }

    pub fn shipped_roles() -> Vec<Label> {
        shipped().into_keys().collect()
    }

    /// The role that a handoff names, or else the default, if it is on offer.
    pub fn role(&self, name: Option<&Label>) -> Option<Role> {
        self.roles().remove(name.map_or(DEFAULT_ROLE, Label::as_str))
    }
}

fn shipped() -> BTreeMap<Label, RoleConfig> {
    toml::from_str(include_str!("../../../templates/roles.toml"))
        .expect("every `init` loads the shipped roles")
}

const MAX_TURNS: NonZeroU32 = NonZeroU32::new(200).unwrap();
