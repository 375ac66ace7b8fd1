//! `[digest]`: what the daily report is made of.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::schedule::{Times, Zone, usual_grace};
use crate::protocol::AgentName;
use crate::store::Language;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DigestConfig {
    /// Without one, eight every morning.
    pub cron: Option<Times>,
    pub time_zone: Zone,
    pub owner: Option<AgentName>,
    pub standby: Option<AgentName>,
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
    pub lang: Language,
    pub writer: WriterChoice,
    /// The most items in a section.
    pub limit: u16,
    /// How far back the first reading of a source goes.
    #[serde(with = "humantime_serde")]
    pub look_back: Duration,
    /// For one request.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub allow_hosts: Vec<HostName>,
    pub grades: BTreeMap<HostName, Grade>,
    pub sections: Vec<SectionConfig>,
    pub sources: Vec<Source>,
}

impl Default for DigestConfig {
    fn default() -> Self {
        Self {
            cron: None,
            time_zone: Zone::default(),
            owner: None,
            standby: None,
            grace: usual_grace(),
            lang: Language::default(),
            writer: WriterChoice::Auto,
            limit: 15,
            look_back: Duration::from_secs(3 * 24 * 3600),
            timeout: Duration::from_secs(20),
            allow_hosts: Vec::new(),
            grades: BTreeMap::new(),
            sections: Vec::new(),
            sources: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WriterChoice {
    /// The configured model, or else the agent, if its tools can be withheld.
    Auto,
    /// The agent, even one whose tools kbmail has no say over.
    Agent,
    None,
}

/// Best first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Grade {
    #[serde(alias = "官方")]
    #[value(alias = "官方")]
    Official,
    #[serde(alias = "行业")]
    #[value(alias = "行业")]
    Industry,
    #[serde(alias = "集体")]
    #[value(alias = "集体")]
    Community,
    #[serde(alias = "个人")]
    #[value(alias = "个人")]
    Personal,
}

/// A host as a URL spells it. People may paste a whole address, or write `*.gov.cn`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(pub String);

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let bare = typed.trim().rsplit("://").next().unwrap_or_default();
        let url = Url::parse(&format!("http://{}", bare.trim_start_matches(['*', '.']))).ok();
        // A path would seem to narrow it, and would not.
        let host =
            url.filter(|url| url.path() == "/").and_then(|url| url.host_str().map(Into::into));
        host.map(Self).ok_or_else(|| format!("`{typed}` is not a host; give one such as gov.cn"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SectionConfig {
    pub name: String,
    /// An item needs one of these words, if there are any.
    #[serde(default)]
    pub include: Vec<String>,
    #[serde(default)]
    pub exclude: Vec<String>,
    pub limit: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "SourceTable")]
pub struct Source {
    pub name: Option<String>,
    pub kind: SourceKind,
    /// Without one, each item has the grade of its link's host.
    pub grade: Option<Grade>,
    pub section: Option<String>,
    /// For its times that name no zone, or say `CST`.
    pub time_zone: Option<Zone>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SourceKind {
    Feed(Url),
    Page(Url, Selectors),
    Ima { query: String, base: Option<String> },
    Research(String),
    Mailbox,
}

/// All but `items` look inside one item.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selectors {
    pub items: String,
    pub title: Option<String>,
    pub link: Option<String>,
    pub date: Option<String>,
    pub summary: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SourceTable {
    name: Option<String>,
    url: Option<String>,
    select: Option<Selectors>,
    ima: Option<String>,
    base: Option<String>,
    research: Option<String>,
    #[serde(default)]
    mailbox: bool,
    grade: Option<Grade>,
    section: Option<String>,
    time_zone: Option<Zone>,
}

impl TryFrom<SourceTable> for Source {
    type Error = &'static str;

    fn try_from(table: SourceTable) -> Result<Self, Self::Error> {
        let SourceTable { name, grade, section, time_zone, .. } = table;
        let url = table.url.as_deref().map(web_address).transpose()?;
        let kind = match (url, table.select, table.ima, table.base, table.research, table.mailbox) {
            (Some(url), None, None, None, None, false) => SourceKind::Feed(url),
            (Some(url), Some(select), None, None, None, false) => SourceKind::Page(url, select),
            (None, None, Some(query), base, None, false) => SourceKind::Ima { query, base },
            (None, None, None, None, Some(question), false) => SourceKind::Research(question),
            (None, None, None, None, None, true) => SourceKind::Mailbox,
            _ => {
                return Err("a source takes one of `url` (with `select` for a page), `ima` (with \
                            `base` for another base), `research` and `mailbox = true`");
            }
        };
        Ok(Self { name, kind, grade, section, time_zone })
    }
}

pub fn web_address(typed: &str) -> Result<Url, &'static str> {
    let url = Url::parse(typed).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("a source's address has to start with http:// or https://")
}

impl Source {
    pub fn url(&self) -> Option<&Url> {
        match &self.kind {
            SourceKind::Feed(url) | SourceKind::Page(url, _) => Some(url),
            _ => None,
        }
    }
}
