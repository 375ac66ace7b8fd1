//! Finding what a request does not list: the rarer tools, roles, skills and MCP servers' tools.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::servers::MAIL_PREFIX;
use super::{Agent, Input, Own, Rank, some_of};
use crate::agent::Effect;
use crate::agent::builtin::kit::Skill;
use crate::home::Tool;
use crate::memory::rank;
use crate::model::{Arguments, Kind, Parameter, Signature};

const MAX_FINDS: usize = 6;
/// In tokens, for the names that every request carries.
const ROOM_FOR_NAMES: usize = 100;

pub static SEARCH_TOOLS: Signature = Signature::reading(
    "search_tools",
    "Find more tools and skills",
    &[Parameter::optional("query", Kind::Text, "")],
);

pub static CALL_TOOL: Signature = Signature::reading(
    "call_tool",
    "Call one that was found.",
    &[Parameter::required("name", Kind::Text, ""), Parameter::optional("arguments", Kind::Map, "")],
);

pub static SKILL: Signature =
    Signature::reading("skill", "Load a skill.", &[Parameter::required("name", Kind::Text, "")]);

pub static MORE: Signature = Signature::reading(
    "more",
    "Read on in an output that was cut or dropped.",
    &[Parameter::required("id", Kind::Text, ""), Parameter::optional("from", Kind::Number, "byte")],
);

struct Entry {
    name: String,
    /// What it is found by.
    about: String,
    /// How to call it.
    line: String,
}

impl Entry {
    /// From a line such as `list(status?) Tasks, newest first.`
    fn of_line(line: String) -> Self {
        let name = line.split('(').next().unwrap_or_default().to_owned();
        let about = line.split_once(") ").map_or("", |(_, about)| about).to_owned();
        Self { name, about, line }
    }

    fn of_server(prefix: &str, tool: &rmcp::model::Tool) -> Self {
        let name = format!("{prefix}{}", tool.name);
        let about = format!("{:.600}", tool.description.as_deref().unwrap_or_default());
        let mut schema = (*tool.input_schema).clone();
        schema.retain(|key, _| !["$schema", "type", "title"].contains(&key.as_str()));
        Self { line: format!("{name} {} {about}", Value::Object(schema)), name, about }
    }

    fn of_choice(tool: &str, key: &str, name: &str, about: &str) -> Self {
        let line = format!("{tool} {} {about:.600}", json!({key: name}));
        Self { name: name.to_owned(), about: about.to_owned(), line }
    }
}

impl Agent<'_> {
    fn skills(&self) -> impl Iterator<Item = &Skill> {
        self.run.kit.skills.values().filter(|skill| !skill.needs_mail() || self.has(Tool::Mail))
    }

    /// Only names, and no server is started for them.
    pub(super) fn about_catalogue(&self) -> String {
        let mail = ["mail", "board", "memory"].into_iter().filter(|_| self.has(Tool::Mail));
        let servers = self.run.kit.servers.keys().filter(|_| self.has(Tool::Other));
        let names = mail.chain(servers.map(|name| name.as_str()));
        let names = some_of(names.chain(self.skills().map(|it| it.name.as_str())), ROOM_FOR_NAMES);
        if names.is_empty() { ".".into() } else { format!(": {names}") }
    }

    pub(super) async fn search_tools(&self, query: &str) -> String {
        let (entries, troubles) = self.catalogue().await;
        let words = |entry: &Entry| format!("{} {}", entry.name.replace('_', " "), entry.about);
        let words: Vec<_> = entries.iter().map(words).collect();
        let hits = rank(&query.replace('_', " "), words.iter().map(String::as_str));
        let named = entries.iter().find(|entry| entry.name == query);
        let near = hits.iter().filter(|hit| hit.is_near(hits[0])).map(|hit| &entries[hit.at]);
        let mut lines: Vec<_> = match named {
            Some(entry) => vec![entry.line.clone()],
            None => near.take(MAX_FINDS).map(|entry| entry.line.clone()).collect(),
        };
        if lines.is_empty() {
            let names: Vec<_> = entries.iter().map(|entry| entry.name.as_str()).collect();
            lines.push(format!("Search for one of these by name: {}", names.join(", ")));
        }
        lines.extend(troubles);
        lines.join("\n")
    }

    /// With a line for each server that could not be asked.
    async fn catalogue(&self) -> (Vec<Entry>, Vec<String>) {
        let rare = self.own_tools().filter(|tool| !self.is_core(*tool) && *tool != Own::Skill);
        let mut entries: Vec<_> = rare.map(|it| Entry::of_line(it.signature().line())).collect();
        for skill in self.skills() {
            entries.push(Entry::of_choice(SKILL.name, "name", &skill.name, &skill.description));
        }
        for role in self.roles().filter(|_| self.rank == Rank::Main) {
            entries.push(Entry::of_choice(
                "delegate",
                "role",
                role.name.as_str(),
                &role.description,
            ));
        }
        let mut troubles = Vec::new();
        let mut add = |name: &str, found: Result<Vec<Entry>>| match found {
            Ok(found) => entries.extend(found),
            Err(error) => {
                tracing::warn!("{name}: {error:#}");
                troubles.push(format!("{name}: {error:#}"));
            }
        };
        if self.has(Tool::Mail) {
            add("kbmail", self.mail_tools().await);
        }
        let servers = self.run.kit.servers.iter().filter(|_| self.has(Tool::Other));
        let asked = servers.map(async |(name, server)| (name, server.tools(self.run).await));
        for (name, tools) in futures_util::future::join_all(asked.collect::<Vec<_>>()).await {
            let entry = |tool| Entry::of_server(&format!("mcp__{name}__"), tool);
            add(name.as_str(), tools.map(|tools| tools.iter().map(entry).collect()));
        }
        (entries, troubles)
    }

    /// kbmail's server defers its rarer tools too, and names them all for an empty query.
    async fn mail_tools(&self) -> Result<Vec<Entry>> {
        let mail = &self.run.kit.mail;
        let listed = mail.tools(self.run).await?.iter();
        let listed = listed.filter(|it| ![SEARCH_TOOLS.name, CALL_TOOL.name].contains(&&*it.name));
        let mut entries: Vec<_> = listed.map(|tool| Entry::of_server(MAIL_PREFIX, tool)).collect();
        let rare = mail.call(self.run, SEARCH_TOOLS.name, Arguments::new()).await?;
        entries.extend(rare.lines().map(|line| Entry::of_line(format!("{MAIL_PREFIX}{line}"))));
        entries.iter_mut().for_each(|entry| entry.about += " mail");
        Ok(entries)
    }

    pub(super) async fn skill(&self, input: Input) -> Result<String> {
        let skill = self.skills().find(|skill| skill.name == input.text("name"));
        let skill = skill.context("there is no such skill; search_tools finds them")?;
        self.run.admit(&input.action(Effect::Nothing)).await?;
        Ok(skill.open(&self.run.job.workspace))
    }
}
