//! What only a person does: `approve`, `deny`, `takeover`, `pause` and `unpause`.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::screen::{Screen, confirm, indented};
use super::writing::finish;
use crate::mailbox::Mailbox;
use crate::protocol::{AgentName, Grant, Request};

#[derive(Args)]
pub struct Approve {
    task: String,
    /// Also let the agent work freely in its workspace until it reports
    #[arg(long)]
    for_task: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub async fn approve(mailbox: &Mailbox, args: Approve, screen: Screen) -> Result<()> {
    let task = mailbox.look_up_to_act(&args.task).await?;
    let entry = mailbox.undecided(&task).await?;
    let (name, agent) = (&entry.file.name, &entry.file.name.sender);
    let request = entry.request().filter(|_| entry.counts());
    // All of it, or the owner would be agreeing to text that they have not seen.
    let text = indented(&mailbox.whole_text(&entry.file).await?);
    let mut subject = match request {
        Some(_) => {
            format!("{name}, for the task \"{}\":\n{text}", task.title().unwrap_or_default())
        }
        None if entry.is_held() => {
            format!("{name} is not verified, so anyone may have written it:\n{text}")
        }
        None => format!("{name} has not been picked up, and may be held there:\n{text}"),
    };
    for attachment in entry.file.message().map(|message| message.files()).unwrap_or_default() {
        subject += &format!("Attached: {} ({} bytes)\n", attachment.name(), attachment.size);
    }
    let question = match (request, args.for_task) {
        (None, _) if entry.status().is_handoff() => "Let the agent run this?",
        (None, _) => "Let this count?",
        (Some(_), false) => "Allow exactly this, once?",
        (Some(request), true) => {
            subject += &match request {
                Request::Sandboxed => format!(
                    "{agent} runs in a sandbox. It could change or delete anything in its \
                     workspace, run any command there, and use the network."
                ),
                Request::Unconfined => format!(
                    "{agent} has NO SANDBOX. Its commands could read, change or delete anything \
                     that its owner can."
                ),
            };
            "Allow this, and free work until the task is reported?"
        }
    };
    confirm(subject.trim_end(), question, args.yes)?;
    let grant = if args.for_task { Grant::Task } else { Grant::Once };
    finish(mailbox, &mailbox.rule(&task, entry, grant)?, screen).await
}

pub async fn deny(mailbox: &Mailbox, task: &str, screen: Screen) -> Result<()> {
    let task = mailbox.look_up_to_act(task).await?;
    let entry = mailbox.undecided(&task).await?;
    finish(mailbox, &mailbox.rule(&task, entry, Grant::Denied)?, screen).await
}

pub async fn take_over(
    mailbox: &Mailbox,
    task: &str,
    to: Option<AgentName>,
    screen: Screen,
) -> Result<()> {
    let task = mailbox.look_up_to_act(task).await?;
    finish(mailbox, &mailbox.take_over(&task, to.as_ref()).await?, screen).await
}

pub fn pause(mailbox: &Mailbox, screen: Screen) -> Result<()> {
    mailbox.pause()?;
    screen.result(&json!({"paused": true}), || {
        "No new run starts until `kbmail unpause`. Runs in progress go on.".into()
    })
}

pub fn unpause(mailbox: &Mailbox, screen: Screen) -> Result<()> {
    mailbox.unpause()?;
    let standstill = mailbox.standstill()?.map(|cause| cause.to_string());
    screen.result(&json!({"paused": false, "standstill": standstill}), || match &standstill {
        Some(cause) => format!("The pause is over, but {cause}."),
        None => "Runs may start again.".into(),
    })
}
