//! An OpenAI-compatible chat endpoint, such as DeepSeek, Hunyuan, Ollama or llama.cpp.

mod wire;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use url::Url;

use self::wire::{Completion, Message, Request};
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

impl Model {
    /// Loads certificates, so make one only when there is something to ask.
    pub fn new(config: &ModelConfig) -> Result<Self> {
        let key = std::env::var(&config.key_env).unwrap_or_default().trim().to_owned();
        let url = Url::parse(&config.base_url).ok().filter(|url| url.scheme().starts_with("http"));
        let url = url.context("[model] base_url must be like https://api.example.com/v1")?;
        ensure!(
            key.bytes().all(|byte| byte.is_ascii_graphic()),
            "{} does not hold a key; set it again",
            config.key_env
        );
        ensure!(
            key.is_empty() || network::is_confidential(&url),
            "the key in {} would cross the network unencrypted; give [model] an https:// \
             base_url, or key_env = \"\" if that server needs no key",
            config.key_env
        );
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
            Message { role: "system", content: instructions },
            Message { role: "user", content: input },
        ];
        let completion =
            self.complete(Request { model: self.config.name(tier), messages: &messages }).await?;
        let choice = completion.choices.into_iter().next().unwrap_or_default();
        ensure!(choice.finish_reason.as_deref() != Some("length"), "the model was cut short");
        let text = choice.message.content.unwrap_or_default();
        // Local reasoning models put their thinking in front of the answer.
        let text = match text.split_once("</think>") {
            Some((thinking, answer)) if thinking.trim_start().starts_with("<think>") => answer,
            _ => &text,
        };
        ensure!(!text.trim().is_empty(), "the model gave no text");
        let tokens = completion.usage.unwrap_or_default().total();
        Ok(Answer { text: text.trim().to_owned(), tokens })
    }

    /// The library repeats a request that met a rate limit or a server's fault.
    async fn complete(&self, request: Request<'_>) -> Result<Completion> {
        let chat = self.client.chat();
        match tokio::time::timeout(self.config.timeout, chat.create_byot(request)).await {
            Ok(reply) => reply.map_err(|error| self.explain(error)),
            Err(_) => bail!(
                "the model gave no answer in {}; check [model] base_url, or raise its timeout",
                humantime::format_duration(self.config.timeout)
            ),
        }
    }

    fn explain(&self, error: OpenAIError) -> anyhow::Error {
        let cause = match error {
            OpenAIError::Reqwest(error) => {
                let cause = anyhow::Error::from(error.without_url());
                format!("cannot be reached ({})", cause.root_cause())
            }
            OpenAIError::JSONDeserialize(_, body) => format!("answered {body}"),
            other => format!("answered {other}"),
        };
        // Some servers quote the key that they refuse.
        let cause = if self.key.is_empty() { cause } else { cause.replace(&self.key, "…") };
        anyhow!("the model {cause:.300}; check [model], and the key in {}", self.config.key_env)
    }
}
