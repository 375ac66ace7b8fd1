//! Adding, correcting and forgetting entries, and the work log.

use anyhow::{Result, bail, ensure};
use chrono::SubsecRound;
use rusqlite::Connection;

use super::Catalogue;
use crate::board::Task;
use crate::database::Commit;
use crate::mailbox::private::{self, Record};
use crate::mailbox::sync::tolerate;
use crate::mailbox::{Delivery, Effort, Mailbox, outbox};
use crate::protocol::{Hash, Label, Layer, Memory, MemoryName, title_of};
use crate::store::Shelf;

#[derive(Clone, Debug, Default)]
pub struct NewMemory {
    pub text: String,
    /// What the selector judges it by. Without one, the text's opening.
    pub about: Option<String>,
    /// Without one, that of the entry it corrects, or else the shared layer.
    pub layer: Option<Layer>,
    pub workspace: Option<Label>,
    pub source: String,
    /// The id of the entry that this corrects, whose layer and workspace it keeps.
    pub replaces: Option<String>,
    /// A file goes on saying what has since been corrected or forgotten, and must not revive it.
    pub is_imported: bool,
}

pub struct Remembered {
    pub memory: Memory,
    /// `None` if the very same entry was there already. For a private one, how its backup went.
    pub delivery: Option<Delivery>,
}

impl Mailbox {
    /// Writes all of the entries, or none if one is invalid.
    pub async fn remember(&self, entries: Vec<NewMemory>) -> Result<Vec<Remembered>> {
        if entries.iter().any(|entry| entry.replaces.is_some()) {
            tolerate(self.refresh(Effort::Glance).await)?;
        }
        let catalogue = self.memories().await?;
        let mut composed: Vec<(Memory, bool)> = Vec::new();
        for entry in entries {
            let is_imported = entry.is_imported;
            let memory = self.draft_memory(&catalogue, entry).await?;
            let (memory, is_new) = unless_known(&catalogue, memory, is_imported).await?;
            if composed.iter().all(|(other, _)| other.name.id != memory.name.id) {
                composed.push((memory, is_new));
            }
        }
        let new: Vec<_> = composed.iter().filter(|it| it.1).map(|it| it.0.clone()).collect();
        let mut deliveries = self.write_memories(&new).await?.into_iter();
        let remembered = |(memory, is_new): (Memory, bool)| Remembered {
            memory,
            delivery: is_new.then(|| deliveries.next()).flatten(),
        };
        Ok(composed.into_iter().map(remembered).collect())
    }

    /// Gives the entry that is withdrawn. Its file stays, since a store deletes nothing.
    pub async fn forget(&self, id: &str, source: &str) -> Result<Remembered> {
        tolerate(self.refresh(Effort::Glance).await)?;
        let memory = current(&self.memories().await?, id).await?;
        let mut record = self.compose_memory(NewMemory {
            about: Some("forgotten".to_owned()),
            layer: Some(memory.name.layer),
            workspace: memory.workspace.clone(),
            source: source.to_owned(),
            replaces: Some(memory.name.id.clone()),
            ..NewMemory::default()
        });
        record.name.forgets = true;
        Ok(Remembered { memory, delivery: self.write_memories(&[record]).await?.pop() })
    }

    /// Adds a task that is being archived to the day's work log.
    pub(in crate::mailbox) fn log_work(&self, journal: &Connection, task: &Task) -> Result<()> {
        let title = task.title().unwrap_or_default();
        let agent = task.shown_assignee().unwrap_or(&task.opener);
        let report = task.report().and_then(|report| report.file.message());
        let result = report.map_or("", |report| title_of(&report.body));
        let handoff = task.handoff().and_then(|handoff| handoff.file.message());
        let entry = self.compose_memory(NewMemory {
            text: format!("{title}\n{} by {agent} in round {}. {result}", task.status, task.round),
            about: Some(format!("{} {title}", task.id)),
            layer: Some(Layer::Log),
            workspace: handoff.and_then(|handoff| handoff.terms.workspace.clone()),
            source: format!("task {}", task.id),
            ..NewMemory::default()
        });
        private::add(journal, &Record::Memory(entry.into()))
    }

    async fn draft_memory(
        &self,
        catalogue: &Catalogue<'_>,
        mut entry: NewMemory,
    ) -> Result<Memory> {
        if let Some(id) = &entry.replaces {
            let old = current(catalogue, id).await?;
            // Else what was meant to be private would be published.
            ensure!(
                entry.layer.is_none_or(|layer| layer == old.name.layer)
                    && (entry.workspace.is_none() || entry.workspace == old.workspace),
                "a correction stays where its entry is, and {id} is in the {} layer{}; to move it, \
                 forget it and add a new entry",
                old.name.layer.as_str(),
                old.workspace.as_ref().map_or(String::new(), |name| format!(" of {name}"))
            );
            (entry.layer, entry.workspace) = (Some(old.name.layer), old.workspace);
            entry.replaces = Some(old.name.id);
        } else if entry.layer == Some(Layer::Log) {
            bail!("the work log is written when a task is archived; choose another layer");
        }
        ensure!(
            entry.layer == Some(Layer::Log)
                || entry.workspace.is_some() == (entry.layer == Some(Layer::Workspace)),
            "a workspace's notes, and only they, take the workspace's name; give one or the other"
        );
        let memory = self.compose_memory(entry);
        let text = &memory.text;
        ensure!(!text.is_empty(), "there is nothing to remember; give some text");
        ensure!(!text.contains('\0'), "that is not text; `kbmail private put` keeps other files");
        ensure!(
            text.len() <= Memory::TEXT_LIMIT,
            "an entry holds {} bytes, and this is {}; keep to one fact, or have `kbmail memory \
             import FILE` split it",
            Memory::TEXT_LIMIT,
            text.len()
        );
        Ok(memory)
    }

    fn compose_memory(&self, entry: NewMemory) -> Memory {
        let NewMemory { text, about, layer, workspace, source, replaces, .. } = entry;
        let layer = layer.unwrap_or_default();
        let text = text.replace("\r\n", "\n").replace('\r', "\n").trim().to_owned();
        let about = about.filter(|about| !about.trim().is_empty());
        let about = MemoryName::describe(about.as_ref().unwrap_or(&text));
        let created_at = self.clock.local().trunc_subsecs(3);
        // The same fact gets the same id, so that importing a file twice adds nothing.
        let content = serde_json::json!([self.me, layer, workspace, replaces, about, text]);
        let name = MemoryName {
            id: id_from(&content.to_string()),
            date: created_at.format("%Y%m%d").to_string(),
            about,
            author: self.me.clone(),
            layer,
            replaces,
            forgets: false,
        };
        Memory { name, workspace, source: Memory::source_from(&source), created_at, text }
    }

    async fn write_memories(&self, memories: &[Memory]) -> Result<Vec<Delivery>> {
        let mailbox = &self.view().config.mailbox.id.clone();
        let seal = |it: &Memory| it.name.layer.is_shared().then(|| it.seal(&self.key, mailbox));
        let sealed: Vec<_> = memories.iter().map(|memory| (memory, seal(memory))).collect();
        self.journal.database.write(Commit::Durable, |db| {
            sealed.iter().try_for_each(|&(memory, ref text)| match text {
                Some(text) => {
                    outbox::add_file(db, &Shelf::memory(), &memory.name.to_string(), text)
                }
                None => private::add(db, &Record::Memory(memory.clone().into())),
            })
        })?;
        let mut parcels = Vec::new();
        for (memory, text) in &sealed {
            if let Some(text) = text {
                self.keep_shared(&memory.name, &self.key.public(), text)?;
                parcels.push(Hash::of(text).to_string());
            }
        }
        let backup = match parcels.len() < sealed.len() {
            true => self.back_up_now().await?,
            false => Delivery::Published,
        };
        let delivered =
            if parcels.is_empty() { Vec::new() } else { self.deliver_parcels(&parcels).await? };
        let mut delivered = delivered.into_iter();
        let delivery = |text: &Option<String>| text.as_ref().and_then(|_| delivered.next());
        let deliveries = sealed.iter().map(|(_, text)| text).map(delivery);
        Ok(deliveries.map(|delivery| delivery.unwrap_or_else(|| backup.clone())).collect())
    }
}

fn id_from(content: &str) -> String {
    Hash::of(content).to_string()[..MemoryName::ID_DIGITS].to_owned()
}

/// The entry that says this already or else, under an id that is free, the new one.
async fn unless_known(
    catalogue: &Catalogue<'_>,
    mut memory: Memory,
    is_imported: bool,
) -> Result<(Memory, bool)> {
    while let Some(known) = catalogue.standing(&memory.name.id).await? {
        match known {
            Some(known) if known.text == memory.text => return Ok((known, false)),
            None if is_imported && catalogue.may_be_replaced(&memory.name).await? => {
                return Ok((memory, false));
            }
            // It was forgotten or corrected, and is now being said again.
            _ => memory.name.id = id_from(&memory.name.id),
        }
    }
    Ok((memory, true))
}

/// The entry with this id, which must not have been corrected meanwhile.
async fn current(catalogue: &Catalogue<'_>, id: &str) -> Result<Memory> {
    let mut standing = catalogue.find(id).await?;
    let typed = id.trim().to_lowercase();
    match standing.iter().position(|it| it.memory.name.id.starts_with(&typed)) {
        Some(at) => Ok(standing.swap_remove(at).memory),
        None => bail!(
            "{id} has been corrected by {0}; read that with `kbmail memory show {0}`, and use its id",
            standing[0].memory.name.id
        ),
    }
}
