//! The `--exec` runner: any program, with the brief on stdin and the report on stdout.

use anyhow::Result;
use async_trait::async_trait;

use super::launch::Launcher;
use super::{AgentFiles, Guard, Job, Outcome, Runner, verdict};
use crate::home::RunnerConfig;
use crate::protocol::decode;

pub struct CommandRunner(pub(super) Launcher);

impl CommandRunner {
    pub fn new(command: &str) -> Result<Self> {
        Launcher::new(&RunnerConfig { command: Some(command.into()), ..Default::default() })
            .map(Self)
    }
}

#[async_trait]
impl Runner for CommandRunner {
    async fn run(&self, job: &Job) -> Result<Outcome> {
        if let Some(outcome) = self.0.obstacle() {
            return Ok(outcome);
        }
        let mut process = self.0.start(self.0.command(job), job, AgentFiles::default())?;
        process.feed(&job.brief);
        let mut output = Vec::new();
        while let Some(chunk) = process.read().await {
            output.extend(chunk);
            if output.len() > verdict::ANSWER_LIMIT {
                return Ok(verdict::too_long());
            }
        }
        Ok(match process.exit().await? {
            exit if exit.success() => verdict::answer(decode(&output)),
            exit => Outcome::Failure(format!("the agent ended with {exit}")),
        })
    }

    fn guard(&self) -> Guard {
        if self.0.confines() { Guard::Sandbox } else { Guard::None }
    }
}
