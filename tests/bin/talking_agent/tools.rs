//! Really does what a tool call says.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::session::Step;

/// An MCP server that the client has registered.
#[derive(Deserialize)]
pub struct Server {
    command: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

pub fn perform(call: &Step, server: Option<&Server>) -> io::Result<String> {
    match call {
        Step::Read(path) => fs::read_to_string(path),
        Step::Write(path, text) => fs::write(path, text).map(|()| "written".into()),
        Step::Delete(path) => fs::remove_file(path).map(|()| "deleted".into()),
        Step::Shell(line) => shell(line),
        Step::Mail(tool, arguments) => {
            server.ok_or_else(|| io::Error::other("no such server"))?.call(tool, arguments)
        }
        _ => Ok("allowed".into()),
    }
}

fn shell(line: &str) -> io::Result<String> {
    let mut command = Command::new(if cfg!(windows) { "cmd" } else { "sh" });
    #[cfg(unix)]
    command.args(["-c", line]);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::raw_arg(&mut command, format!("/S /C \"{line}\""));
    let output = command.output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(io::Error::other(text.trim())) }
}

impl Server {
    fn call(&self, tool: &str, arguments: &str) -> io::Result<String> {
        let mut command = Command::new(&self.command);
        // Real agents keep most of their own environment from a server.
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("KBMAIL_")) {
            command.env_remove(name);
        }
        command.args(&self.args).envs(&self.env).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn()?;
        let mut input = server.stdin.take().unwrap();
        let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut exchange = |message: Value| -> io::Result<Value> {
            writeln!(input, "{message}")?;
            match message["id"] {
                Value::Null => Ok(Value::Null),
                _ => Ok(output.next().ok_or(io::ErrorKind::UnexpectedEof)??.parse()?),
            }
        };
        let client = json!({"name": "talking-agent", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        exchange(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}))?;
        exchange(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        let call = json!({"name": tool, "arguments": arguments.parse::<Value>()?});
        let reply =
            exchange(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}))?;
        drop(input);
        server.wait()?;
        match reply["result"]["content"][0]["text"].as_str() {
            Some(text) if reply["result"]["isError"] != true => Ok(text.to_owned()),
            text => Err(io::Error::other(text.map_or_else(|| reply.to_string(), str::to_owned))),
        }
    }
}
