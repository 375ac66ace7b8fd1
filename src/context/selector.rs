//! Chooses the memory for a brief: at most five entries, and none when unsure.

use std::collections::HashSet;

use anyhow::Result;

use super::adviser::Adviser;
use super::compaction::Room;
use super::prose::quoted;
use crate::home::{Selector, Tier};
use crate::mailbox::{Catalogue, Listed, Mailbox, Need, Recalled};
use crate::memory::rank;
use crate::protocol::{Label, Layer};
use crate::tokens::{self, count};

const INSTRUCTIONS: &str = include_str!("../../templates/selector.md");
const MOST: usize = 5;
/// The places that rules and the profile have even when five notes bear on the task.
const KEPT_FOR_STANDING: usize = 2;
/// How many names may turn out to be nothing before the search is given up.
const TRIES: usize = 200;
/// In less room than this, no entry would fit.
const SMALLEST: usize = 20;
/// A task is judged by its opening. Somewhere in a long one, every word turns up.
const QUERY_TOKENS: usize = 400;
/// How many descriptions the model is shown.
const SHORTLIST: usize = 100;

#[derive(Default)]
pub struct Selection {
    pub chosen: Vec<Recalled>,
    /// The ids, among those given before, of entries that no longer stand.
    pub withdrawn: Vec<String>,
}

/// `requests` are what the task asks for, the most pressing first. `given` are the ids that the
/// agent's session has.
pub async fn select(
    mailbox: &Mailbox,
    requests: &[&str],
    workspace: Option<&Label>,
    given: &[String],
    room: Room,
    adviser: &mut Adviser<'_>,
) -> Result<Selection> {
    let catalogue = mailbox.memories().await?;
    let applies = |entry: &&Listed| match entry.name.layer {
        Layer::Log => false,
        Layer::Workspace => entry.private().is_some_and(|it| it.workspace.as_ref() == workspace),
        _ => true,
    };
    let entries: Vec<_> = catalogue.entries().filter(applies).collect();
    let requests: Vec<_> = requests.iter().map(|it| tokens::opening(it, QUERY_TOKENS)).collect();
    let mut withdrawn = Vec::new();
    for id in given {
        if catalogue.is_withdrawn(id).await? {
            withdrawn.push(id.clone());
        }
    }
    let standing = standing(&entries, &requests.join("\n"));
    let mut choice = Choice {
        catalogue: &catalogue,
        chosen: Vec::new(),
        too_long: HashSet::new(),
        for_notes: room.for_notes(),
        for_standing: room.for_notes().max(room.for_what_binds()),
    };

    let named = match mailbox.view().config.context.selector {
        Selector::Model if !entries.is_empty() => by_model(&entries, &requests, adviser).await,
        _ => None,
    };
    // One of each first, so that many rules cannot crowd out the profile, nor the reverse.
    for layer in [Layer::Rule, Layer::Profile] {
        let of_layer: Vec<_> =
            standing.iter().copied().filter(|it| it.name.layer == layer).collect();
        choice.fill(&of_layer, MOST.min(choice.places_taken() + 1)).await?;
    }
    choice.fill(&standing, KEPT_FOR_STANDING).await?;
    match named {
        Some(named) => choice.fill(&named, MOST).await?,
        None => {
            for request in requests {
                choice.by_rank(&entries, request).await?;
            }
        }
    }
    choice.fill(&standing, MOST).await?;
    Ok(Selection { chosen: choice.chosen, withdrawn })
}

/// Rules and the profile: those most like the task first, however slightly, and then the newest.
fn standing<'a>(entries: &[&'a Listed], task: &str) -> Vec<&'a Listed> {
    let all: Vec<_> = entries.iter().copied().filter(|it| it.name.layer.is_standing()).collect();
    let ranked = rank(task, all.iter().map(|entry| &*entry.name.about));
    let mut seen = HashSet::new();
    let order = ranked.iter().map(|hit| hit.at).chain(0..all.len());
    order.filter(|&at| seen.insert(at)).map(|at| all[at]).collect()
}

/// A warning for whoever has added to `layer`, if it is meant for every brief and has outgrown one.
pub async fn crowding(mailbox: &Mailbox, layer: Layer) -> Option<String> {
    if !layer.is_standing() {
        return None;
    }
    // The entry is written by now, so a failure here must not be reported as its own.
    let catalogue = mailbox.memories().await.ok()?;
    let listed = catalogue.list(|entry| entry.name.layer.is_standing(), usize::MAX).await;
    let (standing, unread) = listed.ok()?;
    let total = standing.len() + unread.len();
    (total > MOST).then(|| {
        format!(
            "There are {total} rules and profile entries, and a brief holds at most {MOST}: those \
             most like its task. Merge some, or forget some."
        )
    })
}

struct Choice<'a> {
    catalogue: &'a Catalogue<'a>,
    chosen: Vec<Recalled>,
    /// The ids of entries that did not fit. They have cost a download too, so use up their places.
    too_long: HashSet<String>,
    /// The tokens left if the next entry is a note, and if it is a rule or of the profile.
    for_notes: usize,
    for_standing: usize,
}

impl Choice<'_> {
    fn places_taken(&self) -> usize {
        self.chosen.len() + self.too_long.len()
    }

    fn room_for(&self, entry: &Listed) -> usize {
        if entry.name.layer.is_standing() { self.for_standing } else { self.for_notes }
    }

    fn has_place_for(&self, entry: &Listed, places: usize) -> bool {
        self.places_taken() < places && self.room_for(entry) >= SMALLEST
    }

    async fn fill(&mut self, entries: &[&Listed], places: usize) -> Result<()> {
        for entry in entries.iter().take(TRIES) {
            if self.has_place_for(entry, places) {
                self.take(entry).await?;
            }
        }
        Ok(())
    }

    async fn by_rank(&mut self, entries: &[&Listed], request: &str) -> Result<()> {
        // The best that verified, so that a forged name cannot outshine the real ones.
        let mut best = None;
        for hit in rank(request, entries.iter().map(|it| &*it.name.about)).into_iter().take(TRIES) {
            if !self.has_place_for(entries[hit.at], MOST)
                || !hit.is_sure()
                || !hit.is_near(best.unwrap_or(hit))
            {
                break;
            }
            if self.take(entries[hit.at]).await? {
                best = best.or(Some(hit));
            }
        }
        Ok(())
    }

    /// Says whether anything of it stands. Entries that conflict go in together or not at all.
    async fn take(&mut self, entry: &Listed) -> Result<bool> {
        let mut recalled = self.catalogue.recall(entry, Need::Brief).await?;
        let stands = !recalled.is_empty();
        recalled.retain(|new| self.chosen.iter().all(|old| old.memory.text != new.memory.text));
        let cost = count(&told(&recalled));
        if self.chosen.len() + recalled.len() <= MOST && cost <= self.room_for(entry) {
            self.for_notes = self.for_notes.saturating_sub(cost);
            self.for_standing -= cost;
            self.chosen.append(&mut recalled);
        } else {
            self.too_long.insert(entry.name.id.clone());
        }
        Ok(stands)
    }
}

/// `None` if there is no model, or no sense in its answer. It can only pick from the list.
async fn by_model<'a>(
    entries: &[&'a Listed],
    requests: &[&str],
    adviser: &mut Adviser<'_>,
) -> Option<Vec<&'a Listed>> {
    let task = requests.join("\n");
    let ranked = rank(&task, entries.iter().map(|entry| &*entry.name.about));
    let (mut shortlist, mut seen) = (Vec::new(), HashSet::new());
    let likely = ranked.iter().map(|hit| hit.at).take(SHORTLIST * 2 / 3);
    shortlist.extend(likely.chain(0..entries.len()).filter(|&at| seen.insert(at)).take(SHORTLIST));
    let lines =
        shortlist.iter().zip(1..).map(|(&at, n)| format!("{n}. {}\n", entries[at].name.about));
    let input = quoted("Entries", &lines.collect::<String>()) + &quoted("Task", &task);
    let answer = adviser.ask(Tier::Lite, INSTRUCTIONS, input.trim_start()).await?;
    let numbers: Vec<usize> =
        serde_json::from_str(answer.get(answer.find('[')?..=answer.find(']')?)?).ok()?;
    let entry = |number: usize| Some(entries[*shortlist.get(number.checked_sub(1)?)?]);
    numbers.into_iter().map(entry).collect()
}

/// The entries as a brief has them.
pub fn told<'a>(entries: impl IntoIterator<Item = &'a Recalled>) -> String {
    let told = |Recalled { memory, conflicts_with }: &Recalled| {
        let (name, date) = (&memory.name, memory.created_at.format("%F"));
        let kind = if name.layer == Layer::Rule { "Rule" } else { "Memory" };
        let mut heading = format!("{kind} {}, {}, {date}", short(&name.id), name.author);
        heading.extend(name.replaces.iter().map(|id| format!(", replaces {}", short(id))));
        heading.extend(conflicts_with.iter().map(|id| format!(", conflicts with {}", short(id))));
        // A description that someone chose may hold the subject, which the text then lacks.
        match name.about == crate::protocol::MemoryName::describe(&memory.text) {
            true => quoted(&heading, &memory.text),
            false => quoted(&heading, &format!("{}: {}", name.about, memory.text)),
        }
    };
    entries.into_iter().map(told).collect()
}

/// Tells a session by their ids alone, so that what was to be forgotten is not said again.
pub fn retracted(ids: &[String]) -> String {
    let ids: Vec<_> = ids.iter().map(|id| short(id)).collect();
    match ids.is_empty() {
        true => String::new(),
        false => {
            format!("\n\nWithdrawn from memory, so no longer to be relied on: {}", ids.join(", "))
        }
    }
}

/// Enough for `memory show`, in half the tokens.
fn short(id: &str) -> &str {
    &id[..6]
}
