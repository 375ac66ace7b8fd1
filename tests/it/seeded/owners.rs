//! What the people at the machines want done, and what they type about it.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use kbmail::board::Task;
use kbmail::mailbox::{Content, Mailbox, NewTask, Sent};
use kbmail::protocol::{Fallback, Part, Status, TaskRef, Terms};

use super::agent::Act;
use super::site::{DELAY, NAMES, name};

pub const ATTACHMENT: (&str, &[u8]) = ("figures.csv", b"1,2,3");

/// One task of a story.
#[derive(Debug)]
pub struct Wish {
    pub opener: usize,
    pub to: Option<usize>,
    pub fallback: Option<Fallback>,
    /// Earlier wishes.
    pub after: Vec<usize>,
    pub has_attachment: bool,
    /// Whether its opener archives it as soon as it is done.
    pub is_tidy: bool,
    pub script: VecDeque<Act>,
    /// What its opener will do, and from when.
    pub whims: VecDeque<(Duration, Whim)>,
    /// Once it is sent.
    pub id: Option<String>,
    /// What the opener has done, with the name of each file that this made.
    pub deeds: Vec<(Deed, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Whim {
    Send,
    FollowUp,
    Cancel,
    Retry,
    MoveTo(usize),
    Archive,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    /// A handoff with this text.
    Asked(String),
    Retried,
    Cancelled,
    Moved,
    Archived,
}

impl Deed {
    pub fn event(&self) -> &'static str {
        match self {
            Self::Asked(text) if text.starts_with("Task") => "task",
            Self::Asked(_) => "follow-up",
            Self::Retried => "retry",
            Self::Cancelled => "cancel",
            Self::Archived => "archiving",
            Self::Moved => "move by hand",
        }
    }
}

impl Wish {
    pub fn draw(number: usize, team: usize, rng: &mut Rng) -> Self {
        let to = (rng.u8(..5) < 3).then(|| rng.usize(..team));
        let fallback = to.and_then(|to| match rng.u8(..3) {
            0 => None,
            1 => Some(Fallback::Any),
            _ => Some(Fallback::Agent(name((to + rng.usize(1..team)) % team))),
        });
        let mut script = VecDeque::from(match rng.u8(..24) {
            0 => vec![Act::Hang],
            1 => vec![Act::Ask],
            2 => vec![Act::Fail],
            3 => vec![Act::Fail; 3],
            4 if rng.bool() => vec![Act::Refuse],
            _ => Vec::new(),
        });
        script.extend((0..2).map(|_| Act::Answer(DELAY * rng.u32(..5).saturating_sub(2))));
        let whims: &[Whim] = match rng.u8(..14) {
            0 | 1 => &[Whim::Send, Whim::FollowUp],
            2 => &[Whim::Send, Whim::Cancel],
            3 => &[Whim::Send, Whim::Cancel, Whim::Retry],
            4 => &[Whim::Send, Whim::MoveTo(rng.usize(..team))],
            _ => &[Whim::Send],
        };
        let (has_attachment, is_tidy) = (rng.u8(..8) == 0, whims.len() == 1 && rng.u8(..5) == 0);
        let mut time = Duration::ZERO;
        let timed = |&whim: &Whim| {
            time += DELAY * if whim == Whim::Send { rng.u32(..3) } else { rng.u32(1..10) };
            (time, whim)
        };
        let whims = whims.iter().map(timed).collect();
        let after = (0..number).filter(|_| rng.u8(..5) < 2).collect();
        let opener = rng.usize(..team);
        Self {
            opener,
            to,
            fallback,
            after,
            has_attachment,
            is_tidy,
            script,
            whims,
            id: None,
            deeds: Vec::new(),
        }
    }

    /// Whether only a person can move it away from an agent that is gone.
    pub fn is_tied(&self) -> bool {
        self.to.is_some() && self.fallback.is_none()
    }

    /// `after` has to be known on the opener's machine.
    pub async fn send(&mut self, mailbox: &Mailbox, after: Vec<TaskRef>) -> Result<()> {
        let text = format!("Task of {}.", mailbox.me());
        let terms = Terms { after, fallback: self.fallback.clone(), ..Terms::default() };
        let part = self.has_attachment.then(|| Part::new(ATTACHMENT.0, ATTACHMENT.1.into()));
        let content = Content { text: text.clone(), parts: Vec::from_iter(part) };
        let task = NewTask { to: self.to.map(name), id: None, terms, content };
        let (sent, to) = mailbox.send(task).await?;
        // In a team of two, a task that names nobody is for the other.
        self.to = to.and_then(|to| NAMES.iter().position(|it| *it == to.as_str()));
        self.id = Some(sent.task.to_string());
        self.deeds.push((Deed::Asked(text), sent.file));
        Ok(())
    }

    /// An opener answers every question and retries every failure.
    pub fn duty(&self, task: &Task) -> Option<Whim> {
        match task.report().filter(|_| !task.is_closed())?.status() {
            Status::Blocked => Some(Whim::FollowUp),
            Status::Failed => Some(Whim::Retry),
            Status::Done if self.is_tidy => Some(Whim::Archive),
            _ => None,
        }
    }

    /// Does nothing where the task has moved on, so that kbmail would refuse.
    pub async fn act(&mut self, whim: Whim, task: &Task, mailbox: &Mailbox) -> Result<()> {
        let (deed, sent): (_, Sent) = match whim {
            Whim::FollowUp => {
                let text = format!("Follow-up {}.", self.deeds.len());
                let sent = mailbox.reply(task, Some(Status::Pending), Content::text(&text), 0)?;
                (Deed::Asked(text), sent)
            }
            Whim::Cancel if task.is_open() => (Deed::Cancelled, mailbox.cancel(task)?),
            Whim::Retry if !task.is_open() => (Deed::Retried, mailbox.retry(task, 0)?),
            Whim::MoveTo(agent) if task.is_open() && task.assignee() != Some(&name(agent)) => {
                (Deed::Moved, mailbox.take_over(task, Some(&name(agent))).await?)
            }
            Whim::Archive => {
                let sent = mailbox.archive(task)?;
                mailbox.deliver(&sent).await?;
                mailbox.file_away(task).await?;
                (Deed::Archived, sent)
            }
            _ => return Ok(()),
        };
        self.deeds.push((deed, sent.file));
        Ok(())
    }
}
