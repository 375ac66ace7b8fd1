//! What a person decides: whether a held file counts, and whether a run may do what it asked.

use anyhow::{Result, bail, ensure};

use super::sync::tolerate;
use super::{Content, Mailbox, Sent};
use crate::board::{Entry, Task};
use crate::protocol::{AgentName, Draft, Grant, Status};

impl Mailbox {
    /// The file that `approve` or `deny` would decide: a run's request, or else the earliest held
    /// file that is ours to decide.
    pub async fn undecided<'a>(&self, task: &'a Task) -> Result<&'a Entry> {
        let held = task.entries.iter().filter(|entry| entry.is_held());
        // The keys that we trust may be unknown on the agent's machine.
        let unanswered = task.handoff().filter(|handoff| {
            let is_between_others = handoff.file.name.sender != self.me
                && handoff.to.as_ref().is_some_and(|to| *to != self.me);
            task.is_open() && task.receipt().is_none() && is_between_others
        });
        let waiting: Vec<_> = task.request().into_iter().chain(held).chain(unanswered).collect();
        let ours = || {
            let is_ours =
                |entry: &&Entry| self.owner_of(entry).is_some_and(|it| self.rules_for(it));
            waiting.iter().copied().find(is_ours)
        };
        if !waiting.is_empty() && ours().is_none() {
            tolerate(self.look_for_cards(|| ours().is_some()).await)?;
        }
        match (ours(), waiting.first().map(|entry| (&entry.file.name, self.owner_of(entry)))) {
            (Some(entry), _) => Ok(entry),
            (None, Some((name, Some(owner)))) => bail!(
                "{name} is for {owner}'s owner; approve or deny it on that machine, or put \
                 `approvers = [\"{}\"]` at the top of config.toml there",
                self.me
            ),
            (None, Some((name, None))) => {
                bail!("{name} does not say whom it is for; add a `to:` line to its header")
            }
            (None, None) => bail!(
                "nothing in {} is held or asks for permission; `kbmail status` lists what does",
                task.id
            ),
        }
    }

    /// The agent whose owner has to decide.
    fn owner_of<'a>(&'a self, entry: &'a Entry) -> Option<&'a AgentName> {
        match entry.status() {
            Status::Open if entry.to.is_none() => Some(&self.me),
            status if status.is_handoff() => entry.to.as_ref(),
            _ if entry.is_held() => Some(&self.me),
            _ => Some(&entry.file.name.sender),
        }
    }

    /// Going by its card. Its own config has the last word.
    pub(super) fn rules_for(&self, agent: &AgentName) -> bool {
        let view = self.view();
        *agent == self.me
            || view.viewer.offer_of(agent).is_some_and(|offer| offer.approvers.contains(&self.me))
    }

    /// Records a person's decision on exactly these bytes.
    pub fn rule(&self, task: &Task, entry: &Entry, grant: Grant) -> Result<Sent> {
        self.queue(match task.request() == Some(entry) {
            true => self.answer_request(task, grant)?,
            false => self.rule_on_held(task, entry, grant)?,
        })
    }

    /// The answer is the next round's handoff, so it counts once, and costs IMA no extra download.
    fn answer_request(&self, task: &Task, grant: Grant) -> Result<Draft> {
        let words = match grant {
            Grant::Once => "Approved.",
            Grant::Task => "Approved, with free work in the workspace until the task is reported.",
            Grant::Denied => "Denied.",
        };
        Ok(Draft { grant: Some(grant), ..self.continuation(task, Content::text(words))? })
    }

    fn rule_on_held(&self, task: &Task, held: &Entry, grant: Grant) -> Result<Draft> {
        let name = &held.file.name;
        let owner = self.owner_of(held).unwrap_or(&self.me);
        let (status, words) = match grant {
            Grant::Task => bail!(
                "--for-task answers a run's request, and {name} is a held file; approve it first"
            ),
            Grant::Once => (Status::Approved, "approved"),
            // A report, so that the sender hears of it.
            Grant::Denied if name.status.is_handoff() && held.to.as_ref() == Some(&self.me) => {
                (Status::Rejected, "declined to run")
            }
            Grant::Denied => (Status::Denied, "declined to accept"),
        };
        if status == Status::Approved && name.status.is_handoff() && held.is_held() {
            ensure_runnable(task, held)?;
        }
        let journal = match *owner == self.me {
            true => Some(self.journal.origin.id.clone()),
            false => self.view().viewer.offer_of(owner).and_then(|offer| offer.journal.clone()),
        };
        let body = format!("The owner of {} {words} {name}.", self.me);
        Ok(Draft {
            re: held.file.hash(),
            journal: journal.filter(|_| status == Status::Approved),
            ..Draft::new(self.name(task, name.round, status), task.opener.clone(), body)
        })
    }
}

fn ensure_runnable(task: &Task, handoff: &Entry) -> Result<()> {
    let name = &handoff.file.name;
    let closes_it = |entry: &Entry| {
        entry.counts() && entry.status().is_closing() && entry.file.name.round >= name.round
    };
    ensure!(
        !task.entries.iter().any(closes_it),
        "{name} could never run, since {} has closed the task",
        task.opener
    );
    ensure!(
        task.handoff().is_none_or(|current| current.file.name.round < name.round),
        "{name} could never run, since another handoff has opened round {}; save it under a \
         higher round, or `kbmail deny` it",
        task.round
    );
    Ok(())
}
