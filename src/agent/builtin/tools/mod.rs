//! The tools. A request lists only the role's core ones, and the rest are found by a search.

mod catalogue;
mod delegate;
mod files;
mod search;
mod servers;
mod shell;
mod web;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use strum::{EnumIter, IntoEnumIterator};

pub use shell::usual_shell;

use super::conversation::Conversation;
use super::kit::Kit;
use super::turns::{Agent, Rank};
use crate::agent::{Action, Effect};
use crate::home::Tool;
use crate::model::{Arguments, Signature, ToolCall};

/// The agent's own tools.
#[derive(Clone, Copy, PartialEq, Eq, EnumIter)]
enum Own {
    Read,
    Search,
    Write,
    Edit,
    Shell,
    Fetch,
    WebSearch,
    Delegate,
    SearchTools,
    CallTool,
    Skill,
    More,
}

impl Own {
    fn signature(self) -> &'static Signature {
        match self {
            Self::Read => &files::READ,
            Self::Search => &search::SEARCH,
            Self::Write => &files::WRITE,
            Self::Edit => &files::EDIT,
            Self::Shell => &shell::SHELL,
            Self::Fetch => &web::FETCH,
            Self::WebSearch => &web::WEB_SEARCH,
            Self::Delegate => &delegate::DELEGATE,
            Self::SearchTools => &catalogue::SEARCH_TOOLS,
            Self::CallTool => &catalogue::CALL_TOOL,
            Self::Skill => &catalogue::SKILL,
            Self::More => &catalogue::MORE,
        }
    }
}

/// A server that has not started gets the benefit of the doubt. It starts before any call to it.
pub fn could_be_tool(kit: &Kit, name: &str) -> bool {
    Own::iter().any(|tool| tool.signature().name == name)
        || servers::is_mail_tool(name)
        || kit.server_of(name).is_some_and(|(server, tool)| !server.lacks(tool))
}

/// A call of one of them, with arguments that fit its signature.
struct Input {
    tool: &'static str,
    arguments: Value,
}

impl Input {
    fn text(&self, name: &str) -> &str {
        self.arguments[name].as_str().unwrap_or_default()
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.arguments[name].as_u64().map(|number| number.try_into().unwrap_or(usize::MAX))
    }

    fn action(&self, effect: Effect) -> Action {
        Action { tool: self.tool.to_owned(), input: self.arguments.clone(), effect }
    }
}

impl Agent<'_> {
    fn own_tools(&self) -> impl Iterator<Item = Own> {
        Own::iter().filter(|tool| match tool {
            Own::Read | Own::Search => self.has(Tool::Read),
            Own::Write | Own::Edit => self.has(Tool::Write),
            Own::Shell => self.has(Tool::Shell),
            Own::Fetch | Own::WebSearch => self.has(Tool::Web),
            Own::Delegate => self.rank == Rank::Main,
            Own::SearchTools | Own::CallTool | Own::Skill | Own::More => true,
        })
    }

    fn is_core(&self, tool: Own) -> bool {
        match tool {
            Own::WebSearch => self.run.limits.search.is_some(),
            Own::Skill | Own::More => false,
            _ => true,
        }
    }

    /// The `tools` of every request. They never change within a run, so servers can cache them.
    pub fn listed(&self) -> Vec<Value> {
        let describe = |tool: Own| {
            let signature = tool.signature();
            let here = match tool {
                Own::Shell => self.about_shell(),
                Own::Delegate => self.about_roles(),
                Own::SearchTools => self.about_catalogue(),
                _ => String::new(),
            };
            let description = format!("{}{here}", signature.about);
            json!({"type": "function", "function":
                {"name": signature.name, "description": description,
                 "parameters": signature.schema()}})
        };
        self.own_tools().filter(|tool| self.is_core(*tool)).map(describe).collect()
    }

    /// `delegated` holds a sub-agent's conversation for as long as this call is unfinished.
    pub async fn call(
        &self,
        call: &ToolCall,
        delegated: &mut Option<Box<Conversation>>,
    ) -> Result<String> {
        let (mut name, typed) = (call.function.name.clone(), call.function.arguments.trim());
        let mut arguments: Arguments =
            serde_json::from_str(if typed.is_empty() { "{}" } else { typed })
                .with_context(|| format!("the arguments `{typed:.200}` are not a JSON object"))?;
        while name == catalogue::CALL_TOOL.name {
            let inner = catalogue::CALL_TOOL.check(arguments)?;
            name = inner["name"].as_str().unwrap_or_default().to_owned();
            arguments = inner["arguments"].as_object().cloned().unwrap_or_default();
        }
        let Some(tool) = self.own_tools().find(|tool| tool.signature().name == name) else {
            return self.call_server(&name, arguments).await;
        };
        let signature = tool.signature();
        let input = Input { tool: signature.name, arguments: signature.check(arguments)? };
        match tool {
            Own::Read => self.read(input).await,
            Own::Search => self.search(input).await,
            Own::Write => self.write(input).await,
            Own::Edit => self.edit(input).await,
            Own::Shell => self.shell(input).await,
            Own::Fetch => self.fetch(input).await,
            Own::WebSearch => self.web_search(input).await,
            Own::Delegate => self.delegate(input, delegated).await,
            Own::SearchTools => Ok(self.search_tools(input.text("query")).await),
            Own::Skill => self.skill(input).await,
            Own::More => {
                let from = input.number("from").unwrap_or(0);
                self.run.session.read_on(input.text("id"), from, self.run.page())
            }
            Own::CallTool => bail!("call_tool cannot call itself"),
        }
    }
}

/// As many of the names as fit in so many tokens.
fn some_of(names: impl Iterator<Item = impl AsRef<str>>, room: usize) -> String {
    let all = names.map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ");
    match crate::tokens::opening(&all, room) {
        fitting if fitting.len() == all.len() => all,
        fitting => format!("{}, …", fitting.rsplit_once(", ").map_or("", |(whole, _)| whole)),
    }
}
