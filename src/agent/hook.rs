//! Runs one of the owner's hooks: a program that reads an event on stdin.

use std::collections::BTreeMap;
use std::process::ExitStatus;

use anyhow::{Context, Result};

use super::launch::{Process, Program};
use crate::home::{Home, HookConfig};
use crate::protocol::decode;

/// Where in the home's logs all that hooks print goes.
pub const HOOK_LOG: &str = "hooks.log";
/// Room for a reason. The rest of stdout is only logged.
const KEPT_OUTPUT: usize = 1024;

/// Gives how it ended and what it printed, and fails if it cannot start or passes its time limit.
/// Nothing that it started outlives it.
pub async fn run_hook(hook: &HookConfig, home: &Home, event: &str) -> Result<(ExitStatus, String)> {
    let start = || {
        // Interpreters load code from the current folder, so it has to be one that no run can write.
        let mut command =
            Program::find_from(home.dir(), &hook.command, BTreeMap::new())?.bare_command();
        command.current_dir(home.dir()).env("KBMAIL_HOME", home.dir());
        // A config that is being edited must not stop the hooks.
        if let Some(model) = home.config().ok().and_then(|config| config.model) {
            command.env_remove(model.key_env);
        }
        fs_err::create_dir_all(home.logs_dir())?;
        Process::start(command, &home.logs_dir().join(HOOK_LOG), None)
    };
    let mut process = start().context("it could not start")?;
    process.feed(&format!("{event}\n"));
    let run = async {
        let mut output = Vec::new();
        while let Some(chunk) = process.read().await {
            if output.len() < KEPT_OUTPUT {
                output.extend(chunk);
            }
        }
        Ok((process.exit().await?, format!("{:.KEPT_OUTPUT$}", decode(&output).trim())))
    };
    let limit = humantime::format_duration(hook.time_limit);
    let ended = tokio::time::timeout(hook.time_limit, run).await.ok();
    ended.with_context(|| format!("it passed its time limit of {limit}"))?
}
