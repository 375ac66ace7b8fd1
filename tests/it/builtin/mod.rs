//! The built-in agent, through the real binary. The tests look at what its model was sent, and at
//! the disk.

mod context;
mod kit;
mod rounds;
#[cfg(target_os = "linux")]
mod sandbox;
mod tools;

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::model::{Reply, ScriptedModel};
use crate::support::{KBMAIL, Machine, World};

/// A machine whose runner is the built-in agent, with a workspace called `project`.
struct Rig {
    machine: Machine,
    project: PathBuf,
    model: ScriptedModel,
    replies: Arc<Mutex<VecDeque<Reply>>>,
    world: World,
}

/// What `kbmail ask` came to.
struct Asked {
    answer: String,
    stderr: String,
    /// The results in the last request.
    results: Vec<String>,
}

impl Rig {
    fn new() -> Self {
        Self::with(|_| None)
    }

    /// `first` may answer a request before the queue of replies does.
    fn with(first: impl Fn(&Value) -> Option<Reply> + Send + Sync + 'static) -> Self {
        let (world, replies) = (World::folder(), Arc::<Mutex<VecDeque<Reply>>>::default());
        let queue = replies.clone();
        let model = ScriptedModel::start(move |request| {
            first(request).or_else(|| queue.lock().pop_front()).unwrap_or_else(|| say("Done."))
        });
        let mut machine = world.join("hermes");
        model.serve(&mut machine);
        let project = machine.user.join("project");
        fs::create_dir(&project).unwrap();
        machine.configure("workspaces.project", &format!("'{}'", project.display()));
        machine.configure("worker.runner", "'builtin'");
        machine.configure("worker.attempts", "1");
        // Wine has a PowerShell that does nothing.
        let shell = if cfg!(windows) { ", command = 'cmd'" } else { "" };
        machine.configure("runners.builtin", &format!("{{kind = 'builtin'{shell}}}"));
        Self { machine, project, model, replies, world }
    }

    /// After these replies, the model says "Done."
    fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        *self.replies.lock() = replies.into_iter().collect();
    }

    fn allow(&self, rules: &[&str]) {
        self.machine.configure("policy.allow", &json!(rules).to_string());
    }

    fn put(&self, name: &str, text: impl AsRef<[u8]>) {
        put(&self.project.join(name), text);
    }

    fn text(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.project.join(name)).ok()
    }

    /// Runs `kbmail` in the project, with this typed at its questions.
    fn here(&self, typed: &str, args: &[&str]) -> (bool, String, String) {
        let input = fs::File::open(self.world.save("typed", typed)).unwrap();
        let mut command = self.machine.command(args);
        let output = command.current_dir(&self.project).stdin(input).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        (output.status.success(), stdout, stderr)
    }

    #[track_caller]
    fn ask(&self, replies: impl IntoIterator<Item = Reply>) -> Asked {
        self.ask_with("", &[], replies)
    }

    #[track_caller]
    fn ask_with(
        &self,
        typed: &str,
        args: &[&str],
        replies: impl IntoIterator<Item = Reply>,
    ) -> Asked {
        self.script(replies);
        let (is_fine, answer, stderr) = self.here(typed, &[&["ask", "Do the job"], args].concat());
        assert!(is_fine, "{stderr}");
        Asked { answer, stderr, results: said(&self.last(), "tool") }
    }

    /// Sends this machine a task in the project, and has a worker do it.
    fn task(&self, args: &[&str], replies: impl IntoIterator<Item = Reply>) -> String {
        let task =
            self.machine.send(&[&["--to", "hermes", "--workspace", "project"], args].concat());
        self.work(replies);
        task
    }

    /// Each time a new worker, so that whatever lasts has crossed a restart.
    fn work(&self, replies: impl IntoIterator<Item = Reply>) {
        self.script(replies);
        self.machine.ok(&["run", "--once"]);
    }

    /// The task's latest message, which has to have this status.
    #[track_caller]
    fn report(&self, task: &str, status: &str) -> String {
        let shown = self.machine.json(&["show", task]);
        assert_eq!(shown["status"], status, "{shown:#}");
        shown["files"].as_array().unwrap().last().unwrap()["body"].as_str().unwrap().to_owned()
    }

    fn last(&self) -> Value {
        self.model.requests().pop().expect("the model was asked")
    }
}

fn put(path: &Path, text: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn say(text: &str) -> Reply {
    Reply::Text(text.into())
}

fn call(tool: &str, arguments: Value) -> Reply {
    calls(&[(tool, arguments.to_string())])
}

fn deferred(tool: &str, arguments: Value) -> Reply {
    call("call_tool", json!({"name": tool, "arguments": arguments}))
}

fn calls(calls: &[(&str, String)]) -> Reply {
    let calls = calls.iter().map(|(name, arguments)| {
        let id = format!("call_{:x}", fastrand::u64(..));
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
    });
    let message = json!({"content": null, "tool_calls": calls.collect::<Vec<_>>()});
    Reply::Choice(json!({"message": message, "finish_reason": "tool_calls"}))
}

fn shell(command: &str) -> Reply {
    call("shell", json!({"command": command}))
}

fn write(path: &str, text: &str) -> Reply {
    call("write", json!({"path": path, "text": text}))
}

fn read(path: &str) -> Reply {
    call("read", json!({"path": path}))
}

fn delegate(role: &str, task: &str) -> Reply {
    call("delegate", json!({"role": role, "task": task}))
}

fn said(request: &Value, role: &str) -> Vec<String> {
    let messages = request["messages"].as_array().unwrap().iter();
    let theirs = messages.filter(|message| message["role"] == role);
    theirs.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
}

fn tools_of(request: &Value) -> Vec<&str> {
    let tools = request["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

/// The o200k tokens of its `messages` and `tools`.
fn tokens(request: &Value) -> usize {
    let o200k = tiktoken_rs::o200k_base_singleton();
    ["messages", "tools"]
        .map(|key| o200k.encode_ordinary(&request[key].to_string()).len())
        .iter()
        .sum()
}

fn example(name: &str) -> String {
    let name = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    kbmail::agent::quote(&Path::new(KBMAIL).with_file_name("examples").join(name))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}
