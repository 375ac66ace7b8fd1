//! One thing that a source says.

use chrono::{DateTime, Utc};
use jiff::tz::TimeZone;
use url::Url;

use super::link;
use crate::protocol::{Hash, Timestamp};

const TITLE: usize = 200;
const SUMMARY: usize = 400;

#[derive(Clone, Debug)]
pub struct Item {
    pub title: String,
    pub summary: String,
    pub link: Option<Url>,
    pub published: Option<DateTime<Utc>>,
}

impl Item {
    pub fn new(
        title: &str,
        summary: &str,
        link: Option<Url>,
        published: Option<DateTime<Utc>>,
    ) -> Self {
        let summary = plain(summary, SUMMARY);
        // A microblog's posts have no titles.
        let title = Some(plain(title, TITLE)).filter(|title| !title.is_empty());
        Self { title: title.unwrap_or_else(|| plain(&summary, TITLE)), summary, link, published }
    }

    /// Tells it from its source's other items. Some sources give every item the same link.
    pub fn mark(&self) -> String {
        let link = self.link.as_ref().map(link::key).unwrap_or_default();
        Hash::of(format!("{link} {}", self.title)).short()
    }
}

/// A stranger's words as one line of at most `limit` characters, with nothing in it that is
/// invisible or that a reader's app would turn into a link.
pub fn plain(text: &str, limit: usize) -> String {
    let is_hidden = |c: char| {
        matches!(c, '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
            || matches!(c, '\u{fff9}'..='\u{fffc}' | '\u{e0000}'..='\u{e007f}')
    };
    let words =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty());
    let mut shown = words.flat_map(|word| word.chars().chain([' '])).filter(|&c| !is_hidden(c));
    let mut line: String = shown.by_ref().take(limit).collect();
    if shown.any(|c| c != ' ') {
        // Half of a figure would be another figure.
        line = line.trim_end_matches(|c: char| c.is_ascii_digit() || ".,".contains(c)).to_owned()
            + "…";
    }
    line.trim().replace("://", "：//").replace("www.", "www․")
}

/// Reads a time as feeds and pages write it. `CST` is China's as often as America's, so like a
/// time with no zone it is taken to be in the source's.
pub fn read_time(text: &str, zone: &TimeZone) -> Option<DateTime<Utc>> {
    let text = text.trim().trim_matches(['[', ']', '(', ')', '（', '）']);
    // A wrong weekday, or one in Chinese, is no reason to lose the date.
    let text = match text.split_once(',') {
        Some((day, rest)) if day.chars().all(char::is_alphabetic) => rest.trim(),
        _ => text,
    };
    let zoned = DateTime::parse_from_rfc2822(&text.replace("UTC", "GMT").replace("CST", ""));
    match zoned.map(Timestamp::Zoned).or_else(|_| text.parse()).ok()? {
        Timestamp::Zoned(time) => Some(time.to_utc()),
        Timestamp::Unzoned(time) if text.ends_with("GMT") || text.ends_with("UTC") => {
            Some(time.and_utc())
        }
        Timestamp::Unzoned(time) => {
            let civil = TimeZone::UTC
                .to_datetime(jiff::Timestamp::from_second(time.and_utc().timestamp()).ok()?);
            DateTime::from_timestamp_secs(zone.to_timestamp(civil).ok()?.as_second())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_without_a_clear_zone_are_in_the_sources() {
        let beijing = TimeZone::get("Asia/Shanghai").unwrap();
        for text in [
            "Tue, 30 Jun 2026 08:00:00 CST",
            "2026-06-30 08:00:00",
            "2026年6月30日 08:00",
            "周二, 30 Jun 2026 00:00:00 GMT",
            "Mon, 30 Jun 2026 08:00:00 +0800",
            "Mon, 29 Jun 2026 20:00:00 EDT",
            "2026-06-30 00:00:00 UTC",
            "2026-06-30T00:00:00Z",
        ] {
            let read = read_time(text, &beijing).expect(text);
            assert_eq!(read.to_rfc3339(), "2026-06-30T00:00:00+00:00", "{text}");
        }
    }

    #[test]
    fn a_cut_leaves_no_part_of_a_figure() {
        assert_eq!(plain("Sales:\n 12,345 units", 10), "Sales: …");
    }
}
