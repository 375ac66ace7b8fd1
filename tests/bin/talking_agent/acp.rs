//! The agent's side of ACP.

use serde_json::{Value, json};

use crate::session::{Ending, Session, Step, Wire};
use crate::step::TOKENS;
use crate::tools::Server;
use crate::{receive, send};

pub fn serve() {
    let mut session = Session::new();
    loop {
        let request = receive();
        let params = &request["params"];
        let mut wire = Acp { session: session.id.clone(), calls: 0, is_cancelled: false };
        let reply = match request["method"].as_str().unwrap() {
            "initialize" => {
                Ok(json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": true}}))
            }
            "session/new" => {
                session.server = server(params);
                Ok(json!({"sessionId": session.id}))
            }
            "session/load" => match Session::load(params["sessionId"].as_str().unwrap()) {
                Some(loaded) => {
                    session = loaded;
                    session.server = server(params);
                    wire.session = session.id.clone();
                    wire.say("Something that was said in an earlier round.");
                    Ok(Value::Null)
                }
                None => Err("no such session".to_owned()),
            },
            "session/set_model" => {
                session.model = params["modelId"].as_str().unwrap().to_owned();
                Ok(json!({}))
            }
            "session/prompt" => {
                let usage = json!({"inputTokens": TOKENS - 20, "outputTokens": 20});
                match session.turn(params["prompt"][0]["text"].as_str().unwrap(), &mut wire) {
                    Ending::Answer(text) => {
                        text.split_inclusive(' ').for_each(|word| wire.say(word));
                        Ok(json!({"stopReason": "end_turn", "usage": usage}))
                    }
                    Ending::Unmetered(text) => {
                        wire.say(&text);
                        Ok(json!({"stopReason": "end_turn"}))
                    }
                    Ending::Interrupted => Ok(json!({"stopReason": "cancelled", "usage": usage})),
                    Ending::Error(text) => Err(text),
                }
            }
            _ => continue,
        };
        send(match reply {
            Ok(result) => json!({"jsonrpc": "2.0", "id": request["id"], "result": result}),
            Err(message) => {
                let error = json!({"code": -32603, "message": message});
                json!({"jsonrpc": "2.0", "id": request["id"], "error": error})
            }
        });
    }
}

fn server(params: &Value) -> Option<Server> {
    let mut server = params["mcpServers"].get(0)?.clone();
    assert_eq!(server["name"], "kbmail");
    let variables = server["env"].as_array().unwrap().iter();
    server["env"] = variables
        .map(|variable| (variable["name"].as_str().unwrap(), variable["value"].clone()))
        .collect();
    Some(serde_json::from_value(server).unwrap())
}

struct Acp {
    session: String,
    calls: u32,
    is_cancelled: bool,
}

impl Acp {
    fn call_id(&self) -> String {
        format!("call-{}", self.calls)
    }

    fn update(&self, kind: &str, mut update: Value) {
        update["sessionUpdate"] = kind.into();
        let params = json!({"sessionId": self.session, "update": update});
        send(json!({"jsonrpc": "2.0", "method": "session/update", "params": params}));
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        send(json!({"jsonrpc": "2.0", "id": "asked", "method": method, "params": params}));
        loop {
            match receive() {
                message if message["method"] == "session/cancel" => self.is_cancelled = true,
                reply => return reply,
            }
        }
    }
}

impl Wire for Acp {
    fn say(&mut self, text: &str) {
        self.update("agent_message_chunk", json!({"content": {"type": "text", "text": text}}));
    }

    fn announce(&mut self, call: &Step) {
        self.calls += 1;
        let on = |kind: &str, path: &str, input: Value| json!({"kind": kind, "title": path, "locations": [{"path": path}], "rawInput": input});
        let mut call = match call {
            Step::Read(path) => on("read", path, json!({"path": path})),
            Step::Write(path, text) => on("edit", path, json!({"path": path, "content": text})),
            Step::Delete(path) => on("delete", path, json!({"path": path})),
            Step::Shell(line) => {
                // A model words its description anew each time.
                let input = json!({"command": line, "description": fastrand::u64(..).to_string()});
                json!({"kind": "execute", "title": line, "rawInput": input})
            }
            Step::Fetch(url) => json!({"kind": "fetch", "title": url, "rawInput": {"url": url}}),
            Step::Mail(tool, _) => json!({"title": format!("mcp__kbmail__{tool}")}),
            Step::Other(name) => json!({"kind": "other", "title": name, "rawInput": {}}),
            _ => unreachable!("not a tool call"),
        };
        call["toolCallId"] = self.call_id().into();
        self.update("tool_call", call);
    }

    fn ask(&mut self, _: &Step) -> bool {
        let options = ["allow_always", "allow_once", "reject_always", "reject_once"]
            .map(|kind| json!({"optionId": format!("id-{kind}"), "name": kind, "kind": kind}));
        let call = json!({"toolCallId": self.call_id()});
        let params = json!({"sessionId": self.session, "toolCall": call, "options": options});
        let reply = self.request("session/request_permission", params);
        match reply["result"]["outcome"]["optionId"].as_str() {
            Some("id-allow_once") => true,
            Some("id-reject_once") | None => false,
            Some(lasting) => panic!("the client chose {lasting}"),
        }
    }

    fn finished(&mut self, succeeded: bool) {
        let status = if succeeded { "completed" } else { "failed" };
        self.update("tool_call_update", json!({"toolCallId": self.call_id(), "status": status}));
    }

    /// A cancellation that is on its way arrives before the reply to a later request.
    fn is_interrupted(&mut self) -> bool {
        assert_eq!(self.request("_talking/ping", json!({}))["error"]["code"], -32601);
        self.is_cancelled
    }
}
