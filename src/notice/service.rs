//! How each chat service wants a message, and how it answers.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, Utc};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use crate::home::{NoticeConfig, Secret, Service};
use crate::network;

const PATIENCE: Duration = Duration::from_secs(15);
const REPLY_LIMIT: usize = 16 << 10;
/// A little over, since the service counts from when a message arrives.
const MINUTE: Duration = Duration::from_secs(62);
const SECOND: Duration = Duration::from_millis(1200);
/// Opens every message, for bots that are secured by a keyword.
const MARK: &str = "[kbmail] ";

/// The causes hold neither the address nor the secret.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Passing(String),
    /// The same message will fare no better until the owner changes something.
    #[error("{0}")]
    Refused(String),
}

/// The bytes of text that one message has room for, or `None` if each event is a request.
pub fn room(service: Service) -> Option<usize> {
    match service {
        Service::Wecom => Some(2048 - MARK.len()),
        // Their 20,000 bytes are for the whole request.
        Service::Feishu | Service::Dingtalk => Some(19_000),
        Service::Webhook => None,
    }
}

/// So many messages in so long.
pub fn rate_limits(service: Service) -> &'static [(usize, Duration)] {
    match service {
        Service::Wecom | Service::Dingtalk => &[(20, MINUTE)],
        Service::Feishu => &[(100, MINUTE), (5, SECOND)],
        Service::Webhook => &[],
    }
}

/// One notice's connection to its service.
pub struct Bot {
    config: NoticeConfig,
    url: Url,
    client: reqwest::Client,
}

impl Bot {
    pub fn new(config: &NoticeConfig) -> Result<Self, Failure> {
        let url = Url::parse(config.url.expose()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Failure::Passing("its `url` is no web address; paste the whole of it".into())
        })?;
        let client = network::client(&url).timeout(PATIENCE).build().map_err(unreachable)?;
        Ok(Self { config: config.clone(), url, client })
    }

    /// `text` is a chat's message, or a plain webhook's JSON.
    pub async fn send(&self, text: &str, now: DateTime<Utc>) -> Result<(), Failure> {
        let request = self.request(text, now).header("content-type", "application/json");
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while body.len() < REPLY_LIMIT
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        self.judge(response.status(), &serde_json::from_slice(&body).unwrap_or_default())
    }

    fn request(&self, text: &str, now: DateTime<Utc>) -> reqwest::RequestBuilder {
        let secret = self.config.secret.as_ref().map(Secret::expose).filter(|key| !key.is_empty());
        let (post, marked) = (self.client.post(self.url.clone()), format!("{MARK}{text}"));
        let plain = json!({"msgtype": "text", "text": {"content": marked}}).to_string();
        match (self.config.kind, secret) {
            (Service::Wecom, _) | (Service::Dingtalk, None) => post.body(plain),
            (Service::Dingtalk, Some(secret)) => {
                let timestamp = now.timestamp_millis().to_string();
                let sign = BASE64.encode(hmac(secret, &format!("{timestamp}\n{secret}")));
                let mut url = self.url.clone();
                url.query_pairs_mut().extend_pairs([("timestamp", timestamp), ("sign", sign)]);
                self.client.post(url).body(plain)
            }
            (Service::Feishu, secret) => {
                let mut body = json!({"msg_type": "text", "content": {"text": marked}});
                if let Some(secret) = secret {
                    let timestamp = now.timestamp().to_string();
                    // What 钉钉 signs is the key here, and the signed text is empty.
                    body["sign"] =
                        BASE64.encode(hmac(&format!("{timestamp}\n{secret}"), "")).into();
                    body["timestamp"] = timestamp.into();
                }
                post.body(body.to_string())
            }
            (Service::Webhook, None) => post.body(text.to_owned()),
            (Service::Webhook, Some(secret)) => {
                let signature = format!("sha256={}", hex::encode(hmac(secret, text)));
                post.header("x-kbmail-signature", signature).body(text.to_owned())
            }
        }
    }

    /// The chat services refuse inside an HTTP 200, so only their own code shows success.
    fn judge(&self, status: http::StatusCode, reply: &Value) -> Result<(), Failure> {
        let (code, message, busy): (_, _, &[i64]) = match self.config.kind {
            Service::Wecom => ("errcode", "errmsg", &[-1, 45009, 45033]),
            Service::Dingtalk => ("errcode", "errmsg", &[-1, 130101, 410100]),
            Service::Feishu => ("code", "msg", &[11232]),
            Service::Webhook if status.is_success() => return Ok(()),
            Service::Webhook => ("", "", &[]),
        };
        let code = reply[code].as_i64();
        let answer = match code {
            Some(0) if status.is_success() => return Ok(()),
            Some(code) => {
                let message = self.without_secrets(reply[message].as_str().unwrap_or_default());
                format!("it answered {code} ({message:.200})")
            }
            None if status.is_success() => {
                format!("it did not answer as {} does", self.config.kind)
            }
            None => format!("it answered HTTP {status}"),
        };
        let is_passing = status.is_server_error()
            || matches!(status.as_u16(), 408 | 429)
            || code.is_some_and(|code| busy.contains(&code));
        Err(match is_passing {
            true => Failure::Passing(answer),
            false => Failure::Refused(format!(
                "{answer}; check its `url` and `secret`, and the bot's security settings"
            )),
        })
    }

    /// A service may quote the key that it refuses.
    fn without_secrets(&self, message: &str) -> String {
        let parts = self.url.as_str().split(['/', '?', '&', '=']).filter(|part| part.len() >= 8);
        let secret = self.config.secret.iter().map(Secret::expose).filter(|key| !key.is_empty());
        parts.chain(secret).fold(message.to_owned(), |message, part| message.replace(part, "…"))
    }
}

fn hmac(key: &str, text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

fn unreachable(error: reqwest::Error) -> Failure {
    let cause = anyhow::Error::from(error.without_url());
    Failure::Passing(format!("it cannot be reached ({})", cause.root_cause()))
}
