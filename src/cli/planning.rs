//! The commands for graphs of tasks: `plan` and `board`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use unicode_width::UnicodeWidthChar;

use super::screen::{Screen, busy, note, table};
use crate::desk::{self, Card, Desk, PostPlan};

/// In columns of the terminal.
const TITLE_WIDTH: usize = 48;

#[derive(Args)]
pub struct Board {
    /// How many tasks of each stage; 0 is all
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: u32,
}

pub async fn plan(desk: &Desk, file: PathBuf, screen: Screen) -> Result<()> {
    let planned = busy("Sending", desk.call(&mut PostPlan::from_file(file))).await?;
    screen.result(&planned, || {
        table(&planned.iter().map(|it| [&*it.task, &it.name]).collect::<Vec<_>>())
    })?;
    let unsent = |refused: bool| {
        let unsent = planned.iter().filter(move |it| it.refused == refused);
        unsent.filter_map(|it| Some((&it.name, it.cause.as_ref()?)))
    };
    if let Some((_, cause)) = unsent(false).next() {
        note(&format!(
            "{} of the tasks are safe in the outbox, and go out with the worker or the next \
             command: {cause}",
            unsent(false).count()
        ));
    }
    let refused: Vec<_> = unsent(true).map(|(name, cause)| format!("`{name}`: {cause}")).collect();
    if !refused.is_empty() {
        bail!("the plan is posted, except for {}", refused.join("; and "));
    }
    Ok(())
}

pub async fn board(desk: &Desk, args: Board, screen: Screen) -> Result<()> {
    let chart = busy("Syncing", desk.call(&mut desk::Board { limit: Some(args.limit) })).await?;
    screen.result(&chart, || chart.draw(columns))
}

fn columns(cards: &[&Card]) -> String {
    let row = |card: &&Card| {
        let [task, agent, title, remark] = card.cells();
        [String::new(), task, agent, clipped(&title), remark]
    };
    let rows: Vec<_> = cards.iter().map(row).collect();
    table(&rows.iter().map(|row| row.each_ref().map(String::as_str)).collect::<Vec<_>>())
}

fn clipped(title: &str) -> String {
    let (mut text, mut width) = (String::new(), 0);
    // A tab or an escape code has no width of its own, and would shift the next column.
    for c in title.chars().map(|c| if c.is_control() { ' ' } else { c }) {
        width += c.width().unwrap_or(0);
        if width > TITLE_WIDTH {
            return text + "…";
        }
        text.push(c);
    }
    text
}
