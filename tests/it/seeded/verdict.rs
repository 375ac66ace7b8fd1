//! What has to hold once a story is over. The facts come from the agent's record of its runs, the
//! owners' of their commands and the sync tool's of the files, and not from the board itself.

use anyhow::{Context, Result, ensure};
use kbmail::board::{Standing, Task};
use kbmail::protocol::{Attachment, FileName, Status};

use super::agent::{Act, Run};
use super::forger::{MARK, is_forged};
use super::owners::{ATTACHMENT, Deed, Wish};
use super::site::{NAMES, name};
use super::story::Story;

impl Story {
    fn witness(&self) -> usize {
        self.living().next().unwrap()
    }

    pub fn is_over(&self) -> Result<bool> {
        Ok(self.loose_ends()?.is_empty())
    }

    /// What is still to happen, going by one living machine.
    pub fn loose_ends(&self) -> Result<Vec<String>> {
        let mut ends = Vec::new();
        for wish in &self.wishes {
            let has_opener = Some(wish.opener) != self.dead;
            if has_opener && !wish.whims.is_empty() {
                ends.push(format!("{} has more to type", NAMES[wish.opener]));
            }
            let Some(task) = self.task_on(self.witness(), wish)? else { continue };
            if (task.is_open() && !self.is_held_back(wish)? && !self.died_with_opener(wish))
                || (has_opener && wish.duty(&task).is_some())
            {
                let machine = self.members[self.witness()].machine.as_ref().unwrap();
                let cause = machine.look(|mailbox| mailbox.why_unfinished(&task))?;
                ends.push(format!("{} is {}: {cause:?}", task.id, task.status));
            }
        }
        ends.extend(
            self.living()
                .filter(|&agent| self.stage.lock().is_busy(agent))
                .map(|agent| format!("{} is in a run", NAMES[agent])),
        );
        Ok(ends)
    }

    /// Whether a file that it needs never left a machine that is gone.
    fn died_with_opener(&self, wish: &Wish) -> bool {
        let is_lost = |file: &str| !self.sync.has_brought(file, self.witness());
        let first = wish.deeds[0].1.parse().unwrap();
        let attachment = Attachment::of(ATTACHMENT.0, ATTACHMENT.1).name_beside(&first);
        Some(wish.opener) == self.dead
            && (wish.deeds.iter().rev().skip(1).any(|(_, file)| is_lost(file))
                || (wish.has_attachment && is_lost(&attachment)))
    }

    /// Whether a dependency is not done. If that may yet change, it is a loose end itself.
    fn is_held_back(&self, wish: &Wish) -> Result<bool> {
        for &earlier in &wish.after {
            if !self.task_on(self.witness(), &self.wishes[earlier])?.is_some_and(|it| it.is_done())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn judge(&mut self) -> Result<()> {
        let stage = self.stage.clone();
        let runs = &stage.lock().runs;
        for (number, run) in runs.iter().enumerate() {
            self.judge_run(run).with_context(|| format!("run {number}, of {}", run.task))?;
        }
        for number in 0..self.wishes.len() {
            let wish = &self.wishes[number];
            let Some(id) = wish.id.clone() else { continue };
            let runs: Vec<_> = runs.iter().filter(|run| run.task == id).collect();
            let task = self.agreed(wish).with_context(|| id.clone())?;
            self.judge_outcome(wish, task.as_ref(), &runs).with_context(|| id.clone())?;
            if self.storm_ends.is_zero() {
                ran_once(wish, &runs).with_context(|| id.clone())?;
            }
            task.iter().for_each(|task| self.note_races(task));
        }
        Ok(())
    }

    /// Nothing unverified ran, and nothing before its dependencies.
    fn judge_run(&mut self, run: &Run) -> Result<()> {
        ensure!(!run.brief.contains(MARK), "a stranger's text reached the agent");
        let wish = self.wishes.iter().find(|wish| wish.id.as_ref() == Some(&run.task));
        let wish = wish.context("nobody sent that task")?;
        let attached = wish.has_attachment.then(|| (ATTACHMENT.0.into(), ATTACHMENT.1.into()));
        ensure!(run.attached == Vec::from_iter(attached), "it was given {:?}", run.attached);
        for earlier in wish.after.clone() {
            let id = self.wishes[earlier].id.as_ref().unwrap();
            let is_its_report = |(file, bytes): &(String, Vec<u8>)| {
                file.starts_with(&format!("{id}-"))
                    && !is_forged(bytes)
                    && self
                        .sync
                        .held_by(run.agent)
                        .any(|(_, whole)| whole.trim_ascii() == bytes.trim_ascii())
            };
            ensure!(run.in_sight.iter().any(is_its_report), "it began before {id} was done there");
            self.note("run after a dependency", run.task.clone());
        }
        Ok(())
    }

    /// The task, which every living machine has to see alike, in its files and in its list.
    fn agreed(&self, wish: &Wish) -> Result<Option<Task>> {
        let view = |agent: usize| {
            let Some(task) = self.task_on(agent, wish)? else { return Ok(None) };
            let machine = self.members[agent].machine.as_ref().unwrap();
            let line = machine.look(|mailbox| mailbox.summary(&task))?;
            let genuine = task.entries.iter().filter(|entry| entry.file.is_signed());
            let files: Vec<_> =
                genuine.map(|it| format!("{} {}", it.file.name, it.standing)).collect();
            anyhow::Ok(Some((line.round, line.status, line.to, files)))
        };
        let first = view(self.witness())?;
        for agent in self.living().skip(1) {
            let other = view(agent)?;
            ensure!(other == first, "{} has {other:?}, and another {first:?}", NAMES[agent]);
        }
        self.task_on(self.witness(), wish)
    }

    /// The opener's last word stands, and exactly one result of it counts.
    fn judge_outcome(&self, wish: &Wish, task: Option<&Task>, runs: &[&Run]) -> Result<()> {
        let (got_out, lost): (Vec<_>, Vec<_>) =
            wish.deeds.iter().partition(|(_, file)| self.sync.has_brought(file, self.witness()));
        ensure!(lost.is_empty() || Some(wish.opener) == self.dead, "{lost:?} never went out");
        let Some(task) = task else {
            ensure!(!got_out.contains(&&wish.deeds[0]), "it is lost");
            return Ok(());
        };
        let mut words = got_out.iter().map(|(deed, _)| deed).filter(|deed| **deed != Deed::Moved);
        let is_archived = words.clone().any(|deed| *deed == Deed::Archived);
        ensure!(
            is_archived == (task.archived && task.status == Status::Done),
            "archiving left it {}",
            task.status
        );
        let is_result = |entry: &&kbmail::board::Entry| {
            entry.counts() && entry.status().is_report() && entry.file.name.round == task.round
        };
        let results: Vec<_> = task.entries.iter().filter(is_result).collect();
        let is_cancelled = words.clone().next_back() == Some(&Deed::Cancelled);
        ensure!(is_cancelled == (task.status == Status::Cancelled), "it is {}", task.status);
        if is_cancelled || task.is_open() {
            ensure!(results.is_empty(), "it is {}, and a result counts", task.status);
            return Ok(());
        }
        // The archive record may have left a dying opener ahead of a report that it alone had.
        if results.is_empty() && is_archived && Some(wish.opener) == self.dead {
            return Ok(());
        }
        ensure!(results.len() == 1, "{} results count", results.len());
        if results[0].status() != Status::Done {
            ensure!(Some(wish.opener) == self.dead, "it ended as {}", task.status);
            return Ok(());
        }
        let (file, body) = (&results[0].file, &results[0].file.message().unwrap().body);
        let run = runs.iter().find(|run| run.answer.as_deref() == Some(body.trim_end()));
        let run = run.filter(|run| name(run.agent) == file.name.sender);
        let run = run.with_context(|| format!("no run gave {}", file.name))?;
        if let Some(Deed::Asked(text)) = words.rfind(|deed| matches!(deed, Deed::Asked(_))) {
            ensure!(run.brief.trim_end().ends_with(text), "its result ignores `{text}`");
        }
        Ok(())
    }

    fn note_races(&mut self, task: &Task) {
        for entry in &task.entries {
            let FileName { sender, status, .. } = &entry.file.name;
            let text = entry.file.message().map_or("", |message| &message.body);
            let event = match (entry.standing, status) {
                (Standing::Late, Status::Done) => "late result",
                (Standing::Late, Status::Running) if text.starts_with("Claimed") => "lost claim",
                (Standing::Counts, Status::Pending) if text.contains("gone silent") => "takeover",
                _ => continue,
            };
            self.note(event, format!("{sender}, {}", task.id));
        }
    }
}

/// With no faults, a task's work is done once for each time that its opener asked for it.
fn ran_once(wish: &Wish, runs: &[&Run]) -> Result<()> {
    let asked = wish
        .deeds
        .iter()
        .filter(|(deed, _)| !matches!(deed, Deed::Cancelled | Deed::Archived))
        .count();
    let worked = runs.iter().filter(|run| matches!(run.act, Act::Answer(_) | Act::Ask)).count();
    ensure!(worked <= asked, "it ran {worked} times with no fault");
    Ok(())
}
