//! The commands that show mail: `list`, `show`, `inbox`, `wait`, `search`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::args::{List, Search, Show, Wait};
use super::screen::{Screen, busy, indented, note, one_line, table};
use crate::desk::{self, AttachmentView, Desk, FileView, Operation, Waited, state_of};
use crate::mailbox::{Mailbox, Summary};

/// One file of a task, as a person reads it.
pub fn describe(file: &FileView) -> String {
    let mut text = match file.oddity() {
        None => format!("{}\n", file.name),
        Some(standing) => format!("{} ({standing})\n", file.name),
    };
    text.extend(file.note.iter().map(|note| format!("  Note: {note}\n")));
    text.extend(file.body.as_deref().filter(|_| !file.is_receipt()).map(indented));
    for AttachmentView { name, size, .. } in &file.attachments {
        text += &format!("  Attached: {name} ({size} bytes); get it with `show --save DIR`\n");
    }
    text
}

pub async fn list(desk: &Desk, args: List, screen: Screen) -> Result<()> {
    let status = args.status.map(|status| status.to_string());
    let mut list = desk::List { status, limit: Some(args.limit) };
    print_tasks(&busy("Syncing", desk.call(&mut list)).await?, screen)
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

pub async fn show(desk: &Desk, args: Show, screen: Screen) -> Result<()> {
    let mut show = desk::Show { task: args.task, save: args.save, page: None };
    let shown = busy("Loading", desk.call(&mut show)).await?;
    screen.result(&shown, || {
        let mut text = shown.heading();
        text.extend(shown.files.iter().map(|file| format!("\n{}", describe(file))));
        text.extend(shown.saved.iter().map(|path| format!("Saved {path}\n")));
        text
    })?;
    desk.mark_read(shown.files.iter().filter_map(FileView::mark)).await?;
    ensure!(shown.unsaved.is_empty(), "not saved: {}", shown.unsaved.join("; "));
    Ok(())
}

pub async fn inbox(desk: &Desk, screen: Screen) -> Result<()> {
    let mail = busy("Syncing", desk.call(&mut desk::Inbox {})).await?;
    print_mail(desk, &mail.files, screen).await
}

async fn print_mail(desk: &Desk, files: &[FileView], screen: Screen) -> Result<()> {
    screen.result(&files, || match files.is_empty() {
        true => "No new mail.".to_owned(),
        false => files.iter().map(|file| describe(file) + "\n").collect(),
    })?;
    desk.mark_read(files.iter().filter_map(FileView::mark)).await
}

pub async fn wait(desk: &Desk, args: Wait, screen: Screen) -> Result<()> {
    let files = waited(desk, &args).await?;
    let ([report], Some(_)) = (&files[..], args.task) else {
        return print_mail(desk, &files, screen).await;
    };
    screen.result(report, || describe(report))?;
    desk.mark_read(report.mark()).await
}

/// A task's one report, or else the mail that came.
pub async fn waited(desk: &Desk, args: &Wait) -> Result<Vec<FileView>> {
    let doing = if args.task.is_some() { "Waiting for the report" } else { "Waiting for mail" };
    let mut wait = desk::Wait { task: args.task.clone(), timeout: args.timeout, seconds: None };
    match busy(doing, desk.call(&mut wait)).await? {
        Waited::Came(files) => Ok(files),
        Waited::Nothing(cause) => bail!(cause),
    }
}

/// `status` inside a run, where the owner's is not to be had.
pub async fn overview(desk: &Desk, screen: Screen) -> Result<()> {
    let mut overview = desk::Overview {};
    let outline = desk.call(&mut overview).await?;
    screen.result(&json!(outline), || overview.tell(outline).text)
}

pub async fn search(desk: &Desk, args: Search, screen: Screen) -> Result<()> {
    let mut search = desk::Search { query: args.query.join(" "), limit: Some(args.limit) };
    print_tasks(&busy("Syncing", desk.call(&mut search)).await?, screen)
}

pub async fn search_remote(mailbox: &Mailbox, args: Search, screen: Screen) -> Result<()> {
    let (query, limit) = (args.query.join(" "), Some(args.limit).filter(|&limit| limit > 0));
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
