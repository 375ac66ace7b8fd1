//! The commands that publish: `send`, `reply`, `cancel`, `retry`, `archive` and `note`.

use anyhow::{Context, Result};
use serde_json::json;

use super::args::{Reply, Send, Text, Wait};
use super::reading::{describe, waited};
use super::screen::{Screen, busy, note};
use crate::desk::{self, Desk, Operation, Posted, Words};
use crate::mailbox::{Mailbox, Sent};

pub async fn send(desk: &Desk, args: Send, screen: Screen) -> Result<()> {
    let mut send = desk::SendTask {
        words: args.text.into(),
        to: args.to,
        id: args.id.map(|id| id.to_string()),
        time_limit: args.time_limit,
        role: args.role,
        workspace: args.workspace,
        after: args.after.iter().map(ToString::to_string).collect(),
        fallback: args.fallback.map(|it| it.to_string()),
        evidence: args.evidence,
    };
    let opened = busy("Sending", desk.call(&mut send)).await?;
    let (posted, task) = (&opened.posted, || opened.posted.task.clone());
    note_delay(posted);
    note(&format!("{} {} to {}", posted.verb(), posted.task, opened.to));
    note_cost(posted);
    let mut result = json!(posted);
    if !args.wait {
        return screen.result(&result, task);
    }
    let wait =
        Wait { task: Some(format!("{}@{}", posted.task, opened.from)), timeout: args.timeout };
    // The task is out all the same, and a caller without its id would send it again.
    let files = waited(desk, &wait).await.inspect_err(|_| _ = screen.result(&result, task))?;
    let report = files.first().context("the report has gone")?;
    (result["status"], result["body"], result["report"]) =
        (json!(report.status), json!(report.body), json!(report));
    screen.result(&result, || describe(report))?;
    desk.mark_read(report.mark()).await
}

pub async fn reply(desk: &Desk, args: Reply, screen: Screen) -> Result<()> {
    let status = args.status.map(|status| status.to_string());
    post(desk, desk::Reply { task: args.task, status, words: args.text.into() }, screen).await
}

pub async fn archive(desk: &Desk, task: String, screen: Screen) -> Result<()> {
    let archived = busy("Archiving", desk.call(&mut desk::Archive { task })).await?;
    note_delay(&archived.posted);
    screen.result(&archived, || {
        format!("Archived {}; {} files moved.", archived.posted.task, archived.moved)
    })
}

pub async fn note_step(desk: &Desk, text: String, screen: Screen) -> Result<()> {
    desk.call(&mut desk::Note { text }).await?;
    // What the program behind `--exec` lets through to stdout becomes its report.
    screen.result(&json!({"noted": true}), String::new)
}

pub async fn post(
    desk: &Desk,
    mut operation: impl Operation<Output = Posted>,
    screen: Screen,
) -> Result<()> {
    print(&busy("Sending", desk.call(&mut operation)).await?, screen)
}

/// Publishes what the owner has queued, and prints that.
pub async fn finish(mailbox: &Mailbox, sent: &Sent, screen: Screen) -> Result<()> {
    print(&busy("Sending", Posted::deliver(mailbox, sent)).await?, screen)
}

/// The same for a command that has another result to print.
pub async fn deliver(mailbox: &Mailbox, sent: &Sent) -> Result<()> {
    busy("Sending", Posted::deliver(mailbox, sent)).await.map(|posted| note_delay(&posted))
}

fn print(posted: &Posted, screen: Screen) -> Result<()> {
    note_delay(posted);
    note_cost(posted);
    screen.result(posted, || format!("{} {}", posted.verb(), posted.file))
}

fn note_cost(Posted { spend, advice, .. }: &Posted) {
    spend.iter().for_each(|spend| note(&format!("Spend: {spend}")));
    advice.iter().for_each(|advice| note(&format!("Advice: {advice}")));
}

fn note_delay(Posted { file, delay, .. }: &Posted) {
    if let Some(cause) = delay {
        note(&format!(
            "{file} is safe in the outbox, and goes out with the worker or the next command: \
             {cause}"
        ));
    }
}

impl From<Text> for Words {
    fn from(args: Text) -> Self {
        Self::new(args.text.unwrap_or_default(), args.file, args.attach)
    }
}
