//! An OpenAI-compatible chat endpoint, such as DeepSeek, Hunyuan, Ollama or llama.cpp.

mod signature;
mod wire;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use serde_json::Value;
use url::Url;

pub use signature::{Arguments, Kind, Parameter, Signature};
pub use wire::{Message, Reply, ToolCall};

use self::wire::{Choice, Completion, Request};
use crate::home::{ModelConfig, Tier};
use crate::network;

pub struct Model {
    client: Client<OpenAIConfig>,
    config: ModelConfig,
    key: String,
}

#[derive(Debug)]
pub struct Answer {
    pub text: String,
    /// Input and output together, or zero if the server does not say.
    pub tokens: u64,
}

pub struct Turn {
    pub reply: Reply,
    pub is_cut_short: bool,
    /// As in [`Answer`].
    pub tokens: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the model cannot be reached ({0}); check [model] base_url")]
    Unreachable(String),
    #[error(
        "the model gave no answer in {}; check [model] base_url, or raise the timeout",
        humantime::format_duration(*.0)
    )]
    Slow(Duration),
    #[error("the model answered {words:.300}; check [model], and the key in {key_env}")]
    Refused { words: String, key_env: String },
}

impl Error {
    /// Whether the request did not fit the model's window. No two servers say so alike.
    pub fn is_too_long(&self) -> bool {
        #[rustfmt::skip]
        const SIGNS: &[&str] = &[
            "context length", "context size", "context window", "too long", "payload too large",
            "entity too large", "input length", "input token", "超过最大长度", "长度超",
        ];
        let Self::Refused { words, .. } = self else { return false };
        let words = words.to_lowercase().replace('_', " ");
        // A limit on input tokens a minute is no window.
        !words.starts_with("429") && SIGNS.iter().any(|sign| words.contains(sign))
    }
}

impl Model {
    /// Loads certificates, so make one only when there is something to ask.
    pub fn new(config: &ModelConfig) -> Result<Self> {
        let url = Url::parse(&config.base_url).ok().filter(|url| url.scheme().starts_with("http"));
        let url = url.context("[model] base_url must be like https://api.example.com/v1")?;
        let key = network::key_for(&url, &config.key_env)?;
        // People often paste the whole address.
        let base = config.base_url.trim_end_matches('/').trim_end_matches("/chat/completions");
        let endpoint = OpenAIConfig::new()
            .with_api_base(base)
            .with_api_key(&key)
            .with_org_id("")
            .with_project_id("");
        let client = Client::build(network::client(&url).build()?, endpoint);
        Ok(Self { client, config: config.clone(), key })
    }

    /// One question, with no tools. It ends within the configured time whatever the server does,
    /// and an answer that is empty or was cut short is an error.
    pub async fn ask(&self, tier: Tier, instructions: &str, input: &str) -> Result<Answer> {
        let messages = [
            Message::System { content: instructions.to_owned() },
            Message::User { content: input.to_owned() },
        ];
        let Turn { reply, is_cut_short, tokens } =
            self.turn(tier, &messages, &[], self.config.timeout).await?;
        ensure!(!is_cut_short, "the model was cut short");
        ensure!(!reply.content.is_empty(), "the model gave no text");
        Ok(Answer { text: reply.content, tokens })
    }

    /// The model's next message. The library repeats a request that met a rate limit, a server's
    /// fault or a failed connection.
    pub async fn turn(
        &self,
        tier: Tier,
        messages: &[Message],
        tools: &[Value],
        patience: Duration,
    ) -> Result<Turn, Error> {
        let (chat, request) =
            (self.client.chat(), Request { model: self.config.name(tier), messages, tools });
        let completion = tokio::time::timeout(patience, chat.create_byot(request)).await;
        let completion: Completion =
            completion.map_err(|_| Error::Slow(patience))?.map_err(|error| self.explain(error))?;
        let Choice { message: mut reply, finish_reason } =
            completion.choices.into_iter().next().unwrap_or_default();
        reply.content = without_thinking(&reply.content).trim().to_owned();
        Ok(Turn {
            reply,
            is_cut_short: finish_reason.as_deref() == Some("length"),
            tokens: completion.usage.unwrap_or_default().total(),
        })
    }

    fn explain(&self, error: OpenAIError) -> Error {
        let words = match error {
            OpenAIError::Reqwest(error) => {
                let cause = anyhow::Error::from(error.without_url());
                return Error::Unreachable(cause.root_cause().to_string());
            }
            OpenAIError::JSONDeserialize(_, body) => body,
            other => other.to_string(),
        };
        // Some servers quote the key that they refuse.
        let words = if self.key.is_empty() { words } else { words.replace(&self.key, "…") };
        Error::Refused { words, key_env: self.config.key_env.clone() }
    }
}

/// Local reasoning models put their thinking in front of the answer.
fn without_thinking(text: &str) -> &str {
    match text.split_once("</think>") {
        Some((thinking, answer)) if thinking.trim_start().starts_with("<think>") => answer,
        _ => text,
    }
}
