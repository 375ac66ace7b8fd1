//! `plugins`: what the built-in agent may load, and the owner's approval of it.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::screen::{Screen, confirm, indented, note, table};
use crate::agent::{Extension, extensions};
use crate::home::Home;

#[derive(Args)]
pub struct Plugins {
    #[command(subcommand)]
    order: Option<Order>,
}

#[derive(Subcommand)]
enum Order {
    /// Let runs use one, after showing it
    Approve {
        /// A plugin, an MCP server, or `project` for the .kbmail folder here
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn plugins(home: &Home, args: Plugins, screen: Screen) -> Result<()> {
    let found = extensions(home, &home.config()?, &std::env::current_dir()?).into_iter();
    let mut found: Vec<_> =
        found.filter_map(|it| it.inspect_err(|error| note(&format!("{error:#}"))).ok()).collect();
    if let Some(Order::Approve { name, yes }) = args.order {
        found.retain(|extension| extension.name.to_lowercase() == name.to_lowercase());
        ensure!(!found.is_empty(), "nothing here is called {name}; `kbmail plugins` lists them");
        for extension in &found {
            let text = indented(extension.describe()?.trim_end());
            let subject = format!("The {} {name}:\n{text}", extension.kind());
            confirm(subject.trim_end(), "Its commands would run on this machine. Use it?", yes)?;
            extension.approve()?;
        }
    }
    list(&found, screen)
}

fn list(found: &[Extension], screen: Screen) -> Result<()> {
    let entry =
        |it: &Extension| json!({"name": it.name, "kind": it.kind(), "approved": it.is_approved()});
    screen.result(&found.iter().map(entry).collect::<Vec<_>>(), || {
        let state = |it: &Extension| if it.is_approved() { "approved" } else { "not approved" };
        let rows: Vec<_> = found.iter().map(|it| [&it.name, it.kind(), state(it)]).collect();
        if rows.is_empty() { "There are no plugins or MCP servers.".into() } else { table(&rows) }
    })
}
