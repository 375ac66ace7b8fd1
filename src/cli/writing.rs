//! The commands that publish: `send`, `reply`, `approve`, `deny`, `cancel`, `retry`, `archive`.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::args::{Reply, Send, Text};
use super::reading::{FileView, report_of};
use super::screen::{Screen, busy, confirm, indented, note};
use crate::agent::HOPS_VARIABLE;
use crate::mailbox::{Content, Delivery, INPUT_LIMIT, Mailbox, NewTask, Ruling, Sent};
use crate::protocol::{AgentName, Part, decode};

pub async fn send(mailbox: &Arc<Mailbox>, args: Send, screen: Screen) -> Result<()> {
    ensure!(
        args.time_limit.is_none_or(|limit| !limit.is_zero()),
        "a time limit of zero leaves no time to run; give a longer one"
    );
    let hops = std::env::var(HOPS_VARIABLE).ok().and_then(|hops| hops.parse().ok()).unwrap_or(0);
    let task = NewTask {
        to: args.to,
        id: args.id,
        time_limit: args.time_limit,
        hops,
        content: content(args.text)?,
    };
    let (sent, to) = busy("Looking for the agent", mailbox.send(task)).await?;
    let published = deliver(mailbox, &sent).await?;
    note(&format!(
        "{} {} to {}",
        if published { "Sent" } else { "Queued" },
        sent.task,
        describe(mailbox, &to)?
    ));
    let mut result = json!({"task": sent.task, "file": sent.file, "published": published});
    if !args.wait {
        return screen.result(&result, || sent.task.to_string());
    }
    let letter = report_of(mailbox, &format!("{}@{}", sent.task, mailbox.me()), args.timeout).await;
    // The task is out all the same, and a caller without its id would send it again.
    let letter = letter.inspect_err(|_| _ = screen.result(&result, || sent.task.to_string()))?;
    let report = FileView::of(mailbox, &letter.task, letter.entry()).await;
    (result["status"], result["body"], result["report"]) =
        (json!(report.status), json!(report.body), json!(report));
    screen.result(&result, || report.to_string())?;
    report.mark_read(mailbox)
}

/// The recipient, with what bears on whether an answer will come.
fn describe(mailbox: &Mailbox, to: &AgentName) -> Result<String> {
    let peers = mailbox.peers()?;
    Ok(
        match peers.iter().find(|peer| peer.name == *to && peer.trusted).map(|peer| peer.last_heard)
        {
            _ if to == mailbox.me() => format!("{to}, this agent itself."),
            Some(Some(heard)) => format!("{to}, last heard from {}.", heard.format("%F %R")),
            Some(None) => format!("{to}, not heard from yet."),
            None => format!("{to}. Its report will be held until you run `kbmail trust {to}`."),
        },
    )
}

pub async fn reply(mailbox: &Mailbox, args: Reply, screen: Screen) -> Result<()> {
    let content = content(args.text)?;
    let task = mailbox.look_up_to_act(&args.task).await?;
    finish(mailbox, &mailbox.reply(&task, args.status, content)?, screen).await
}

pub async fn approve(mailbox: &Mailbox, task: &str, yes: bool, screen: Screen) -> Result<()> {
    let task = mailbox.look_up_to_act(task).await?;
    let held = mailbox.held(&task)?;
    // All of it, or the owner would be agreeing to text that they have not seen.
    let mut subject = format!(
        "{} is not verified, so anyone may have written it:\n{}",
        held.file.name,
        indented(&mailbox.whole_text(&held.file).await?)
    );
    for attachment in held.file.message().map(|message| message.files()).unwrap_or_default() {
        subject += &format!("Attached: {} ({} bytes)\n", attachment.name(), attachment.size);
    }
    confirm(
        subject.trim_end(),
        if held.status().is_handoff() { "Let the agent run this?" } else { "Let this count?" },
        yes,
    )?;
    finish(mailbox, &mailbox.rule(&task, held, Ruling::Approve)?, screen).await
}

pub async fn deny(mailbox: &Mailbox, task: &str, screen: Screen) -> Result<()> {
    let task = mailbox.look_up_to_act(task).await?;
    finish(mailbox, &mailbox.rule(&task, mailbox.held(&task)?, Ruling::Deny)?, screen).await
}

pub async fn cancel(mailbox: &Mailbox, task: &str, screen: Screen) -> Result<()> {
    finish(mailbox, &mailbox.cancel(&mailbox.look_up_to_act(task).await?)?, screen).await
}

pub async fn retry(mailbox: &Mailbox, task: &str, screen: Screen) -> Result<()> {
    finish(mailbox, &mailbox.retry(&mailbox.look_up_to_act(task).await?)?, screen).await
}

pub async fn archive(mailbox: &Mailbox, task: &str, screen: Screen) -> Result<()> {
    let task = mailbox.look_up_to_act(task).await?;
    let sent = mailbox.archive(&task)?;
    let moved = match deliver(mailbox, &sent).await? {
        true => busy("Moving its files", mailbox.file_away(&task))
            .await
            .inspect_err(|error| note(&format!("Its files stay where they are: {error:#}")))
            .unwrap_or(0),
        false => 0,
    };
    screen.result(&json!({"task": sent.task, "file": sent.file, "moved": moved}), || {
        format!("Archived {}; {moved} files moved.", sent.task)
    })
}

async fn finish(mailbox: &Mailbox, sent: &Sent, screen: Screen) -> Result<()> {
    let published = deliver(mailbox, sent).await?;
    let result = json!({"task": sent.task, "file": sent.file, "published": published});
    screen
        .result(&result, || format!("{} {}", if published { "Sent" } else { "Queued" }, sent.file))
}

/// Says whether it is out already. One that is only queued is safe, and so a success.
pub async fn deliver(mailbox: &Mailbox, sent: &Sent) -> Result<bool> {
    match busy("Sending", mailbox.deliver(sent)).await? {
        Delivery::Published => Ok(true),
        Delivery::Queued(cause) => {
            note(&format!(
                "{} is safe in the outbox, and goes out with the worker or the next command: \
                 {cause}",
                sent.file
            ));
            Ok(false)
        }
        Delivery::Refused(cause) => bail!("{} was not sent: {cause}", sent.file),
    }
}

fn content(args: Text) -> Result<Content> {
    let mut room = INPUT_LIMIT;
    let text = match &args.file {
        Some(path) => decode(&read(path, &mut room)?),
        None => args.text.unwrap_or_default(),
    };
    ensure!(
        !text.contains('\0'),
        "that file is not text; send it with --attach, along with a line that says what to do"
    );
    let attach = |path: &std::path::PathBuf| {
        Ok(Part::new(
            &path.file_name().unwrap_or_default().to_string_lossy(),
            read(path, &mut room)?,
        ))
    };
    Ok(Content { text, parts: args.attach.iter().map(attach).collect::<Result<_>>()? })
}

fn read(path: &Path, room: &mut u64) -> Result<Vec<u8>> {
    let too_large = || {
        format!(
            "{} takes this message past the limit of 64 MiB; send a link instead",
            path.display()
        )
    };
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => {
            ensure!(!path.is_dir(), "{} is a folder; zip it first", path.display());
            let file = std::fs::File::open(path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(file.metadata()?.len() <= *room, too_large());
            Box::new(file)
        }
    };
    let mut bytes = Vec::new();
    source
        .take(*room + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    *room = room.checked_sub(bytes.len() as u64).with_context(too_large)?;
    Ok(bytes)
}
