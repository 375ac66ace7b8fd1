//! An OpenAI-compatible endpoint that says what a test tells it to, and keeps what it was asked.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Machine;
use super::listener::Listener;

const KEY: &str = "scripted-model-key";

pub enum Reply {
    Text(String),
    /// A whole `choices[0]`, as for a tool call or an answer that was cut short.
    Choice(Value),
    Status(u16, String),
    Silence,
}

pub struct ScriptedModel {
    listener: Listener,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl ScriptedModel {
    /// `script` is given each request's body. Every answer says that it used 100 + 10 tokens.
    /// A request may carry no key, but not a wrong one.
    pub fn start(script: impl Fn(&Value) -> Reply + Send + Sync + 'static) -> Self {
        let (script, requests) = (Arc::new(script), Arc::<Mutex<Vec<Value>>>::default());
        let seen = requests.clone();
        let answer = move |headers: HeaderMap, body: String| async move {
            let request: Value = serde_json::from_str(&body).expect("a JSON request");
            let key = headers.get("authorization").and_then(|value| value.to_str().ok());
            let reply = match key.unwrap_or_default() {
                key if ["", KEY].contains(&key.trim_start_matches("Bearer").trim()) => {
                    script(&request)
                }
                key => Reply::Status(401, format!("Incorrect API key: {key}")),
            };
            seen.lock().push(request);
            respond(reply).await
        };
        let router = Router::new().route("/v1/chat/completions", post(answer));
        Self { listener: Listener::start(router), requests }
    }

    /// Makes this the machine's `[model]`. Each tier's model is named after the tier.
    pub fn serve(&self, machine: &mut Machine) {
        machine.configure("model.base_url", &format!("'{}'", self.url()));
        for tier in ["lite", "default", "craft"] {
            machine.configure(&format!("model.{tier}"), &format!("'{tier}'"));
        }
        machine.set("OPENAI_API_KEY", Some(KEY));
    }

    pub fn url(&self) -> String {
        format!("{}/v1", self.listener.url)
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().clone()
    }
}

async fn respond(reply: Reply) -> (StatusCode, String) {
    let choice = match reply {
        Reply::Text(text) => {
            json!({"message": {"role": "assistant", "content": text}, "finish_reason": "stop"})
        }
        Reply::Choice(choice) => choice,
        Reply::Status(status, message) => {
            let body = json!({"error": {"message": message}});
            return (StatusCode::from_u16(status).unwrap(), body.to_string());
        }
        Reply::Silence => std::future::pending().await,
    };
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10});
    (StatusCode::OK, json!({"choices": [choice], "usage": usage}).to_string())
}
