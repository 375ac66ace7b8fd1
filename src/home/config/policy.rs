//! `[policy]`: what the owner allows in advance, one rule a string.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, bail};
use serde::Deserialize;

use super::{Config, expand_tilde};
use crate::protocol::Label;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyConfig {
    allow: Vec<Rule>,
    roles: BTreeMap<Label, Rules>,
    workspaces: BTreeMap<Label, Rules>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    allow: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Rule {
    /// At or below a path. A relative one starts from the workspace.
    Files(Access, PathBuf),
    Run {
        words: Vec<String>,
        takes_more: bool,
    },
    /// A host, `*.` and a domain, or `*` for any public host.
    Fetch {
        host: String,
        port: Option<u16>,
    },
    Search,
    Send,
    Remember,
    /// One that kbmail does not know, by the agent's name for it.
    Tool(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Delete,
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let (verb, rest) = typed.trim().split_once(' ').unwrap_or((typed.trim(), ""));
        let rule = match (verb, rest.trim()) {
            ("search", "") => Ok(Self::Search),
            ("send", "") => Ok(Self::Send),
            ("remember", "") => Ok(Self::Remember),
            ("read", path) => files(Access::Read, path),
            ("write", path) => files(Access::Write, path),
            ("delete", path) => files(Access::Delete, path),
            ("run", command) => run(command),
            ("fetch", host) => fetch(host),
            ("tool", name) if !name.is_empty() => Ok(Self::Tool(name.to_owned())),
            _ => Err("a rule is `read PATH`, `write PATH`, `delete PATH`, `run COMMAND`, \
                      `fetch HOST`, `tool NAME`, `search`, `send` or `remember`"),
        };
        rule.map_err(|advice| format!("`{typed}` is not a rule; {advice}"))
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        typed.parse()
    }
}

fn files(access: Access, typed: &str) -> Result<Rule, &'static str> {
    let path = expand_tilde(Path::new(typed));
    let stays_below = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if typed.is_empty() {
        Err("add a path, or `.` for the workspace")
    } else if typed.contains(['*', '"']) || typed.starts_with(['\'', '$', '%']) {
        Err("name a file or folder without wildcards, quotes or variables")
    } else if !path.is_absolute() && !path.components().all(stays_below) {
        Err("give a path outside the workspace in full, or from `~`")
    } else {
        Ok(Rule::Files(access, path))
    }
}

fn run(typed: &str) -> Result<Rule, &'static str> {
    let fixed = typed.strip_suffix(" *");
    match plain_words(fixed.unwrap_or(typed)) {
        Some(words) => Ok(Rule::Run { words, takes_more: fixed.is_some() }),
        None => Err("give one command in plain words, with `/` in paths and no shell syntax; a \
                     final ` *` stands for more arguments"),
    }
}

fn fetch(typed: &str) -> Result<Rule, &'static str> {
    let (host, port) = match typed.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
        Some((host, Ok(port))) => (host, Some(port)),
        _ => (typed, None),
    };
    let (wildcard, name) = host.strip_prefix("*.").map_or(("", host), |name| ("*.", name));
    match url::Host::parse(name) {
        Ok(name) if host == "*" || !name.to_string().contains('*') => {
            Ok(Rule::Fetch { host: format!("{wildcard}{name}"), port })
        }
        _ => Err("name a host, as in `docs.rs`, `*.example.org` or `localhost:8080`"),
    }
}

/// The words of a command that sh, PowerShell and cmd all read as one program and its arguments.
/// Rather than parse three shells, it refuses every character that is special in any of them.
pub fn plain_words(command: &str) -> Option<Vec<String>> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:=+".contains(c);
    let mut words = Vec::new();
    let mut rest = command.trim_matches(' ');
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            '"' | '\'' => rest[1..].split_once(first)?,
            _ => rest.split_at(rest.find(' ').unwrap_or(rest.len())),
        };
        let is_whole = after.is_empty() || after.starts_with(' ');
        if !is_whole || !word.chars().all(|c| c == ' ' || is_plain(c)) {
            return None;
        }
        words.push(word.to_owned());
        rest = after.trim_start_matches(' ');
    }
    (!words.is_empty()).then_some(words)
}

impl Config {
    /// Whether the workspace of that name is this folder, however each is spelt.
    pub fn is_workspace(&self, name: &Label, dir: &Path) -> bool {
        let real = |path: &Path| expand_tilde(path).canonicalize().ok();
        let path = self.workspaces.get(name).and_then(|path| real(path));
        path.is_some() && path == real(dir)
    }

    /// The rules for a run in this role that starts in this folder.
    pub fn rules(&self, role: &Label, dir: &Path) -> Vec<Rule> {
        let here = self.policy.workspaces.iter().filter(|(name, _)| self.is_workspace(name, dir));
        let scoped = here.map(|(_, rules)| rules).chain(self.policy.roles.get(role));
        self.policy.allow.iter().chain(scoped.flat_map(|rules| &rules.allow)).cloned().collect()
    }

    /// Rules under a misspelt name would never apply, and nothing would say why.
    pub fn check_policy(&self) -> Result<()> {
        let PolicyConfig { roles, workspaces, .. } = &self.policy;
        if let Some(name) = roles.keys().find(|name| self.role(Some(name)).is_none()) {
            bail!("[policy.roles.{}] names no role that is on offer", name.as_str());
        }
        if let Some(name) = workspaces.keys().find(|&name| !self.workspaces.contains_key(name)) {
            bail!("[policy.workspaces.{}] names nothing in [workspaces]", name.as_str());
        }
        Ok(())
    }
}
