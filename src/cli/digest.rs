//! `digest`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use serde_json::json;
use toml_edit::{ArrayOfTables, InlineTable, Item, value};
use url::Url;

use super::screen::{Screen, busy, note};
use crate::agent::Crew;
use crate::digest;
use crate::home::{Grade, Home, web_address};
use crate::mailbox::{Delivery, Effort, Mailbox};
use crate::notice::Herald;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Digest {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only show it: nothing is filed, pushed or remembered
    #[arg(long)]
    preview: bool,
    /// Also write it as a web page [default: digest.html]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "digest.html")]
    html: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// Add a feed, or a web page with --items
    Add(Add),
    /// Copy the templates into the home, for editing
    Templates,
}

#[derive(Args)]
struct Add {
    #[arg(value_parser = web_address)]
    url: Url,
    /// The grade of all its items [default: by each link's host]
    #[arg(long, value_name = "G", ignore_case = true)]
    grade: Option<Grade>,
    /// What the digest calls it [default: its own title]
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_name = "NAME")]
    section: Option<String>,
    /// The CSS selector of a page's items
    #[arg(long, value_name = "CSS")]
    items: Option<String>,
}

pub async fn digest(mailbox: &Arc<Mailbox>, args: Digest, screen: Screen) -> Result<()> {
    let home = mailbox.home();
    match args.action {
        Some(Action::Add(source)) => add(home, source, screen),
        Some(Action::Templates) => {
            let paths = digest::copy_templates(mailbox.view().config.digest.lang, home)?;
            screen.result(&paths, || {
                paths.iter().map(|path| format!("{}\n", path.display())).collect()
            })
        }
        None => make(mailbox, args, screen).await,
    }
}

async fn make(mailbox: &Arc<Mailbox>, args: Digest, screen: Screen) -> Result<()> {
    let effort = if args.preview { Effort::Glance } else { Effort::Thorough };
    busy("Syncing", mailbox.refresh(effort)).await?;
    let edition = digest::compose(mailbox, &Crew { chosen: None }, None, &note).await?;
    if let Some(path) = &args.html {
        fs_err::write(path, digest::page(&edition.markdown))?;
        note(&format!("The page is {}", path.display()));
    }
    let mut result = serde_json::to_value(&edition)?;
    if !args.preview {
        let sent = edition.file_now(mailbox).await?;
        match busy("Filing", mailbox.deliver(&sent)).await? {
            Delivery::Published => note(&format!("Filed as {}", sent.task)),
            Delivery::Queued(cause) => note(&format!("{} waits in the outbox: {cause}", sent.task)),
            Delivery::Refused(cause) => note(&format!("{} was not filed: {cause}", sent.task)),
        }
        if !mailbox.has_worker()? {
            busy("Pushing", Herald::start(mailbox.clone()).finish()).await;
        }
        result["task"] = json!(sent.task);
    }
    screen.result(&result, || edition.markdown.clone())
}

/// Adding an address again changes its settings.
fn add(home: &Home, source: Add, screen: Screen) -> Result<()> {
    let Add { url, grade, name, section, items } = source;
    let known = home.config()?.digest.sources.iter().position(|it| it.url() == Some(&url));
    let mut outcome =
        Err(anyhow!("the config's sources are not [[digest.sources]] tables; add it by hand"));
    home.edit_config(|config| {
        let digest = config.entry("digest").or_insert_with(toml_edit::table).as_table_mut();
        let sources = digest
            .map(|it| it.entry("sources").or_insert(Item::ArrayOfTables(ArrayOfTables::new())));
        let Some(sources) = sources.and_then(Item::as_array_of_tables_mut) else { return };
        if known.is_none() {
            sources.push([("url", url.as_str())].into_iter().collect());
        }
        let Some(table) = sources.get_mut(known.unwrap_or(sources.len() - 1)) else { return };
        for (key, text) in
            [("grade", grade.map(|it| it.to_string())), ("name", name), ("section", section)]
        {
            text.into_iter().for_each(|text| table[key] = value(text));
        }
        if let Some(items) = items {
            table.entry("select").or_insert(value(InlineTable::new()))["items"] = value(items);
        }
        outcome = Ok(());
    })?;
    outcome?;
    home.worker_bell().ring();
    screen.result(&json!({"url": url.as_str(), "added": known.is_none()}), || {
        format!(
            "{} {url}\n`kbmail digest --preview` shows the digest. The worker files one at 08:00 \
             each day, unless `cron` under [digest] says otherwise.",
            if known.is_none() { "Added" } else { "Updated" }
        )
    })
}
