//! From a `[runners.NAME]` table to its runner.

use std::sync::Arc;

use anyhow::Result;

use super::acp::AcpRunner;
use super::builtin::Builtin;
use super::hermes::HermesRunner;
use super::launch::{Habits, Launcher};
use super::stream::{Claude, CodeBuddy, Codex, StreamRunner};
use super::{CommandRunner, Runner, hermes, stream};
use crate::home::{RunnerConfig, RunnerKind};

pub fn runner(config: &RunnerConfig) -> Result<Arc<dyn Runner>> {
    let launcher = || Launcher::new(config);
    Ok(match config.kind {
        RunnerKind::Builtin => Arc::new(Builtin::new(config)?),
        RunnerKind::Command => Arc::new(CommandRunner(launcher()?)),
        RunnerKind::Acp => Arc::new(AcpRunner(launcher()?)),
        RunnerKind::Hermes => Arc::new(HermesRunner(launcher()?)),
        RunnerKind::Codebuddy | RunnerKind::Workbuddy => {
            Arc::new(StreamRunner(launcher()?, CodeBuddy))
        }
        RunnerKind::Claude => Arc::new(StreamRunner(launcher()?, Claude)),
        RunnerKind::Codex => Arc::new(StreamRunner(launcher()?, Codex)),
    })
}

/// Where the agents that kbmail knows by name keep things.
pub fn habits(kind: RunnerKind) -> Option<&'static Habits> {
    match kind {
        RunnerKind::Hermes => Some(&hermes::HABITS),
        RunnerKind::Codebuddy => Some(&stream::codebuddy::CODEBUDDY),
        RunnerKind::Workbuddy => Some(&stream::codebuddy::WORKBUDDY),
        RunnerKind::Claude => Some(&stream::claude::HABITS),
        RunnerKind::Codex => Some(&stream::codex::HABITS),
        _ => None,
    }
}
