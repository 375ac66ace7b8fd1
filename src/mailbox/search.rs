//! Searching the index, and the whole knowledge base.

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::scout::Scout;
use super::{Mailbox, Summary};
use crate::protocol::{Hash, Kind, TaskId, decode};
use crate::store::{Backend, ima};

/// A file of the knowledge base whose title matches.
#[derive(Debug, Serialize)]
pub struct Match {
    pub name: String,
    /// What `--fetch` takes.
    pub id: String,
    /// The task that it belongs to, if it is mail.
    pub task: Option<TaskId>,
}

impl Mailbox {
    /// The tasks that hold every word of the query, newest first. Words match anywhere, since
    /// Chinese has no spaces to split at.
    pub async fn search(&self, query: &str, limit: Option<u32>) -> Result<Vec<Summary>> {
        let words: Vec<_> = query.split_whitespace().map(str::to_ascii_lowercase).collect();
        ensure!(!words.is_empty(), "there is nothing to search for; give a word or two");
        self.load_long_texts().await?;
        self.index.matching(&words, limit)
    }

    /// On IMA, only those that cost no download.
    async fn load_long_texts(&self) -> Result<()> {
        let is_free = |hash: Hash| {
            matches!(self.store.backend(), Backend::Folder(_)) || self.cache_path(hash).exists()
        };
        for key in self.index.lacking_long_texts()? {
            for entry in self.tasks_with(&key)?.iter().flat_map(|task| &task.entries) {
                let long = entry.file.message().and_then(|message| message.full_text());
                if entry.is_genuine() && long.is_some_and(|long| is_free(long.hash)) {
                    // Until its attachment arrives, a message is found by its opening.
                    _ = self.whole_text(&entry.file).await;
                }
            }
        }
        Ok(())
    }

    /// Also says whether these are all the matches.
    pub async fn search_remote(&self, query: &str) -> Result<(Vec<Match>, bool)> {
        let found = Scout::take_turn(self, self.ima()?).await?.search_for(query).await?;
        let ours = found.entries.into_iter().filter_map(|entry| Some((entry.name, entry.place?)));
        let mut matches: Vec<_> = ours
            .chain(found.elsewhere.into_iter().map(|hit| (hit.name, hit.place)))
            .map(|(name, id)| {
                let task = match Kind::of(&name) {
                    Kind::Message(name) => Some(name.task),
                    _ => None,
                };
                Match { name, id, task }
            })
            .collect();
        matches.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        Ok((matches, found.complete))
    }

    /// The text of a match, unverified. It costs a download.
    pub async fn fetch_match(&self, found: &Match) -> Result<String> {
        let name = found.name.to_lowercase();
        let is_text = [".md", ".markdown", ".txt", ".csv", ".html"]
            .iter()
            .any(|ending| name.ends_with(ending));
        ensure!(is_text, "{} is not a text file; open it in the IMA app", found.name);
        Ok(decode(&self.store.get(&found.id, ima::FILE_LIMIT).await?))
    }

    fn ima(&self) -> Result<&ima::ImaStore> {
        match self.store.backend() {
            Backend::Ima(store) => Ok(store),
            Backend::Folder(_) => bail!(
                "--remote is for a mailbox on IMA; in a directory, a plain search covers all mail"
            ),
        }
    }
}
