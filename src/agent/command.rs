//! The `--exec` runner: any program, with the brief on stdin and the report on stdout.

use anyhow::Result;
use async_trait::async_trait;

use super::process::Process;
use super::program::Program;
use super::{Job, Outcome, Runner, verdict};
use crate::protocol::decode;

pub struct CommandRunner(pub(super) Program);

impl CommandRunner {
    pub fn new(command: &str) -> Result<Self> {
        Program::find(command, Default::default()).map(Self)
    }
}

#[async_trait]
impl Runner for CommandRunner {
    async fn run(&self, job: &Job) -> Result<Outcome> {
        let mut process = Process::start(self.0.command(job), job)?;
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
}
