//! What an agent or its owner can do to a task that exists.

use anyhow::{Context, Result, bail, ensure};

use super::index::Role;
use super::scout::Scout;
use super::{Content, Mailbox, Sent};
use crate::board::{Entry, Task};
use crate::protocol::{Draft, FileName, Kind, Round, Status, Terms};
use crate::store::{Area, Backend};

impl Mailbox {
    /// Without a status, the assignee of an open round says done, and the opener follows up.
    /// `hops` is the count of the run that it comes from, or zero.
    pub fn reply(
        &self,
        task: &Task,
        status: Option<Status>,
        content: Content,
        hops: u32,
    ) -> Result<Sent> {
        let is_assignee = task.shown_assignee() == Some(&self.me)
            || (task.is_unclaimed() && (task.opener != self.me || status.is_some()));
        let default = if is_assignee && (task.is_open() || task.opener != self.me) {
            Status::Done
        } else {
            Status::Pending
        };
        match status.unwrap_or(default) {
            Status::Pending => {
                self.queue(self.next_handoff(task, "follow up on", content, hops)?)
            }
            status if Status::REPORTS.contains(&status) => {
                self.decided(task)?;
                ensure!(
                    is_assignee,
                    "{} is not addressed to {}, so its report is not ours to write",
                    task.id,
                    self.me
                );
                ensure!(
                    task.is_open(),
                    "round {} of {} is {} already; its opener, {}, can open another",
                    task.round,
                    task.id,
                    task.status,
                    task.opener
                );
                if let Some(cause) = self.why_held_back(task)?.filter(|_| status == Status::Done) {
                    bail!("{} cannot be done yet: {cause}", task.id);
                }
                self.queue(self.answer(task, status, content)?)
            }
            status => bail!(
                "a reply cannot have the status {status}; use done, failed, blocked or rejected, \
                 or pending to follow up"
            ),
        }
    }

    pub fn retry(&self, task: &Task, hops: u32) -> Result<Sent> {
        let draft = self.next_handoff(task, "retry", Content::text("Try again."), hops)?;
        ensure!(
            !task.is_open(),
            "{} is still {}; wait for its report, or `kbmail cancel` it first",
            task.id,
            task.status
        );
        self.queue(Draft { again: true, ..draft })
    }

    pub fn cancel(&self, task: &Task) -> Result<Sent> {
        let draft = self.closing(task, Status::Cancelled, "cancel", "Cancelled.".into())?;
        // A handoff that is still held elsewhere is not open here, and can be withdrawn too.
        ensure!(
            task.is_open()
                || matches!(task.status, Status::Pending | Status::Open | Status::Blocked),
            "{} is {} already, so there is nothing to cancel",
            task.id,
            task.status
        );
        self.queue(Draft { re: task.report().and_then(|report| report.file.hash()), ..draft })
    }

    /// Queues the record. [`Mailbox::file_away`] moves the task's files.
    pub fn archive(&self, task: &Task) -> Result<Sent> {
        let record = format!(
            "# {}\nEnded as {} in round {}.",
            task.title().unwrap_or_default(),
            task.status,
            task.round
        );
        let draft = self.closing(task, Status::Archived, "archive", record)?;
        ensure!(
            !task.is_open(),
            "{} is still {}; wait for its report, or `kbmail cancel` it first",
            task.id,
            task.status
        );
        self.queue_with(|journal| {
            self.log_work(journal, task)?;
            Ok(Draft { outcome: Some(task.status), ..draft })
        })
    }

    /// Moves the files that count to this month's archive, where the store can. Gives how many.
    pub async fn file_away(&self, task: &Task) -> Result<usize> {
        if let Backend::Ima(store) = self.store.backend() {
            Scout::take_turn(self, store).await?.search_for(&task.id.to_string()).await?;
        }
        let is_ours = |name: &FileName, hash: Option<&str>| {
            let name = self.view().viewer.resolve_sender(name);
            task.entries.iter().any(|entry| {
                entry.file.name == name
                    && entry.is_genuine()
                    && hash.is_none_or(|hash| {
                        entry.file.hash().is_some_and(|own| own.to_string() == hash)
                    })
            })
        };
        let mut places = self.index.places_of(&task.id.key())?;
        places.retain(|place| {
            let belongs = match Kind::of(&place.entry.name) {
                Kind::Message(name) => is_ours(&name, place.hash.as_deref()),
                Kind::Attachment(name) => is_ours(&name, None),
                _ => false,
            };
            belongs && place.problem.is_none() && place.entry.folder.shelf.area() != Area::Archive
        });
        // Handoffs go first, so that a move cut short leaves nothing that looks unanswered.
        places.sort_by_key(|place| {
            (place.role != Role::Message, place.entry.folder.shelf.area() != Area::Handoffs)
        });
        let entries: Vec<_> = places.into_iter().map(|place| place.entry).collect();
        let moved = self.store.relocate(&entries, &self.shelf_for(Status::Archived)).await?;
        self.change(|change| moved.iter().try_for_each(|(from, to)| change.record_move(from, to)))?;
        Ok(moved.len())
    }

    /// A receipt or report for the current round.
    pub(super) fn answer(&self, task: &Task, status: Status, content: Content) -> Result<Draft> {
        let handoff = &self.decided(task)?.file;
        let draft =
            content.into_draft(self.name(task, handoff.name.round, status), task.opener.clone())?;
        Ok(Draft { re: handoff.hash(), ..draft })
    }

    /// The handoff that opens the round after the current one, on the same terms.
    pub(super) fn following(&self, task: &Task, content: Content) -> Result<Draft> {
        let handoff = self.decided(task)?;
        let round =
            task.next_round().context("this task has had its 999 rounds; send a new one")?;
        let to = task.shown_assignee().cloned();
        ensure!(
            to.is_some() || task.is_for_anyone(),
            "this task names no agent; send a new one with --to"
        );
        let status = if to.is_some() { Status::Pending } else { Status::Open };
        Ok(Draft {
            re: task.report().unwrap_or(handoff).file.hash(),
            terms: Terms { fallback: task.fallback(), ..task.terms().clone() },
            ..content.into_draft(self.name(task, round, status), to)?
        })
    }

    /// The same, as anyone but the opener may write it: for the very next round, naming the opener.
    pub(super) fn continuation(&self, task: &Task, content: Content) -> Result<Draft> {
        let mut draft = self.following(task, content)?;
        draft.name.round = task.decided_round().next().unwrap_or(draft.name.round);
        Ok(Draft { opener: Some(task.opener.clone()), ..draft })
    }

    fn next_handoff(&self, task: &Task, verb: &str, content: Content, hops: u32) -> Result<Draft> {
        self.as_opener(task, verb)?;
        let mut draft = self.following(task, content)?;
        let limit = self.view().config.worker.max_rounds;
        ensure!(
            draft.name.round.number() <= limit,
            "{} has had its {limit} rounds; send a new task, or raise `max_rounds` in config.toml",
            task.id
        );
        // Or two runs could keep each other going by following up on old tasks.
        draft.terms.hops = draft.terms.hops.max(hops);
        Ok(draft)
    }

    fn closing(&self, task: &Task, status: Status, verb: &str, body: String) -> Result<Draft> {
        self.as_opener(task, verb)?;
        ensure!(!task.archived, "{} is archived already", task.id);
        let to = task.shown_assignee().unwrap_or(&self.me).clone();
        Ok(Draft::new(self.name(task, task.decided_round(), status), to, body))
    }

    fn as_opener(&self, task: &Task, verb: &str) -> Result<()> {
        ensure!(task.opener == self.me, "only its opener, {}, can {verb} {}", task.opener, task.id);
        Ok(())
    }

    fn decided<'a>(&self, task: &'a Task) -> Result<&'a Entry> {
        task.handoff().with_context(|| match task.is_history() {
            true => {
                format!("{} is history from before this mailbox; send a new task instead", task.id)
            }
            false => format!("no handoff of {0} counts yet; `kbmail show {0}` says why", task.id),
        })
    }

    pub(super) fn name(&self, task: &Task, round: Round, status: Status) -> FileName {
        FileName::new(task.id.clone(), round, self.me.clone(), status)
    }
}
