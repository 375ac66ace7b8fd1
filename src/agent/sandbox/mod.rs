//! Confines an agent, with all that it starts, to the edge of its run. Only Linux can.

mod environment;
#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod kernel;
#[cfg(target_os = "linux")]
mod syscalls;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::edge::{Edge, installation};
use super::tree::{Pipes, Tree};
use super::{Job, Leave, Workspace};
use crate::home::{Access, Config, Home, Rule, SandboxConfig};

/// In the task's own folder, so that the policy counts it as inside.
const SCRATCH: &str = ".scratch";

/// The agent's own files, which may lie among the secrets that other agents cannot see. A path that
/// does not exist when the agent starts is left out.
#[derive(Clone, Debug, Default)]
pub struct AgentFiles {
    /// Its config, login and plugins. The program's installation is found without being named.
    pub readable: Vec<PathBuf>,
    /// Its state. Nothing below a writable folder can be kept read-only.
    pub writable: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    Open,
    /// Loopback too.
    Closed,
}

/// Has to outlive what it starts, since the scratch folder goes with the last sandbox that has it.
pub struct Sandbox {
    ground: Arc<Ground>,
    agent: AgentFiles,
    network: Network,
    /// In the place of the run's.
    scratch: Option<PathBuf>,
}

/// What all the programs of one run share.
struct Ground {
    edge: Edge,
    scratch: PathBuf,
    config: Config,
}

impl Sandbox {
    /// Why this machine has no sandbox, if it has none.
    pub fn missing() -> Option<&'static str> {
        static CAUSE: OnceLock<Option<&str>> = OnceLock::new();
        *CAUSE.get_or_init(kernel::missing)
    }

    pub fn is_available() -> bool {
        Self::missing().is_none()
    }

    pub fn new(job: &Job, agent: AgentFiles) -> Result<Self> {
        Self::for_job(job, agent, true)
    }

    /// For an agent that may act without asking. It can write only where it could be told yes
    /// without a person being asked.
    pub fn ungated(job: &Job, agent: AgentFiles) -> Result<Self> {
        let opens_workspace = |rule: &Rule| match rule {
            Rule::Files(access, path) => *access != Access::Read && path.is_relative(),
            rule => matches!(rule, Rule::Run { .. }),
        };
        let is_ruled = job.rules().iter().any(opens_workspace);
        Self::for_job(job, agent, is_ruled || job.supervisor.leave() != Leave::None)
    }

    fn for_job(job: &Job, agent: AgentFiles, is_open: bool) -> Result<Self> {
        // What a rule allows would otherwise fail at the edge.
        let mut ruled = SandboxConfig::default();
        for rule in job.rules() {
            if let Rule::Files(access, path) = rule {
                ruled.open(access, &path);
            }
        }
        let mut config = job.config.clone();
        config.sandbox.widen(ruled.clone());
        let mut edge = Edge::new(&config, &job.home, &job.workspace)?;
        if !job.role.may_change_files() {
            edge.seal(&[]);
        } else if !is_open {
            edge.seal(&ruled.write);
        }
        Self::within(edge, config, agent)
    }

    pub fn around(
        config: &Config,
        home: &Home,
        workspace: &Workspace,
        agent: AgentFiles,
    ) -> Result<Self> {
        Self::within(Edge::new(config, home, workspace)?, config.clone(), agent)
    }

    fn within(mut edge: Edge, config: Config, agent: AgentFiles) -> Result<Self> {
        let scratch = edge.own.join(SCRATCH);
        // An earlier run may have left anything under that name, such as a link.
        _ = std::fs::remove_dir_all(&scratch).or_else(|_| std::fs::remove_file(&scratch));
        ensure!(!scratch.is_symlink(), "an earlier run left a link as {SCRATCH}; send a new task");
        std::fs::create_dir_all(&scratch).context("cannot create the run's scratch folder")?;
        edge.writable.push(scratch.clone());
        let ground = Arc::new(Ground { edge, scratch, config });
        Ok(Self { ground, agent, network: Network::Open, scratch: None })
    }

    /// For another program of the same run. With a `scratch` folder of its own, it loads nothing
    /// from the caches that the others can write.
    pub fn beside(&self, mut agent: AgentFiles, network: Network, scratch: Option<&Path>) -> Self {
        let scratch = scratch.map(Path::to_owned);
        agent.writable.extend(scratch.clone());
        Self { ground: self.ground.clone(), agent, network, scratch }
    }

    /// The program's `TMPDIR`.
    pub fn scratch(&self) -> &Path {
        self.scratch.as_ref().unwrap_or(&self.ground.scratch)
    }

    /// As [`Tree::spawn`], but confined. Inherited variables that look like secrets are left out,
    /// so the agent's own model key has to be set on `command`.
    pub fn spawn(&self, mut command: Command) -> io::Result<(Tree, Pipes)> {
        let Ground { edge, config, .. } = &*self.ground;
        environment::prepare(command.as_std_mut(), self.scratch(), config);
        let mut agent = self.agent.clone();
        agent.readable.extend(installation(command.as_std().get_program().as_ref()));
        // Confinement binds the thread that asks for it and what that starts, and cannot be undone.
        let runtime = tokio::runtime::Handle::current();
        let start = || {
            let _entered = runtime.enter();
            kernel::confine_thread(edge, &agent, self.network).map_err(io::Error::other)?;
            Tree::spawn(command)
        };
        let started = std::thread::scope(|scope| scope.spawn(start).join());
        started.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Ground {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.scratch);
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    const CAUSE: &str = "kbmail has a sandbox only on Linux";

    pub fn missing() -> Option<&'static str> {
        Some(CAUSE)
    }

    pub fn confine_thread(
        _: &super::Edge,
        _: &super::AgentFiles,
        _: super::Network,
    ) -> anyhow::Result<()> {
        anyhow::bail!(CAUSE)
    }
}
