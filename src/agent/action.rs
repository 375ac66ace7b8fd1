//! What an agent asks to do, in the same terms for every runner.

use std::path::PathBuf;

use serde_json::Value;

use crate::protocol::Hash;

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    /// The agent's own name for the tool.
    pub tool: String,
    /// Every argument that bears on what happens, and none that only describes it: a person is
    /// shown this, and a grant covers exactly this.
    pub input: Value,
    pub effect: Effect,
}

/// Paths are as the agent gave them. A relative one starts from the workspace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It stays within the conversation, as a to-do list does.
    Nothing,
    Read(Vec<PathBuf>),
    Write(Vec<PathBuf>),
    Delete(Vec<PathBuf>),
    Shell(String),
    Search,
    /// Of these addresses.
    Fetch(Vec<String>),
    /// Reads the mailbox, or calls one of kbmail's own tools, which the worker judges itself.
    Mail,
    /// Publishes mail.
    Send,
    /// Writes shared memory.
    Remember,
    Unknown,
}

impl Effect {
    pub fn may_change_files(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Delete(_) | Self::Shell(_) | Self::Unknown)
    }
}

impl Action {
    /// The same for two calls that do the same, in whatever order their arguments came.
    pub fn fingerprint(&self) -> Hash {
        let mut input = self.input.clone();
        input.sort_all_objects();
        Hash::of(format!("{}\n{input}", self.tool))
    }
}
