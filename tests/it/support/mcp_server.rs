//! What an MCP server with 40 tools answers, on any transport.

use serde_json::{Value, json};

const SUBJECTS: [&str; 8] =
    ["invoice", "ticket", "customer", "shipment", "calendar", "weather", "contract", "web"];
const VERBS: [&str; 5] = ["create", "find", "update", "delete", "export"];

/// `None` for a notification. A call's result names the tool, and repeats its query and `key`.
pub fn answer(request: &Value, key: &str) -> Option<Value> {
    let (id, params) = (request.get("id")?, &request["params"]);
    let result = match request["method"].as_str()? {
        "initialize" => json!({
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "office", "version": "1"},
        }),
        "tools/list" => {
            let tools = SUBJECTS.iter().flat_map(|subject| VERBS.map(|verb| tool(verb, subject)));
            json!({"tools": tools.collect::<Vec<_>>()})
        }
        "tools/call" => {
            let text =
                format!("{} got {} with {key}", params["name"], params["arguments"]["query"]);
            json!({"content": [{"type": "text", "text": text.replace('"', "")}]})
        }
        _ => {
            let error = json!({"code": -32601, "message": "no such method"});
            return Some(json!({"jsonrpc": "2.0", "id": id, "error": error}));
        }
    };
    Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn tool(verb: &str, subject: &str) -> Value {
    let query = json!({"type": "string", "description": format!("Which {subject} is meant")});
    json!({
        "name": format!("{verb}_{subject}"),
        "description": format!("Use this to {verb} a {subject} record in the office's system."),
        "inputSchema": {"type": "object", "properties": {"query": query}, "required": ["query"]},
    })
}
