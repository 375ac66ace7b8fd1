//! `memory`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::screen::{Screen, busy, note, one_line, table};
use crate::desk::{
    Desk, Forget, Import, ListMemory, Memories, Operation, Remember, SearchMemory, ShowMemory,
};

#[derive(Subcommand)]
pub enum Command {
    /// Remember one fact; shared with every agent unless --layer says otherwise
    Add(Remember),
    /// List entries, newest first
    List(ListMemory),
    /// Find entries by their descriptions and text
    Search(SearchMemory),
    /// Show an entry, or the work log of a day such as 2026-06-30
    Show(ShowMemory),
    /// Withdraw an entry from every later brief
    Forget(Forget),
    /// Take in a MEMORY.md of Hermes, WorkBuddy or CodeBuddy; private unless --layer says otherwise
    #[group(skip)]
    Import {
        #[command(flatten)]
        import: Import,
        /// Only show the entries that it would make
        #[arg(long)]
        preview: bool,
    },
}

pub async fn memory(desk: &Desk, command: Command, screen: Screen) -> Result<()> {
    match command {
        Command::Add(mut add) => {
            let added = busy("Saving", desk.call(&mut add)).await?;
            note_delay(added.delay.as_deref());
            if !added.new {
                note("That was known already.");
            }
            if let Some(text) = &added.note {
                note(text);
            }
            screen.result(&added, || added.memory.name.id.clone())
        }
        Command::List(mut all) => list(&busy("Looking", desk.call(&mut all)).await?, screen),
        Command::Search(search) => told(desk, search, screen).await,
        Command::Show(show) => told(desk, show, screen).await,
        Command::Forget(mut forget) => {
            let forgotten = busy("Saving", desk.call(&mut forget)).await?;
            note_delay(forgotten.delay.as_deref());
            screen.result(&json!(forgotten), || forget.tell(forgotten).text)
        }
        Command::Import { mut import, preview: true } => {
            import.prepare()?;
            let texts: Vec<_> = import.items.into_iter().map(|(_, item)| item.text).collect();
            screen.result(&texts, || texts.join("\n§\n"))
        }
        Command::Import { mut import, .. } => {
            let imported = busy("Importing", desk.call(&mut import)).await?;
            note_delay(imported.delay.as_deref());
            screen.result(&imported, || imported.to_string())
        }
    }
}

/// Prints what a model would be told, which serves a person as well.
pub async fn told(desk: &Desk, mut operation: impl Operation, screen: Screen) -> Result<()> {
    let output = busy("Looking", desk.call(&mut operation)).await?;
    screen.result(&json!(output), || operation.tell(output).text)
}

fn list(Memories { standing, unread, ignored }: &Memories, screen: Screen) -> Result<()> {
    if *ignored > 0 {
        note(&format!(
            "Files in memory/ that are not entries of a trusted agent: {ignored}. `kbmail trust \
             NAME` or `kbmail memory import FILE` takes them in."
        ));
    }
    let standing = standing.iter().map(|entry| {
        let remarks = entry.conflicts_with.iter().map(|id| format!("(conflicts with {id}) "));
        (json!(entry), &entry.memory.name, remarks.collect::<String>(), true)
    });
    let unread = unread.iter().map(|name| (json!(name), name, "(not verified yet) ".into(), false));
    let (mut values, mut rows) = (Vec::new(), Vec::new());
    for (mut value, name, remark, is_verified) in standing.chain(unread) {
        value["verified"] = json!(is_verified);
        values.push(value);
        rows.push((name, one_line(&format!("{remark}{}", name.about))));
    }
    let rows = rows
        .iter()
        .map(|(name, about)| [&name.id, name.layer.as_str(), name.author.as_str(), about]);
    screen.result(&values, || match values.is_empty() {
        true => "No entries. `kbmail memory add TEXT` makes one.".to_owned(),
        false => {
            table(&[["ID", "LAYER", "BY", "ABOUT"]].into_iter().chain(rows).collect::<Vec<_>>())
        }
    })
}

pub fn note_delay(cause: Option<&str>) {
    if let Some(cause) = cause {
        note(&format!(
            "It is safe on this machine, and reaches the store with the worker or the next \
             command that syncs: {cause}"
        ));
    }
}
