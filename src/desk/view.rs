//! A task's files and lines, as a caller is shown them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Clerk;
use crate::board::{Entry, Standing, Task};
use crate::mailbox::Summary;
use crate::protocol::{Attachment, FileName, Status};

pub(super) const WITHHELD: &str = "it is not verified, so only the owner may read or release it";

/// One file of a task.
#[derive(Serialize, Deserialize)]
pub struct FileView {
    pub task: String,
    pub name: String,
    pub round: u16,
    pub from: String,
    pub status: String,
    pub verified: bool,
    pub standing: String,
    /// Null until it is loaded, and where the caller may not see it.
    pub body: Option<String>,
    pub attachments: Vec<AttachmentView>,
    /// Why it does not count, or why its body is not whole.
    pub note: Option<String>,
    /// Null until it is loaded with all of its text.
    pub hash: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct AttachmentView {
    pub name: String,
    pub size: u64,
    pub sha256: String,
}

impl From<&Attachment> for AttachmentView {
    fn from(file: &Attachment) -> Self {
        Self { name: file.name().to_owned(), size: file.size, sha256: file.hash.to_string() }
    }
}

/// Names a file that has been handed over.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub(super) task: String,
    pub(super) hash: String,
}

impl FileView {
    pub(super) async fn of(clerk: &Clerk, task: &Task, entry: &Entry) -> Self {
        let (mailbox, name) = (&clerk.mailbox, &entry.file.name);
        let message = entry.file.message().filter(|_| clerk.may_see(entry));
        let is_withheld = message.is_none() && entry.file.body.is_some() && !clerk.is_for_owner();
        let attachments = message.map(|message| message.files()).unwrap_or_default();
        let mut view = Self {
            task: task.id.to_string(),
            name: name.to_string(),
            round: name.round.number(),
            from: name.sender.to_string(),
            status: name.status.to_string(),
            verified: entry.file.is_signed(),
            standing: entry.standing.to_string(),
            body: message.map(|message| message.body.clone()),
            attachments: attachments.iter().map(Into::into).collect(),
            note: if is_withheld { Some(WITHHELD.into()) } else { mailbox.explain(entry, task) },
            hash: entry.file.hash().filter(|_| !is_withheld).map(|hash| hash.to_string()),
        };
        if view.note.is_none() && task.opener == *mailbox.me() && task.report() == Some(entry) {
            view.note =
                Some(mailbox.spend(task)).filter(|it| it.over_budget).map(|it| it.to_string());
        }
        if message.is_some() && entry.is_genuine() {
            match mailbox.whole_text(&entry.file).await {
                Ok(text) => view.body = Some(text),
                Err(error) => {
                    view.note = Some(format!("only its opening is here: {error:#}"));
                    view.hash = None;
                }
            }
        }
        view
    }

    /// A file that was not all there stays unread.
    pub fn mark(&self) -> Option<Mark> {
        Some(Mark { task: self.task.clone(), hash: self.hash.clone()? })
    }

    pub fn is_receipt(&self) -> bool {
        let is_receipt = |name: FileName| name.status == Status::Running && name.note.is_none();
        self.name.parse().is_ok_and(is_receipt)
    }

    /// Its standing, unless that is the usual one.
    pub fn oddity(&self) -> Option<&str> {
        (self.standing != Standing::Counts.to_string()).then_some(&self.standing)
    }

    /// For a model, with at most `room` characters of its body.
    pub(super) fn tell(&self, room: usize) -> String {
        let Self { task, round, from, status, .. } = self;
        let mut text = format!("{task} round {round}, {from}: {status}");
        text.extend(self.oddity().map(|standing| format!(" ({standing})")));
        text.extend(self.note.iter().map(|note| format!("; {note}")));
        let (body, rest) = split(self.body.as_deref().unwrap_or_default().trim_end(), room);
        // Quoted, so that a sender's text cannot pass for another file's heading.
        text.extend(body.lines().map(|line| format!("\n> {line}")));
        if !rest.is_empty() {
            text += &format!("\n({} more characters: use show)", rest.chars().count());
        }
        for AttachmentView { name, size, .. } in &self.attachments {
            text += &format!("\nAttached: {name} ({size} bytes)");
        }
        text
    }
}

/// Takes out a title that the caller may not see.
pub(super) fn screened(clerk: &Clerk, mut summary: Summary) -> Result<Summary> {
    let is_believed = |task: Task| {
        let mut entries = task.entries.iter();
        entries.any(|entry| entry.file.message() == task.opening() && clerk.may_see(entry))
    };
    if !clerk.is_for_owner()
        && !clerk.mailbox.task(&summary.key(), &summary.from)?.is_some_and(is_believed)
    {
        summary.title = None;
    }
    Ok(summary)
}

/// A task's status, with whatever qualifies it.
pub fn state_of(task: &Summary) -> String {
    let marks = [
        (task.history, "history"),
        (task.archived && task.status != "archived", "archived"),
        (task.held, "held"),
    ];
    marks
        .iter()
        .filter(|(is_set, _)| *is_set)
        .fold(task.status.clone(), |state, (_, mark)| format!("{state}, {mark}"))
}

/// The first `count` characters, and the rest.
pub(super) fn split(text: &str, count: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}
