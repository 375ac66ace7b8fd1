//! The fields of a chat completion that we use.
//!
//! The library's own types insist on all that OpenAI sends, and compatible servers leave much out.

use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub struct Request<'a> {
    pub model: &'a str,
    pub messages: &'a [Message<'a>],
}

#[derive(Serialize)]
pub struct Message<'a> {
    pub role: &'static str,
    pub content: &'a str,
}

#[derive(Deserialize)]
pub struct Completion {
    pub choices: Vec<Choice>,
    pub usage: Option<Usage>,
}

#[derive(Default, Deserialize)]
pub struct Choice {
    pub message: Reply,
    pub finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Reply {
    pub content: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    prompt_tokens: u64,
    completion_tokens: u64,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.prompt_tokens.saturating_add(self.completion_tokens)
    }
}
