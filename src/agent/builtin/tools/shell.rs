//! `shell`. Each command gets a new shell, and nothing that it starts outlives it.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use super::{Agent, Input};
use crate::agent::builtin::HaltedDuring;
use crate::agent::{AgentFiles, Effect, Network};
use crate::model::{Kind, Parameter, Signature};
use crate::protocol::decode;

const USUAL_SECONDS: usize = 300;
const OUTPUT_LIMIT: usize = 8 << 20;

pub static SHELL: Signature = Signature::reading(
    "shell",
    "Run a command",
    &[
        Parameter::required("command", Kind::Text, ""),
        Parameter::optional("seconds", Kind::Number, ""),
    ],
);

pub fn usual_shell() -> &'static str {
    let (better, basic): (&[_], _) =
        if cfg!(windows) { (&["pwsh", "powershell"], "cmd") } else { (&["bash"], "/bin/sh") };
    better.iter().copied().find(|shell| which::which(shell).is_ok()).unwrap_or(basic)
}

impl Agent<'_> {
    pub(super) fn about_shell(&self) -> String {
        let is_offline = self.run.shell.confines() && !self.role.network;
        let shell = name_of(&self.run.command(self.run.shell));
        format!(" in {shell}{}.", if is_offline { ", offline" } else { "" })
    }

    pub(super) async fn shell(&self, input: Input) -> Result<String> {
        let (run, script) = (self.run, input.text("command"));
        run.admit(&input.action(Effect::Shell(script.to_owned()))).await?;
        let mut command = run.command(run.shell);
        add_script(&mut command, script);
        let network = if self.role.network { Network::Open } else { Network::Closed };
        let mut process = run.start(run.shell, command, AgentFiles::default(), network, None)?;
        process.feed("");

        let (mut output, seconds) = (Vec::new(), input.number("seconds").unwrap_or(USUAL_SECONDS));
        let finish = async {
            while let Some(chunk) = process.read().await {
                output.extend(chunk);
                if output.len() > OUTPUT_LIMIT {
                    return Ok("[stopped after 8 MiB of output]".to_owned());
                }
            }
            let exit = process.exit().await?;
            anyhow::Ok(if exit.success() { String::new() } else { format!("[{exit}]") })
        };
        let ending = tokio::time::timeout(Duration::from_secs(seconds as u64), finish).await;
        let ending = ending.unwrap_or_else(|_| Ok(format!("[stopped after {seconds} seconds]")))?;
        let result = decode(&output) + &process.last_words() + &ending;
        match run.heed_halt() {
            Ok(()) => Ok(result),
            Err(_) => Err(HaltedDuring(result).into()),
        }
    }
}

fn name_of(shell: &Command) -> String {
    let program = Path::new(shell.as_std().get_program());
    program.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Errors join the output where the shell can do that without changing what the script means.
/// Elsewhere their end follows it.
fn add_script(shell: &mut Command, script: &str) {
    match &*name_of(shell) {
        #[cfg(windows)]
        "cmd" => shell.raw_arg(format!("/D /S /C \"{script}\"")),
        "pwsh" | "powershell" => shell
            .args(["-NoProfile", "-NonInteractive", "-Command"])
            .arg(format!("[Console]::OutputEncoding = [Text.UTF8Encoding]::new(); {script}")),
        _ => shell.arg("-c").arg(format!("exec 2>&1\n{script}")),
    };
}
