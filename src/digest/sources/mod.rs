//! Reads a source, and keeps what is new since its bookmark.

mod cache;
mod feed;
mod local;
mod page;
mod research;

use anyhow::{Result, anyhow};
use chrono::{DateTime, Utc};
use serde::Serialize;
use url::Url;

pub use local::{Document, TaskLine};

use super::Desk;
use super::item::{Item, plain};
use super::memory::{Bookmark, LAG};
use crate::home::{Source, SourceKind};
use crate::protocol::{Hash, decode};

/// All that a feed or a page has.
struct Listing {
    title: Option<String>,
    items: Vec<Item>,
}

/// What one source has for this digest.
#[derive(Default)]
pub struct Harvest {
    pub health: Health,
    pub items: Vec<Item>,
    pub documents: Vec<Document>,
    pub tasks: Vec<TaskLine>,
    /// An agent's findings that their links do not bear out.
    pub unsupported: usize,
    pub bookmark: Option<Bookmark>,
}

#[derive(Clone, Default, Serialize)]
pub struct Health {
    pub name: String,
    pub items: usize,
    pub new: usize,
    pub error: Option<String>,
}

/// Names a source in the memory, without giving away its address.
pub fn id(source: &Source) -> String {
    Hash::of(match &source.kind {
        SourceKind::Feed(url) => url.to_string(),
        SourceKind::Page(url, selectors) => format!("{url} {}", selectors.items),
        SourceKind::Ima { query, base } => format!("ima {query} {base:?}"),
        SourceKind::Research(question) => format!("research {question}"),
        SourceKind::Mailbox => "mailbox".to_owned(),
    })
    .short()
}

/// Whether the network seems to be down. The mailbox is read from this machine's index, so that it
/// answers shows nothing.
pub fn is_blind(sources: &[Source], health: &[Health]) -> bool {
    let has_failed = |health: &Health| health.error.is_some();
    let mut all = sources.iter().zip(health);
    health.iter().any(has_failed)
        && all.all(|(source, it)| has_failed(it) || matches!(source.kind, SourceKind::Mailbox))
}

/// Lets through what the last digest could not have had, and makes the next bookmark.
struct Window<'a> {
    last: Option<&'a Bookmark>,
    start: DateTime<Utc>,
    /// The next reading starts no earlier than this.
    next_start: DateTime<Utc>,
    next: Bookmark,
    count: usize,
}

impl Window<'_> {
    fn admits(&mut self, time: Option<DateTime<Utc>>, mark: impl FnOnce() -> String) -> bool {
        self.count += 1;
        let is_after = |start| time.is_none_or(|time| time >= start);
        let (is_due, may_recur) = (is_after(self.start), is_after(self.next_start));
        if !is_due && !may_recur {
            return false;
        }
        let mark = mark();
        let is_seen = self.last.is_some_and(|last| last.seen.contains(&mark));
        if may_recur {
            self.next.seen.insert(mark);
        }
        is_due && !is_seen
    }
}

impl Desk<'_> {
    /// A source that fails says why in its health, and stops nothing.
    pub(super) async fn read(&self, source: &Source, last: Option<&Bookmark>) -> Harvest {
        let now = self.mailbox.clock().now();
        let look_back = chrono::TimeDelta::from_std(self.config.look_back).ok();
        let first = look_back.and_then(|span| now.checked_sub_signed(span)).unwrap_or_default();
        // An item may be listed days after the date that it bears, so only its mark tells if it is new.
        let start_after = |read_at: DateTime<Utc>| first.min(read_at.min(now) - LAG);
        let start = last.map_or(first, |last| start_after(last.read_at));
        let next = Bookmark { read_at: now, seen: Default::default() };
        let mut window = Window { last, start, next_start: start_after(now), next, count: 0 };

        let read = match &source.kind {
            SourceKind::Feed(url) | SourceKind::Page(url, _) => {
                self.read_web(source, url, &mut window).await
            }
            SourceKind::Ima { query, base } => {
                self.read_base(source, query, base.as_deref(), &mut window).await
            }
            SourceKind::Research(question) => self.research(question, &mut window).await,
            SourceKind::Mailbox => self.read_tasks(&mut window),
        };
        let error = read.as_ref().err().map(|error| plain(&format!("{error:#}"), 300));
        let mut harvest = read.unwrap_or_default();
        let own = Some(&harvest.health.name).filter(|name| !name.trim().is_empty());
        let name = source.name.as_ref().or(own).map_or(usual_name(source), String::as_str);
        harvest.health = Health {
            name: plain(name, 60),
            items: window.count,
            new: harvest.items.len() + harvest.documents.len() + harvest.tasks.len(),
            error,
        };
        harvest.bookmark =
            if harvest.health.error.is_none() { Some(window.next) } else { last.cloned() };
        harvest
    }

    async fn read_web(
        &self,
        source: &Source,
        url: &Url,
        window: &mut Window<'_>,
    ) -> Result<Harvest> {
        let copies = self.mailbox.home().cache_dir().join("sources");
        let fetched = cache::fetch(&self.checker.fetcher, url, &copies).await;
        let (url, body) = fetched.map_err(|error| anyhow!("it {error}"))?;
        let zone = source.time_zone.as_ref().unwrap_or(&self.config.time_zone).get();
        let kind = source.kind.clone();
        let parse = move || match kind {
            SourceKind::Page(_, selectors) => page::parse(&decode(&body), &url, &selectors, &zone),
            _ => feed::parse(&decode(&body), &url, zone),
        };
        // Parsed documents are large, and more at once than there are cores gains nothing.
        let _core = self.cores.acquire().await?;
        let parsed = tokio::time::timeout(self.config.timeout, tokio::task::spawn_blocking(parse));
        let Listing { title, mut items } =
            parsed.await.map_err(|_| anyhow!("it takes too long to parse"))???;
        items
            .retain(|item| !item.title.is_empty() && window.admits(item.published, || item.mark()));
        let health = Health { name: title.unwrap_or_default(), ..Health::default() };
        Ok(Harvest { health, items, ..Harvest::default() })
    }
}

fn usual_name(source: &Source) -> &str {
    match &source.kind {
        SourceKind::Feed(url) | SourceKind::Page(url, _) => {
            &url[url::Position::BeforeHost..url::Position::AfterPort]
        }
        SourceKind::Ima { .. } => "IMA",
        SourceKind::Research(_) => "research",
        SourceKind::Mailbox => "kbmail",
    }
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.error {
            Some(error) => write!(f, "{} failed: {error}", self.name),
            None => write!(f, "{}: {} new of {}", self.name, self.new, self.items),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::home::DigestConfig;

    #[test]
    fn the_mailbox_does_not_show_that_the_network_is_up() {
        let tables = "[[sources]]\nmailbox = true\n[[sources]]\nurl = 'https://a.example/feed'";
        let sources = toml::from_str::<DigestConfig>(tables).unwrap().sources;
        let failed = Health { error: Some("down".to_owned()), ..Health::default() };
        assert!(is_blind(&sources, &[Health::default(), failed]));
        assert!(!is_blind(&sources, &[Health::default(), Health::default()]));
        assert!(!is_blind(&sources[..1], &[Health::default()]));
    }
}
