//! A web page, with CSS selectors that pick its items.

use anyhow::{Result, anyhow, ensure};
use jiff::tz::TimeZone;
use scraper::{ElementRef, Html, Selector};
use url::Url;

use super::Listing;
use crate::digest::item::{Item, read_time};
use crate::digest::link;
use crate::home::Selectors;

pub fn parse(text: &str, url: &Url, selectors: &Selectors, zone: &TimeZone) -> Result<Listing> {
    let optional = |css: &Option<String>| css.as_deref().map(selector).transpose();
    let (title, date) = (optional(&selectors.title)?, optional(&selectors.date)?);
    let (summary, anchor) =
        (optional(&selectors.summary)?, selector(selectors.link.as_deref().unwrap_or("a[href]"))?);
    let page = Html::parse_document(text);
    let stated = page.select(&selector("base[href]")?).find_map(|base| base.attr("href"));
    let base = stated.and_then(|base| url.join(base).ok()).unwrap_or_else(|| url.clone());

    let item = |element: ElementRef| {
        let inside = |selector: &Option<Selector>| element.select(selector.as_ref()?).next();
        let anchor =
            Some(element).filter(|it| anchor.matches(it)).or(element.select(&anchor).next());
        let time = inside(&date).and_then(|date| {
            read_time(&date.attr("datetime").map_or_else(|| words(date), str::to_owned), zone)
        });
        Item::new(
            &words(inside(&title).or(anchor).unwrap_or(element)),
            &inside(&summary).map(words).unwrap_or_default(),
            anchor.and_then(|anchor| link::parse(anchor.attr("href")?, Some(&base))),
            time,
        )
    };
    let items: Vec<_> = page.select(&selector(&selectors.items)?).map(item).collect();
    // A redesign must not pass for a quiet day.
    ensure!(!items.is_empty(), "nothing on it matches `{}`; correct `select`", selectors.items);
    Ok(Listing { title: page.select(&selector("title")?).next().map(words), items })
}

fn selector(css: &str) -> Result<Selector> {
    Selector::parse(css).map_err(|_| anyhow!("`{css}` is not a CSS selector; correct `select`"))
}

fn words(element: ElementRef) -> String {
    crate::fetch::text_of(&element.inner_html())
}
