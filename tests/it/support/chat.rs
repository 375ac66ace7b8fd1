//! A chat program's end of `kbmail mcp`, written from the protocol and not with the server's library.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::Machine;

/// The server is killed when this is dropped.
pub struct Chat {
    server: Child,
    answers: BufReader<ChildStdout>,
    last_id: u64,
}

impl Chat {
    pub fn open(machine: &Machine) -> Self {
        let mut command = machine.command(&["mcp"]);
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap());
        let mut chat = Self { server, answers, last_id: 0 };
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        assert_eq!(chat.request("initialize", hello)["serverInfo"]["name"], "kbmail");
        chat.notify("notifications/initialized", json!({}));
        chat
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Gives the request's id, and does not wait for its answer.
    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        );
        self.last_id
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let answer: Value = serde_json::from_str(&line).unwrap();
        assert!(answer["id"] == id && answer["error"].is_null(), "{answer}");
        answer["result"].clone()
    }

    /// The text of a call that has to succeed.
    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments, false)
    }

    /// The text of a call that has to fail.
    #[track_caller]
    pub fn fails(&mut self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments, true)
    }

    /// Gives the new task's id.
    #[track_caller]
    pub fn send(&mut self, arguments: Value) -> String {
        self.ok("send", arguments).split(' ').nth(1).unwrap().to_owned()
    }

    /// Closes the server's stdin, as a chat that ends does.
    pub fn leave(&mut self) {
        self.server.stdin.take();
    }

    pub fn close(mut self) {
        self.leave();
        assert!(self.server.wait().unwrap().success());
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value, is_error: bool) -> String {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(result["isError"] == true, is_error, "{tool}: {result}");
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }

    fn write(&mut self, message: Value) {
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }
}

impl Drop for Chat {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}
