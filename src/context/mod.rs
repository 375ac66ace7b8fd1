//! What an agent is shown.

use std::path::Path;

use anyhow::Result;

use crate::board::Task;
use crate::mailbox::Mailbox;
use crate::protocol::{Part, Status};
use crate::store;

const FRAMING: &str = include_str!("../../templates/brief.md");

/// The folder, inside the workspace, that holds the attached files.
pub const ATTACHMENTS: &str = "attachments";

const REPEAT: &str =
    "This may be a repeat: an earlier run may have done part of the work, so check before you act.";

pub struct Brief {
    pub text: String,
    /// The files of all its rounds. Of two with one name, only the later is here.
    pub parts: Vec<Part>,
}

/// Fails while something that the task cites has yet to arrive.
///
/// Earlier rounds are quoted line by line, and the request runs to the very end, so there is no
/// closing mark that a sender's text could imitate.
pub async fn brief(mailbox: &Mailbox, task: &Task, out: &Path) -> Result<Brief> {
    let is_said = |status: Status| status.is_handoff() || status.is_report();
    let said = task.entries.iter().filter(|entry| {
        entry.counts() && is_said(entry.status()) && !entry.again() && !task.is_refusal(entry)
    });
    let said: Vec<_> = said.collect();
    let request = said.iter().rposition(|entry| entry.status().is_handoff()).unwrap_or(0);
    let answered = said[..request].iter().rposition(|entry| entry.status().is_report());
    let (mut rounds, mut parts, mut missing) = (Vec::new(), Vec::<Part>::new(), Vec::new());
    for (at, entry) in said.into_iter().enumerate() {
        // Someone may have taken a file of an answered round away, which must not stop this one.
        let is_needed =
            entry.status().is_handoff() && answered.is_none_or(|answered| at > answered);
        let mut excuse = |error: anyhow::Error| match error.downcast_ref() {
            Some(store::Error::File(cause)) if !is_needed => {
                missing.push(format!("\nFrom round {}, {cause}.", entry.file.name.round));
                Ok(())
            }
            _ => Err(error),
        };
        let opening =
            || entry.file.message().map(|message| message.body.clone()).unwrap_or_default();
        let text = mailbox
            .whole_text(&entry.file)
            .await
            .or_else(|error| excuse(error).map(|()| opening()))?;
        rounds.push((&entry.file.name, text));
        for part in mailbox.parts(&entry.file).await {
            match part {
                Ok(part) => {
                    let name = |part: &Part| part.attachment.name().to_lowercase();
                    parts.retain(|earlier| name(earlier) != name(&part));
                    parts.push(part);
                }
                Err(error) => excuse(error)?,
            }
        }
    }
    let request = rounds.iter().rposition(|(name, _)| name.status.is_handoff());
    let request = request
        .map(|at| rounds.remove(at).1)
        .ok_or_else(|| anyhow::anyhow!("the handoff that it repeats has not arrived"))?;

    let mut text = FRAMING
        .trim_end()
        .replace("{me}", mailbox.me().as_str())
        .replace("{opener}", task.opener.as_str())
        .replace("{out}", &out.display().to_string())
        .replace("{task}", &task.id.to_string());
    if mailbox.may_be_repeat(task) {
        mark_as_repeat(&mut text);
    }
    if !parts.is_empty() {
        let names: Vec<_> = parts.iter().map(|part| part.attachment.name()).collect();
        text += &format!("\nAttached, in ./{ATTACHMENTS}: {}", names.join(", "));
    }
    text.extend(missing);
    for (name, body) in rounds {
        text += &format!("\n\nRound {}, {} ({}):", name.round, name.sender, name.status);
        text.extend(body.lines().map(|line| format!("\n> {line}")));
    }
    text += &format!("\n\nThe request, from here to the end:\n{request}\n");
    Ok(Brief { text, parts })
}

pub fn mark_as_repeat(brief: &mut String) {
    if !brief.starts_with(REPEAT) {
        brief.insert_str(0, &format!("{REPEAT}\n"));
    }
}
