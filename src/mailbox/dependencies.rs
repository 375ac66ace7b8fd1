//! Tasks that wait for others: what they may name, when they are ready, and what they build on.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::status::quoted;
use super::sync::tolerate;
use super::{Effort, Mailbox};
use crate::board::{Standing, Task};
use crate::protocol::{AgentName, Status, TaskId, TaskRef, Terms};

impl Mailbox {
    /// The tasks that were typed, as a header of ours names them. `id` is that of the task that
    /// would wait for them, if the user chose one.
    pub(super) async fn check_after(
        &self,
        after: &[TaskRef],
        id: Option<&TaskId>,
    ) -> Result<Vec<TaskRef>> {
        ensure_few(after.len())?;
        if !after.is_empty() {
            tolerate(self.refresh(Effort::Glance).await)?;
        }
        let mut found: Vec<TaskRef> = Vec::new();
        for typed in after {
            ensure!(Some(&typed.id) != id, "{typed} cannot wait for itself");
            let task = self.dependency(&typed.to_string()).await?;
            if let Some(id) = id {
                ensure!(
                    !self.leads_to(&task, id, &self.me)?,
                    "{} itself waits for {id}, so neither could ever start",
                    task.id
                );
            }
            let cited = self.reference(task.id, task.opener);
            found.extend((!found.contains(&cited)).then_some(cited));
        }
        Ok(found)
    }

    /// The task that was typed, if another could wait for it.
    pub(super) async fn dependency(&self, typed: &str) -> Result<Task> {
        let task = self.load(typed).await?;
        ensure!(
            task.handoff().is_some(),
            "no handoff of {0} counts, so it could never be done; `kbmail show {0}` says why",
            task.id
        );
        Ok(task)
    }

    pub(super) fn reference(&self, id: TaskId, opener: AgentName) -> TaskRef {
        let is_plain = opener == self.me && !id.key().contains('@');
        TaskRef { id, opener: (!is_plain).then_some(opener) }
    }

    /// Whether `task` waits for that one, directly or through others.
    fn leads_to(&self, task: &Task, id: &TaskId, opener: &AgentName) -> Result<bool> {
        let (mut ahead, mut seen) = (task.awaited(), HashSet::new());
        while let Some((next, by)) = ahead.pop() {
            if (&next, &by) == (id, opener) {
                return Ok(true);
            }
            if seen.insert((next.key(), by.clone())) {
                ahead.extend(self.task(&next.key(), by.as_str())?.iter().flat_map(Task::awaited));
            }
        }
        Ok(false)
    }

    /// The dependencies that are done, each with its verified report. Fails while the task has to
    /// wait for one, since the index goes by unread names too, or for an earlier round of its own.
    pub async fn groundwork(&self, task: &Task) -> Result<Vec<Task>> {
        if let Some(round) = task.missing_round() {
            bail!("it follows on from round {round}, whose handoff has not arrived");
        }
        let mut done = Vec::new();
        for (id, opener) in task.dependencies() {
            let load = || self.task(&id.key(), opener.as_str());
            if !load()?.is_some_and(|dependency| dependency.is_done()) {
                self.load_bodies(&id.key()).await?;
            }
            match load()? {
                Some(dependency) if dependency.is_done() => done.push(dependency),
                // Reopening a dependency does not stop what has begun on its earlier result.
                Some(dependency) if task.has_started() && was_ever_done(&dependency) => {}
                _ => bail!("it waits for the report of {id} to arrive and be verified"),
            }
        }
        Ok(done)
    }

    /// Why it is not ready, if it is not.
    pub fn why_held_back(&self, task: &Task) -> Result<Option<String>> {
        let mut causes = Vec::new();
        for (id, opener) in task.awaited() {
            causes.push(match self.task(&id.key(), opener.as_str())? {
                None => format!("{id}, which has not arrived"),
                Some(other) if other.status == Status::Done => continue,
                // Every cycle has such a link, and a long chain is not walked once for each task.
                Some(other)
                    if sequence(&other) >= sequence(task)
                        && self.leads_to(&other, &task.id, &task.opener)? =>
                {
                    format!("{id}, which waits for it in turn; cancel one of them")
                }
                Some(ref other)
                    if other.is_open()
                        && let Some(report) = other
                            .entries
                            .iter()
                            .find(|it| it.is_held() && it.status().is_report()) =>
                {
                    format!(
                        "{id}, whose report is here, but {}",
                        self.explain(report, other).unwrap_or_default()
                    )
                }
                Some(other) => match other.status {
                    Status::Failed | Status::Rejected | Status::Cancelled => format!(
                        "{id}, which ended as {}; `kbmail retry {}` on {opener}'s machine frees it",
                        other.status,
                        quoted(self.name_of(&other))
                    ),
                    status => format!("{id}, which is {status}"),
                },
            });
        }
        Ok((!causes.is_empty()).then(|| format!("it waits for {}", causes.join("; and for "))))
    }

    /// The dependency whose result `task` was given, although another has come to count since.
    pub(super) fn shaken_by(&self, task: &Task) -> Result<Option<TaskId>> {
        let report = task.report().and_then(|report| report.file.message());
        let Some(built_on) = report.map(|it| &it.built_on).filter(|it| !it.is_empty()) else {
            return Ok(None);
        };
        for (id, opener) in task.dependencies() {
            let dependency = self.task(&id.key(), opener.as_str())?;
            let mut entries = dependency.iter().flat_map(|task| &task.entries);
            if entries.any(|entry| {
                entry.standing == Standing::Late
                    && entry.file.hash().is_some_and(|hash| built_on.contains(&hash.short()))
            }) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The tasks that name this one, other than archived ones.
    pub(super) fn dependants(&self, task: &Task) -> Result<Vec<Task>> {
        let summaries = self.index.dependants(task)?;
        let load = |summary: &super::Summary| {
            self.task(&summary.key(), &summary.from)?.context("the board changed; try again")
        };
        summaries.iter().map(load).collect()
    }
}

pub(super) fn ensure_few(dependencies: usize) -> Result<()> {
    ensure!(
        dependencies <= Terms::MAX_AFTER,
        "a task can wait for at most {} others; let a task in between gather some of them",
        Terms::MAX_AFTER
    );
    Ok(())
}

fn was_ever_done(task: &Task) -> bool {
    task.entries.iter().any(|entry| {
        entry.status() == Status::Done
            && matches!(entry.standing, Standing::Counts | Standing::Late)
    })
}

/// Puts one opener's tasks in the order in which they were sent.
fn sequence(task: &Task) -> (Option<i64>, usize, String) {
    let opened = task.opening().and_then(|message| message.created_at);
    (opened.map(|time| time.seconds()), task.id.key().len(), task.id.key())
}
