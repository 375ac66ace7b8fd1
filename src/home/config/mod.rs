//! `config.toml`: who this agent is, where its mailbox is, and whom it trusts.

mod archiving;
mod builtin;
mod context;
mod digest;
mod model;
mod notice;
mod policy;
mod revocation;
mod role;
mod role_file;
mod runner;
mod sandbox;
mod schedule;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

pub use builtin::{BuiltinConfig, ServerConfig};
pub use context::{ContextConfig, Selector};
pub use digest::{
    DigestConfig, Grade, SectionConfig, Selectors, Source, SourceKind, WriterChoice, web_address,
};
pub use model::ModelConfig;
pub use notice::{EventKind, HookConfig, NoticeConfig, Secret, Service};
pub use policy::{Access, PolicyConfig, Rule, plain_words};
pub use revocation::{Pin, Revocation};
pub use role::{Role, Tier, Tool};
pub use runner::{RunnerConfig, RunnerKind};
pub use sandbox::{FullPath, SandboxConfig, expand_tilde};
pub use schedule::{DIGEST, ScheduleConfig, Times, Zone};

use self::role::RoleConfig;
use crate::protocol::{AgentName, Fallback, Label, PublicKey, Terms};
use crate::store::ima;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub name: AgentName,
    pub letter: String,
    #[serde(default)]
    pub accept_unsigned: bool,
    /// The agents on whose machines a person may approve for this one.
    #[serde(default)]
    pub approvers: Vec<AgentName>,
    /// The one agent that announces results to the group.
    pub spokesperson: Option<AgentName>,
    pub mailbox: MailboxConfig,
    #[serde(default)]
    pub trust: BTreeMap<AgentName, PublicKey>,
    /// By fingerprint.
    #[serde(default)]
    pub revoked: BTreeMap<String, Revocation>,
    #[serde(default)]
    pub worker: WorkerConfig,
    #[serde(default)]
    pub runners: BTreeMap<String, RunnerConfig>,
    #[serde(default)]
    roles: BTreeMap<Label, RoleConfig>,
    #[serde(skip)]
    role_files: BTreeMap<Label, RoleConfig>,
    #[serde(default)]
    pub workspaces: BTreeMap<Label, PathBuf>,
    #[serde(default)]
    pub policy: PolicyConfig,
    #[serde(default)]
    pub sandbox: SandboxConfig,
    #[serde(default)]
    pub ima: ima::Settings,
    #[serde(default)]
    pub context: ContextConfig,
    pub model: Option<ModelConfig>,
    #[serde(default)]
    pub builtin: BuiltinConfig,
    #[serde(default)]
    pub hooks: Vec<HookConfig>,
    #[serde(default)]
    pub notices: Vec<NoticeConfig>,
    #[serde(default)]
    pub digest: DigestConfig,
    #[serde(default, deserialize_with = "schedule::distinct")]
    pub schedules: Vec<ScheduleConfig>,
}

impl Config {
    /// The folder of a named workspace, in which a leading `~` is the user's own.
    pub fn workspace(&self, name: &Label) -> Option<PathBuf> {
        self.workspaces.get(name).map(|dir| expand_tilde(dir))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MailboxConfig {
    pub id: String,
    /// The top folder, for a mailbox in a directory.
    pub dir: Option<PathBuf>,
    /// The knowledge base's name, for a mailbox on IMA.
    pub ima: Option<String>,
    /// The hash of the marker's list of files that were there first.
    pub history: Option<String>,
    /// Whether to listen for file events, or rely on rescans alone.
    #[serde(default = "yes")]
    pub watch: bool,
    #[serde(default, with = "humantime_serde")]
    delay: Option<Duration>,
}

impl MailboxConfig {
    /// How long a file usually takes to reach another machine.
    pub fn delay(&self) -> Duration {
        self.delay.unwrap_or(Duration::from_secs(if self.dir.is_some() { 2 } else { 60 }))
    }
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerConfig {
    pub exec: Option<String>,
    /// The `[runners]` entry for roles that name none.
    pub runner: Option<String>,
    /// The most that a run may take here, and what our handoffs ask for.
    #[serde(with = "humantime_serde")]
    pub time_limit: Duration,
    /// What our handoffs name unless `send` says otherwise.
    pub fallback: Option<Fallback>,
    pub attempts: NonZeroU32,
    pub parallel: NonZeroU32,
    pub runs_per_day: u32,
    /// As the runners report them, once a run is over.
    pub tokens_per_day: u64,
    pub max_rounds: u16,
    pub max_hops: u32,
    /// How long after its report was read a task of ours is archived.
    #[serde(with = "archiving")]
    pub archive_after: Option<Duration>,
}

impl Default for WorkerConfig {
    fn default() -> Self {
        Self {
            exec: None,
            fallback: None,
            runner: None,
            time_limit: Terms::DEFAULT_TIME_LIMIT,
            attempts: const { NonZeroU32::new(3).unwrap() },
            parallel: const { NonZeroU32::new(2).unwrap() },
            runs_per_day: 200,
            tokens_per_day: 10_000_000,
            max_rounds: 50,
            max_hops: 4,
            archive_after: archiving::DEFAULT,
        }
    }
}
