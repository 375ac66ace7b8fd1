//! The script of the talking agent, which the tests write and `tests/bin/talking_agent` reads.

use serde::{Deserialize, Serialize};

pub const SCRIPT_VARIABLE: &str = "TALKING_AGENT_SCRIPT";
/// Names the folder that holds its sessions.
pub const STATE_VARIABLE: &str = "TALKING_AGENT_STATE";
/// What it reports for each prompt.
pub const TOKENS: u64 = 120;

/// A new session starts at the first step, and a loaded one where it stopped. A tool call is asked
/// for and then really done. If it is refused the agent goes on to the next step, unless the run
/// is halted: then the next prompt has it ask again.
///
/// After the last step the agent answers `{results}`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step<S> {
    Read(S),
    /// A path and its text.
    Write(S, S),
    Delete(S),
    /// For `sh`, or on Windows for `cmd`.
    Shell(S),
    /// Only asked for.
    Fetch(S),
    /// A tool of this name that no runner knows. Only asked for.
    Other(S),
    /// A tool of the `kbmail` MCP server, and its arguments as JSON.
    Mail(S, S),
    /// The next step, a tool call, is done without asking.
    Unasked,
    /// Skips the next step if the latest prompt holds this text.
    SkipIf(S),
    /// Narration between tool calls.
    Say(S),
    /// Ends the turn. `{prompt}` stands for the latest prompt, `{prompts}` for how many the session
    /// has had, `{model}` for the chosen model, and `{results}` for a line on each tool call so
    /// far: `ok: OUTPUT`, `failed: ERROR` or `refused`.
    Answer(S),
    /// Ends the turn with these words, and over ACP with no usage.
    Unmetered(S),
    /// Ends the turn with this error from the model.
    Error(S),
    /// Exits with this code and no verdict.
    Exit(i32),
    /// Waits until this file exists.
    Await(S),
}
