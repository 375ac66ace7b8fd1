//! Keeps a task's past within the budget.

use super::adviser::Adviser;
use super::extract::{cost_of_constraints, extract};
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
/// For the line that a quotation starts with.
const HEADING_ROOM: usize = 15;

/// What is left of the budget.
#[derive(Clone, Copy)]
pub struct Room {
    config: ContextConfig,
    used: usize,
    /// Kept for the earlier rounds, as far as the budget goes.
    kept: usize,
    /// The part of that for their constraints, which bind however long the request is.
    owed: usize,
}

impl Room {
    /// Keeps a tenth for earlier rounds, until `keep_for` has measured them.
    pub fn new(config: ContextConfig) -> Self {
        Self { config, used: 0, kept: config.budget as usize / 10, owed: 0 }
    }

    pub fn keep_for(&mut self, earlier: &[&Said]) {
        let whole = earlier.iter().map(|said| count(&said.quoted())).sum();
        self.owed = match cost_of_constraints(earlier, self.for_what_binds()) {
            0 => 0,
            cost => cost + HEADING_ROOM,
        };
        self.kept = (self.owed + self.budget() / 10).min(whole);
    }

    /// For what is never cut, and so may overdraw the budget.
    pub fn take(&mut self, text: &str) {
        self.used += count(text);
    }

    /// For what kbmail adds, which is no reason to allow for more on top.
    pub fn take_within(&mut self, text: &str) {
        self.used += count(text).min(self.spare().unwrap_or(0));
    }

    /// Whether `text` can be added without passing the threshold.
    pub fn has_plenty_for(self, text: &str) -> bool {
        self.used + count(text) <= self.config.threshold()
    }

    /// Up to the threshold, since the count may be somewhat low. What must be there may leave
    /// nothing below that, or even pass the budget, and the rest is then not left to starve.
    pub fn left(self) -> usize {
        let threshold = self.config.threshold();
        let left = match self.spare() {
            Some(spare) => {
                threshold.saturating_sub(self.used).max(spare / 3).max(self.kept.min(spare))
            }
            None => threshold / 3,
        };
        left.max(self.owed)
    }

    /// Notes only may bear on the task, so they displace nothing.
    pub fn for_notes(self) -> usize {
        (self.left() / 2).min(self.unclaimed())
    }

    /// The most that rules, or later constraints, get where the request leaves them less.
    pub fn for_what_binds(self) -> usize {
        self.budget() / 5
    }

    fn unclaimed(self) -> usize {
        self.spare().map_or(self.left(), |spare| spare.saturating_sub(self.kept))
    }

    fn spare(self) -> Option<usize> {
        self.budget().checked_sub(self.used)
    }

    fn budget(self) -> usize {
        self.config.budget as usize
    }
}

/// The first request, word for word if it fits. Otherwise its constraints, and as much of its
/// opening as there is room for.
pub fn goal(first: &str, room: Room) -> String {
    let cost = |text: &str| count(&quoted("", text)) + HEADING_ROOM;
    let (budget, whole) = (room.budget(), cost(first));
    if whole <= room.unclaimed() {
        return first.to_owned();
    }
    // What is cut to measure needs a margin, since the count may be somewhat low.
    let most = room.unclaimed().saturating_sub(budget / 10);
    let (constraints, shortest) = (prose::constraints(first), budget / 20);
    let mut length = most.max(shortest);
    loop {
        let opening = clipped(first, length);
        let rest: Vec<_> = constraints.iter().copied().filter(|it| !opening.contains(it)).collect();
        let rest = clipped(&rest.join("\n"), most.saturating_sub(shortest).max(budget / 4));
        let goal = format!("{opening}\n{rest}");
        let excess = cost(&goal).saturating_sub(most);
        if excess == 0 || length == shortest {
            return if cost(&goal) < whole { goal } else { first.to_owned() };
        }
        length = length.saturating_sub(excess).max(shortest);
    }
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
    if count(&whole) <= room.left() {
        return (whole, false);
    }
    let left = room.left().saturating_sub(HEADING_ROOM);
    let summary = match by_model(goal, earlier, room, adviser).await {
        Some(summary) => summary,
        None => extract(earlier, left, room.owed),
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
    let share = room.budget() * READING / earlier.len();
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
