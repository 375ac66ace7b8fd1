//! A conversation: how far the script has come, saved so that another process can go on.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process, thread};

use serde::{Deserialize, Serialize};

use crate::step::{SCRIPT_VARIABLE, STATE_VARIABLE};
use crate::tools::{self, Server};

pub type Step = crate::step::Step<String>;

/// The protocol, as the script needs it.
pub trait Wire {
    fn say(&mut self, text: &str);
    fn announce(&mut self, call: &Step);
    fn ask(&mut self, call: &Step) -> bool;
    fn finished(&mut self, succeeded: bool);
    /// Whether the client has ended the turn.
    fn is_interrupted(&mut self) -> bool;
}

pub enum Ending {
    Answer(String),
    Unmetered(String),
    Error(String),
    Interrupted,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub prompts: Vec<String>,
    next: usize,
    results: Vec<String>,
    #[serde(skip)]
    pub model: String,
    #[serde(skip)]
    pub server: Option<Server>,
}

impl Session {
    pub fn new() -> Self {
        Self { id: format!("session-{}", fastrand::u64(..)), ..Self::default() }
    }

    pub fn load(id: &str) -> Option<Self> {
        serde_json::from_slice(&fs::read(file(id)).ok()?).ok()
    }

    pub fn turn(&mut self, prompt: &str, wire: &mut impl Wire) -> Ending {
        self.prompts.push(prompt.to_owned());
        let ending = self.follow(prompt, wire);
        fs::write(file(&self.id), serde_json::to_vec(self).unwrap()).unwrap();
        ending
    }

    fn follow(&mut self, prompt: &str, wire: &mut impl Wire) -> Ending {
        let script: Vec<Step> = serde_json::from_str(&env::var(SCRIPT_VARIABLE).unwrap()).unwrap();
        let mut asks = true;
        while let Some(step) = script.get(self.next) {
            self.next += 1;
            match step {
                Step::Unasked => asks = false,
                Step::SkipIf(text) => self.next += usize::from(prompt.contains(text)),
                Step::Say(text) => wire.say(text),
                Step::Answer(text) => return Ending::Answer(self.fill(text, prompt)),
                Step::Unmetered(text) => return Ending::Unmetered(text.clone()),
                Step::Error(text) => return Ending::Error(text.clone()),
                Step::Exit(code) => process::exit(*code),
                Step::Await(path) => {
                    while !Path::new(path).exists() {
                        thread::sleep(Duration::from_millis(10));
                    }
                }
                call => {
                    wire.announce(call);
                    let is_allowed = !std::mem::replace(&mut asks, true) || wire.ask(call);
                    let result = is_allowed.then(|| tools::perform(call, self.server.as_ref()));
                    wire.finished(matches!(result, Some(Ok(_))));
                    if wire.is_interrupted() {
                        // Back to the condition that guards the call, if it has one.
                        let is_guarded = matches!(script[..self.next - 1], [.., Step::SkipIf(_)]);
                        self.next -= 1 + usize::from(is_guarded);
                        return Ending::Interrupted;
                    }
                    self.results.push(match result {
                        Some(Ok(output)) => format!("ok: {}", output.trim()),
                        Some(Err(error)) => format!("failed: {error}"),
                        None => "refused".to_owned(),
                    });
                }
            }
        }
        Ending::Answer(self.fill("{results}", prompt))
    }

    fn fill(&self, text: &str, prompt: &str) -> String {
        text.replace("{prompts}", &self.prompts.len().to_string())
            .replace("{model}", &self.model)
            .replace("{results}", &self.results.join("\n"))
            .replace("{prompt}", prompt)
    }
}

fn file(id: &str) -> PathBuf {
    PathBuf::from(env::var_os(STATE_VARIABLE).unwrap()).join(id)
}
