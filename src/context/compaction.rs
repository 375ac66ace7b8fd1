//! Keeps a task's past within the budget.

use super::adviser::Adviser;
use super::extract::extract;
use super::prose::{self, clipped, quoted};
use super::thread::Said;
use crate::home::{ContextConfig, Tier};
use crate::tokens::count;

const INSTRUCTIONS: &str = include_str!("../../templates/compaction.md");
const HEADING: &str = "Summary of the earlier rounds";
/// The most that the model is given to read, as a multiple of the budget.
const READING: usize = 5;
/// With less room than this, a model's summary would not be worth its call.
const WORTH_ASKING: usize = 150;

/// What is left of the budget.
#[derive(Clone, Copy)]
pub struct Room {
    config: ContextConfig,
    used: usize,
}

impl Room {
    pub fn new(config: ContextConfig) -> Self {
        Self { config, used: 0 }
    }

    pub fn take(&mut self, text: &str) {
        self.used += count(text);
    }

    /// Whether `text` can be added without passing the threshold.
    pub fn has_plenty_for(self, text: &str) -> bool {
        self.used + count(text) <= self.config.threshold()
    }

    /// Up to the threshold, since the count may be somewhat low. What must be there may leave
    /// nothing below that, or even pass the budget, and the rest is then not left to starve.
    pub fn left(self) -> usize {
        let (threshold, budget) = (self.config.threshold(), self.config.budget as usize);
        match budget.checked_sub(self.used) {
            Some(left) => threshold.saturating_sub(self.used).max(left / 3),
            None => threshold / 3,
        }
    }
}

/// The first request, word for word. Only one too long for the budget loses anything, and then
/// what is neither its opening nor a constraint.
pub fn goal(first: &str, room: Room) -> String {
    let (length, budget) = (count(first), room.config.budget as usize);
    if length <= budget / 2 || room.used + length <= budget * 9 / 10 {
        return first.to_owned();
    }
    let mut goal = clipped(first, budget / 6);
    let mut constraints = prose::constraints(first);
    constraints.retain(|constraint| !goal.contains(constraint));
    goal += "\n";
    goal + &clipped(&constraints.join("\n"), budget / 4)
}

/// The rounds as they were or, near the budget, a summary; and whether it is that.
/// `goal` is the first request, quoted.
pub async fn recount(
    goal: &str,
    earlier: &[&Said<'_>],
    room: Room,
    adviser: &mut Adviser<'_>,
) -> (String, bool) {
    let whole: String = earlier.iter().map(|said| said.quoted()).collect();
    if whole.is_empty() || room.has_plenty_for(&whole) {
        return (whole, false);
    }
    let left = room.left().saturating_sub(count(HEADING) + 3);
    let summary = match by_model(goal, earlier, room, adviser).await {
        Some(summary) => summary,
        None => extract(earlier, left),
    };
    let summary = if summary.is_empty() { summary } else { quoted(HEADING, &summary) };
    if count(&whole) <= count(&summary) { (whole, false) } else { (summary, true) }
}

/// For a model that is to write a summary of at most `room` tokens.
pub fn summary_instructions(room: usize) -> String {
    // Models overshoot a length that they are given.
    INSTRUCTIONS.replace("{tokens}", &(room * 2 / 3).to_string())
}

async fn by_model(
    goal: &str,
    earlier: &[&Said<'_>],
    room: Room,
    adviser: &mut Adviser<'_>,
) -> Option<String> {
    if !adviser.is_there() || room.left() < WORTH_ASKING {
        return None;
    }
    let share = room.config.budget as usize * READING / earlier.len();
    let rounds = earlier.iter().map(|said| clipped(&said.quoted(), share));
    let input = goal.to_owned() + &rounds.collect::<String>();
    let instructions = summary_instructions(room.left());
    let summary = adviser.ask(Tier::Default, &instructions, input.trim_start()).await?;
    let fits = count(&quoted(HEADING, &summary)) <= room.left();
    if !fits {
        tracing::warn!("the model's summary is too long, so the rounds' own words are used");
    }
    fits.then_some(summary)
}
