//! The steps of a run, in words that are safe to publish.

use std::collections::VecDeque;
use std::fmt;
use std::path::PathBuf;

use crate::agent::{Action, Effect};

/// A note has to fit in one file, which IMA then gives for one download.
const ROOM: usize = 1200;
const STEP_ROOM: usize = 240;

/// The latest steps, and how many came before them.
#[derive(Default)]
pub struct Steps {
    latest: VecDeque<String>,
    earlier: usize,
}

impl Steps {
    /// Arguments may hold secrets, so a step names only its files or its program.
    pub fn add(&mut self, action: &Action) {
        let files = |paths: &[PathBuf]| {
            let names = paths.iter().filter_map(|path| path.file_name());
            names.map(|name| name.to_string_lossy()).collect::<Vec<_>>().join(", ")
        };
        self.add_words(&match &action.effect {
            Effect::Nothing | Effect::Mail => return,
            Effect::Read(paths) => format!("Read {}", files(paths)),
            Effect::Write(paths) => format!("Wrote {}", files(paths)),
            Effect::Delete(paths) => format!("Deleted {}", files(paths)),
            Effect::Shell(command) => format!("Ran {}", program_of(command)),
            _ => format!("Used {}", action.tool),
        });
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }

    pub fn add_words(&mut self, step: &str) {
        let line = step.split_whitespace().collect::<Vec<_>>().join(" ");
        let line = &line[..line.floor_char_boundary(STEP_ROOM)];
        if line.is_empty() || self.latest.back().is_some_and(|last| last == line) {
            return;
        }
        self.latest.push_back(line.to_owned());
        while self.latest.iter().map(|step| step.len() + 3).sum::<usize>() > ROOM {
            self.latest.pop_front();
            self.earlier += 1;
        }
    }
}

fn program_of(command: &str) -> &str {
    let is_plain = |word: &&str| word.chars().all(|c| c.is_alphanumeric() || "-_./\\".contains(c));
    command.split_whitespace().next().filter(is_plain).unwrap_or("a command")
}

impl fmt::Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.earlier {
            _ if self.latest.is_empty() => f.write_str("Still running.")?,
            0 => f.write_str("Steps so far:")?,
            earlier => write!(f, "The latest steps, after {earlier} others:")?,
        }
        self.latest.iter().try_for_each(|step| write!(f, "\n- {step}"))
    }
}
