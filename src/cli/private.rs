//! `private`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::json;

use super::memory::note_delay;
use super::screen::{Screen, busy, table};
use crate::desk::read;
use crate::mailbox::{Delivery, Mailbox, PRIVATE_LIMIT};

#[derive(Subcommand)]
pub enum Command {
    /// Encrypt a file into this agent's private area
    Put {
        /// `-` is stdin
        file: PathBuf,
        /// What to call it [default: the file's name]
        #[arg(long)]
        name: Option<String>,
    },
    /// Print a private file
    Get {
        name: String,
        /// Write it to a new file instead; PowerShell 5.1 alters what is redirected
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
    },
    /// List the private files
    List,
}

pub async fn private(mailbox: &Mailbox, command: Command, screen: Screen) -> Result<()> {
    match command {
        Command::Put { mut file, name } => {
            let own = file.file_name().filter(|&name| name != "-").unwrap_or_default();
            let name = name.unwrap_or_else(|| own.to_string_lossy().into_owned());
            let too_large = format!("{} is over 64 MiB; split it", file.display());
            let bytes = read(&mut file, &mut { PRIVATE_LIMIT }, &too_large)?;
            let (file, backup) = busy("Storing", mailbox.put_private(&name, &bytes)).await?;
            let mut result = json!(file);
            result["published"] = json!(matches!(backup, Delivery::Published));
            if let Delivery::Queued(cause) = &backup {
                note_delay(Some(cause));
            }
            screen.result(&result, || file.name.clone())
        }
        Command::Get { name, save } => {
            get(&name, busy("Fetching", mailbox.get_private(&name)).await?, save, screen)
        }
        Command::List => {
            let files = busy("Looking", mailbox.private_files()).await?;
            let cells = files.iter().map(|file| {
                [
                    file.created_at.format("%F %R").to_string(),
                    file.size.to_string(),
                    file.name.clone(),
                ]
            });
            let cells: Vec<_> = cells.collect();
            let rows = cells.iter().map(|row| row.each_ref().map(String::as_str));
            screen.result(&files, || match files.is_empty() {
                true => "No files. `kbmail private put FILE` stores one.".to_owned(),
                false => table(
                    &[["STORED", "BYTES", "NAME"]].into_iter().chain(rows).collect::<Vec<_>>(),
                ),
            })
        }
    }
}

fn get(name: &str, bytes: Vec<u8>, save: Option<PathBuf>, screen: Screen) -> Result<()> {
    if let Some(path) = save {
        ensure!(!path.exists(), "{} exists already; choose another name", path.display());
        crate::home::write_privately(&std::path::absolute(&path)?, &bytes)?;
        return screen.result(&json!({"name": name, "saved": path}), String::new);
    }
    let mut stdout = std::io::stdout().lock();
    if !screen.json && !stdout.is_terminal() {
        return Ok(stdout.write_all(&bytes).and_then(|()| stdout.flush())?);
    }
    let text = String::from_utf8(bytes).ok();
    let text =
        text.with_context(|| format!("{name} is not UTF-8 text; write it out with --save"))?;
    screen.result(&json!({"name": name, "text": text}), || text.clone())
}
