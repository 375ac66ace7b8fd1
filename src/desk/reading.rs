//! The operations that show mail. None marks it as read, since it has yet to be handed over.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::files::Parcel;
use super::view::{WITHHELD, screened, split};
use super::{Caller, Clerk, FileView, Kind, Mark, Operation, Parameter, Signature, Told, state_of};
use crate::board::{Entry, Standing, Task};
use crate::mailbox::{Effort, Letter, Spend, Summary};

/// How many characters a model is told at once, and how many of one message among others.
const PAGE: usize = 12_000;
const SUMMARY: usize = 3_000;
/// Chat programs give up on a tool after a minute.
const LONGEST_WAIT: u64 = 45;

pub(super) const TASK: Parameter = Parameter::required("task", Kind::Text, "");
const LIMIT: Parameter = Parameter::optional("limit", Kind::Number, "default 20");

#[derive(Serialize, Deserialize)]
pub struct Inbox {}

#[derive(Serialize, Deserialize)]
pub struct Mail {
    pub files: Vec<FileView>,
    /// How many more are kept from the caller until the owner has decided on them.
    held: usize,
}

impl Operation for Inbox {
    type Output = Mail;
    const SIGNATURE: Signature = Signature::reading(
        "inbox",
        "New reports and tasks from other agents. Check it first.",
        &[],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Mail> {
        clerk.permit_reading(self)?;
        clerk.mailbox.refresh(Effort::Thorough).await?;
        let (news, rest): (Vec<_>, Vec<_>) =
            clerk.mailbox.inbox()?.into_iter().partition(|letter| clerk.is_news(letter));
        let held = rest.iter().filter(|letter| letter.entry().is_held()).count();
        Ok(Mail { files: open(clerk, &news).await, held })
    }

    fn tell(&self, mail: Mail) -> Told {
        let mut told = tell_mail(&mail.files);
        if mail.held > 0 {
            told.text +=
                &format!("\n{} unverified, held for the owner: `kbmail status`", mail.held);
        }
        told
    }
}

async fn open(clerk: &Clerk, letters: &[Letter]) -> Vec<FileView> {
    let mut files = Vec::new();
    for letter in letters {
        let (task, entry) = (&letter.task, letter.entry());
        let mut file = FileView::of(clerk, task, entry).await;
        // Even at the terminal an agent may be reading, and take a stranger's text for its task.
        file.body.take_if(|_| entry.is_held());
        let is_over = entry.status().is_handoff() && !task.is_open();
        if is_over && matches!(clerk.caller, Caller::Chat) {
            file.note = Some(format!("{} already, so leave it", task.status));
            (file.body, file.attachments) = (task.title().map(str::to_owned), Vec::new());
        }
        files.push(file);
    }
    files
}

/// What does not fit stays unread.
fn tell_mail(files: &[FileView]) -> Told {
    let (mut told, mut length) = (Vec::new(), 0);
    for file in files {
        let text = file.tell(SUMMARY);
        length += text.chars().count();
        if length > PAGE && !told.is_empty() {
            break;
        }
        told.push(text);
    }
    let (shown, left) = files.split_at(told.len());
    told.extend(files.is_empty().then(|| "No new mail.".to_owned()));
    told.extend((!left.is_empty()).then(|| format!("{} more: call inbox again.", left.len())));
    Told { text: told.join("\n"), read: shown.iter().filter_map(FileView::mark).collect() }
}

#[derive(Serialize, Deserialize)]
pub struct Wait {
    pub task: Option<String>,
    /// The command line's time limit, which may be none.
    #[serde(default = "longest_wait")]
    pub timeout: Option<Duration>,
    /// A model's, which can only shorten it.
    pub seconds: Option<u64>,
}

fn longest_wait() -> Option<Duration> {
    Some(Duration::from_secs(LONGEST_WAIT))
}

#[derive(Serialize, Deserialize)]
pub enum Waited {
    /// The task's one report, or else the new mail.
    Came(Vec<FileView>),
    /// Time ran out, and this is why.
    Nothing(String),
}

impl Operation for Wait {
    type Output = Waited;
    const SIGNATURE: Signature = Signature::reading(
        "wait",
        "Wait up to 45 s for a task's report, or without a task for any mail.",
        &[
            Parameter::optional("task", Kind::Text, ""),
            Parameter::optional("seconds", Kind::Number, ""),
        ],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Waited> {
        clerk.permit_reading(self)?;
        let mailbox = &clerk.mailbox;
        let timeout = self.timeout.into_iter().chain(self.seconds.map(Duration::from_secs)).min();
        let Some(task) = &self.task else {
            return Ok(match mailbox.wait_for_mail(timeout, |mail| clerk.is_news(mail)).await? {
                Some(letters) => Waited::Came(open(clerk, &letters).await),
                None => Waited::Nothing("no mail came in that time".into()),
            });
        };
        if let Some(letter) = mailbox.wait_for_report(task, timeout).await? {
            let report = FileView::of(clerk, &letter.task, letter.entry()).await;
            return Ok(Waited::Came(vec![report]));
        }
        let task = mailbox.find(task)?;
        let held = task.entries.iter().filter(|entry| entry.is_held()).find_map(|entry| {
            let cause = mailbox.explain(entry, &task)?;
            let cause = if clerk.is_for_owner() { &cause } else { WITHHELD };
            Some(format!("{}: {cause}", entry.file.name))
        });
        let cause = held.or(mailbox.why_unfinished(&task)?);
        let cause = cause.as_deref().unwrap_or("see `kbmail status`");
        Ok(Waited::Nothing(format!("{} has no report yet: {cause}", task.id)))
    }

    fn tell(&self, waited: Waited) -> Told {
        match waited {
            Waited::Came(files) => tell_mail(&files),
            Waited::Nothing(_) if self.task.is_none() => tell_mail(&[]),
            Waited::Nothing(cause) => format!("still running; {cause}").into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Show {
    pub task: String,
    /// The folder for its attachments.
    pub save: Option<PathBuf>,
    /// Which part of a long task a model is told, from 1.
    pub page: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Shown {
    #[serde(flatten)]
    pub summary: Summary,
    pub waiting_for: Option<String>,
    pub spend: Spend,
    pub files: Vec<FileView>,
    pub saved: Vec<String>,
    /// Why an attachment was not saved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsaved: Vec<String>,
    /// The attachments and their rounds, until they are saved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parcels: Vec<(u16, Parcel)>,
}

impl Shown {
    /// All but its files.
    pub fn heading(&self) -> String {
        let Summary { task, round, from, to, .. } = &self.summary;
        let (state, to) = (state_of(&self.summary), to.as_deref().unwrap_or("?"));
        let mut text = format!("{task}: {state}, round {round}, from {from} to {to}\n");
        text.extend(self.waiting_for.iter().map(|cause| format!("Waiting: {cause}\n")));
        text + &format!("Spend: {}\n", self.spend)
    }

    /// The latest file of a name goes first, and so keeps that name.
    async fn load_attachments(&mut self, clerk: &Clerk, task: &Task) {
        let believed = |entry: &&Entry| {
            entry.counts() || (entry.standing == Standing::Late && entry.file.is_signed())
        };
        for entry in task.entries.iter().rev().filter(believed) {
            for part in clerk.mailbox.parts(&entry.file).await {
                match part {
                    Ok(part) => self.parcels.push((entry.file.name.round.number(), part.into())),
                    Err(error) => self.unsaved.push(format!("{}: {error:#}", entry.file.name)),
                }
            }
        }
    }
}

impl Operation for Show {
    type Output = Shown;
    const SIGNATURE: Signature = Signature::reading(
        "show",
        "A task's messages in full.",
        &[
            TASK,
            Parameter::optional("save", Kind::Text, "folder for its attachments"),
            Parameter::optional("page", Kind::Number, ""),
        ],
    );

    fn prepare(&mut self) -> Result<()> {
        self.save = self.save.as_ref().map(std::path::absolute).transpose()?;
        Ok(())
    }

    async fn perform(&self, clerk: &Clerk) -> Result<Shown> {
        clerk.permit_reading(self)?;
        let mailbox = &clerk.mailbox;
        let task = mailbox.look_up(&self.task).await?;
        let mut files = Vec::new();
        for entry in &task.entries {
            if entry.file.body.is_some() || !task.has_signed(&entry.file.name) {
                files.push(FileView::of(clerk, &task, entry).await);
            }
        }
        let mut shown = Shown {
            summary: screened(clerk, mailbox.summary(&task)?)?,
            spend: mailbox.spend(&task),
            waiting_for: mailbox.why_unfinished(&task)?,
            files,
            saved: Vec::new(),
            unsaved: Vec::new(),
            parcels: Vec::new(),
        };
        if let Some(dir) = &self.save {
            shown.load_attachments(clerk, &task).await;
            clerk.permit_saving::<Self>(&task, dir, &shown.parcels)?;
        }
        Ok(shown)
    }

    fn finish(&self, shown: &mut Shown) {
        let Some(dir) = &self.save else { return };
        for (round, parcel) in shown.parcels.drain(..) {
            match parcel.save(round, dir) {
                Ok(path) => shown.saved.push(path.display().to_string()),
                Err(error) => shown.unsaved.push(format!("{error:#}")),
            }
        }
    }

    fn tell(&self, shown: Shown) -> Told {
        let page = self.page.unwrap_or(1).max(1);
        let start = (page - 1).saturating_mul(PAGE);
        let (mut whole, mut length, mut read) = (String::new(), 0, Vec::new());
        for file in shown.files.iter().filter(|file| !file.is_receipt()) {
            let text = file.tell(usize::MAX) + "\n";
            length += text.chars().count();
            // A file is read with the page that it ends on.
            read.extend(file.mark().filter(|_| length > start && length - start <= PAGE));
            whole += &text;
        }
        let mut text = shown.heading() + split(split(&whole, start).1, PAGE).0.trim_end();
        if length > PAGE || page > 1 {
            text += &format!("\n(page {page} of {})", length.div_ceil(PAGE));
        }
        text.extend(shown.saved.iter().map(|path| format!("\nSaved {path}")));
        text.extend(shown.unsaved.iter().map(|cause| format!("\nNot saved: {cause}")));
        Told { text, read }
    }
}

#[derive(Serialize, Deserialize)]
pub struct List {
    pub status: Option<String>,
    /// Zero is all.
    pub limit: Option<u32>,
}

impl Operation for List {
    type Output = Vec<Summary>;
    const SIGNATURE: Signature = Signature::reading(
        "list",
        "Tasks, newest first.",
        &[Parameter::optional("status", Kind::Text, "such as pending or done"), LIMIT],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Vec<Summary>> {
        clerk.permit_reading(self)?;
        let status = self.status.as_deref().map(str::parse).transpose()?;
        clerk.mailbox.refresh(Effort::Glance).await?;
        let tasks = clerk.mailbox.list(status, at_most(self.limit))?;
        tasks.into_iter().map(|task| screened(clerk, task)).collect()
    }

    fn tell(&self, tasks: Vec<Summary>) -> Told {
        tell_tasks(&tasks)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Search {
    pub query: String,
    /// Zero is all.
    pub limit: Option<u32>,
}

impl Operation for Search {
    type Output = Vec<Summary>;
    const SIGNATURE: Signature = Signature::reading(
        "search",
        "Find past tasks whose text holds every word.",
        &[Parameter::required("query", Kind::Text, ""), LIMIT],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Vec<Summary>> {
        clerk.permit_reading(self)?;
        clerk.mailbox.refresh(Effort::Glance).await?;
        let tasks = clerk.mailbox.search(&self.query, at_most(self.limit)).await?;
        tasks.into_iter().map(|task| screened(clerk, task)).collect()
    }

    fn tell(&self, tasks: Vec<Summary>) -> Told {
        tell_tasks(&tasks)
    }
}

fn at_most(limit: Option<u32>) -> Option<u32> {
    Some(limit.unwrap_or(20)).filter(|&limit| limit > 0)
}

fn tell_tasks(tasks: &[Summary]) -> Told {
    let line = |task: &Summary| {
        let (to, title) = (task.to.as_deref(), task.title.as_deref().unwrap_or_default());
        let (id, from, state) = (&task.task, &task.from, state_of(task));
        format!("{id} {state}, {from} to {}: {}", to.unwrap_or("?"), split(title, 80).0)
    };
    let lines: Vec<_> = tasks.iter().map(line).collect();
    match split(&lines.join("\n"), PAGE) {
        ("", _) => "No tasks.".to_owned(),
        (all, "") => all.to_owned(),
        (first, _) => format!("{first}\n(cut here; ask for fewer)"),
    }
    .into()
}

#[derive(Serialize, Deserialize)]
pub struct MarkRead {
    pub(super) files: Vec<Mark>,
}

impl Operation for MarkRead {
    type Output = ();
    const SIGNATURE: Signature = Signature::reading("mark_read", "", &[]);

    async fn perform(&self, clerk: &Clerk) -> Result<()> {
        clerk.mark_read(&self.files)
    }

    fn tell(&self, (): ()) -> Told {
        Told::default()
    }
}
