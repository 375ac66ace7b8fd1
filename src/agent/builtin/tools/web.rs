//! `fetch` and `web_search`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::header::{self, HeaderMap};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use super::files::text_in;
use super::{Agent, Input};
use crate::agent::Effect;
use crate::fetch::{self, Fetcher, Page, SystemResolver, Want};
use crate::home::Rule;
use crate::model::{Arguments, Kind, Parameter, Signature};
use crate::network;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_RESULTS: usize = 8;

pub static FETCH: Signature =
    Signature::reading("fetch", "Read a web page.", &[Parameter::required("url", Kind::Text, "")]);

pub static WEB_SEARCH: Signature = Signature::reading(
    "web_search",
    "Search the web.",
    &[Parameter::required("query", Kind::Text, "")],
);

impl Agent<'_> {
    pub(super) async fn fetch(&self, input: Input) -> Result<String> {
        let (job, address) = (self.run.job, input.text("url"));
        self.run.admit(&input.action(Effect::Fetch(vec![address.to_owned()]))).await?;
        let url: Url = address.parse()?;
        // A private address is open only if whoever allowed this could see that it is one.
        let is_named = |rule: &Rule| match rule {
            Rule::Fetch { host, .. } => url.host_str() == Some(host),
            _ => false,
        };
        let may_be_private = fetch::looks_private(&url)
            || job.config.rules(&job.role.name, job.workspace.dir()).iter().any(is_named);
        let allowed = url.host_str().filter(|_| may_be_private);
        words_of(get(&url, allowed, &HeaderMap::new()).await?)
    }

    pub(super) async fn web_search(&self, input: Input) -> Result<String> {
        let (limits, query) = (self.run.limits, input.text("query"));
        let engine = limits.search.as_deref().context(
            "this machine has no web search; report that its owner can set `search` under \
             [builtin]",
        )?;
        self.run.admit(&input.action(Effect::Search)).await?;
        if !engine.contains("{query}") {
            let (server, tool) = self.find_server(engine).await.context(
                "`search` under [builtin] is neither an address with {query} nor a tool of an \
                 approved MCP server",
            )?;
            let arguments = Arguments::from_iter([("query".into(), query.into())]);
            return server.call(self.run, tool, arguments).await;
        }
        let query = utf8_percent_encode(query, NON_ALPHANUMERIC).to_string();
        let url: Url =
            engine.replace("{query}", &query).parse().context("`search` is no address")?;
        let mut headers = HeaderMap::new();
        if let Some(variable) = &limits.search_key_env {
            let key = network::key_for(&url, variable)?;
            headers.insert(header::AUTHORIZATION, format!("Bearer {key}").parse()?);
        }
        let text = words_of(get(&url, url.host_str(), &headers).await?)?;
        Ok(results_in(&text).unwrap_or(text))
    }
}

/// Another site is another action, which the model has to ask for.
async fn get(url: &Url, allowed: Option<&str>, headers: &HeaderMap) -> Result<Page> {
    let allowed = allowed.into_iter().map(str::to_owned).collect();
    let fetcher = Fetcher::new(allowed, PATIENCE, Arc::new(SystemResolver)).within_one_site();
    let visit = fetcher.get(url, headers, Want::Body).await;
    visit.outcome.map_err(|error| match error {
        fetch::Error::Elsewhere => anyhow!("it has moved to {}", visit.url),
        fetch::Error::Private => anyhow!("not allowed: it leads to a local or private address"),
        error => anyhow!("it {error}"),
    })
}

fn words_of(page: Page) -> Result<String> {
    let Some(text) = text_in(&page.body) else { bail!("it is not text") };
    let kind = page.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    if !kind.is_some_and(|kind| kind.contains("html")) {
        return Ok(text);
    }
    let words = fetch::text_of(&text);
    Ok(words.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"))
}

/// SearXNG's JSON, less the scores and flags that are most of it.
fn results_in(text: &str) -> Option<String> {
    let answer: Value = serde_json::from_str(text).ok()?;
    let entry = |result: &Value| {
        let [title, content] = ["title", "content"].map(|key| result[key].as_str().unwrap_or(""));
        Some(format!("{title}\n{}\n{content}", result["url"].as_str()?))
    };
    let entries = answer["results"].as_array()?.iter().take(MAX_RESULTS).map(entry);
    Some(entries.collect::<Option<Vec<_>>>()?.join("\n\n"))
}
