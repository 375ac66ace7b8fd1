//! From a `[runners.NAME]` table to its runner.

use std::sync::Arc;

use anyhow::Result;

use super::{CommandRunner, Runner};
use crate::home::{RunnerConfig, RunnerKind};

pub fn runner(config: &RunnerConfig) -> Result<Arc<dyn Runner>> {
    match config.kind {
        RunnerKind::Command => {
            Ok(Arc::new(CommandRunner::new(config.command.as_deref().unwrap_or_default())?))
        }
    }
}
