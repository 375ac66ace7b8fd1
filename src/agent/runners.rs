//! From a `[runners.NAME]` table to its runner.

use std::sync::Arc;

use anyhow::Result;

use super::acp::AcpRunner;
use super::program::Program;
use super::{CommandRunner, Runner};
use crate::home::{RunnerConfig, RunnerKind};

pub fn runner(config: &RunnerConfig) -> Result<Arc<dyn Runner>> {
    let program = Program::find(config.command.as_deref().unwrap_or_default(), config.env.clone())?;
    Ok(match config.kind {
        RunnerKind::Command => Arc::new(CommandRunner(program)),
        RunnerKind::Acp => Arc::new(AcpRunner { program, config: config.clone() }),
    })
}
