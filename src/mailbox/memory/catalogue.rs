//! Every entry by its name, and what has become of each.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::shared::{Need, Verdict};
use crate::mailbox::Mailbox;
use crate::memory::rank;
use crate::protocol::{Layer, Memory, MemoryName};

/// The most downloads that one search may cost on IMA.
const SEARCH_DOWNLOADS: usize = 5;

pub struct Catalogue<'a> {
    mailbox: &'a Mailbox,
    /// Newest first.
    entries: Vec<Listed>,
    /// For an id, the entries that claim to replace it.
    successors: HashMap<String, Vec<usize>>,
    /// Files in `memory/` that are not entries, or whose authors are not trusted here.
    pub ignored: usize,
}

/// An entry as its name tells of it. For a shared one, anyone may have written that name.
pub struct Listed {
    pub name: MemoryName,
    body: Body,
}

enum Body {
    Shared(Vec<String>),
    Private(Box<Memory>),
}

/// A verified entry that stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recalled {
    #[serde(flatten)]
    pub memory: Memory,
    /// The other corrections of the same entry, made without knowledge of this one.
    pub conflicts_with: Vec<String>,
}

enum Fate {
    Stands(Box<Memory>),
    Replaced(Vec<usize>),
    /// It, or something that claims to replace it, cannot be read now.
    Unread,
    Gone,
}

impl Listed {
    pub fn private(&self) -> Option<&Memory> {
        match &self.body {
            Body::Private(memory) => Some(memory),
            Body::Shared(_) => None,
        }
    }
}

impl Mailbox {
    /// Downloads no shared entry. A store that is out of reach leaves what is known already.
    pub async fn memories(&self) -> Result<Catalogue<'_>> {
        let private = |memory: Memory| Listed {
            name: memory.name.clone(),
            body: Body::Private(memory.into()),
        };
        let mut entries: Vec<_> = self.private_memories().await?.into_iter().map(private).collect();
        let (view, mut ignored) = (self.view(), 0);
        for (name, places) in self.shared_names().await? {
            match name.parse::<MemoryName>() {
                Ok(name) if view.viewer.trusted.contains_key(&name.author) => {
                    entries.push(Listed { name, body: Body::Shared(places) })
                }
                _ => ignored += usize::from(!name.starts_with(['.', '~'])),
            }
        }
        entries.sort_by(|one, other| {
            let time = |entry: &Listed| entry.private().map(|memory| memory.created_at);
            (other.name.date.cmp(&one.name.date))
                .then_with(|| time(other).cmp(&time(one)))
                .then_with(|| one.name.id.cmp(&other.name.id))
        });
        let mut successors: HashMap<_, Vec<_>> = HashMap::new();
        for (at, entry) in entries.iter().enumerate() {
            entry
                .name
                .replaces
                .iter()
                .for_each(|id| successors.entry(id.clone()).or_default().push(at));
        }
        Ok(Catalogue { mailbox: self, entries, successors, ignored })
    }
}

impl Catalogue<'_> {
    /// The entries that say something, corrected ones included, newest first.
    pub fn entries(&self) -> impl Iterator<Item = &Listed> {
        self.entries.iter().filter(|entry| !entry.name.forgets)
    }

    /// What stands of an entry: itself or its correction, with any that conflict. Nothing, if it
    /// was forgotten, is forged or cannot be read now.
    pub async fn recall(&self, entry: &Listed, need: Need) -> Result<Vec<Recalled>> {
        let mut open = self.last_of_family(entry);
        open.push(entry);
        let (mut seen, mut standing) = (HashSet::new(), Vec::new());
        while let Some(entry) = open.pop() {
            if seen.insert(std::ptr::from_ref(entry).addr()) {
                match self.fate(entry, need).await? {
                    Fate::Stands(memory) => standing.push(*memory),
                    Fate::Replaced(by) => open.extend(by.into_iter().map(|at| &self.entries[at])),
                    Fate::Unread | Fate::Gone => {}
                }
            }
        }
        let ids: Vec<_> = standing.iter().map(|memory| memory.name.id.clone()).collect();
        let recalled = |memory: Memory| Recalled {
            conflicts_with: ids.iter().filter(|&id| *id != memory.name.id).cloned().collect(),
            memory,
        };
        Ok(standing.into_iter().map(recalled).collect())
    }

    /// The entries that stand, and the names of those that would take a download to tell.
    pub async fn list(
        &self,
        wanted: impl Fn(&Listed) -> bool,
        limit: usize,
    ) -> Result<(Vec<Recalled>, Vec<MemoryName>)> {
        let (mut standing, mut unread) = (Vec::new(), Vec::new());
        let entries: Vec<_> = self.entries().filter(|entry| wanted(entry)).collect();
        for entry in entries {
            if standing.len() + unread.len() >= limit {
                break;
            }
            match self.fate(entry, Need::None).await? {
                Fate::Stands(_) => {
                    let family = self.recall(entry, Need::None).await?.into_iter();
                    standing.extend(family.filter(|it| it.memory.name == entry.name));
                }
                Fate::Unread if !self.successors.contains_key(&entry.name.id) => {
                    unread.push(entry.name.clone())
                }
                _ => {}
            }
        }
        Ok((standing, unread))
    }

    /// The entries whose description is like the query, then those at hand whose text holds
    /// every word of it.
    pub async fn search(&self, query: &str, limit: usize) -> Result<Vec<Recalled>> {
        ensure!(!query.trim().is_empty(), "there is nothing to search for; give a word or two");
        let entries: Vec<_> = self.entries().collect();
        let hits = rank(query, entries.iter().map(|entry| &*entry.name.about));
        let mut found: Vec<Recalled> = Vec::new();
        let mut add = |recalled: Vec<Recalled>| {
            for new in recalled {
                if found.iter().all(|old| old.memory.name != new.memory.name) {
                    found.push(new);
                }
            }
            found.len() >= limit
        };
        let mut is_full = false;
        for (place, hit) in hits.iter().enumerate() {
            if is_full || !hit.is_plausible() || !hit.is_near(hits[0]) {
                break;
            }
            let need = if place < SEARCH_DOWNLOADS { Need::Asked } else { Need::None };
            is_full = add(self.recall(entries[hit.at], need).await?);
        }
        let query = query.to_lowercase();
        for entry in entries {
            if !is_full
                && let Verdict::Verified(memory) = self.read(entry, Need::None).await?
                && let text = format!("{} {}", memory.name.about, memory.text).to_lowercase()
                && query.split_whitespace().all(|word| text.contains(word))
            {
                is_full = add(self.recall(entry, Need::None).await?);
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// What stands of the entry whose id starts with `typed`.
    pub async fn find(&self, typed: &str) -> Result<Vec<Recalled>> {
        let typed = typed.trim().to_lowercase();
        let named = |entry: &&Listed| typed.len() >= 4 && entry.name.id.starts_with(&typed);
        let named: Vec<_> = self.entries().filter(named).collect();
        let Some(first) = named.first() else {
            bail!("there is no memory entry {typed}; `kbmail memory list` shows the ids");
        };
        ensure!(
            named.iter().all(|entry| entry.name.id == first.name.id),
            "several entries' ids start with {typed}; give more of it"
        );
        let mut is_unread = false;
        for entry in named {
            match self.fate(entry, Need::Asked).await? {
                Fate::Unread => is_unread = true,
                Fate::Gone => {}
                _ => match self.recall(entry, Need::Asked).await? {
                    standing if standing.is_empty() => {}
                    standing => return Ok(standing),
                },
            }
        }
        ensure!(
            !is_unread,
            "the memory entry {typed} cannot be read now; `kbmail status` says why"
        );
        bail!("the memory entry {typed} was forgotten, or was not signed by its author")
    }

    /// One day of the work log, oldest first.
    pub async fn log_of(&self, date: chrono::NaiveDate) -> Result<Vec<Recalled>> {
        let date = date.format("%Y%m%d").to_string();
        let of_day = |entry: &Listed| entry.name.layer == Layer::Log && entry.name.date == date;
        let (mut log, _) = self.list(of_day, usize::MAX).await?;
        log.reverse();
        Ok(log)
    }

    /// Whether an id is free, stands for an entry, or has been used up.
    pub(super) async fn standing(&self, id: &str) -> Result<Option<Option<Memory>>> {
        let mut found = self.successors.contains_key(id).then_some(None);
        for entry in self.entries.iter().filter(|entry| entry.name.id == id) {
            match self.fate(entry, Need::Brief).await? {
                Fate::Stands(memory) => return Ok(Some(Some(*memory))),
                _ => found = Some(None),
            }
        }
        Ok(found)
    }

    /// Whether it has been corrected or forgotten, or something unread claims so.
    pub(super) async fn may_be_replaced(&self, name: &MemoryName) -> Result<bool> {
        let (replaced_by, is_in_doubt) = self.replacements(name, Need::Brief).await?;
        Ok(is_in_doubt || !replaced_by.is_empty())
    }

    /// Whether an entry that stood once is known not to stand now.
    pub async fn is_withdrawn(&self, id: &str) -> Result<bool> {
        for entry in self.entries.iter().filter(|entry| entry.name.id == id) {
            if let Fate::Stands(_) | Fate::Unread = self.fate(entry, Need::Brief).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The verified entries that replace this one, and whether another cannot be read now.
    async fn replacements(&self, name: &MemoryName, need: Need) -> Result<(Vec<usize>, bool)> {
        let (mut replaced_by, mut is_in_doubt) = (Vec::new(), false);
        for &at in self.successors.get(&name.id).into_iter().flatten() {
            let successor = &self.entries[at];
            // No other agent has a say in a private entry.
            if successor.name.layer.is_shared() == name.layer.is_shared() {
                match self.read(successor, need).await? {
                    Verdict::Verified(_) => replaced_by.push(at),
                    Verdict::Unread => is_in_doubt = true,
                    Verdict::Void => {}
                }
            }
        }
        Ok((replaced_by, is_in_doubt))
    }

    async fn fate(&self, entry: &Listed, need: Need) -> Result<Fate> {
        if entry.name.forgets {
            return Ok(Fate::Gone);
        }
        let (replaced_by, is_in_doubt) = self.replacements(&entry.name, need).await?;
        Ok(match (replaced_by.is_empty(), is_in_doubt) {
            (false, _) => Fate::Replaced(replaced_by),
            (true, true) => Fate::Unread,
            (true, false) => match self.read(entry, need).await? {
                Verdict::Verified(memory) => Fate::Stands(memory),
                Verdict::Unread => Fate::Unread,
                Verdict::Void => Fate::Gone,
            },
        })
    }

    async fn read(&self, entry: &Listed, need: Need) -> Result<Verdict> {
        match &entry.body {
            Body::Private(memory) => Ok(Verdict::Verified(memory.clone())),
            Body::Shared(places) => self.mailbox.read_shared(&entry.name, places, need).await,
        }
    }

    /// The latest corrections of the entry that this one goes back to, by their names.
    fn last_of_family(&self, entry: &Listed) -> Vec<&Listed> {
        // Names can form a ring, which real entries cannot.
        let mut seen = HashSet::new();
        let Some(mut root) = entry.name.replaces.as_ref() else { return Vec::new() };
        while seen.insert(root)
            && let Some(parent) = self.entries.iter().find(|other| other.name.id == *root)
            && let Some(older) = &parent.name.replaces
        {
            root = older;
        }
        let (mut open, mut last) = (vec![root], Vec::new());
        seen.clear();
        while let Some(id) = open.pop() {
            for &at in self.successors.get(id).into_iter().flatten() {
                let member = &self.entries[at];
                match self.successors.contains_key(&member.name.id) {
                    _ if member.name.layer.is_shared() != entry.name.layer.is_shared() => {}
                    true => open.extend(seen.insert(&member.name.id).then_some(&member.name.id)),
                    false => last.push(member),
                }
            }
        }
        last
    }
}
