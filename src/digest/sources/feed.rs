//! RSS, Atom and JSON Feed.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use feed_rs::model::{Entry, Text};
use feed_rs::parser::{Builder, ParseErrorKind, ParseFeedError};
use jiff::tz::TimeZone;
use regex::{Captures, Regex};
use url::Url;

use super::Listing;
use crate::digest::item::{Item, read_time};
use crate::digest::link;
use crate::fetch::text_of;

/// Of an article's HTML, enough to hold its opening words.
const OPENING: usize = 8 << 10;

pub fn parse(text: &str, url: &Url, zone: TimeZone) -> Result<Listing> {
    let text = text.trim_start();
    let text = if text.starts_with('{') { text.into() } else { mended(text) };
    let parser = Builder::new().timestamp_parser(move |time| read_time(time, &zone));
    // Ids are not used, and making them up is slow.
    let parser = parser.id_generator(|_, _, _| String::new()).base_uri(Some(url)).build();
    let feed = match parser.parse(text.as_bytes()) {
        Err(ParseFeedError::ParseError(ParseErrorKind::NoFeedRoot)) => {
            bail!("it is not a feed; give the feed's own address, or `select` for a web page")
        }
        feed => feed.map_err(|cause| anyhow!("it is not a whole feed ({cause})"))?,
    };
    let items = feed.entries.iter().map(|entry| item(entry, url)).collect();
    Ok(Listing { title: feed.title.as_ref().map(words), items })
}

/// Escapes each bare `&`, one of which would fail the whole feed, and drops the declaration, whose
/// encoding no longer applies.
fn mended(xml: &str) -> std::borrow::Cow<'_, str> {
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)<!\[CDATA\[.*?\]\]>|&(?:#?[[:alnum:]]+;)?").expect("a valid pattern")
    });
    let body = xml.strip_prefix("<?xml").and_then(|rest| rest.split_once("?>"));
    MARKUP.replace_all(body.map_or(xml, |(_, body)| body), |found: &Captures| match &found[0] {
        "&" => "&amp;".to_owned(),
        markup => markup.to_owned(),
    })
}

fn item(entry: &Entry, base: &Url) -> Item {
    let mut pages = entry.links.iter().filter(|link| {
        link.target.is_none() && link.rel.as_deref().is_none_or(|rel| rel == "alternate")
    });
    let link = pages.find_map(|page| link::parse(&page.href, Some(base)));
    let content = || {
        let content = entry.content.as_ref()?;
        Some(readable(content.body.as_ref()?, content.content_type.as_str()))
    };
    Item::new(
        &entry.title.as_ref().map(words).unwrap_or_default(),
        &entry.summary.as_ref().map(words).or_else(content).unwrap_or_default(),
        // An RSS item's guid is often its only link.
        link.or_else(|| link::parse(&entry.id, None)),
        entry.published.or(entry.updated),
    )
}

fn words(text: &Text) -> String {
    readable(&text.content, text.content_type.as_str())
}

/// Plain text often holds entities all the same, but its `Vec<T>` is no tag.
fn readable(text: &str, media_type: &str) -> String {
    let text = &text[..text.floor_char_boundary(OPENING)];
    if media_type.contains("html") { text_of(text) } else { text_of(&text.replace('<', "&lt;")) }
}
