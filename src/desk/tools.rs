//! The operations as a model's tools: found by name, and given arguments in JSON.
//!
//! Every request to a model pays for the tools that it lists, so only five operations are listed.
//! The rest are found with `search_tools` and called with `call_tool`.

use std::pin::Pin;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    Archive, Board, Cancel, Clerk, Desk, Inbox, List, Mark, MarkRead, Note, Operation, Overview,
    PostPlan, Reply, Retry, Search, SendTask, Show, Wait, memory,
};
use crate::model::{Arguments, Kind, Parameter, Signature};

static CORE: &[Tool] = &[
    Tool::of::<Inbox>(),
    Tool::of::<SendTask>(),
    Tool::of::<Wait>(),
    Tool::of::<Show>(),
    Tool::of::<Reply>(),
];

static RARE: &[Tool] = &[
    Tool::of::<List>(),
    Tool::of::<Search>(),
    Tool::of::<Overview>(),
    Tool::of::<Board>(),
    Tool::of::<PostPlan>(),
    Tool::of::<Cancel>(),
    Tool::of::<Retry>(),
    Tool::of::<Archive>(),
    Tool::of::<Note>(),
    Tool::of::<super::Resume>(),
    Tool::of::<memory::SearchMemory>(),
    Tool::of::<memory::Remember>(),
    Tool::of::<memory::ListMemory>(),
    Tool::of::<memory::ShowMemory>(),
    Tool::of::<memory::Forget>(),
    Tool::of::<memory::Import>(),
];

/// Only kbmail itself calls these, over a run's channel.
static INTERNAL: &[Tool] = &[Tool::of::<MarkRead>()];

static SEARCH_TOOLS: Signature = Signature::reading(
    "search_tools",
    "Find more tools: memory, resume, list, search, status, cancel.",
    &[Parameter::optional("query", Kind::Text, "")],
);

static CALL_TOOL: Signature = Signature::publishing(
    "call_tool",
    "Call a tool that search_tools found.",
    &[Parameter::required("name", Kind::Text, ""), Parameter::optional("arguments", Kind::Map, "")],
);

type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// What a model is told.
#[derive(Default)]
pub struct Told {
    pub text: String,
    /// The mail in it, for [`Desk::mark_read`].
    pub read: Vec<Mark>,
}

impl From<String> for Told {
    fn from(text: String) -> Self {
        Self { text, read: Vec::new() }
    }
}

/// An operation whose type is known only by its name.
pub struct Tool {
    pub signature: Signature,
    call: for<'a> fn(&'a Desk, Value) -> Pending<'a, Told>,
    perform: for<'a> fn(&'a Clerk, Value) -> Pending<'a, Value>,
}

/// What a model's call comes to.
pub enum Call {
    /// It needed no mailbox.
    Answered(String),
    Of(&'static Tool, Value),
}

impl Tool {
    const fn of<O: Operation>() -> Self {
        Self {
            signature: O::SIGNATURE,
            call: |desk, arguments| {
                Box::pin(async move {
                    let mut operation: O = serde_json::from_value(arguments)?;
                    let output = desk.call(&mut operation).await?;
                    Ok(operation.tell(output))
                })
            },
            perform: |clerk, request| {
                Box::pin(async move {
                    let operation: O = serde_json::from_value(request)?;
                    Ok(serde_json::to_value(operation.perform(clerk).await?)?)
                })
            },
        }
    }

    /// The tools that a model is shown.
    pub fn listed() -> impl Iterator<Item = &'static Signature> {
        CORE.iter().map(|tool| &tool.signature).chain([&SEARCH_TOOLS, &CALL_TOOL])
    }

    /// Finds the tool that a model means, and checks its arguments.
    pub fn resolve(name: &str, arguments: Arguments) -> Result<Call> {
        let text =
            |arguments: &Value, name: &str| arguments[name].as_str().unwrap_or_default().to_owned();
        if name == SEARCH_TOOLS.name {
            return Ok(Call::Answered(search(&text(&SEARCH_TOOLS.check(arguments)?, "query"))));
        }
        if name == CALL_TOOL.name {
            let call = CALL_TOOL.check(arguments)?;
            let arguments = call["arguments"].as_object().cloned().unwrap_or_default();
            return Self::resolve(&text(&call, "name"), arguments);
        }
        let tool = CORE.iter().chain(RARE).find(|tool| tool.signature.name == name);
        let tool =
            tool.with_context(|| format!("there is no tool `{name}`; search_tools lists them"))?;
        Ok(Call::Of(tool, tool.signature.check(arguments)?))
    }

    pub async fn call(&self, desk: &Desk, arguments: Value) -> Result<Told> {
        (self.call)(desk, arguments).await
    }

    /// The worker's half of a call that came over a run's channel.
    pub(super) async fn perform(clerk: &Clerk, name: &str, request: Value) -> Result<Value> {
        let tool = CORE.iter().chain(RARE).chain(INTERNAL).find(|tool| tool.signature.name == name);
        let tool = tool.with_context(|| format!("the worker has no operation `{name}`"))?;
        (tool.perform)(clerk, request).await
    }
}

/// A query that matches nothing gets every tool, which costs less than a second try.
fn search(query: &str) -> String {
    let query = query.to_lowercase();
    let lines: Vec<_> = RARE.iter().map(|tool| tool.signature.line()).collect();
    let matches = |line: &&str| {
        let line = line.to_lowercase();
        query.split_whitespace().any(|word| word.len() > 2 && line.contains(word))
    };
    let found: Vec<_> = lines.iter().map(String::as_str).filter(matches).collect();
    if found.is_empty() { lines.join("\n") } else { found.join("\n") }
}
