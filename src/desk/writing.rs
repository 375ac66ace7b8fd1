//! The operations that publish.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reading::TASK;
use super::view::AttachmentView;
use super::{Clerk, Kind, Operation, Parameter, Signature, Told, Words};
use crate::board::Task;
use crate::context::advice;
use crate::digest::evidence;
use crate::mailbox::{Content, Delivery, Mailbox, NewTask, Sent, Spend};
use crate::protocol::Status;
use crate::protocol::{AgentName, Label, Terms};

const ATTACH: Parameter = Parameter::optional("attach", Kind::Paths, "absolute paths");

/// A message that is out, or safe in the outbox.
#[derive(Serialize, Deserialize)]
pub struct Posted {
    pub task: String,
    pub file: String,
    pub published: bool,
    /// What keeps it in the outbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<String>,
    /// For a message in the caller's own words: its task's spend, and what it could have left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spend: Option<Spend>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<String>,
}

impl Posted {
    /// One that is only queued is safe, and so a success.
    pub async fn deliver(mailbox: &Mailbox, sent: &Sent) -> Result<Self> {
        let delay = match mailbox.deliver(sent).await? {
            Delivery::Published => None,
            Delivery::Queued(cause) => Some(cause),
            Delivery::Refused(cause) => bail!("{} was not sent: {cause}", sent.file),
        };
        let (task, file) = (sent.task.to_string(), sent.file.clone());
        Ok(Self { task, file, published: delay.is_none(), delay, spend: None, advice: Vec::new() })
    }

    fn appraised(self, mailbox: &Mailbox, opener: &AgentName, advice: Vec<String>) -> Self {
        // The message is out, and an error here would have it sent again.
        let task = mailbox.task(&self.task.to_lowercase(), opener.as_str()).unwrap_or_default();
        Self { spend: task.map(|task| mailbox.spend(&task)), advice, ..self }
    }

    pub fn verb(&self) -> &'static str {
        if self.published { "Sent" } else { "Queued" }
    }

    fn tell(&self, what: &str) -> Told {
        let mut text = format!("{} {what}", self.verb());
        text.extend(self.delay.iter().map(|cause| format!("\nIt goes out by itself: {cause}")));
        text.extend(self.spend.filter(|it| it.over_budget).map(|it| format!("\nSpend: {it}")));
        text.extend(self.advice.iter().map(|advice| format!("\nNext time: {advice}")));
        text.into()
    }
}

#[derive(Serialize, Deserialize)]
pub struct SendTask {
    #[serde(flatten)]
    pub words: Words,
    pub to: Option<AgentName>,
    pub id: Option<String>,
    #[serde(default, with = "humantime_serde")]
    pub time_limit: Option<Duration>,
    pub role: Option<Label>,
    pub workspace: Option<Label>,
    #[serde(default)]
    pub after: Vec<String>,
    pub fallback: Option<String>,
    #[serde(default)]
    pub evidence: bool,
}

impl SendTask {
    /// Without `after`, whose names mean something else in a plan.
    pub(super) fn task(&self, clerk: &Clerk) -> Result<NewTask> {
        ensure!(
            self.time_limit.is_none_or(|limit| !limit.is_zero()),
            "a time limit of zero leaves no time to run; give a longer one"
        );
        Ok(NewTask {
            content: self.words.content(),
            to: self.to.clone(),
            id: self.id.as_deref().map(str::parse).transpose()?,
            terms: Terms {
                time_limit: self.time_limit,
                hops: clerk.hops(),
                role: self.role.clone(),
                workspace: self.workspace.clone(),
                after: Vec::new(),
                fallback: self.fallback.as_deref().map(str::parse).transpose()?,
                evidence: self.evidence,
            },
        })
    }

    /// As a person who has to allow it is shown them.
    pub(super) fn terms(&self) -> Value {
        let time_limit = self.time_limit.map(|limit| humantime::format_duration(limit).to_string());
        json!({"to": self.to, "id": self.id, "time_limit": time_limit, "role": self.role,
            "workspace": self.workspace, "after": self.after, "fallback": self.fallback})
    }
}

#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub posted: Posted,
    pub from: AgentName,
    /// The recipient, with what bears on whether an answer will come.
    pub to: String,
}

impl Operation for SendTask {
    type Output = Opened;
    const SIGNATURE: Signature = Signature::publishing(
        "send",
        "Hand another agent a long task. It sees only this text: goal first, no greetings.",
        &[
            Parameter::required("text", Kind::Text, ""),
            Parameter::optional("to", Kind::Text, "default: any agent that can"),
            Parameter::optional("role", Kind::Text, "such as explore (read-only), plan, research"),
            Parameter::optional("workspace", Kind::Text, "a folder that the agent offers, by name"),
            Parameter::optional("after", Kind::List, "tasks to finish first"),
            ATTACH,
        ],
    );

    fn prepare(&mut self) -> Result<()> {
        self.words.load()
    }

    async fn perform(&self, clerk: &Clerk) -> Result<Opened> {
        let mut task = self.task(clerk)?;
        task.terms.after = self.after.iter().map(|task| task.parse()).collect::<Result<_, _>>()?;
        clerk
            .permit_sending::<Self>(described(self.terms(), &task.content), self.words.sources())?;
        let mailbox = &clerk.mailbox;
        let advice = advice(&task.content.text, []);
        let (sent, to) = mailbox.send(task).await?;
        let posted =
            Posted::deliver(mailbox, &sent).await?.appraised(mailbox, mailbox.me(), advice);
        Ok(Opened { posted, from: mailbox.me().clone(), to: describe(mailbox, to.as_ref())? })
    }

    fn tell(&self, Opened { posted, to, .. }: Opened) -> Told {
        posted.tell(&format!("{} to {to}", posted.task))
    }
}

fn describe(mailbox: &Mailbox, to: Option<&AgentName>) -> Result<String> {
    let Some(to) = to else { return Ok("the board, for any agent to claim.".into()) };
    let peers = mailbox.peers()?;
    let peer = peers.iter().find(|peer| peer.name == *to && peer.trusted);
    Ok(match peer.map(|peer| peer.last_heard) {
        _ if to == mailbox.me() => format!("{to}, this agent itself."),
        Some(Some(heard)) => format!("{to}, last heard from {}.", heard.format("%F %R")),
        Some(None) => format!("{to}, not heard from yet."),
        None => format!("{to}. Its report will be held until the owner runs `kbmail trust {to}`."),
    })
}

/// Gives the message's content, if the caller may send exactly this.
fn permitted<O: Operation>(clerk: &Clerk, terms: Value, words: &Words) -> Result<Content> {
    let content = words.content();
    clerk.permit_sending::<O>(described(terms, &content), words.sources())?;
    Ok(content)
}

/// Adds a message's text, and its files by their hashes.
pub(super) fn described(mut terms: Value, content: &Content) -> Value {
    let files = content.parts.iter().map(|part| AttachmentView::from(&part.attachment));
    (terms["text"], terms["attach"]) = (json!(content.text), json!(files.collect::<Vec<_>>()));
    terms
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub task: String,
    pub status: Option<String>,
    #[serde(flatten)]
    pub words: Words,
}

impl Operation for Reply {
    type Output = Posted;
    const SIGNATURE: Signature = Signature::publishing(
        "reply",
        "Report on a task you were given, or follow up on one you sent.",
        &[
            TASK,
            Parameter::required("text", Kind::Text, ""),
            Parameter::optional("status", Kind::Text, "of a report: done, failed, blocked"),
            ATTACH,
        ],
    );

    fn prepare(&mut self) -> Result<()> {
        self.words.load()
    }

    async fn perform(&self, clerk: &Clerk) -> Result<Posted> {
        let mailbox = &clerk.mailbox;
        let status = self.status.as_deref().map(str::parse).transpose()?;
        let task = mailbox.look_up_to_act(&self.task).await?;
        let terms = json!({"task": mailbox.name_of(&task), "status": status});
        let mut content = permitted::<Self>(clerk, terms, &self.words)?;
        if matches!(status, None | Some(Status::Done)) {
            content.text = evidence::vet_reply(mailbox, &task, content.text).await?;
        }
        let advice = advice(&content.text, task.mail());
        let sent = mailbox.reply(&task, status, content, clerk.hops())?;
        Ok(Posted::deliver(mailbox, &sent).await?.appraised(mailbox, &task.opener, advice))
    }

    fn tell(&self, posted: Posted) -> Told {
        posted.tell(&posted.file)
    }
}

/// Gives the task, if the caller may do this to it.
async fn permitted_task<O: Operation>(clerk: &Clerk, typed: &str) -> Result<Task> {
    let task = clerk.mailbox.look_up_to_act(typed).await?;
    clerk.permit_sending::<O>(json!({"task": clerk.mailbox.name_of(&task)}), Vec::new())?;
    Ok(task)
}

#[derive(Serialize, Deserialize)]
pub struct Cancel {
    pub task: String,
}

impl Operation for Cancel {
    type Output = Posted;
    const SIGNATURE: Signature =
        Signature::publishing("cancel", "Withdraw a task you sent, and stop its run.", &[TASK]);

    async fn perform(&self, clerk: &Clerk) -> Result<Posted> {
        let task = permitted_task::<Self>(clerk, &self.task).await?;
        Posted::deliver(&clerk.mailbox, &clerk.mailbox.cancel(&task)?).await
    }

    fn tell(&self, posted: Posted) -> Told {
        posted.tell(&posted.file)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Retry {
    pub task: String,
}

impl Operation for Retry {
    type Output = Posted;
    const SIGNATURE: Signature =
        Signature::publishing("retry", "Have a finished or failed task run again.", &[TASK]);

    async fn perform(&self, clerk: &Clerk) -> Result<Posted> {
        let task = permitted_task::<Self>(clerk, &self.task).await?;
        Posted::deliver(&clerk.mailbox, &clerk.mailbox.retry(&task, clerk.hops())?).await
    }

    fn tell(&self, posted: Posted) -> Told {
        posted.tell(&posted.file)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Archive {
    pub task: String,
}

#[derive(Serialize, Deserialize)]
pub struct Archived {
    #[serde(flatten)]
    pub posted: Posted,
    /// How many files went to the archive.
    pub moved: usize,
}

impl Operation for Archive {
    type Output = Archived;
    const SIGNATURE: Signature =
        Signature::publishing("archive", "File away a finished task you sent.", &[TASK]);

    async fn perform(&self, clerk: &Clerk) -> Result<Archived> {
        let mailbox = &clerk.mailbox;
        let task = permitted_task::<Self>(clerk, &self.task).await?;
        let posted = Posted::deliver(mailbox, &mailbox.archive(&task)?).await?;
        let moved = if posted.published { mailbox.file_away(&task).await } else { Ok(0) };
        let moved =
            moved.inspect_err(|error| tracing::warn!("its files stay where they are: {error:#}"));
        Ok(Archived { posted, moved: moved.unwrap_or(0) })
    }

    fn tell(&self, Archived { posted, .. }: Archived) -> Told {
        posted.tell(&posted.file)
    }
}

/// The worker publishes it, with the run's other steps.
#[derive(Serialize, Deserialize)]
pub struct Note {
    pub text: String,
}

impl Operation for Note {
    type Output = ();
    const SIGNATURE: Signature = Signature::publishing(
        "note",
        "While the worker runs you on a task: record a step done, for its progress notes.",
        &[Parameter::required("text", Kind::Text, "one line")],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<()> {
        ensure!(!self.text.trim().is_empty(), "the note is empty; say which step is done");
        clerk.note(&self.text)
    }

    fn tell(&self, (): ()) -> Told {
        "Noted.".to_owned().into()
    }
}
