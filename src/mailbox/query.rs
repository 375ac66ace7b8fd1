//! Finding tasks and mail.

use anyhow::{Result, anyhow, bail};

use super::scout::Scout;
use super::sync::tolerate;
use super::{Effort, Mailbox, Summary, index};
use crate::board::{Entry, Task};
use crate::database::{Commit, Statements};
use crate::protocol::{Hash, Kind, Status};
use crate::store::Backend;

/// One file that is addressed to us, with its task.
pub struct Letter {
    pub task: Task,
    at: usize,
}

impl Letter {
    pub(super) fn new(task: &Task, hash: Option<Hash>) -> Option<Self> {
        let at =
            task.entries.iter().position(|entry| hash.is_some() && entry.file.hash() == hash)?;
        Some(Self { task: task.clone(), at })
    }

    pub fn entry(&self) -> &Entry {
        &self.task.entries[self.at]
    }
}

impl Mailbox {
    /// Newest first.
    pub fn list(&self, status: Option<Status>, limit: Option<u32>) -> Result<Vec<Summary>> {
        self.index.list(status, limit)
    }

    /// Newest first.
    pub fn unfinished(&self) -> Result<Vec<Summary>> {
        self.index.unfinished()
    }

    pub fn summary(&self, task: &Task) -> Result<Summary> {
        self.index
            .summary_of(&task.id.key(), task.opener.as_str())?
            .ok_or_else(|| anyhow!("{} changed just now; try again", task.id))
    }

    /// The task behind a line of the board, as it is now.
    pub fn task(&self, key: &str, opener: &str) -> Result<Option<Task>> {
        Ok(self.tasks_with(key)?.into_iter().find(|task| task.opener.as_str() == opener))
    }

    pub(super) fn tasks_with(&self, key: &str) -> Result<Vec<Task>> {
        index::load(&self.index.read(), key, &self.view())
    }

    /// The task that the user named, up to date and with its bodies loaded as far as can be.
    pub async fn look_up(&self, typed: &str) -> Result<Task> {
        self.refresh(Effort::Glance).await?;
        self.load(typed).await
    }

    /// Like [`Mailbox::look_up`], for an action that can wait in the outbox if the store is away.
    pub async fn look_up_to_act(&self, typed: &str) -> Result<Task> {
        tolerate(self.refresh(Effort::Glance).await)?;
        self.load(typed).await
    }

    /// The same, for a caller that has just synced.
    pub async fn load(&self, typed: &str) -> Result<Task> {
        self.load_bodies(&self.split(typed)?.0).await?;
        let is_folder = matches!(self.store.backend(), Backend::Folder(_));
        match self.find(typed) {
            // The worker may not have seen a file that was put there a moment ago.
            Err(_) if is_folder && self.has_worker()? => {
                tolerate(self.sync(Effort::Glance).await)?;
                self.find(typed)
            }
            found => found,
        }
    }

    /// A directory's files are all read as they are found.
    pub(super) async fn load_bodies(&self, key: &str) -> Result<()> {
        match self.store.backend() {
            Backend::Ima(store) => {
                tolerate(Scout::take_turn(self, store).await?.load_task(key).await)
            }
            Backend::Folder(_) => Ok(()),
        }
    }

    /// Takes a task's id, `ID@OPENER` where two openers chose one id, or any of its files' names.
    pub fn find(&self, typed: &str) -> Result<Task> {
        let (key, opener) = self.split(typed)?;
        let mut tasks = self.tasks_with(&key)?;
        if let Some(opener) = &opener {
            tasks.retain(|task| task.opener.as_str() == opener);
        }
        // A forged or unsigned file must not be able to make a real task's id ambiguous.
        let rank = |task: &Task| {
            (
                task.handoff().is_some(),
                task.is_listed(),
                task.opener == self.me || task.shown_assignee() == Some(&self.me),
            )
        };
        let best = tasks.iter().map(rank).max();
        tasks.retain(|task| Some(rank(task)) == best);
        match tasks.len() {
            0 => bail!(
                "there is no task {typed}; `kbmail list` shows the tasks, and `kbmail status` any \
                 file that was refused"
            ),
            1 => Ok(tasks.remove(0)),
            _ => {
                let choices: Vec<_> =
                    tasks.iter().map(|task| format!("{}@{}", task.id, task.opener)).collect();
                bail!(
                    "more than one agent opened a task {typed}; say which: {}",
                    choices.join(" or ")
                )
            }
        }
    }

    fn split(&self, typed: &str) -> Result<(String, Option<String>)> {
        let typed = typed.trim().to_lowercase();
        Ok(match (Kind::of(&typed), typed.rsplit_once('@')) {
            _ if self.index.ids_from(&typed, 1)?.contains(&typed) => (typed, None),
            (Kind::Message(name), _) => (name.task.key(), None),
            (_, Some((key, opener))) => (key.to_owned(), Some(opener.to_owned())),
            _ => (typed, None),
        })
    }

    /// The name by which commands take this task.
    pub fn name_of(&self, task: &Task) -> String {
        match self.find(&task.id.key()) {
            Ok(found) if found.opener == task.opener => task.id.to_string(),
            _ => format!("{}@{}", task.id, task.opener),
        }
    }

    /// What has come for us and has not been marked as read, oldest first.
    pub fn inbox(&self) -> Result<Vec<Letter>> {
        let unseen = "SELECT task, hash FROM mail WHERE NOT seen ORDER BY rowid";
        let unseen: Vec<(String, String)> =
            self.index.read().rows(unseen, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let (mut letters, mut read_before) = (Vec::new(), Vec::new());
        for (key, hash) in unseen {
            if self
                .journal
                .database
                .read()
                .exists("SELECT 1 FROM read_mail WHERE hash = ?", [&hash])?
            {
                read_before.push((key, hash));
            } else {
                letters.extend(
                    self.tasks_with(&key)?
                        .iter()
                        .find_map(|task| Letter::new(task, hash.parse().ok())),
                );
            }
        }
        self.mark_seen(&read_before)?;
        Ok(letters)
    }

    /// To be called once the files have been shown, never before.
    /// Each is given by its task's key and its hash.
    pub fn mark_read(&self, files: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        let mut unseen = Vec::new();
        for (key, hash) in files {
            if self.index.read().exists(
                "SELECT 1 FROM mail WHERE task = ? AND hash = ? AND NOT seen",
                [&key, &hash],
            )? {
                unseen.push((key, hash));
            }
        }
        if !unseen.is_empty() {
            let now = self.clock.now().timestamp();
            // Should a power cut undo this, the mail is only shown once more.
            self.journal.database.write(Commit::Lazy, |db| {
                unseen.iter().try_for_each(|(_, hash)| {
                    db.run("INSERT OR IGNORE INTO read_mail VALUES (?, ?)", (hash, now)).map(drop)
                })
            })?;
        }
        self.mark_seen(&unseen)
    }

    fn mark_seen(&self, mail: &[(String, String)]) -> Result<()> {
        if mail.is_empty() {
            return Ok(());
        }
        self.index.write(|db| {
            mail.iter().try_for_each(|(key, hash)| {
                db.run("UPDATE mail SET seen = 1 WHERE task = ? AND hash = ?", [key, hash])
                    .map(drop)
            })
        })
    }
}
