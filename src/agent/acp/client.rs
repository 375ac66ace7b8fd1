//! Our side of the Agent Client Protocol: one session, and one prompt in it.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::gate::Gate;
use crate::agent::launch::Process;
use crate::agent::mail_server::MailServer;
use crate::agent::{Job, Outcome, verdict};

const VERSION: u64 = 1;
const AUTHENTICATION_REQUIRED: i64 = -32000;
const NO_SUCH_METHOD: i64 = -32601;
/// It gives the usage with every answer of its model's, and with none of its own errors.
const HERMES: &str = "hermes-agent";

/// All that has been said about one tool call. Each message adds to the earlier ones.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolCall {
    pub tool_call_id: String,
    pub title: String,
    pub kind: String,
    pub status: String,
    pub locations: Vec<Location>,
    pub raw_input: Value,
    /// Whether the agent has asked permission for it.
    pub was_asked: bool,
}

#[derive(Deserialize)]
pub struct Location {
    pub path: PathBuf,
}

/// What differs between agents: how their tool calls reach the gate.
pub trait Referee: Send {
    fn permits(&mut self, call: &ToolCall) -> bool;
    /// The agent has announced the call, or says how it is going.
    fn observe(&mut self, _: &ToolCall) {}
    /// The agent says that the prompt took this many tokens.
    fn spent(&mut self, _tokens: u64) {}
}

/// What the agent said after its last tool call.
pub struct Said {
    pub text: String,
    /// Some agents end their turn as usual, with an error for their answer.
    pub is_error: bool,
}

impl Said {
    pub fn outcome(self) -> Outcome {
        if self.is_error { verdict::error(&self.text) } else { verdict::answer(self.text) }
    }
}

/// A step that cannot go on gives the run's outcome.
pub type Step<T> = Result<T, Outcome>;

pub struct Client<'a, R> {
    process: Process,
    job: &'a Job,
    gate: &'a Gate<'a>,
    referee: R,
    requests: u64,
    /// The session, while a prompt runs in it. Updates at other times replay its history.
    prompted: Option<String>,
    replayed: bool,
    /// Whether the agent is known to give usage, which the protocol leaves optional.
    gives_usage: bool,
    calls: HashMap<String, Value>,
    text: String,
}

pub struct Session<'a> {
    id: String,
    /// What it has yet to be told.
    pub prompt: &'a str,
    /// The agent's description of it.
    settings: Value,
}

impl<'a, R: Referee> Client<'a, R> {
    pub fn new(process: Process, job: &'a Job, gate: &'a Gate<'a>, referee: R) -> Self {
        let (replayed, gives_usage, calls, text) = Default::default();
        Self {
            process,
            job,
            gate,
            referee,
            requests: 0,
            prompted: None,
            replayed,
            gives_usage,
            calls,
            text,
        }
    }

    /// Loads the job's session, or failing that starts one.
    pub async fn open(&mut self, mail: Option<&MailServer>) -> Step<Session<'a>> {
        let client = json!({"name": "kbmail", "version": env!("CARGO_PKG_VERSION")});
        let hello =
            json!({"protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client});
        let agent = self.request("initialize", hello).await?.map_err(failure)?;
        if agent["protocolVersion"] != VERSION {
            return Err(Outcome::Unavailable(format!(
                "the agent does not speak version {VERSION} of ACP; check the runner's `command`"
            )));
        }
        self.gives_usage = agent["agentInfo"]["name"] == HERMES;
        let servers = mail.map(|MailServer { command, args, env }| {
            let env = env.iter().map(|(name, value)| json!({"name": name, "value": value}));
            let env: Vec<_> = env.collect();
            json!({"name": MailServer::NAME, "command": command, "args": args, "env": env})
        });
        let cwd = self.job.workspace.dir().to_string_lossy();
        let place = json!({"cwd": cwd, "mcpServers": servers.as_slice()});

        if let Some(earlier) = &self.job.session
            && agent["agentCapabilities"]["loadSession"] == true
        {
            let mut wanted = place.clone();
            wanted["sessionId"] = earlier.id.as_str().into();
            // Hermes answers with success for a session that it has lost, but replays nothing.
            if let Ok(settings) = self.request("session/load", wanted).await?
                && self.replayed
            {
                return Ok(Session { id: earlier.id.clone(), prompt: &earlier.news, settings });
            }
        }
        let settings = self.request("session/new", place).await?.map_err(failure)?;
        let id = settings["sessionId"].as_str().ok_or_else(|| verdict::error(""))?.to_owned();
        Ok(Session { id, prompt: &self.job.brief, settings })
    }

    pub async fn choose_model(&mut self, session: &Session<'_>, model: &str) -> Step<()> {
        let mut options = session.settings["configOptions"].as_array().into_iter().flatten();
        let (method, choice) = match options.find(|option| option["category"] == "model") {
            Some(option) => (
                "session/set_config_option",
                json!({"sessionId": session.id, "configId": option["id"], "value": model}),
            ),
            None => ("session/set_model", json!({"sessionId": session.id, "modelId": model})),
        };
        self.request(method, choice).await?.map(drop).map_err(|_| {
            Outcome::Unavailable(format!(
                "the agent would not use the model `{model}`; correct the runner's `models`"
            ))
        })
    }

    pub async fn prompt(&mut self, session: &Session<'_>) -> Step<Said> {
        self.job.supervisor.session_started(&session.id);
        let prompt =
            json!({"sessionId": session.id, "prompt": [{"type": "text", "text": session.prompt}]});
        self.prompted = Some(session.id.clone());
        let reply = self.request("session/prompt", prompt).await?.map_err(failure)?;
        let usage = &reply["usage"];
        let tokens = (usage["totalTokens"].as_u64()).or_else(|| {
            usage["inputTokens"].as_u64()?.checked_add(usage["outputTokens"].as_u64()?)
        });
        self.referee.spent(tokens.unwrap_or(0));
        match reply["stopReason"].as_str() {
            Some("end_turn") => {
                let text = std::mem::take(&mut self.text);
                let is_error = match tokens {
                    None if self.gives_usage => true,
                    None | Some(0) => verdict::reads_as_error(&text),
                    Some(_) => false,
                };
                Ok(Said { text, is_error })
            }
            Some("max_turn_requests") => Err(verdict::out_of_turns()),
            Some("max_tokens") => Err(Outcome::Failure("the model's answer was cut off".into())),
            Some("refusal") => Err(Outcome::Failure("the agent refused the task".into())),
            _ => Err(verdict::stopped()),
        }
    }

    pub async fn close(mut self) {
        self.process.dismiss().await;
    }

    /// Serves the agent until it replies, with a result or an error.
    async fn request(&mut self, method: &str, params: Value) -> Step<Result<Value, Value>> {
        self.requests += 1;
        let id = self.requests;
        self.process.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        loop {
            let Some(mut message) = self.gate.next(&mut self.process).await? else {
                self.cancel();
                continue;
            };
            match message["method"].as_str() {
                Some("session/update") => self.update(&message["params"]["update"]),
                Some(method) if !message["id"].is_null() => {
                    let mut reply = json!({"jsonrpc": "2.0", "id": message["id"]});
                    if method == "session/request_permission" {
                        reply["result"] = json!({"outcome": self.permission(&message["params"])});
                    } else {
                        reply["error"] = json!({"code": NO_SUCH_METHOD, "message": "not offered"});
                    }
                    self.process.send(&reply);
                }
                None if message["id"] == id => {
                    return Ok(match message["error"].take() {
                        Value::Null => Ok(message["result"].take()),
                        error => Err(error),
                    });
                }
                _ => {}
            }
        }
    }

    fn cancel(&mut self) {
        if let Some(session) = &self.prompted {
            let params = json!({"sessionId": session});
            self.process
                .send(&json!({"jsonrpc": "2.0", "method": "session/cancel", "params": params}));
        }
    }

    fn update(&mut self, update: &Value) {
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            kind if self.prompted.is_none() => self.replayed |= kind.ends_with("_message_chunk"),
            "agent_message_chunk" => {
                self.text += update["content"]["text"].as_str().unwrap_or_default();
                if self.text.len() > verdict::ANSWER_LIMIT {
                    self.text.clear();
                    self.gate.shut(verdict::too_long());
                }
            }
            kind @ ("tool_call" | "tool_call_update") => {
                // What came before a call was narration. Its result may come after the answer.
                if kind == "tool_call" {
                    self.text.clear();
                }
                let call = self.merge(update, false);
                self.referee.observe(&call);
            }
            _ => {}
        }
    }

    fn permission(&mut self, request: &Value) -> Value {
        self.text.clear();
        let call = self.merge(&request["toolCall"], true);
        let option = |kind: &str| {
            let mut options = request["options"].as_array()?.iter();
            Some(&options.find(|option| option["kind"] == kind)?["optionId"])
        };
        // Never `allow_always`, after which the agent would stop asking.
        let allowed = option("allow_once").filter(|_| self.referee.permits(&call));
        match allowed.or_else(|| option("reject_once")) {
            Some(option) => json!({"outcome": "selected", "optionId": option}),
            None => json!({"outcome": "cancelled"}),
        }
    }

    fn merge(&mut self, news: &Value, is_request: bool) -> ToolCall {
        let id = news["toolCallId"].as_str().unwrap_or_default();
        let mut known = self.calls.remove(id).unwrap_or_else(|| json!({}));
        for field in ["toolCallId", "title", "kind", "status", "locations", "rawInput"] {
            if !news[field].is_null() {
                known[field] = news[field].clone();
            }
        }
        let was_asked = is_request || known["wasAsked"] == true;
        known["wasAsked"] = was_asked.into();
        // A malformed call has no kind, which makes it an unknown one.
        let call = ToolCall::deserialize(&known).unwrap_or_else(|_| ToolCall {
            tool_call_id: id.to_owned(),
            status: known["status"].as_str().unwrap_or_default().to_owned(),
            raw_input: known.clone(),
            was_asked,
            ..ToolCall::default()
        });
        if !matches!(&*call.status, "completed" | "failed") {
            self.calls.insert(id.to_owned(), known);
        }
        call
    }
}

fn failure(error: Value) -> Outcome {
    match error["code"].as_i64() {
        Some(AUTHENTICATION_REQUIRED) => verdict::signed_out(),
        _ => verdict::error(&error.to_string()),
    }
}
