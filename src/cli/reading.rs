//! The commands that show mail: `list`, `show`, `inbox`, `wait`, `search`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde_json::json;

use super::args::{List, Search, Show, Wait};
use super::screen::{Screen, busy, indented, note, one_line, table};
use crate::board::{Entry, Standing, Task};
use crate::mailbox::{Effort, Letter, Mailbox, Summary};
use crate::protocol::{AgentName, Attachment, Part, Round, Status, TaskId};
use crate::store::folder;

/// One file of a task, as it is printed.
#[derive(Serialize)]
pub struct FileView<'a> {
    task: &'a TaskId,
    name: String,
    round: Round,
    from: &'a AgentName,
    pub status: Status,
    verified: bool,
    standing: String,
    /// Null until it is loaded, and for a forgery.
    pub body: Option<String>,
    attachments: Vec<serde_json::Value>,
    /// Why it does not count, or why its body is not whole.
    note: Option<String>,
    #[serde(skip)]
    entry: &'a Entry,
    #[serde(skip)]
    is_whole: bool,
}

impl<'a> FileView<'a> {
    pub async fn of(mailbox: &Mailbox, task: &'a Task, entry: &'a Entry) -> Self {
        let (name, message) =
            (&entry.file.name, entry.file.message().filter(|_| entry.standing != Standing::Forged));
        let mut note = mailbox.explain(entry, task);
        let (mut body, mut is_whole) = (message.map(|message| message.body.clone()), true);
        if message.is_some() && entry.is_genuine() {
            match mailbox.whole_text(&entry.file).await {
                Ok(text) => body = Some(text),
                Err(error) => {
                    (note, is_whole) = (Some(format!("only its opening is here: {error:#}")), false)
                }
            }
        }
        let describe = |file: &Attachment| json!({"name": file.name(), "size": file.size, "sha256": file.hash.to_string()});
        let attachments = message.map(|message| message.files()).unwrap_or_default().iter();
        Self {
            task: &task.id,
            name: name.to_string(),
            round: name.round,
            from: &name.sender,
            status: name.status,
            verified: entry.file.is_signed(),
            standing: entry.standing.to_string(),
            body,
            attachments: attachments.map(describe).collect(),
            note,
            entry,
            is_whole,
        }
    }

    /// Only once it has been printed, and only if all of it was.
    pub fn mark_read(&self, mailbox: &Mailbox) -> Result<()> {
        mailbox.mark_read(self.is_whole.then_some(self.entry))
    }
}

impl fmt::Display for FileView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry.standing {
            Standing::Counts => writeln!(f, "{}", self.name)?,
            standing => writeln!(f, "{} ({standing})", self.name)?,
        }
        if let Some(note) = &self.note {
            writeln!(f, "  Note: {note}")?;
        }
        if self.status != Status::Running {
            f.write_str(&indented(self.body.as_deref().unwrap_or_default()))?;
        }
        let files = self
            .entry
            .file
            .message()
            .filter(|_| !self.attachments.is_empty())
            .map(|message| message.files());
        files.unwrap_or_default().iter().try_for_each(|file| {
            writeln!(
                f,
                "  Attached: {} ({} bytes); get it with `show --save DIR`",
                file.name(),
                file.size
            )
        })
    }
}

pub async fn list(mailbox: &Mailbox, args: List, screen: Screen) -> Result<()> {
    busy("Syncing", mailbox.refresh(Effort::Glance)).await?;
    print_tasks(&mailbox.list(args.status, Some(args.limit).filter(|&limit| limit > 0))?, screen)
}

fn print_tasks(tasks: &[Summary], screen: Screen) -> Result<()> {
    screen.result(&tasks, || {
        let cells: Vec<_> =
            tasks.iter().map(|task| (task.round.to_string(), state_of(task))).collect();
        let rows = tasks.iter().zip(&cells).map(|(task, (round, state))| {
            let title = task.title.as_deref().unwrap_or("(not loaded)");
            [&*task.task, round, state, &task.from, task.to.as_deref().unwrap_or("?"), title]
        });
        match tasks.is_empty() {
            true => "No tasks.".to_owned(),
            false => table(
                &[["TASK", "ROUND", "STATUS", "FROM", "TO", "TITLE"]]
                    .into_iter()
                    .chain(rows)
                    .collect::<Vec<_>>(),
            ),
        }
    })
}

fn state_of(task: &Summary) -> String {
    let marks = [
        (task.history, "history"),
        (task.archived && task.status != "archived", "archived"),
        (task.held, "held"),
    ];
    marks
        .iter()
        .filter(|(is_set, _)| *is_set)
        .fold(task.status.clone(), |state, (_, mark)| format!("{state}, {mark}"))
}

pub async fn show(mailbox: &Mailbox, args: Show, screen: Screen) -> Result<()> {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(flatten)]
        summary: Summary,
        waiting_for: Option<String>,
        files: Vec<FileView<'a>>,
        saved: Vec<String>,
    }
    let task = busy("Syncing", mailbox.look_up(&args.task)).await?;
    let mut files = Vec::new();
    for entry in task
        .entries
        .iter()
        .filter(|entry| entry.file.body.is_some() || !task.has_signed(&entry.file.name))
    {
        files.push(FileView::of(mailbox, &task, entry).await);
    }
    let (saved, failures) = match &args.save {
        Some(dir) => busy("Loading attachments", save(mailbox, &task, dir)).await,
        None => Default::default(),
    };
    let shown = Shown {
        summary: mailbox.summary(&task)?,
        waiting_for: mailbox.why_unfinished(&task)?,
        files,
        saved,
    };
    screen.result(&shown, || {
        let Summary { task, round, from, to, .. } = &shown.summary;
        let mut text = format!(
            "{task}: {}, round {round}, from {from} to {}\n",
            state_of(&shown.summary),
            to.as_deref().unwrap_or("?")
        );
        text.extend(shown.waiting_for.iter().map(|cause| format!("No report yet: {cause}\n")));
        text.extend(shown.files.iter().map(|file| format!("\n{file}")));
        text.extend(shown.saved.iter().map(|path| format!("Saved {path}\n")));
        text
    })?;
    shown.files.iter().try_for_each(|file| file.mark_read(mailbox))?;
    ensure!(failures.is_empty(), "not saved: {}", failures.join("; "));
    Ok(())
}

/// Gives the paths written, and why any attachment was not. The latest file of a name goes first.
async fn save(mailbox: &Mailbox, task: &Task, dir: &Path) -> (Vec<String>, Vec<String>) {
    let (mut saved, mut failures) = (Vec::new(), Vec::new());
    let believed = |entry: &&Entry| {
        entry.counts() || (entry.standing == Standing::Late && entry.file.is_signed())
    };
    for entry in task.entries.iter().rev().filter(believed) {
        for part in mailbox.parts(&entry.file).await {
            match part.and_then(|part| save_part(&part, entry.file.name.round, dir)) {
                Ok(path) => saved.push(path.display().to_string()),
                Err(error) => failures.push(format!("{}: {error:#}", entry.file.name)),
            }
        }
    }
    (saved, failures)
}

/// Nothing that is in the folder already is replaced.
fn save_part(part: &Part, round: Round, dir: &Path) -> Result<PathBuf> {
    fs_err::create_dir_all(dir)?;
    let (name, short) = (part.attachment.name(), part.attachment.hash.short());
    let holds_it = |path: &Path| {
        folder::read_file(path, part.attachment.size).is_ok_and(|found| found == part.bytes)
    };
    let paths = [name.to_owned(), format!("round{round}-{name}"), format!("{short}-{name}")]
        .map(|name| dir.join(name));
    let path = paths.iter().find(|path| path.symlink_metadata().is_err() || holds_it(path));
    let path = path.with_context(|| {
        format!("{} has another {name} already; choose an empty folder", dir.display())
    })?;
    if *path != paths[0] {
        note(&format!("Another file is called {name}, so round {round}'s is {}.", path.display()));
    }
    fs_err::write(path, &part.bytes)?;
    Ok(path.clone())
}

pub async fn inbox(mailbox: &Mailbox, screen: Screen) -> Result<()> {
    busy("Syncing", mailbox.refresh(Effort::Thorough)).await?;
    print_letters(mailbox, &mailbox.inbox()?, screen).await
}

async fn print_letters(mailbox: &Mailbox, letters: &[Letter], screen: Screen) -> Result<()> {
    let mut files = Vec::new();
    for letter in letters {
        let mut file = FileView::of(mailbox, &letter.task, letter.entry()).await;
        // An agent may be reading this, and must not take a stranger's text for its task.
        file.body.take_if(|_| letter.entry().is_held());
        files.push(file);
    }
    screen.result(&files, || match files.is_empty() {
        true => "No new mail.".to_owned(),
        false => files.iter().map(|file| format!("{file}\n")).collect(),
    })?;
    mailbox.mark_read(files.iter().filter(|file| file.is_whole).map(|file| file.entry))
}

pub async fn wait(mailbox: &Arc<Mailbox>, args: Wait, screen: Screen) -> Result<()> {
    let Some(task) = &args.task else {
        let letters = busy("Waiting for mail", mailbox.wait_for_mail(args.timeout)).await;
        return print_letters(mailbox, &letters?.context("no mail came in that time")?, screen)
            .await;
    };
    let letter = report_of(mailbox, task, args.timeout).await?;
    let report = FileView::of(mailbox, &letter.task, letter.entry()).await;
    screen.result(&report, || report.to_string())?;
    report.mark_read(mailbox)
}

pub async fn report_of(
    mailbox: &Arc<Mailbox>,
    task: &str,
    timeout: Option<Duration>,
) -> Result<Letter> {
    if let Some(letter) =
        busy("Waiting for the report", mailbox.wait_for_report(task, timeout)).await?
    {
        return Ok(letter);
    }
    let task = mailbox.find(task)?;
    let held =
        task.entries.iter().filter(|entry| entry.is_held()).find_map(|entry| {
            Some(format!("{}: {}", entry.file.name, mailbox.explain(entry, &task)?))
        });
    let cause =
        held.or(mailbox.why_unfinished(&task)?).unwrap_or_else(|| "see `kbmail status`".to_owned());
    Err(anyhow!("{} has no report yet: {cause}", task.id))
}

pub async fn search(mailbox: &Mailbox, args: Search, screen: Screen) -> Result<()> {
    let (query, limit) = (args.query.join(" "), Some(args.limit).filter(|&limit| limit > 0));
    if !args.remote {
        busy("Syncing", mailbox.refresh(Effort::Glance)).await?;
        return print_tasks(&mailbox.search(&query, limit).await?, screen);
    }
    let (mut hits, complete) = busy("Searching", mailbox.search_remote(&query)).await?;
    if let Some(wanted) = &args.fetch {
        let is_wanted = |(at, hit): &(usize, &crate::mailbox::Match)| {
            [&(at + 1).to_string(), &hit.name, &hit.id].contains(&wanted)
        };
        let (_, hit) = hits.iter().enumerate().find(is_wanted).with_context(|| {
            format!("the search has no hit `{wanted}`; run it without --fetch to see them")
        })?;
        let text = mailbox.fetch_match(hit).await?;
        return screen.result(
            &json!({"name": hit.name, "id": hit.id, "verified": false, "text": text}),
            || text.replace("\r\n", "\n"),
        );
    }
    let found = hits.len();
    hits.truncate(limit.map_or(found, |limit| limit as usize));
    if !complete || hits.len() < found {
        note("There may be more hits than these; use more words, or a higher --limit.");
    }
    screen.result(&hits, || match hits.is_empty() {
        true => "No hits. IMA searches titles only.".to_owned(),
        false => hits
            .iter()
            .zip(1..)
            .map(|(hit, number)| format!("{number:>3}  {}\n", one_line(&hit.name)))
            .collect(),
    })
}
