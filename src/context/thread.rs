//! What has been said in a task.

use anyhow::Result;

use super::prose::quoted;
use crate::board::{Entry, Standing, Task};
use crate::mailbox::Mailbox;
use crate::protocol::{AgentName, Part};
use crate::store;

pub struct Said<'a> {
    pub entry: &'a Entry,
    pub text: String,
}

impl Said<'_> {
    pub fn round(&self) -> u16 {
        self.entry.file.name.round.number()
    }

    pub fn is_handoff(&self) -> bool {
        self.entry.status().is_handoff()
    }

    pub fn quoted(&self) -> String {
        let name = &self.entry.file.name;
        quoted(&format!("Round {}, {} ({})", name.round, name.sender, name.status), &self.text)
    }
}

#[derive(Default)]
pub struct Thread<'a> {
    /// Oldest first.
    pub said: Vec<Said<'a>>,
    /// The files of all its rounds. Of two with one name, only the later is here.
    pub parts: Vec<Part>,
    /// A line for each file that could not be had, and was not needed.
    pub missing: Vec<String>,
}

impl<'a> Thread<'a> {
    /// With its attachments. Fails while something that the request cites has yet to arrive.
    pub async fn for_run(mailbox: &Mailbox, task: &'a Task) -> Result<Self> {
        let said: Vec<_> = task.mail().collect();
        let open = unanswered(said.iter().map(|entry| entry.status().is_handoff()));
        let mut thread = Self::default();
        for (at, entry) in said.into_iter().enumerate() {
            // Someone may have taken a file of an answered round away, which must not stop this one.
            let mut excuse = |error: anyhow::Error| match error.downcast_ref() {
                Some(store::Error::File(cause)) if !open.contains(&at) => {
                    thread.missing.push(format!("From round {}, {cause}.", entry.file.name.round));
                    Ok(())
                }
                _ => Err(error),
            };
            let text = mailbox.whole_text(&entry.file).await;
            let text = text.or_else(|error| excuse(error).map(|()| opening(entry)))?;
            thread.said.push(Said { entry, text });
            for part in mailbox.parts(&entry.file).await {
                match part {
                    Ok(part) => {
                        let name = |part: &Part| part.attachment.name().to_lowercase();
                        thread.parts.retain(|earlier| name(earlier) != name(&part));
                        thread.parts.push(part);
                    }
                    Err(error) => excuse(error)?,
                }
            }
        }
        Ok(thread)
    }

    /// Only the texts, as far as they can be had, and those from before the mailbox too.
    pub async fn for_reading(mailbox: &Mailbox, task: &'a Task) -> Self {
        let history = task.entries.iter().filter(|entry| {
            entry.standing == Standing::History
                && entry.file.message().is_some()
                && (entry.status().is_handoff() || entry.status().is_report())
        });
        let mut thread = Self::default();
        for entry in history.chain(task.mail()) {
            let text = mailbox.whole_text(&entry.file).await.unwrap_or_else(|error| {
                let round = entry.file.name.round;
                thread.missing.push(format!("Only the opening from round {round}: {error:#}."));
                opening(entry)
            });
            thread.said.push(Said { entry, text });
        }
        thread
    }

    /// Where the last handoff is, with those before it that no report came between.
    pub fn request(&self) -> std::ops::Range<usize> {
        unanswered(self.said.iter().map(Said::is_handoff))
    }
}

fn unanswered(is_handoff: impl Iterator<Item = bool>) -> std::ops::Range<usize> {
    let is_handoff: Vec<_> = is_handoff.collect();
    let end = is_handoff.iter().rposition(|&it| it).map_or(0, |at| at + 1);
    is_handoff[..end].iter().rposition(|&it| !it).map_or(0, |at| at + 1)..end
}

fn opening(entry: &Entry) -> String {
    entry.file.message().map(|message| message.body.clone()).unwrap_or_default()
}

/// The latest progress note on the current work, which a rerun goes on with, and who wrote it.
pub fn last_note(task: &Task) -> Option<(&AgentName, &str)> {
    let began = task.handoffs().rfind(|handoff| !handoff.again()).map(|it| it.file.name.round);
    let note = task.notes().rfind(|note| Some(note.file.name.round) >= began)?;
    Some((&note.file.name.sender, &note.file.message()?.body))
}
