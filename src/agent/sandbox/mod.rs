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
use super::{Job, Workspace};
use crate::home::{Config, Home, Rule};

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
        let mut config = job.config.clone();
        // What a rule allows would otherwise fail at the edge.
        for rule in job.config.rules(&job.role.name, job.workspace.dir()) {
            if let Rule::Files(access, path) = rule {
                config.sandbox.open(access, &path);
            }
        }
        Self::around(&config, &job.home, &job.workspace, agent)
    }

    pub fn around(
        config: &Config,
        home: &Home,
        workspace: &Workspace,
        agent: AgentFiles,
    ) -> Result<Self> {
        let edge = Edge::new(config, home, workspace)?;
        let scratch = edge.own.join(SCRATCH);
        // An earlier run may have left anything under that name, such as a link.
        _ = std::fs::remove_dir_all(&scratch).or_else(|_| std::fs::remove_file(&scratch));
        ensure!(!scratch.is_symlink(), "an earlier run left a link as {SCRATCH}; send a new task");
        std::fs::create_dir_all(&scratch).context("cannot create the run's scratch folder")?;
        let ground = Arc::new(Ground { edge, scratch, config: config.clone() });
        Ok(Self { ground, agent, network: Network::Open })
    }

    /// For another program of the same run.
    pub fn beside(&self, agent: AgentFiles, network: Network) -> Self {
        Self { ground: self.ground.clone(), agent, network }
    }

    /// The run's `TMPDIR`.
    pub fn scratch(&self) -> &Path {
        &self.ground.scratch
    }

    /// As [`Tree::spawn`], but confined. Inherited variables that look like secrets are left out,
    /// so the agent's own model key has to be set on `command`.
    pub fn spawn(&self, mut command: Command) -> io::Result<(Tree, Pipes)> {
        let Ground { edge, scratch, config } = &*self.ground;
        environment::prepare(command.as_std_mut(), scratch, config);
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
