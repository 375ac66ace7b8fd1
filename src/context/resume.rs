//! What a fresh agent needs to carry a task on, from its files alone.

use std::fmt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::adviser::Adviser;
use super::brief::results;
use super::compaction::{self, Room};
use super::prose::{self, UNFINISHED, clipped, quoted};
use super::thread::{Said, Thread, last_note};
use crate::board::Task;
use crate::home::ContextConfig;
use crate::mailbox::Mailbox;
use crate::protocol::{AgentName, Status};

/// For the headings and the next step.
const FRAME: usize = 120;

#[derive(Serialize, Deserialize)]
pub struct Resumption {
    pub task: String,
    pub status: String,
    pub round: u16,
    pub from: AgentName,
    pub to: Option<AgentName>,
    /// The first request, word for word.
    pub goal: String,
    /// Those of the first request. Later ones are with their rounds.
    pub constraints: Vec<String>,
    /// What each of its dependencies reported, quoted.
    pub results: String,
    /// The rounds since, quoted: as they were or, near the budget, as a summary.
    pub done: String,
    /// From the last progress note of a run that has no report.
    pub steps: Vec<String>,
    pub pending: Vec<String>,
    pub next_step: String,
    /// What could not be read, and so may change the picture.
    pub gaps: Vec<String>,
}

/// Takes a `share` of the budget, as one of that many tasks.
pub async fn resume(mailbox: &Mailbox, task: &Task, share: u32) -> Result<Resumption> {
    let (name, view) = (mailbox.name_of(task), mailbox.view());
    let thread = Thread::for_reading(mailbox, task).await;
    let first = thread.said.first().filter(|said| said.is_handoff()).with_context(|| {
        format!("no handoff of {name} has been read and verified; `kbmail show {name}` says why")
    })?;
    let is_unreported = task.handoff().is_some() && task.report().is_none();
    let is_under_way = task.is_open() || task.request().is_some();
    let open = if is_under_way { thread.request() } else { 0..0 };

    let requests = thread.said[open.clone()].iter().filter(|said| said.round() > first.round());
    let mut pending: Vec<_> = requests.map(|said| said.text.clone()).collect();
    pending.extend(is_under_way.then(|| "The goal.".to_owned()).filter(|_| open == (0..1)));
    if let Some(last) = thread.said.last().filter(|said| !said.is_handoff() && !is_under_way) {
        let loose_ends = prose::sentences(&last.text).filter(|it| UNFINISHED.are_in(it)).take(5);
        match last.entry.status() {
            Status::Blocked => pending.push(clipped(&last.text, 300)),
            _ => pending.extend(loose_ends.map(|sentence| clipped(sentence, 60))),
        }
    }
    let note = last_note(task).filter(|_| is_unreported || task.status != Status::Done);
    let steps = note.into_iter().flat_map(|(_, note)| note.lines());
    let steps: Vec<_> = steps.filter_map(|line| line.strip_prefix("- ")).map(Into::into).collect();

    let config = view.config.context;
    let budget = (config.budget / share).saturating_sub(FRAME as u32);
    let mut room = Room::new(ContextConfig { budget, ..config });
    let constraints = clipped(&prose::constraints(&first.text).join("\n"), budget as usize / 4);
    pending.iter().chain(&steps).chain([&constraints]).for_each(|text| room.take(text));
    let (groundwork, mut gaps) = match mailbox.groundwork(task).await {
        Ok(groundwork) => (groundwork, Vec::new()),
        Err(error) => {
            (Vec::new(), vec![format!("Its dependencies' results are missing: {error:#}.")])
        }
    };
    let results = results(&groundwork, budget as usize / 3 / groundwork.len().max(1));
    room.take(&results);
    let earlier = thread.said.iter().enumerate().skip(1).filter(|(at, _)| !open.contains(at));
    let earlier: Vec<&Said> = earlier.map(|(_, said)| said).collect();
    room.keep_for(&earlier);
    let goal = compaction::goal(&first.text, room);
    let quoted_goal = quoted("The original request", &goal);
    room.take(&quoted_goal);
    let mut adviser = Adviser::new(view.config.model.as_ref());
    let (done, _) = compaction::recount(&quoted_goal, &earlier, room, &mut adviser).await;

    let unread = task.unread().filter(|it| it.status().is_handoff() || it.status().is_report());
    gaps.extend(thread.missing.clone());
    gaps.extend(Some(unread.count()).filter(|&count| count > 0).map(|count| {
        format!("Messages not downloaded yet: {count}. `kbmail status` shows the quota.")
    }));
    Ok(Resumption {
        status: task.status.to_string(),
        round: task.round.number(),
        from: task.opener.clone(),
        to: task.shown_assignee().cloned(),
        constraints: constraints.lines().map(Into::into).collect(),
        done: done.trim_start().to_owned(),
        next_step: next_step(mailbox, task, &name)?,
        task: name,
        goal,
        results: results.trim_start().to_owned(),
        steps,
        pending,
        gaps,
    })
}

fn next_step(mailbox: &Mailbox, task: &Task, name: &str) -> Result<String> {
    let (me, opener) = (mailbox.me(), &task.opener);
    let cause = mailbox.why_unfinished(task)?;
    let work = "do what is pending, without repeating what was done";
    let by_opener = if opener == me { String::new() } else { format!(", on {opener}'s machine") };
    Ok(match (cause, task.status) {
        (Some(cause), _) if mailbox.why_held_back(task)?.is_some() => format!("None yet: {cause}."),
        (Some(cause), _) if task.is_open() && task.assignee() == Some(me) => format!(
            "Unless the worker has it, {work}, then `kbmail reply {name} TEXT`. Now: {cause}."
        ),
        (Some(cause), _) if task.is_open() => format!(
            "Wait with `kbmail wait {name}`; or `kbmail takeover {name}`, and {work}. Now: {cause}."
        ),
        (Some(cause), _) => format!("{cause}."),
        _ if task.archived || task.is_history() => "None: it has been filed away.".to_owned(),
        (_, Status::Done) => {
            format!(
                "Follow up with `kbmail reply {name} TEXT`, or `kbmail archive {name}`{by_opener}."
            )
        }
        (_, status) => format!("It ended as {status}; `kbmail retry {name}`{by_opener}."),
    })
}

impl fmt::Display for Resumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { task, status, round, from, .. } = self;
        let to = self.to.as_ref().map_or("anyone", AgentName::as_str);
        write!(f, "{task}: {status}, round {round}, from {from} to {to}")?;
        self.gaps.iter().try_for_each(|gap| write!(f, "\n{gap}"))?;
        let section = |heading: &str, items: &[String]| match items {
            [] => format!("\n\n{heading}: none."),
            _ => quoted(heading, &items.join("\n")),
        };
        f.write_str(&quoted("Goal", &self.goal))?;
        f.write_str(&section("Constraints", &self.constraints))?;
        if !self.results.is_empty() {
            write!(f, "\n\n{}", self.results)?;
        }
        match (self.done.is_empty(), self.steps.is_empty()) {
            (true, true) => f.write_str("\n\nWhat was done: nothing that is on record.")?,
            _ => f.write_str("\n\nWhat was done")?,
        }
        if !self.done.is_empty() {
            write!(f, "\n\n{}", self.done)?;
        }
        if !self.steps.is_empty() {
            f.write_str(&section("Steps of the unfinished run", &self.steps))?;
        }
        f.write_str(&section("Pending", &self.pending))?;
        write!(f, "\n\nNext step: {}", self.next_step)
    }
}
