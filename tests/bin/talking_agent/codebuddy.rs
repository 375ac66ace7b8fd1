//! CodeBuddy's side of its stream-json protocol.

use serde_json::{Value, json};

use crate::session::{Ending, Session, Step, Wire};
use crate::step::TOKENS;
use crate::{receive, send};

pub fn serve() {
    let arguments: Vec<_> = std::env::args().collect();
    // The first counts, so that a test can put its own in the runner's command.
    let option = |name: &str| Some(&arguments[arguments.iter().position(|it| it == name)? + 1]);
    let hello = receive();
    let response = json!({"subtype": "success", "request_id": hello["request_id"]});
    send(json!({"type": "control_response", "response": response}));
    let mut session = match option("--resume").map(|id| Session::load(id)) {
        None => Session::new(),
        Some(None) => return send(json!({"type": "error", "error": "No conversation found"})),
        Some(Some(session)) => {
            send(json!({"type": "result", "is_error": false, "result": "An earlier answer."}));
            session
        }
    };
    session.model = option("--model").cloned().unwrap_or_default();
    session.server = option("--mcp-config").map(|path| {
        let servers: Value = std::fs::read_to_string(path).unwrap().parse().unwrap();
        serde_json::from_value(servers["mcpServers"]["kbmail"].clone()).unwrap()
    });

    let prompt = receive()["message"]["content"].take();
    let hooks = match option("--hooks") {
        Some(_) => Value::Null,
        None => hello["request"]["hooks"].clone(),
    };
    let mut wire = Stream { hooks, calls: 0, is_interrupted: false };
    let mode = option("--permission-mode");
    wire.hook("UserPromptSubmit", json!({"session_id": session.id, "permission_mode": mode}));
    send(json!({"type": "system", "subtype": "status"}));
    // The time that a model would take.
    wire.is_interrupted();

    let ending = session.turn(prompt.as_str().unwrap(), &mut wire);
    let usage = json!({"delta": {"usage": {"input_tokens": TOKENS - 20, "output_tokens": 20}}});
    let usage = json!({"codebuddy.ai/turnUsage": usage});
    send(json!({"type": "system", "subtype": "usage_update", "_meta": usage}));
    let mut result = match ending {
        Ending::Answer(text) | Ending::Unmetered(text) => {
            json!({"is_error": false, "result": text})
        }
        Ending::Error(text) => json!({"is_error": true, "errors": [text]}),
        Ending::Interrupted => {
            json!({"is_error": false, "result": "Narration.", "terminal_reason": "aborted_tools"})
        }
    };
    result["type"] = "result".into();
    send(result);
    loop {
        receive();
    }
}

struct Stream {
    hooks: Value,
    calls: u32,
    is_interrupted: bool,
}

impl Stream {
    fn request(&mut self, mut request: Value) -> Value {
        request["tool_use_id"] = format!("call-{}", self.calls).into();
        send(json!({"type": "control_request", "request_id": "asked", "request": request}));
        loop {
            match receive() {
                message if message["request"]["subtype"] == "interrupt" => {
                    self.is_interrupted = true;
                }
                mut reply => return reply["response"]["response"].take(),
            }
        }
    }

    fn hook(&mut self, event: &str, input: Value) -> Value {
        match self.hooks[event][0]["hookCallbackIds"][0].clone() {
            Value::Null => Value::Null,
            id => {
                self.request(json!({"subtype": "hook_callback", "callback_id": id, "input": input}))
            }
        }
    }
}

impl Wire for Stream {
    fn say(&mut self, text: &str) {
        send(
            json!({"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}),
        );
    }

    fn announce(&mut self, _: &Step) {
        self.calls += 1;
    }

    fn ask(&mut self, call: &Step) -> bool {
        let bash = |line| json!({"command": line, "description": fastrand::u64(..).to_string()});
        let (tool, input) = match call {
            Step::Read(path) => ("Read".into(), json!({"file_path": path})),
            Step::Write(path, text) => {
                ("Write".into(), json!({"file_path": path, "content": text}))
            }
            Step::Delete(path) => ("Bash".into(), bash(&format!("rm {path}"))),
            Step::Shell(line) => ("Bash".into(), bash(line)),
            Step::Fetch(url) => ("WebFetch".into(), json!({"url": url})),
            Step::Mail(tool, _) => (format!("mcp__kbmail__{tool}"), json!({})),
            Step::Other(name) => (name.clone(), json!({})),
            _ => unreachable!("not a tool call"),
        };
        let ruling = self.hook("PreToolUse", json!({"tool_name": tool, "tool_input": input}));
        let again = json!({"subtype": "can_use_tool", "tool_name": tool, "input": input});
        ruling["hookSpecificOutput"]["permissionDecision"] != "deny"
            && (tool != "Bash" || self.request(again)["allowed"] == true)
    }

    fn finished(&mut self, _: bool) {}

    /// An interruption that is on its way arrives before the reply to a later request.
    fn is_interrupted(&mut self) -> bool {
        self.request(json!({"subtype": "ping"}));
        self.is_interrupted
    }
}
