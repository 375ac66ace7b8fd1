//! `key export`, `key import` and `revoke`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;

use super::screen::{Screen, busy, confirm};
use super::setup::show_joined;
use crate::home::{Backup, Home};
use crate::mailbox::{self, Environment, INPUT_LIMIT, Mailbox};
use crate::protocol::AgentName;

#[derive(Subcommand)]
pub enum Key {
    /// Save this agent's key and config in a file that only you can read
    Export { file: PathBuf },
    /// Carry on as the agent in such a file, in place of `init` and `trust`
    Import {
        /// With -, paste it on stdin
        file: PathBuf,
        /// Where the mailbox's directory is on this machine [default: where it was]
        #[arg(long, value_name = "PATH")]
        dir: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Revoke {
    name: AgentName,
    /// Which of its keys [default: the trusted one]
    #[arg(long)]
    fingerprint: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub async fn key(home: &Home, command: Key, screen: Screen) -> Result<()> {
    match command {
        Key::Export { file } => export(home, &file, screen),
        Key::Import { file, dir } => {
            let backup =
                read(&file).with_context(|| format!("cannot import {}", file.display()))?;
            let environment = Environment::real();
            let import = mailbox::import_key(home, &environment, &backup, dir.as_deref());
            let joined = busy("Catching up with the mailbox", import).await?;
            let advice = "The key is restored. Make sure that the old machine runs kbmail no more.";
            show_joined(&joined, advice, screen)
        }
    }
}

fn export(home: &Home, file: &Path, screen: Screen) -> Result<()> {
    let backup = mailbox::export_key(home, file)?;
    let (name, file) = (&backup.config.name, file.display().to_string());
    let fingerprint = backup.key.public().fingerprint();
    screen.result(&json!({"name": name, "fingerprint": fingerprint, "file": file}), || {
        format!(
            "{file} holds {name}'s key and config. Whoever has it can act as {name}, so keep it \
             secret, and away from this machine.\nExport again after `kbmail trust` or `kbmail \
             revoke`."
        )
    })
}

fn read(file: &Path) -> Result<Backup> {
    let source: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(file)?),
    };
    let mut bytes = Vec::new();
    source.take(INPUT_LIMIT).read_to_end(&mut bytes)?;
    Backup::parse(&bytes)
}

pub async fn revoke(mailbox: &Mailbox, args: Revoke, screen: Screen) -> Result<()> {
    let found = mailbox.revocation_of(&args.name, args.fingerprint.as_deref());
    let revocation = busy("Syncing", found).await?;
    let (name, fingerprint) = (&revocation.name, revocation.key.fingerprint());
    let subject = format!(
        "The {} files that {fingerprint} has signed so far will stay {name}'s history. Whatever \
         else it signs, and its tasks that have not started, will be held.",
        revocation.count()
    );
    confirm(&subject, "Revoke it?", args.yes)?;
    mailbox.revoke(&revocation)?;
    let result = json!({"name": name, "fingerprint": fingerprint, "files": revocation.count()});
    screen.result(&result, || {
        format!("{fingerprint} is revoked on this machine. Do the same on every other agent's.")
    })
}
