//! Runners: the ways of handing a brief to a local agent and getting its answer.

mod command;
mod tree;
mod workspace;

use std::path::PathBuf;

use async_trait::async_trait;

pub use command::{CommandRunner, quote};
pub use workspace::Workspace;

/// Tells a `kbmail send` made during a run how many tasks have led to it.
pub const HOPS_VARIABLE: &str = "KBMAIL_HOPS";
/// Names the folder whose files go back with the report.
pub const OUT_VARIABLE: &str = "KBMAIL_OUT";

pub struct Job {
    pub task: String,
    pub brief: String,
    pub workspace: Workspace,
    /// The home from which a `kbmail send` made during the run goes out.
    pub home: PathBuf,
    /// Every attempt adds to it.
    pub log: PathBuf,
    /// The hop count of any task that this one sends.
    pub hops: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Answer(String),
    /// Why there is none, in words that are safe to publish.
    Failure(String),
}

#[async_trait]
pub trait Runner: Send + Sync {
    /// One attempt. Dropping the future ends it, with everything that it started.
    async fn run(&self, job: &Job) -> anyhow::Result<Outcome>;
}
