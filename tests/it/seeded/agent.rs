//! The agent behind every worker. It follows each task's script, and keeps a record of its runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kbmail::agent::{Job, Outcome, Runner};
use parking_lot::Mutex;

use super::site::Seat;
use super::sync_tool::ARCHIVE;
use crate::support::files_below;

/// How one run goes. Once a task's script is used up, its runs answer at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Answer(Duration),
    Fail,
    Ask,
    /// Until its time runs out.
    Hang,
    /// The model's quota is used up, which pauses the whole machine.
    Refuse,
}

pub struct Run {
    pub task: String,
    pub agent: usize,
    pub act: Act,
    pub brief: String,
    /// The `done` reports in this machine's folder when the run began, by name.
    pub in_sight: Vec<(String, Vec<u8>)>,
    pub attached: Vec<(String, Vec<u8>)>,
    pub answer: Option<String>,
    pub is_over: bool,
}

#[derive(Default)]
pub struct Stage {
    pub scripts: BTreeMap<String, VecDeque<Act>>,
    pub runs: Vec<Run>,
}

impl Stage {
    pub fn is_busy(&self, agent: usize) -> bool {
        self.runs.iter().any(|run| run.agent == agent && !run.is_over)
    }
}

pub struct Agent {
    pub number: usize,
    pub seat: Seat,
    pub stage: Arc<Mutex<Stage>>,
}

/// Marks a run as over, however it ends.
struct Curtain<'a>(&'a Mutex<Stage>, usize);

impl Drop for Curtain<'_> {
    fn drop(&mut self) {
        self.0.lock().runs[self.1].is_over = true;
    }
}

impl Agent {
    fn begin(&self, job: &Job) -> (Act, usize) {
        let mut stage = self.stage.lock();
        let act = stage.scripts.get_mut(&job.task).and_then(VecDeque::pop_front);
        let act = act.unwrap_or(Act::Answer(Duration::ZERO));
        let shelves = ARCHIVE.into_iter().chain(["reports"]);
        let mut in_sight: Vec<_> =
            shelves.flat_map(|shelf| files_below(&self.seat.folder.join(shelf))).collect();
        in_sight.retain(|(name, _)| name.contains("-done"));
        stage.runs.push(Run {
            task: job.task.clone(),
            agent: self.number,
            act,
            brief: job.brief.clone(),
            in_sight,
            attached: files_below(&job.workspace.attachments()),
            answer: None,
            is_over: false,
        });
        (act, stage.runs.len() - 1)
    }
}

#[async_trait]
impl Runner for Agent {
    async fn run(&self, job: &Job) -> anyhow::Result<Outcome> {
        let (act, number) = self.begin(job);
        let _curtain = Curtain(&self.stage, number);
        Ok(match act {
            Act::Answer(takes) => {
                if !takes.is_zero() {
                    tokio::time::sleep(takes).await;
                }
                let answer = format!("The answer of run {number}.");
                self.stage.lock().runs[number].answer = Some(answer.clone());
                Outcome::Answer(answer)
            }
            Act::Fail => Outcome::Failure("the script says so".into()),
            Act::Refuse => Outcome::Unavailable("the quota is used up".into()),
            Act::Ask => Outcome::Answer("QUESTION: which one?".into()),
            Act::Hang => std::future::pending().await,
        })
    }
}
