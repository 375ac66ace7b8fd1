//! What lasts between a task's rounds: the conversation, and the whole of each output that was cut.
//! It is kept in the home, where no run can read or change it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::conversation::Conversation;
use crate::agent::Job;
use crate::home::write_privately;
use crate::protocol::Hash;
use crate::tokens;

const CONVERSATION: &str = "conversation.json";
/// An output is found only by its hash, so no agent can guess its way to another's.
const ID_DIGITS: usize = 12;

pub struct Session {
    id: String,
    dir: PathBuf,
}

impl Session {
    pub fn of(job: &Job) -> Self {
        let id = job.workspace.own().file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { dir: job.home.sessions_dir().join(&id), id }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn load(&self) -> Option<Conversation> {
        serde_json::from_slice(&std::fs::read(self.dir.join(CONVERSATION)).ok()?).ok()
    }

    pub fn save(&self, conversation: &Conversation) -> Result<()> {
        fs_err::create_dir_all(&self.dir)?;
        write_privately(&self.dir.join(CONVERSATION), &serde_json::to_vec(conversation)?)
    }

    /// An empty folder that is closed to the run.
    pub fn private_folder(&self) -> Result<TempDir> {
        fs_err::create_dir_all(&self.dir)?;
        Ok(tempfile::tempdir_in(&self.dir)?)
    }

    /// Gives the id by which `more` finds it.
    pub fn keep(&self, output: &str) -> Result<String> {
        let id = Hash::of(output).to_string()[..ID_DIGITS].to_owned();
        fs_err::create_dir_all(&self.dir)?;
        fs_err::write(self.dir.join(&id), output)?;
        Ok(id)
    }

    /// Of a long output, the opening and the end, which is where a command says what went wrong.
    pub fn cut(&self, output: String, page: usize) -> Result<String> {
        if tokens::opening(&output, page).len() == output.len() {
            return Ok(output);
        }
        let opening = tokens::opening(&output, page * 3 / 4);
        let end = &output[output.ceil_char_boundary(output.len() - opening.len() / 4)..];
        let left_out = output.len() - opening.len() - end.len();
        let call = more(&self.keep(&output)?, opening.len());
        Ok(format!("{opening}\n[{left_out} bytes cut; {call}]\n{end}"))
    }

    pub fn kept(&self, id: &str) -> Option<String> {
        hex::decode(id).ok().and_then(|_| std::fs::read_to_string(self.dir.join(id)).ok())
    }

    /// One page of a kept output, from this byte on.
    pub fn read_on(&self, id: &str, from: usize, page: usize) -> Result<String> {
        let output = self.kept(id).context("no output has that id")?;
        let from = output.floor_char_boundary(from);
        // With room for the last line, or the page would be cut in its turn.
        let text = tokens::opening(&output[from..], page - 50);
        Ok(match from + text.len() {
            next if next < output.len() => format!("{text}\n[{}]", more(id, next)),
            _ => text.to_owned(),
        })
    }
}

/// How a model gets the rest of an output.
pub fn more(id: &str, from: usize) -> String {
    format!(r#"call_tool more {{"id":"{id}","from":{from}}}"#)
}

/// The id in what [`more`] wrote.
pub fn id_in(hint: &str) -> Option<&str> {
    hint.split('"').nth(3)
}
