//! `board`: who is doing what, what is ready, and what waits for what.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::view::screened;
use super::{Clerk, Kind, Operation, Parameter, Signature, Told};
use crate::mailbox::{Effort, Position, Stage};

const USUAL_LIMIT: u32 = 20;
/// How many dependencies a line names.
const NAMED: usize = 3;

#[derive(Serialize, Deserialize)]
pub struct Board {
    /// For each stage. Zero is all.
    pub limit: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Chart {
    pub tasks: Vec<Card>,
    /// How many tasks each stage has, whatever the limit.
    pub counts: BTreeMap<Stage, usize>,
    /// Not counting the archived ones.
    pub done: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Card {
    #[serde(flatten)]
    pub position: Position,
    pub overdue: bool,
}

impl Operation for Board {
    type Output = Chart;
    const SIGNATURE: Signature = Signature::reading(
        "board",
        "Who is doing what, which tasks are ready, and which wait for others.",
        &[Parameter::optional("limit", Kind::Number, "for each stage, default 20")],
    );

    async fn perform(&self, clerk: &Clerk) -> Result<Chart> {
        clerk.permit_reading(self)?;
        let mailbox = &clerk.mailbox;
        mailbox.refresh(Effort::Glance).await?;
        let (positions, done) = mailbox.chart()?;
        let limit = self.limit.unwrap_or(USUAL_LIMIT) as usize;
        let mut chart = Chart { tasks: Vec::new(), counts: BTreeMap::new(), done };
        for mut position in positions {
            let count = chart.counts.entry(position.stage).or_default();
            *count += 1;
            if limit != 0 && *count > limit {
                continue;
            }
            let overdue = matches!(position.stage, Stage::Running | Stage::Ready)
                && mailbox.is_overdue(&position.summary)?;
            position.summary = screened(clerk, position.summary)?;
            chart.tasks.push(Card { position, overdue });
        }
        Ok(chart)
    }

    fn tell(&self, chart: Chart) -> Told {
        let line = |card: &&Card| card.cells().join(" | ").trim_end_matches([' ', '|']).to_owned();
        chart.draw(|cards| cards.iter().map(|card| line(card) + "\n").collect()).into()
    }
}

impl Chart {
    /// A heading for each stage, above what `lines` makes of its tasks.
    pub fn draw(&self, lines: impl Fn(&[&Card]) -> String) -> String {
        let mut text = String::new();
        for (&stage, count) in &self.counts {
            let cards: Vec<_> = self.tasks.iter().filter(|it| it.position.stage == stage).collect();
            let shown = match cards.len() < *count {
                true => format!("{} of {count}", cards.len()),
                false => count.to_string(),
            };
            text += &format!("{} ({shown})\n{}\n", heading(stage), lines(&cards));
        }
        text.extend(self.counts.is_empty().then_some("Nothing is unfinished. "));
        text + &format!("{} done.", self.done)
    }
}

fn heading(stage: Stage) -> &'static str {
    match stage {
        Stage::Running => "Running",
        Stage::Blocked => "Needing an answer",
        Stage::Ready => "Ready",
        Stage::Waiting => "Waiting",
        Stage::Stopped => "Stopped, until the opener's `kbmail retry`",
        Stage::HeldBack => "Held back",
        Stage::Unverified => "Not verified yet",
    }
}

impl Card {
    /// Its id, its agent, its title and a remark.
    pub fn cells(&self) -> [String; 4] {
        let summary = &self.position.summary;
        let nobody = if self.position.stage == Stage::Unverified { "?" } else { "anyone" };
        let agent = summary.to.clone().unwrap_or_else(|| nobody.into());
        [summary.task.clone(), agent, summary.title.clone().unwrap_or_default(), self.remark()]
    }

    fn remark(&self) -> String {
        let Position { summary, stage, waits_for, missing, held_back_by, holds_back } =
            &self.position;
        let name = |task: &String| match missing.contains(task) {
            true => format!("{task} (not arrived)"),
            false => task.clone(),
        };
        let mut names: Vec<_> = waits_for.iter().take(NAMED).map(name).collect();
        names
            .extend((waits_for.len() > NAMED).then(|| format!("{} more", waits_for.len() - NAMED)));
        match (stage, held_back_by) {
            (Stage::HeldBack, Some(stopped)) => format!("by {stopped}"),
            (Stage::Waiting, _) => format!("after {}", names.join(", ")),
            (Stage::Stopped, _) if *holds_back > 0 => {
                format!("{}, holds back {holds_back}", summary.status)
            }
            (Stage::Stopped, _) => summary.status.clone(),
            (Stage::Unverified, _) if summary.held => "held; see `kbmail status`".into(),
            _ if self.overdue => "overdue".into(),
            _ => String::new(),
        }
    }
}
