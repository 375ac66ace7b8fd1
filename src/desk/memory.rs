//! The operations on memory.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::files::{on_disk, read};
use super::{Caller, Clerk, Kind, Operation, Parameter, Signature, Told};
use crate::context::crowding;
use crate::mailbox::{Catalogue, Delivery, Effort, Listed, NewMemory, Recalled, Remembered};
use crate::memory::import::{self, Item};
use crate::protocol::{Label, Layer, Memory, MemoryName, decode};

const FILE_LIMIT: u64 = 1 << 20;
const IMPORT_LIMIT: usize = 1000;

const ID: Parameter = Parameter::required("id", Kind::Text, "");
const LAYER: Parameter = Parameter::optional("layer", Kind::Text, "shared, profile, private, rule");
const WORKSPACE: Parameter = Parameter::optional("workspace", Kind::Text, "");
const LIMIT: Parameter = Parameter::optional("limit", Kind::Number, "");

/// Where entries go, or which are meant.
#[derive(Default, Serialize, Deserialize, clap::Args)]
pub struct Place {
    #[arg(long)]
    layer: Option<Layer>,
    /// This agent's notes on that workspace
    #[arg(long, value_name = "NAME")]
    workspace: Option<Label>,
}

impl Place {
    fn entry(&self) -> NewMemory {
        let implied = self.workspace.as_ref().map(|_| Layer::Workspace);
        let (layer, workspace) = (self.layer.or(implied), self.workspace.clone());
        NewMemory { layer, workspace, ..NewMemory::default() }
    }

    fn holds(&self, entry: &Listed) -> bool {
        let workspace = entry.private().and_then(|memory| memory.workspace.as_ref());
        self.layer.map_or(entry.name.layer != Layer::Log, |layer| layer == entry.name.layer)
            && self.workspace.as_ref().is_none_or(|wanted| Some(wanted) == workspace)
    }
}

/// An entry that was written or withdrawn.
#[derive(Serialize, Deserialize)]
pub struct Written {
    #[serde(flatten)]
    pub memory: Memory,
    pub new: bool,
    pub published: bool,
    /// What keeps it, or its backup, from the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<String>,
    /// That it may not reach every brief, though its layer is meant to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Written {
    fn of(Remembered { memory, delivery }: Remembered) -> Result<Self> {
        let (new, delay) = match delivery {
            None => (false, None),
            Some(Delivery::Published) => (true, None),
            Some(Delivery::Queued(cause)) => (true, Some(cause)),
            Some(Delivery::Refused(cause)) => bail!("`{}` was refused: {cause}", memory.name.about),
        };
        Ok(Self { memory, new, published: delay.is_none(), delay, note: None })
    }
}

#[derive(Serialize, Deserialize, clap::Args)]
pub struct Remember {
    /// One fact, subject first
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    text: Option<String>,
    /// Read the text from a file, or from stdin for `-`
    #[arg(long)]
    file: Option<PathBuf>,
    #[serde(flatten)]
    #[command(flatten)]
    place: Place,
    /// What it is about, by which it is chosen for a brief [default: the text's opening]
    #[arg(long, value_name = "WORDS")]
    about: Option<String>,
    /// Where the fact came from
    #[arg(long)]
    source: Option<String>,
    /// The entry that this one corrects, whose layer it keeps
    #[arg(long, value_name = "ID")]
    replaces: Option<String>,
}

impl Operation for Remember {
    type Output = Written;
    const SIGNATURE: Signature = Signature::publishing(
        "memory_add",
        "Remember one lasting fact, subject first; shared with every agent by default.",
        &[
            Parameter::required("text", Kind::Text, ""),
            LAYER,
            WORKSPACE,
            Parameter::optional("source", Kind::Text, ""),
            Parameter::optional("replaces", Kind::Text, "id of the entry it corrects"),
        ],
    );

    fn prepare(&mut self) -> Result<()> {
        self.text = self.file.as_mut().map(read_text).transpose()?.or(self.text.take());
        Ok(())
    }

    async fn perform(&self, clerk: &Clerk) -> Result<Written> {
        clerk.permit_remembering(self, on_disk(&self.file))?;
        let entry = NewMemory {
            text: self.text.clone().unwrap_or_default(),
            about: self.about.clone(),
            source: source(clerk, self.source.as_deref()),
            replaces: self.replaces.clone(),
            ..self.place.entry()
        };
        let written = Written::of(clerk.mailbox.remember(vec![entry]).await?.remove(0))?;
        Ok(Written { note: crowding(&clerk.mailbox, written.memory.name.layer).await, ..written })
    }

    fn tell(&self, written: Written) -> Told {
        let mut text = format!("Remembered as {}.", written.memory.name.id);
        text.extend(written.note.map(|note| format!(" {note}")));
        text.into()
    }
}

/// A run cannot leave out which task it was doing.
fn source(clerk: &Clerk, stated: Option<&str>) -> String {
    match (&clerk.caller, stated) {
        (Caller::Run(run), None) => format!("task {}", run.task),
        (Caller::Run(run), Some(stated)) => format!("task {}, {stated}", run.task),
        (_, Some(stated)) => stated.to_owned(),
        (Caller::Chat, None) => "a chat".to_owned(),
        (Caller::Owner, None) => "the command line".to_owned(),
    }
}

fn read_text(path: &mut PathBuf) -> Result<String> {
    let too_large = format!("{} is over 1 MiB; split it", path.display());
    let text = decode(&read(path, &mut { FILE_LIMIT }, &too_large)?);
    ensure!(!text.contains('\0'), "{} is not text; give a Markdown file", path.display());
    Ok(text)
}

#[derive(Serialize, Deserialize, clap::Args)]
pub struct Forget {
    id: String,
}

impl Operation for Forget {
    type Output = Written;
    const SIGNATURE: Signature =
        Signature::publishing("memory_forget", "Forget a memory entry.", &[ID]);

    async fn perform(&self, clerk: &Clerk) -> Result<Written> {
        clerk.permit_remembering(self, Vec::new())?;
        Written::of(clerk.mailbox.forget(&self.id, &source(clerk, None)).await?)
    }

    fn tell(&self, Written { memory, .. }: Written) -> Told {
        format!("Forgot {}: {}", memory.name.id, memory.name.about).into()
    }
}

#[derive(Serialize, Deserialize, clap::Args)]
pub struct Import {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[serde(flatten)]
    #[command(flatten)]
    place: Place,
    /// What the files hold, each with its file's name. `files` then has the linked ones too.
    #[serde(default)]
    #[arg(skip)]
    pub items: Vec<(String, Item)>,
}

#[derive(Serialize, Deserialize)]
pub struct Imported {
    added: usize,
    known: usize,
    layer: Layer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl Operation for Import {
    type Output = Imported;
    const SIGNATURE: Signature = Signature::publishing(
        "memory_import",
        "Take in a MEMORY.md; private by default.",
        &[Parameter::required("files", Kind::Paths, "absolute paths"), LAYER, WORKSPACE],
    );

    fn prepare(&mut self) -> Result<()> {
        let mut linked = Vec::new();
        for file in &mut self.files {
            let text = read_text(file)?;
            let items = import::read(&text, |name| {
                let mut path = file.with_file_name(name);
                let text = Path::is_file(&path).then(|| read_text(&mut path).ok()).flatten();
                text.inspect(|_| linked.push(path))
            });
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            self.items.extend(items.into_iter().map(|item| (name.to_string(), item)));
        }
        self.files.extend(linked);
        Ok(())
    }

    async fn perform(&self, clerk: &Clerk) -> Result<Imported> {
        let count = self.items.len();
        ensure!(count <= IMPORT_LIMIT, "that is {count} entries; import {IMPORT_LIMIT} at a time");
        clerk.permit_remembering(self, on_disk(&self.files))?;
        let mut blank = NewMemory { is_imported: true, ..self.place.entry() };
        // Such files often hold passwords, and what is shared cannot be taken back.
        let layer = *blank.layer.get_or_insert(Layer::Private);
        let entries = self.items.iter().cloned().map(|(file, Item { text, about })| NewMemory {
            text,
            about,
            source: source(clerk, Some(&file)),
            ..blank.clone()
        });
        let all = clerk.mailbox.remember(entries.collect()).await?.into_iter().map(Written::of);
        let all: Vec<_> = all.collect::<Result<_>>()?;
        let added = all.iter().filter(|entry| entry.new).count();
        let delay = all.into_iter().find_map(|entry| entry.delay);
        let note = crowding(&clerk.mailbox, layer).await;
        Ok(Imported { added, known: count - added, layer, delay, note })
    }

    fn tell(&self, imported: Imported) -> Told {
        imported.to_string().into()
    }
}

impl std::fmt::Display for Imported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (added, known, layer) = (self.added, self.known, self.layer.as_str());
        write!(f, "Entries added to the {layer} layer: {added}. Known already: {known}.")?;
        self.note.iter().try_for_each(|note| write!(f, " {note}"))
    }
}

async fn catalogue<'a>(clerk: &'a Clerk, operation: &impl Operation) -> Result<Catalogue<'a>> {
    clerk.permit_reading(operation)?;
    clerk.mailbox.refresh(Effort::Glance).await?;
    clerk.mailbox.memories().await
}

fn at_most(limit: Option<usize>, usual: usize) -> usize {
    Some(limit.unwrap_or(usual)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
}

#[derive(Serialize, Deserialize, clap::Args)]
pub struct ListMemory {
    #[serde(flatten)]
    #[command(flatten)]
    place: Place,
    /// How many; 0 is all [default: 50]
    #[arg(long)]
    limit: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Memories {
    pub standing: Vec<Recalled>,
    /// On IMA, those not yet downloaded. Anyone may have written a name, so only the owner is
    /// shown what it says.
    pub unread: Vec<MemoryName>,
    pub ignored: usize,
}

impl Operation for ListMemory {
    type Output = Memories;
    const SIGNATURE: Signature = Signature::reading(
        "memory_list",
        "Memory entries, newest first; layer log is the work log.",
        &[LAYER, WORKSPACE, LIMIT],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Memories> {
        let catalogue = catalogue(clerk, self).await?;
        let (standing, mut unread) =
            catalogue.list(|entry| self.place.holds(entry), at_most(self.limit, 50)).await?;
        for name in unread.iter_mut().filter(|_| !clerk.is_for_owner()) {
            name.about.clear();
        }
        Ok(Memories { standing, unread, ignored: catalogue.ignored })
    }

    fn tell(&self, Memories { standing, unread, .. }: Memories) -> Told {
        let names = standing.iter().map(|entry| &entry.memory.name);
        let mut lines: Vec<_> = names.map(|name| format!("{} {}", name.id, name.about)).collect();
        let more = unread.len();
        lines.extend((more > 0).then(|| format!("{more} not loaded: use memory_search")));
        if lines.is_empty() { NONE.to_owned() } else { lines.join("\n") }.into()
    }
}

const NONE: &str = "No entries.";

#[derive(Serialize, Deserialize, clap::Args)]
pub struct SearchMemory {
    query: String,
    /// How many; 0 is all [default: 5]
    #[arg(long)]
    limit: Option<usize>,
}

impl Operation for SearchMemory {
    type Output = Vec<Recalled>;
    const SIGNATURE: Signature = Signature::reading(
        "memory_search",
        "Recall facts from memory.",
        &[Parameter::required("query", Kind::Text, ""), LIMIT],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Vec<Recalled>> {
        catalogue(clerk, self).await?.search(&self.query, at_most(self.limit, 5)).await
    }

    fn tell(&self, found: Vec<Recalled>) -> Told {
        describe(&found).into()
    }
}

#[derive(Serialize, Deserialize, clap::Args)]
pub struct ShowMemory {
    id: String,
}

impl Operation for ShowMemory {
    type Output = Vec<Recalled>;
    const SIGNATURE: Signature = Signature::reading(
        "memory_show",
        "A memory entry, or the work log of a day such as 2026-06-30.",
        &[ID],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Vec<Recalled>> {
        let catalogue = catalogue(clerk, self).await?;
        match self.id.parse() {
            Ok(date) => catalogue.log_of(date).await,
            Err(_) => catalogue.find(&self.id).await,
        }
    }

    fn tell(&self, found: Vec<Recalled>) -> Told {
        describe(&found).into()
    }
}

/// Each text is quoted, so that it cannot pass for another entry's heading.
fn describe(entries: &[Recalled]) -> String {
    let describe = |Recalled { memory, conflicts_with }: &Recalled| {
        let MemoryName { id, layer, author, replaces, .. } = &memory.name;
        let mut text = format!("{id}, {}", layer.as_str());
        text.extend(memory.workspace.iter().map(|name| format!(" {name}")));
        text += &format!(", by {author}, {}", memory.created_at.format("%F %R"));
        text += &format!(", from {}", memory.source);
        text.extend(replaces.iter().map(|id| format!(", replaces {id}")));
        text.extend(conflicts_with.iter().map(|id| format!(", conflicts with {id}")));
        memory.text.lines().fold(text, |text, line| text + "\n> " + line)
    };
    let described: Vec<_> = entries.iter().map(describe).collect();
    if described.is_empty() { NONE.to_owned() } else { described.join("\n") }
}
