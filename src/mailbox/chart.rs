//! Where every unfinished task stands, from the index alone and in one pass.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Mailbox, Summary};
use crate::database::Statements;
use crate::protocol::Status;

/// A task id's key, and its opener.
type Key = (String, String);

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Running,
    /// It needs an answer or a permission.
    Blocked,
    Ready,
    /// For tasks that may yet be done.
    Waiting,
    /// It failed, was rejected or was cancelled, and others wait for it.
    Stopped,
    /// It waits for a task that is stopped, directly or through others.
    HeldBack,
    /// Its handoff is held, or has yet to be downloaded.
    Unverified,
}

#[derive(Serialize, Deserialize)]
pub struct Position {
    #[serde(flatten)]
    pub summary: Summary,
    pub stage: Stage,
    /// Its dependencies that are not done.
    pub waits_for: Vec<String>,
    /// Those of them that have not arrived.
    pub missing: Vec<String>,
    /// A stopped task that holds it back.
    pub held_back_by: Option<String>,
    /// How many tasks name this one there.
    pub holds_back: usize,
}

impl Mailbox {
    /// By stage, and in each the oldest first. Also how many tasks are done and not archived.
    pub fn chart(&self) -> Result<(Vec<Position>, usize)> {
        let mut tasks = self.list(None, None)?;
        tasks.reverse();
        let positions: HashMap<Key, usize> =
            tasks.iter().enumerate().map(|(at, it)| ((it.key(), it.from.clone()), at)).collect();
        let has = |at: usize, status: Status| tasks[at].status == status.as_str();

        let mut waits_for = vec![Vec::new(); tasks.len()];
        let mut missing = vec![Vec::new(); tasks.len()];
        let mut dependants = vec![Vec::new(); tasks.len()];
        for (key, after) in self.awaiting()? {
            let Some(&at) = positions.get(&key) else { continue };
            for dependency in after {
                match positions.get(&dependency) {
                    Some(&other) if has(other, Status::Done) => {}
                    Some(&other) => {
                        waits_for[at].push(tasks[other].task.clone());
                        dependants[other].push(at);
                    }
                    None => {
                        waits_for[at].push(dependency.0.clone());
                        missing[at].push(dependency.0);
                    }
                }
            }
        }

        let is_stopped = |at: &usize| {
            [Status::Failed, Status::Rejected, Status::Cancelled].iter().any(|&it| has(*at, it))
        };
        let (mut stopper, mut holds_back) = (vec![None; tasks.len()], vec![0; tasks.len()]);
        for stopped in (0..tasks.len()).filter(is_stopped) {
            let mut ahead = dependants[stopped].clone();
            while let Some(at) = ahead.pop() {
                if stopper[at].is_none() {
                    stopper[at] = Some(tasks[stopped].task.clone());
                    holds_back[stopped] += 1;
                    ahead.extend(&dependants[at]);
                }
            }
        }

        let stage = |at: usize| {
            let task = &tasks[at];
            Some(match task.status.parse().ok()? {
                _ if is_stopped(&at) && !dependants[at].is_empty() => Stage::Stopped,
                _ if task.archived || task.history => return None,
                Status::Running => Stage::Running,
                Status::Blocked => Stage::Blocked,
                Status::Pending | Status::Open if !task.open => Stage::Unverified,
                Status::Pending | Status::Open if stopper[at].is_some() => Stage::HeldBack,
                Status::Pending | Status::Open if waits_for[at].is_empty() => Stage::Ready,
                Status::Pending | Status::Open => Stage::Waiting,
                _ => return None,
            })
        };
        let position = |at: usize| {
            Some(Position {
                stage: stage(at)?,
                summary: tasks[at].clone(),
                waits_for: waits_for[at].clone(),
                missing: missing[at].clone(),
                held_back_by: stopper[at].clone(),
                holds_back: holds_back[at],
            })
        };
        let mut chart: Vec<_> = (0..tasks.len()).filter_map(position).collect();
        chart.sort_by_key(|position| position.stage);
        let is_done = |&at: &usize| has(at, Status::Done) && !tasks[at].archived;
        Ok((chart, (0..tasks.len()).filter(is_done).count()))
    }

    /// The tasks that their dependencies can still hold back, each with all of those.
    fn awaiting(&self) -> Result<Vec<(Key, Vec<Key>)>> {
        self.index.read().rows("SELECT task, opener, after FROM tasks WHERE waits", [], |row| {
            Ok(((row.get(0)?, row.get(1)?), serde_json::from_str(row.get_ref(2)?.as_str()?)?))
        })
    }
}
