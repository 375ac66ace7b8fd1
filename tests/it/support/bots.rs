//! Chat services that check a request as the real ones are documented to, and keep what they took.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Machine;
use super::listener::Listener;

pub const TOKEN: &str = "made-up-bot-token";
pub const SECRET: &str = "SEC-made-up-secret";

pub struct Bots {
    listener: Listener,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    messages: Vec<(String, String)>,
    refusal: Option<i64>,
}

impl Bots {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let service = uri.path().trim_matches('/');
            let mut state = shared.lock();
            let code = match (state.refusal, read(service, &uri, &headers, &body)) {
                (Some(code), _) | (None, Err(code)) => code,
                (None, Ok(text)) => {
                    state.messages.push((service.to_owned(), text));
                    0
                }
            };
            let message = format!("about {uri}");
            match service {
                "feishu" => json!({"code": code, "msg": message}),
                _ => json!({"errcode": code, "errmsg": message}),
            }
            .to_string()
        };
        Self { listener: Listener::start(Router::new().fallback(answer)), state }
    }

    /// A `[[notices]]` table for it.
    pub fn table(&self, service: &str) -> String {
        let url = format!("{}/{service}?key={TOKEN}", self.listener.url);
        format!("\n[[notices]]\nkind = '{service}'\nurl = '{url}'\nsecret = '{SECRET}'\n")
    }

    pub fn serve(&self, machine: &Machine, service: &str) {
        machine.add_config(&self.table(service));
    }

    /// Has it answer every request with this code, inside an HTTP 200.
    pub fn refuse(&self, code: Option<i64>) {
        self.state.lock().refusal = code;
    }

    pub fn messages(&self, service: &str) -> Vec<String> {
        let state = self.state.lock();
        state
            .messages
            .iter()
            .filter(|(to, _)| to == service)
            .map(|(_, text)| text.clone())
            .collect()
    }

    /// The plain webhook's events, each as its kind and task.
    pub fn events(&self) -> Vec<String> {
        let events = self.messages("webhook").into_iter().map(|json| {
            let event: Value = serde_json::from_str(&json).unwrap();
            let task = event["task"].as_str().unwrap_or("-");
            format!("{} {task}", event["event"].as_str().unwrap())
        });
        events.collect()
    }
}

fn read(service: &str, uri: &Uri, headers: &HeaderMap, body: &str) -> Result<String, i64> {
    let query: HashMap<_, _> =
        url::form_urlencoded::parse(uri.query().unwrap().as_bytes()).collect();
    let json: Value = serde_json::from_str(body).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let require = |holds: bool, code: i64| holds.then_some(()).ok_or(code);
    let age = |stamp: &str, unit: i64| {
        (chrono::Utc::now().timestamp() - stamp.parse::<i64>().unwrap() / unit).abs()
    };
    require(headers["content-type"] == "application/json" && query["key"] == TOKEN, 93000)?;
    match service {
        "wecom" => {
            require(json["msgtype"] == "text", 40008)?;
            require(text(&json["text"]["content"]).len() <= 2048, 40058)?;
            Ok(text(&json["text"]["content"]))
        }
        "dingtalk" => {
            let stamp = &query["timestamp"];
            let sign = BASE64.encode(sign(SECRET, &format!("{stamp}\n{SECRET}")));
            require(query["sign"] == sign && age(stamp, 1000) < 3600, 310000)?;
            require(json["msgtype"] == "text" && body.len() <= 20_000, 460101)?;
            Ok(text(&json["text"]["content"]))
        }
        "feishu" => {
            let stamp = text(&json["timestamp"]);
            let sign = BASE64.encode(sign(&format!("{stamp}\n{SECRET}"), ""));
            require(json["sign"] == sign && age(&stamp, 1) < 3600, 19021)?;
            require(json["msg_type"] == "text" && body.len() <= 20_000, 9499)?;
            Ok(text(&json["content"]["text"]))
        }
        _ => {
            let signature = format!("sha256={}", hex::encode(sign(SECRET, body)));
            require(headers["x-kbmail-signature"] == signature, 1)?;
            Ok(body.to_owned())
        }
    }
}

fn sign(key: &str, text: &str) -> Vec<u8> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).unwrap();
    mac.chain_update(text).finalize().into_bytes().to_vec()
}
