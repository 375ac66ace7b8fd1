//! What an agent is shown.

use std::path::Path;

use anyhow::{Context, Result};

use crate::board::{Entry, Task};
use crate::mailbox::Mailbox;
use crate::protocol::{FileName, Grant, Part};
use crate::store;

const FRAMING: &str = include_str!("../../templates/brief.md");

const REPEAT: &str =
    "This may be a repeat: an earlier run may have done part of the work, so check before you act.";

/// What this machine adds to a task.
pub struct Setting<'a> {
    /// The role's.
    pub instructions: &'a str,
    pub attachments: &'a Path,
    pub out: &'a Path,
    /// The task's dependencies that are done.
    pub groundwork: &'a [Task],
    /// The last round that the agent's session took part in, if it has one.
    pub told: Option<u16>,
}

pub struct Brief {
    pub text: String,
    /// For the agent's session: only what it has not been told.
    pub news: Option<String>,
    /// The files of all its rounds. Of two with one name, only the later is here.
    pub parts: Vec<Part>,
}

/// A task's mail, loaded.
struct Thread<'a> {
    /// Oldest first. The last handoff among them is the request.
    said: Vec<(&'a FileName, String)>,
    parts: Vec<Part>,
    /// A line for each file that could not be had, and was not needed.
    missing: String,
}

/// Fails while something that the task cites has yet to arrive.
///
/// Earlier rounds are quoted line by line, and the request runs to the very end, so there is no
/// closing mark that a sender's text could imitate.
pub async fn brief(mailbox: &Mailbox, task: &Task, setting: &Setting<'_>) -> Result<Brief> {
    let Thread { mut said, parts, missing } = thread(mailbox, task).await?;
    let request = said.iter().rposition(|(name, _)| name.status.is_handoff());
    let request = said.remove(request.context("the handoff that it repeats has not arrived")?);

    let mut remarks = String::new();
    if !parts.is_empty() {
        let names: Vec<_> = parts.iter().map(|part| part.attachment.name()).collect();
        remarks +=
            &format!("\nAttached, in {}: {}", setting.attachments.display(), names.join(", "));
    }
    remarks += &missing;
    let ruling = ruling(mailbox, task).await? + &steps_done(task);
    let since = |told: u16| {
        let is_new = |name: &FileName| name.round.number() > told;
        let mut text = remarks.clone() + &ruling;
        for (name, body) in said.iter().filter(|(name, _)| is_new(name)) {
            text +=
                &quoted(&format!("Round {}, {} ({})", name.round, name.sender, name.status), body);
        }
        match is_new(request.0) {
            true => text + &format!("\n\nThe request, from here to the end:\n{}\n", request.1),
            false => text + "\n\nCarry on with the task.\n",
        }
    };

    let mut text = FRAMING
        .trim_end()
        .replace("{me}", mailbox.me().as_str())
        .replace("{opener}", task.opener.as_str())
        .replace("{out}", &setting.out.display().to_string())
        .replace("{task}", &task.id.to_string());
    text.extend(Some(setting.instructions).filter(|it| !it.is_empty()).map(|it| format!("\n{it}")));
    for dependency in setting.groundwork {
        // What the file itself holds, which of a long report is its opening.
        let summary = dependency.report().and_then(|report| report.file.message());
        text.extend(
            summary.map(|it| {
                quoted(&format!("Result of {}, which came first", dependency.id), &it.body)
            }),
        );
    }
    text += &since(0);
    let mut news = setting.told.map(|told| since(told).trim_start().to_owned());
    if mailbox.may_be_repeat(task)? {
        [&mut text].into_iter().chain(&mut news).for_each(mark_as_repeat);
    }
    Ok(Brief { text, news, parts })
}

/// Requests for permission and their answers are no part of it.
async fn thread<'a>(mailbox: &Mailbox, task: &'a Task) -> Result<Thread<'a>> {
    let is_said = |entry: &&Entry| {
        entry.counts()
            && (entry.status().is_handoff() || entry.status().is_report())
            && !entry.again()
            && entry.request().is_none()
            && entry.grant().is_none()
            && !task.is_refusal(entry)
    };
    let said: Vec<_> = task.entries.iter().filter(is_said).collect();
    let request = said.iter().rposition(|entry| entry.status().is_handoff()).unwrap_or(0);
    let answered = said[..request].iter().rposition(|entry| entry.status().is_report());
    let mut thread = Thread { said: Vec::new(), parts: Vec::new(), missing: String::new() };
    for (at, entry) in said.into_iter().enumerate() {
        // Someone may have taken a file of an answered round away, which must not stop this one.
        let is_needed =
            entry.status().is_handoff() && answered.is_none_or(|answered| at > answered);
        let mut excuse = |error: anyhow::Error| match error.downcast_ref() {
            Some(store::Error::File(cause)) if !is_needed => {
                thread.missing += &format!("\nFrom round {}, {cause}.", entry.file.name.round);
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
        thread.said.push((&entry.file.name, text));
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

/// What a person said to the agent's last request for permission, if that opened this work.
async fn ruling(mailbox: &Mailbox, task: &Task) -> Result<String> {
    let Some((answer, request)) = task.answered_request() else { return Ok(String::new()) };
    let verdict = match answer.grant() {
        Some(Grant::Denied) => "A person denied this call. Do not try it another way",
        _ => "A person approved this call. Make it again with exactly the same arguments",
    };
    Ok(quoted(verdict, &mailbox.whole_text(&request.file).await?))
}

/// The last note of a run that was cut short, if the current round repeats one.
fn steps_done(task: &Task) -> String {
    let began = task.handoffs().rfind(|handoff| !handoff.again()).map(|it| it.file.name.round);
    let note = task.notes().rfind(|note| Some(note.file.name.round) >= began);
    let quote = |note: &Entry| {
        Some(quoted(
            &format!("The last note of {}'s earlier run", note.file.name.sender),
            &note.file.message()?.body,
        ))
    };
    note.and_then(quote).unwrap_or_default()
}

fn quoted(heading: &str, body: &str) -> String {
    body.lines().fold(format!("\n\n{heading}:"), |text, line| text + "\n> " + line)
}

pub fn mark_as_repeat(brief: &mut String) {
    if !brief.starts_with(REPEAT) {
        brief.insert_str(0, &format!("{REPEAT}\n"));
    }
}

/// The question, if that is what an answer is. Models like to set the mark in bold.
pub fn question_in(answer: &str) -> Option<&str> {
    let marked = answer.trim_start_matches(|c: char| c.is_whitespace() || "*#\"".contains(c));
    let rest =
        marked.strip_prefix("QUESTION")?.trim_start_matches('*').strip_prefix([':', '：'])?;
    Some(rest.trim_start_matches(['*', '"']).trim()).filter(|question| !question.is_empty())
}
