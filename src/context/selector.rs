//! Chooses the memory for a brief: at most five entries, and none when unsure.

use anyhow::Result;

use super::adviser::Adviser;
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

/// `requests` are what the task asks for, the most pressing first.
pub async fn select(
    mailbox: &Mailbox,
    requests: &[&str],
    workspace: Option<&Label>,
    room: usize,
    adviser: &mut Adviser<'_>,
) -> Result<Vec<Recalled>> {
    let catalogue = mailbox.memories().await?;
    let applies = |entry: &&Listed| match entry.name.layer {
        Layer::Log => false,
        Layer::Workspace => entry.private().is_some_and(|it| it.workspace.as_ref() == workspace),
        _ => true,
    };
    let entries: Vec<_> = catalogue.entries().filter(applies).collect();
    let requests: Vec<_> = requests.iter().map(|it| tokens::opening(it, QUERY_TOKENS)).collect();
    let standing = || entries.iter().copied().filter(|entry| entry.name.layer.is_standing());
    let mut choice = Choice { catalogue: &catalogue, chosen: Vec::new(), too_long: 0, room };

    let named = match mailbox.view().config.context.selector {
        Selector::Model if !entries.is_empty() => by_model(&entries, &requests, adviser).await,
        _ => None,
    };
    choice.fill(standing(), KEPT_FOR_STANDING).await?;
    match named {
        Some(named) => choice.fill(named.into_iter(), MOST).await?,
        None => {
            for request in requests {
                choice.by_rank(&entries, request).await?;
            }
        }
    }
    choice.fill(standing(), MOST).await?;
    Ok(choice.chosen)
}

struct Choice<'a> {
    catalogue: &'a Catalogue<'a>,
    chosen: Vec<Recalled>,
    /// Entries that did not fit have cost a download too, so they use up their places.
    too_long: usize,
    room: usize,
}

impl Choice<'_> {
    fn has_place_among(&self, places: usize) -> bool {
        self.chosen.len() + self.too_long < places && self.room >= SMALLEST
    }

    async fn fill(&mut self, entries: impl Iterator<Item = &Listed>, places: usize) -> Result<()> {
        for entry in entries.take(TRIES).collect::<Vec<_>>() {
            if self.has_place_among(places) {
                self.take(entry).await?;
            }
        }
        Ok(())
    }

    async fn by_rank(&mut self, entries: &[&Listed], request: &str) -> Result<()> {
        // The best that verified, so that a forged name cannot outshine the real ones.
        let mut best = None;
        for hit in rank(request, entries.iter().map(|it| &*it.name.about)).into_iter().take(TRIES) {
            if !self.has_place_among(MOST) || !hit.is_sure() || !hit.is_near(best.unwrap_or(hit)) {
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
        if self.chosen.len() + recalled.len() <= MOST
            && let Some(left) = self.room.checked_sub(count(&told(&recalled)))
        {
            self.room = left;
            self.chosen.append(&mut recalled);
        } else {
            self.too_long += 1;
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
    let (mut shortlist, mut seen) = (Vec::new(), std::collections::HashSet::new());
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

/// Enough for `memory show`, in half the tokens.
fn short(id: &str) -> &str {
    &id[..6]
}
